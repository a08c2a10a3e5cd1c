"""A sheet to draw boxes, arrows and words on. It is 80 units wide, and y runs down the page."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch
from matplotlib.text import Text

from course_utils.display.style import BLUE, GREY, INK, MIST, course_figure, small_png

Point = tuple[float, float]


@dataclass(frozen=True)
class Tone:
    fill: str
    ink: str = INK
    edge: str = "none"


# As in the charts, blue is trained or better, and orange is worse.
STRONG, PALE = Tone(BLUE, "white"), Tone("#CFE6F5")
BAD, PALE_BAD = Tone("#B84F00", "white"), Tone("#FBE0CC")
PLAIN, FROZEN, OPEN = Tone(MIST), Tone("#CDD2D7"), Tone("white", edge=GREY)


@dataclass(frozen=True)
class Box:
    """The middle of each side, for arrows to start and end at."""

    left: Point
    right: Point
    top: Point
    bottom: Point


class Sheet:
    def __init__(self, figure: Figure) -> None:
        self.axes = figure.add_axes((0, 0, 1, 1))
        self.axes.set(xlim=(0, 80), ylim=(figure.get_figheight() * 10, 0))
        self.axes.set_axis_off()
        self._rooms: list[tuple[Text, Any]] = []

    def text(self, x: float, y: float, words: str, align: str = "center", **style: Any) -> Text:
        text = self.axes.text(x, y, words, ha=align, va="center", linespacing=1.3, **style)
        self._rooms.append((text, self.axes))
        return text

    def heading(self, x: float, y: float, words: str, align: str = "left") -> None:
        self.text(x, y, words, align, weight="bold")

    def box(
        self, x: float, y: float, size: Point, words: str = "", tone: Tone = PLAIN, **style: Any
    ) -> Box:
        """(x, y) is its top left corner. A first line that ends in | is a title."""
        (width, height), rounded = size, f"round,pad=0,rounding_size={min(0.5, min(size) / 3)}"
        patch = FancyBboxPatch((x, y), width, height, rounded, fc=tone.fill, ec=tone.edge)
        self.axes.add_patch(patch)
        across, down = x + width / 2, y + height / 2
        title, _, body = words.rpartition("|")
        lines = body.count("\n") + 1
        parts = [(title, -0.9 * lines, "bold"), (body, 1.0, "normal")]
        for part, shift, weight in parts if title else [(body, 0, "normal")]:
            text = self.text(across, down + shift, part, color=tone.ink, weight=weight, **style)
            self._rooms.append((text, patch))
        return Box((x, down), (x + width, down), (across, y), (across, y + height))

    def line(self, *points: Point, **style: Any) -> None:
        self.axes.plot(*zip(*points, strict=True), **{"color": GREY, "linewidth": 1.4, **style})

    def arrow(self, *points: Point, color: str = GREY) -> None:
        if len(points) > 2:
            self.line(*points[:-1], color=color)
        head = {"arrowstyle": "-|>", "mutation_scale": 13, "shrinkA": 0, "shrinkB": 1}
        style = head | {"color": color, "linewidth": 1.4}
        self.axes.annotate("", points[-1], points[-2], arrowprops=style)

    def chain(
        self, y: float, height: float, steps: Sequence[tuple[str, Tone]], span: Point = (1, 79)
    ) -> list[Box]:
        """Equal boxes from left to right, with an arrow from each to the next."""
        pitch = (span[1] - span[0] + 3) / len(steps)
        boxes = [
            self.box(span[0] + n * pitch, y, (pitch - 3, height), words, tone)
            for n, (words, tone) in enumerate(steps)
        ]
        for first, second in pairwise(boxes):
            self.arrow(first.right, second.left)
        return boxes

    def cells(
        self,
        x: float,
        y: float,
        size: Point,
        labels: Sequence[str],
        tones: Tone | Sequence[Tone] = PLAIN,
    ) -> list[Box]:
        """Boxes side by side, such as a row of tokens. `size` includes the gap."""
        tones = [tones] * len(labels) if isinstance(tones, Tone) else tones
        return [
            self.box(x + n * size[0], y, (size[0] - 0.4, size[1]), words, tone)
            for n, (words, tone) in enumerate(zip(labels, tones, strict=True))
        ]

    def bracket(self, start: float, end: float, y: float, words: str) -> None:
        """A mark under the stretch from `start` to `end`, with its name below."""
        self.line((start, y - 0.6), (start, y), (end, y), (end, y - 0.6))
        self.text((start + end) / 2, y + 1.4 + 0.9 * words.count("\n"), words)

    def overflowing(self) -> list[str]:
        """The words that do not fit in their box, or on the sheet."""
        return [
            text.get_text()
            for text, room in self._rooms
            if room.get_window_extent().count_contains(text.get_window_extent().corners()) < 4
        ]


@dataclass(frozen=True)
class Diagram:
    draw: Callable[[Sheet], None]
    height: float

    def png(self) -> bytes:
        with course_figure(height=self.height / 10) as figure:
            figure.set_layout_engine("none")
            figure.set_dpi(120)
            self.draw(sheet := Sheet(figure))
            png = small_png(figure, figure.dpi, colours=32)
            if words := sheet.overflowing():
                raise ValueError(f"In {self.draw.__name__}, these words do not fit: {words}")
        return png


DIAGRAMS: dict[str, Diagram] = {}


def diagram(height: float) -> Callable[[Callable[[Sheet], None]], Diagram]:
    def register(draw: Callable[[Sheet], None]) -> Diagram:
        return DIAGRAMS.setdefault(draw.__name__, Diagram(draw, height))

    return register
