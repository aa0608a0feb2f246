"""The little of PNG that reports need. An imaging library would add over 20 MB to an install."""

import struct
import zlib
from collections.abc import Mapping, Sequence

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
#: Eight bits for each of red, green, blue and alpha; then the only methods that there are.
_RGBA = bytes([8, 6, 0, 0, 0])
_UNFILTERED = b"\0"
#: After a keyword: its end, no compression, and neither a language nor a translation.
_PLAIN_TEXT = bytes(5)


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


_END = _chunk(b"IEND", b"")


def of_rgba(width: int, rows: Sequence[bytes]) -> bytes:
    header = _chunk(b"IHDR", struct.pack(">II", width, len(rows)) + _RGBA)
    pixels = _chunk(b"IDAT", zlib.compress(b"".join(_UNFILTERED + row for row in rows)))
    return _SIGNATURE + header + pixels + _END


def with_texts(image: bytes, texts: Mapping[str, str]) -> bytes:
    """By their keywords, such as Title."""
    chunks = [
        _chunk(b"iTXt", keyword.encode() + _PLAIN_TEXT + text.encode())
        for keyword, text in texts.items()
    ]
    return image.removesuffix(_END) + b"".join(chunks) + _END
