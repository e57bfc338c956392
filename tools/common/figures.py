"""Creates publication figures: full page width, readable in grayscale, with real text in PDF and SVG."""

import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.text import Text

from edge.core.file_writing import escape_invalid_unicode, write_atomically

from .recognizers import FIGURE_DPI

WIDTH_INCHES = 7.1
CAPTION_CHARACTERS_PER_INCH = 19
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
BLUE, ORANGE, GREEN = COLOURS[:3]
STYLE: Any = {
    "font.size": 8,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "text.parse_math": False,  # board and file names may contain $
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "grid.color": "#e4e4e4",
    "axes.axisbelow": True,
}


@contextmanager
def create_figure_file(
    target: Path, caption: str, height_inches: float = 3.1, width_inches: float = WIDTH_INCHES
) -> Iterator[Figure]:
    """Yield an empty figure, then add `caption` and write it atomically to `target`."""
    with mpl.rc_context(STYLE), write_atomically(target) as temporary_path, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the font lacks some scripts
        figure = Figure((width_inches, height_inches), layout="constrained")
        yield figure
        # Matplotlib's own wrapping parses $...$ as mathtext even with text.parse_math off.
        lines = (textwrap.fill(line, int(CAPTION_CHARACTERS_PER_INCH * width_inches)) for line in caption.splitlines())
        figure.supxlabel("\n".join(lines), fontsize=6.5, color="#444444")
        for text in figure.findobj(Text):
            text.set_text(escape_invalid_unicode(text.get_text()))
        figure.savefig(temporary_path, dpi=FIGURE_DPI)
