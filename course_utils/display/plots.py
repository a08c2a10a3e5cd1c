"""Everyday plots of plain numbers. Each writes its own alt text from what it draws."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator, PercentFormatter

from course_utils.display.style import (
    BLUE,
    DASHES,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PINK,
    SKY,
    Picture,
    course_figure,
)

_LOOKS = {
    "libraries": (GREY, ""),
    "weights": (BLUE, ""),
    "reference": (SKY, "//"),
    "adapter, gradients, optimiser": (ORANGE, ""),
    "activations and logits": (GREEN, ".."),
    "extra for sampling's KV cache": (PINK, "\\\\"),
}


def bars(
    values: Mapping[str, float],
    xlabel: str,
    *,
    shares: bool = False,
    blue: Sequence[str] = (),
    orange: Sequence[str] = (),
) -> Picture:
    """Labelled bars, in grey but for those named in `blue` or `orange`. Shares run to 1.

    If none is named, the last is blue.
    """
    named = dict.fromkeys(blue, BLUE) | dict.fromkeys(orange, ORANGE) or {list(values)[-1]: BLUE}
    shown = [f"{value:.0%}" if shares else f"{value:.3g}" for value in values.values()]
    with course_figure(height=0.8 + 0.42 * len(values)) as figure:
        axes = figure.subplots()
        colours = [named.get(name, GREY) for name in values]
        drawn = axes.barh(list(values), list(values.values()), 0.7, color=colours)
        axes.bar_label(drawn, shown, padding=4)
        axes.set_xlabel(xlabel)
        axes.margins(x=0.12)
        axes.invert_yaxis()
        axes.yaxis.grid(False)
        if shares:
            axes.set_xlim(0, 1.08)
            axes.xaxis.set_major_formatter(PercentFormatter(1))
        listed = "; ".join(f"{name}: {text}" for name, text in zip(values, shown, strict=True))
        return Picture.of(figure, f"Bars. {xlabel}. {listed}.")


def histograms(series: Mapping[str, Sequence[int]], xlabel: str, ylabel: str) -> Picture:
    """One panel of counts for each named list of whole numbers."""
    with course_figure(height=2.6) as figure:
        panels = figure.subplots(1, len(series), squeeze=False)[0]
        for axes, (name, values) in zip(panels, series.items(), strict=True):
            width = max(values) // 25 + 1
            axes.hist(values, np.arange(0, max(values) + width + 1, width) - 0.5, rwidth=0.9)
            axes.set(title=name, xlabel=xlabel, ylabel=ylabel)
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        listed = "; ".join(
            f"{name}: from {min(values)} to {max(values)}, median {np.median(values):g}"
            for name, values in series.items()
        )
        return Picture.of(figure, f"Histograms. {xlabel}. {listed}.")


def lines(
    x: Any, series: Mapping[str, Any], xlabel: str, ylabel: str, *, mark: float | None = None
) -> Picture:
    """One line for each named list of values at `x`, and an upright one at `mark`."""
    with course_figure() as figure:
        axes = figure.subplots()
        for (name, y), dashes in zip(series.items(), cycle(DASHES)):
            axes.plot(x, y, linewidth=2, linestyle=dashes, label=name)
        if mark is not None:
            axes.axvline(mark, color=GREY, linewidth=1)
        axes.set(xlabel=xlabel, ylabel=ylabel)
        figure.legend(loc="outside upper left", ncols=4)
        listed = "; ".join(f"{name}: from {y[0]:.2f} to {y[-1]:.2f}" for name, y in series.items())
        return Picture.of(figure, f"Lines. {ylabel}, against: {xlabel}. {listed}.")


def heat_map(rows: Mapping[str, Sequence[float]], columns: Sequence[str]) -> Picture:
    """Draw numbers on blue where they are positive and on orange where negative, by column."""
    values = np.array(list(rows.values()), dtype=float)
    strength = values / np.maximum(abs(values).max(axis=0), 1)
    colours = LinearSegmentedColormap.from_list("signed", [ORANGE, "white", BLUE])
    with course_figure(height=0.7 + 0.34 * len(rows)) as figure:
        axes = figure.subplots()
        axes.imshow(strength, cmap=colours, vmin=-2, vmax=2, aspect="auto")
        for (y, x), value in np.ndenumerate(values):
            axes.text(x, y, f"{round(value, 2) + 0:g}", color=INK, ha="center", va="center")
        axes.set_xticks(range(len(columns)), [name.replace(" ", "\n") for name in columns])
        axes.set_yticks(range(len(rows)), list(rows))
        axes.tick_params(length=0, labeltop=True, labelbottom=False)
        axes.spines[:].set_visible(False)
        axes.grid(False)
        listed = "; ".join(f"{n}: {', '.join(f'{v:.2g}' for v in row)}" for n, row in rows.items())
        return Picture.of(figure, f"A heat map with columns {', '.join(columns)}. {listed}.")


def _gigabytes(estimate: Any) -> list[float]:
    always, training = estimate.always, sum(estimate.training.values())
    trained = always["adapter"] + always["gradients"] + always["optimiser"]
    extra = max(sum(estimate.sampling.values()) - training, 0)
    parts = (always["libraries"], always["weights"], always["reference"], trained, training, extra)
    return [part / 1e9 for part in parts]


def memory_bars(estimates: Mapping[str, Any]) -> Picture:
    """One bar for each named `MemoryEstimate`, as long as its peak."""
    with course_figure(height=1.4 + 0.42 * len(estimates)) as figure:
        axes = figure.subplots()
        rows = [_gigabytes(estimate) for estimate in estimates.values()]
        for part, (label, (colour, hatch)) in enumerate(_LOOKS.items()):
            widths, lefts = [row[part] for row in rows], [sum(row[:part]) for row in rows]
            bars = axes.barh(
                list(estimates),
                widths,
                0.7,
                lefts,
                label=label if any(widths) else None,
                color=colour,
                hatch=hatch,
                edgecolor="white",
            )
        totals = [f"{sum(row):.1f} GB" for row in rows]
        axes.bar_label(bars, totals, padding=4)
        axes.set(xlabel="Estimated peak memory, in GB", xlim=(0, 1.14 * max(map(sum, rows))))
        axes.invert_yaxis()
        axes.yaxis.grid(False)
        figure.legend(loc="outside upper left", ncols=3)
        listed = "; ".join(
            f"{name}: {total}" for name, total in zip(estimates, totals, strict=True)
        )
        return Picture.of(figure, f"Stacked bars of estimated memory. {listed}.")
