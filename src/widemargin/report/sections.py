"""The parts that a page is made of, and the drawing of its pictures."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from widemargin.report.text import printable

# The sizes of pictures in inches: one that shares a line of the page, and one that fills it.
NARROW = (5.0, 3.8)
WIDE = (11.0, 4.0)


@dataclass
class Section:
    """A box on the page, with a picture or a table.

    Attributes
    ----------
    id, title, caption : str
    png : str
        The picture, in base 64.
    heads, rows : sequence
        The table.
    numbers : range
        The columns of the table that are aligned as numbers.
    marked : int or None
        A row of the table that stands out.
    wide : bool
        Whether it fills a line.
    """

    id: str
    title: str
    caption: str = ""
    png: str = ""
    heads: Sequence[str] = ()
    rows: Sequence[Sequence[Any]] = ()
    numbers: range = range(0)
    marked: int | None = None
    wide: bool = False


def new_axes(x_label: str, y_label: str) -> Any:
    """Return the axes of a narrow picture."""
    ax = Figure(NARROW, layout="constrained").subplots()
    ax.set_xlabel(printable(x_label, 60), parse_math=False)
    ax.set_ylabel(printable(y_label, 45), parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#edf0f4")
    ax.set_axisbelow(True)
    return ax


def picture(id: str, title: str, caption: str, figure: Figure) -> Section:
    """Return a section that shows a figure."""
    # Matplotlib would draw a box and warn for each character that its font lacks.
    glyphs = font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap()
    for text in figure.findobj(Text):
        text.set_text("".join(c if ord(c) in glyphs or c == "\n" else "?" for c in text.get_text()))
    png = BytesIO()
    figure.savefig(png, format="png", dpi=130, bbox_inches="tight")
    encoded = base64.b64encode(png.getvalue()).decode()
    return Section(id, title, caption, encoded, wide=figure.get_figwidth() > NARROW[0])
