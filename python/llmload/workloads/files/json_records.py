"""One JSON record: where it ends, which ijson finds, and its value, which msgspec gives.

ijson is not asked for the value, since it alters lone surrogates and refuses NaN.
"""

import json
import re

import msgspec

from llmload.base.jsonvalue import JsonObject
from llmload.workloads.files.row import Place

_STRICT_DECODER = msgspec.json.Decoder(dict)
_DEPTH_STEPS = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}
#: Deeper than any decoder goes.
_HOPELESS_DEPTH = 100_000
#: ijson breaks on a number of thousands of digits.
_LONG_NUMBER = re.compile(rb"([0-9][0-9]{7})[0-9]+")
#: Turns the escape of a surrogate into that of a plain character.
_NO_SURROGATES = bytes.maketrans(b"dD", b"00")


class RecordEnds:
    """Follows records, piece by piece, to their ends."""

    def __init__(self) -> None:
        import ijson

        self._events = ijson.sendable_list()
        self._parser = ijson.basic_parse_coro(self._events, multiple_values=True)
        self._errors = (ijson.JSONError, ValueError, ArithmeticError)
        self._depth = 0
        #: Whether the last piece ended with a brace inside a string.
        self.last_brace_was_text = False

    def ends_with(self, piece: str) -> bool:
        """Whether the record is whole after this piece of it, or is broken.

        A piece holds no brace that closes an object, except as its last character.
        """
        try:
            self._parser.send(_with_strict_values(piece))
        except self._errors:
            return True
        self._depth += sum(_DEPTH_STEPS.get(event, 0) for event, _ in self._events)
        closed_object = self._events[-1:] == [("end_map", None)]
        self.last_brace_was_text = piece.endswith("}") and not closed_object
        self._events.clear()
        return self._depth == 0 or self._depth > _HOPELESS_DEPTH


def _with_strict_values(piece: str) -> bytes:
    """The same structure, with only values that ijson takes."""
    plain = piece.encode("ascii", errors="replace").translate(_NO_SURROGATES)
    finite = plain.replace(b"NaN", b"0").replace(b"Infinity", b"0")
    return _LONG_NUMBER.sub(rb"\1", finite)


def record_or_none(text: str) -> JsonObject | None:
    try:
        return _decode(text)
    except (ValueError, RecursionError):
        return None


def record_or_error(text: str, place: Place) -> JsonObject:
    try:
        return _decode(text)
    except json.JSONDecodeError as error:
        raise place.error(f"this is not valid JSON ({error.msg})") from None
    except (ValueError, RecursionError):
        raise place.error("this is not valid JSON (too deep or too large)") from None


def _decode(text: str) -> JsonObject:
    """`text` starts with a brace, so its value is an object."""
    record: JsonObject
    try:
        record = _STRICT_DECODER.decode(text)
    except msgspec.DecodeError:
        # Python writes NaN, Infinity and lone surrogates, which only its own reader takes.
        record = json.loads(text)
    return record
