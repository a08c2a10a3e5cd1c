"""The look that every figure shares, and the picture that a notebook shows."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from cycler import cycler
from matplotlib.figure import Figure
from PIL import Image

# Okabe and Ito's palette, which survives the common kinds of colour blindness. Throughout the
# course blue is trained or better, orange is worse, and grey is the starting point.
BLUE, ORANGE, GREEN, SKY, PINK = "#0072B2", "#D55E00", "#009E73", "#56B4E9", "#CC79A7"
GREY, INK, MIST = "#767676", "#1F2328", "#EEF1F4"
DASHES = ("-", "--", ":", "-.")  # so that colour is never the only difference

_DPI = 140  # shown at 100, so that it stays sharp on a dense screen
_STYLE: Any = {
    "figure.facecolor": "white",  # opaque, so that it reads the same on a dark page
    "axes.facecolor": "white",
    "font.size": 10,
    "text.color": INK,
    "text.parse_math": False,  # "$5 and $3" is money
    "axes.labelcolor": INK,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, GREEN, PINK, SKY]),
    "grid.color": MIST,
    "legend.frameon": False,
    "xtick.color": INK,
    "ytick.color": INK,
}


def small_png(figure: Figure, dpi: float, colours: int = 256) -> bytes:
    """Render a figure in few colours. Even 256 take a third of the room in a saved notebook."""
    drawn, small = io.BytesIO(), io.BytesIO()
    figure.savefig(drawn, format="png", dpi=dpi)
    # Pillow's default method would miscolour a small mark to keep the background exact.
    palette = Image.open(drawn).convert("RGB").quantize(colours, Image.Quantize.MAXCOVERAGE)
    palette.save(small, format="png", optimize=True)
    return small.getvalue()


@dataclass(frozen=True)
class Picture:
    """A finished figure. As a cell's last value it shows itself, with its alt text."""

    png: bytes
    alt: str
    width: int

    @classmethod
    def of(cls, figure: Figure, alt: str) -> "Picture":
        """Render a Matplotlib figure. `alt` describes it for a reader who cannot see it."""
        return cls(small_png(figure, _DPI), alt, round(figure.get_figwidth() * 100))

    def _repr_png_(self) -> tuple[bytes, dict[str, Any]]:
        return self.png, {"alt": self.alt, "width": self.width}

    def __repr__(self) -> str:
        return self.alt


@contextmanager
def course_figure(width: float = 8, height: float = 3) -> Iterator[Figure]:
    """A figure in the course's style, in inches. Finish with `Picture.of` inside the block."""
    with matplotlib.rc_context(_STYLE):
        yield Figure(figsize=(width, height), layout="constrained")
