"""Tensors drawn cell by cell: a number for each token, or a label for each row of a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import to_rgba
from matplotlib.patches import Rectangle

from course_utils.display.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    MIST,
    ORANGE,
    PINK,
    SKY,
    Picture,
    course_figure,
)

_GROUP_COLOURS = (BLUE, ORANGE, GREEN, PINK, SKY, GREY)


Cells = Sequence[Sequence[tuple[str, Any]]]  # each one's text and colour


def _draw(names: Sequence[str], rows: Cells, xlabel: str, title: str, first: int) -> Picture:
    """Draw named rows of coloured cells, with the columns numbered from `first`."""
    width = max(len(cells) for cells in rows)
    lines = max(text.count("\n") + 1 for cells in rows for text, _ in cells)
    with course_figure(height=0.85 + (0.12 + 0.19 * lines) * len(rows)) as figure:
        axes = figure.subplots()
        for y, cells in enumerate(rows):
            for x, (text, colour) in enumerate(cells, start=1):
                axes.add_patch(Rectangle((x - 0.48, y - 0.45), 0.96, 0.9, color=colour, lw=0))
                look: dict[str, Any] = {
                    "color": INK,
                    "size": 9 if width <= 12 else 7,
                    "ha": "center",
                }
                token, _, number = text.rpartition("\n")
                axes.text(x, y - 0.18, token, va="center", weight="bold", **look)
                offset = 0.22 if token else 0.0
                axes.text(x, y + offset, number, va="center", **look)
        axes.set(xlim=(0.5, width + 0.5), ylim=(len(rows) - 0.5, -0.5), xlabel=xlabel, title=title)
        columns = range(0, width, width // 25 + 1)
        axes.set_xticks([x + 1 for x in columns], [str(x + first) for x in columns])
        axes.set_yticks(range(len(rows)), names)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        axes.grid(False)
        counted = [[" ".join(text.split()) for text, tone in row if tone != MIST] for row in rows]
        listed = "; ".join(
            f"{name}: {', '.join(texts)}" for name, texts in zip(names, counted, strict=True)
        )
        return Picture.of(figure, f"A grid. {title}. {listed}.")


def token_grid(
    values: Any,
    title: str,
    *,
    tokens: Sequence[Sequence[str]] | None = None,
    mask: Any = None,
    names: Sequence[str] | None = None,
    digits: int | None = 2,
    xlabel: str = "Position in the completion",
) -> Picture:
    """Draw [rows, positions] of numbers under their `tokens`.

    A cell is blue if positive and orange if negative. Where `mask` is 0 it is grey and has no
    number. With `digits=None`, no cell has one.
    """
    numbers = np.array(values.tolist() if hasattr(values, "tolist") else values, dtype=float)
    counts = np.ones_like(numbers) if mask is None else np.array(mask.tolist())
    largest = abs(numbers * counts).max() or 1

    def cell(y: int, x: int) -> tuple[str, Any]:
        token = [tokens[y][x].replace("\n", "↵").strip()[:10] or "·"] if tokens else []
        if not counts[y, x]:
            return "".join(token), MIST
        value = numbers[y, x]
        colour = to_rgba(BLUE if value > 0 else ORANGE, 0.55 * abs(value) / largest)
        if digits is None:
            return "".join(token), colour
        return "\n".join([*token, f"{round(value, digits) + 0:.{digits}f}"]), colour

    names = names or [f"row {y}" for y in range(len(numbers))]
    rows = [[cell(y, x) for x in range(numbers.shape[1])] for y in range(len(numbers))]
    return _draw(names, rows, xlabel, title, first=1)


def group_grid(rows: Mapping[str, Sequence[int]], title: str) -> Picture:
    """Draw, for each process or micro-batch, the prompt that each of its rows answers."""
    cells = [
        [(str(p), to_rgba(_GROUP_COLOURS[p % len(_GROUP_COLOURS)], 0.4)) for p in prompts]
        for prompts in rows.values()
    ]
    return _draw(list(rows), cells, "Row", title, first=0)
