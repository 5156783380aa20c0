"""A figure as an image file, whatever script its text is in."""

import logging
import warnings
from collections.abc import Iterable
from io import BytesIO
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from kgrec_dpao.printable import printable

logger = logging.getLogger(__name__)
_NO_DATES = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
# An SVG keeps its text as text, which the viewer draws with whichever font has the characters.
_SVG_SETTINGS: dict[Any, str] = {"svg.hashsalt": "kgrec", "svg.fonttype": "none"}


def render(figure: Figure, kind: str) -> bytes:
    """The figure as SVG, PNG or PDF: the same bytes for the same figure."""
    texts = figure.findobj(Text)
    for text in texts:
        text.set_text(printable(text.get_text(), keep="\n"))
    if kind != "svg":
        _add_fallback_fonts(texts, kind)
    buffer = BytesIO()
    with matplotlib.rc_context(_SVG_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure.savefig(buffer, format=kind, dpi=150, metadata=_NO_DATES.get(kind))
    return buffer.getvalue()


def _add_fallback_fonts(texts: list[Text], kind: str) -> None:
    """Use installed fonts for the characters that the default one lacks, or warn once."""
    characters = {c for text in texts for c in text.get_text() if not c.isspace()}
    missing = _lacking(font_manager.findfont(font_manager.FontProperties()), characters)
    families = list(matplotlib.rcParams["font.family"])
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name):
        if not missing:
            break
        is_plain = font.style == "normal" and font.weight in (400, "normal")
        if is_plain and "Last Resort" not in font.name:  # that one has a box for every character
            still_missing = _lacking(font.fname, missing)
            families += [font.name] * (still_missing != missing)
            missing = still_missing
    for text in texts:
        text.set_fontfamily(families)
    if missing:
        logger.warning(
            "No installed font has %s, so the %s shows boxes for such characters. Write an .svg "
            "file instead, or install a font that has them, such as Noto Sans.",
            " ".join(sorted(missing)[:3]),
            kind.upper(),
        )


def _lacking(font_file: str, characters: Iterable[str]) -> set[str]:
    try:
        font = font_manager.get_font(font_file)
    except (OSError, RuntimeError):  # matplotlib's list of fonts is a cache, and may be stale
        return set(characters)
    return {c for c in characters if not font.get_char_index(ord(c))}
