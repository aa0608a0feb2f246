"""The card's fonts, which come with llmload, so that a bare server can draw it.

FiraGO has Latin, Greek, Cyrillic, Arabic, Hebrew, Devanagari, Thai and Georgian. The file beside
this one has Chinese, Japanese and Korean. It is WenQuanYi Micro Hei 0.2.0-beta, unchanged:
copyright 2008-2009 The WenQuanYi Project Board of Trustees, Qianqian Fang and mozbug, after
Google's Droid fonts, and used under the Apache License 2.0. The machine's own fonts fill any gap.
"""

import lzma
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pymupdf_fonts
from rich.cells import cell_len

FAMILY = "FiraGO"
_REGULAR_AND_BOLD = ("figo", "figbo")
_EAST_ASIAN = Path(__file__).with_name("wqy-microhei.ttc.xz")
#: Widths in ems, a little over FiraGO's. The renderer cannot measure text for us.
_THIN, _SLIM, _USUAL, _CAPITAL, _BROAD, _SQUARE = 0.28, 0.39, 0.56, 0.64, 0.85, 1.0
_WIDTHS = {
    **dict.fromkeys(" .,:;!'|·ijlI", _THIN),
    **dict.fromkeys("-()[]{}/frt", _SLIM),
    **dict.fromkeys("mwMW%@—…&", _BROAD),
}


def _ems(character: str) -> float:
    if character in _WIDTHS:
        return _WIDTHS[character]
    if cell_len(character) != 1:
        return _SQUARE if cell_len(character) else 0
    is_capital = unicodedata.category(character) == "Lu"
    return _CAPITAL if is_capital or not character.isascii() else _USUAL


def width_of(text: str, size: float) -> float:
    return size * sum(map(_ems, text))


@contextmanager
def font_files() -> Iterator[list[str]]:
    """The renderer takes fonts only as files."""
    fonts = {f"{name}.ttf": pymupdf_fonts.myfont(name) for name in _REGULAR_AND_BOLD}
    fonts[_EAST_ASIAN.stem] = lzma.decompress(_EAST_ASIAN.read_bytes())
    with TemporaryDirectory(prefix="llmload-fonts-") as folder:
        for name, font in fonts.items():
            Path(folder, name).write_bytes(font)
        yield [str(Path(folder, name)) for name in fonts]
