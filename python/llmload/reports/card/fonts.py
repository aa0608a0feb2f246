"""The card's fonts, which come with llmload, so that a bare server can draw it.

They are in `typefaces`, compressed but unchanged. The machine's own fonts fill any gap.

- FiraGO 1.001 has Latin, Greek, Cyrillic, Arabic, Hebrew, Devanagari, Thai and Georgian. Its
  licence is beside it. The package on PyPI that has it would add 6 MB of other fonts.
- WenQuanYi Micro Hei 0.2.0-beta has Chinese, Japanese and Korean: copyright 2008-2009 The
  WenQuanYi Project Board of Trustees, Qianqian Fang and mozbug, after Google's Droid fonts, and
  used under the Apache License 2.0.
"""

import lzma
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.cells import cell_len

FAMILY = "FiraGO"
_EAST_ASIAN_FAMILY = "WenQuanYi Micro Hei"
#: From the CJK radicals to the Hangul syllables, the compatibility ideographs, and full widths.
_EAST_ASIAN = re.compile("([\u2e80-\ud7ff\uf900-\ufaff\uff00-\uffef]+)")
_TYPEFACES = Path(__file__).with_name("typefaces")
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


def runs_of(text: str) -> Iterator[tuple[str, str]]:
    """Each stretch, with its font. The renderer's own fallback fails in a line of many scripts."""
    for index, run in enumerate(_EAST_ASIAN.split(text)):
        if run:
            yield run, _EAST_ASIAN_FAMILY if index % 2 else FAMILY


@contextmanager
def font_files() -> Iterator[list[str]]:
    """The renderer takes fonts only as files."""
    with TemporaryDirectory(prefix="llmload-fonts-") as folder:
        unpacked = []
        for packed in sorted(_TYPEFACES.glob("*.xz")):
            font = Path(folder, packed.stem)
            font.write_bytes(lzma.decompress(packed.read_bytes()))
            unpacked.append(str(font))
        assert unpacked, f"llmload was installed without the fonts in {_TYPEFACES}"
        yield unpacked
