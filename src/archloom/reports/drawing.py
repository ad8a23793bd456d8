"""What all figures share."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import matplotlib
from matplotlib.figure import Figure

_LONGEST_LABEL = 24
_STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "text.parse_math": False,  # users' names may hold dollar signs
    "pdf.fonttype": 42,
}


@contextmanager
def drawing(width: float, height: float, layout: Literal["constrained"] | None = "constrained") -> Iterator[Figure]:
    """A figure of this size in inches, which leaves pyplot and the caller's style alone.

    The constrained layout takes as long as the drawing itself, so figures that place their own axes pass None.
    """
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # the text stays text, and the reader's fonts draw it
        yield Figure((width, height), layout=layout)


def shortened(name: str) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in name)
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 7]}…{text[-6:]}"


def as_svg(figure: Figure) -> str:
    """The figure as an SVG element, to place in a page."""
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None, "Format": None, "Type": None})
    return text.getvalue()[text.getvalue().index("<svg") :]
