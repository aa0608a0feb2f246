"""The rows of a JSON file: objects one after another, in arrays or not, on one line or many.

What lies between them is often not JSON (comments, too many commas or too few), so no parser
sees it.
"""

import json
import re
import string
from collections.abc import Iterator
from typing import IO

from llmload.base import limits
from llmload.base.jsonvalue import JsonObject
from llmload.workloads.files.json_records import RecordEnds, record_or_error, record_or_none
from llmload.workloads.files.padding import Padding
from llmload.workloads.files.row import Place, Row, by_plain_name

BLOCK_CHARS = 1 << 19
#: Blocks grow with a long record, so that ijson goes over its strings fewer times.
_LARGEST_BLOCK_CHARS = 1 << 21
COMMENT = r"(?:#|//|```)[^\n]*"

# Joined files keep their byte-order marks, and DOS's end-of-file marks.
_SEPARATOR = r"[\s,\[\]\ufeff\x1a]"
_GAP = re.compile(rf"{_SEPARATOR}*(?:{COMMENT}{_SEPARATOR}*)*")
_COMMENT = re.compile(COMMENT)
_BRACE_AND_FIRST_KEY = re.compile(r'\{\s{0,40}"[^"]{0,40}"')
_UNESCAPED_QUOTE = re.compile(r'(?<!\\)(?:\\\\)*"')
#: What NaN, Infinity and the marks of comments are made of. A block must not end inside one.
_WORD_CHARS = (*string.ascii_letters, "/", "`")
_LONGEST_WORD = len("Infinity")
_LONGEST_ESCAPE = len(r"\ud83d\ude00")
_decode_at = json.JSONDecoder().raw_decode


class JsonRows:
    def __init__(
        self, file: IO[str], source: str, padding: Padding, *, takes_texts: bool = False
    ) -> None:
        """With `takes_texts`, a string in the place of an object is a row with that prompt."""
        #: The last row as it was written, the arrays around it, and the brackets before it.
        self.value: object = None
        self.depth = 0
        self.brackets = 0
        self._takes_texts = takes_texts
        self._file = file
        self._source = source
        self._padding = padding
        self._block = ""
        self._offset = 0
        self._line = 1
        self._guessing_pays = True
        self._record_ends = RecordEnds()

    def __iter__(self) -> Iterator[Row]:
        row_number = 0
        previous_line = None
        while self._skip_gap():
            row_number += 1
            place = Place(self._source, self._line)
            if place.line == previous_line:
                place.row_number = row_number
            previous_line = place.line
            if self._takes_texts and self._block[self._offset] == '"':
                self.value = prompt = self._parse_text(place)
                yield Row.holding(place, "prompt", prompt, len(prompt) + len('""'))
                continue
            text, record = self._guess_record() or self._parse_record(place)
            self._line += text.count("\n")
            self.value = record
            yield Row(place, by_plain_name(record), record, len(text))
        if self.depth:
            end = Place(self._source, self._line)
            raise end.error("the file ends inside its array", "Fetch it again, whole")

    def _skip_gap(self) -> bool:
        """Moves to the next record, if there is one."""
        if self._block.startswith("\n{", self._offset):
            # Nearly every gap in JSONL.
            self._offset += 1
            self._line += 1
            return True
        while True:
            match = _GAP.match(self._block, self._offset)
            gap = match[0] if match else ""
            self._offset += len(gap)
            self._note_gap(gap)
            if self._offset < len(self._block):
                return True
            if not self._read_block():
                return False
            last_line = gap.rpartition("\n")[2]
            if _COMMENT.search(last_line):
                # The comment goes on in this block.
                self._block = "#" + self._block

    def _note_gap(self, gap: str) -> None:
        line_ends = gap.count("\n")
        self._line += line_ends
        self._padding.add_blank(self._line, lines=line_ends, chars=len(gap))
        if "[" in gap or "]" in gap:
            marks = _COMMENT.sub("", gap)
            opened, closed = marks.count("["), marks.count("]")
            self.depth = max(0, self.depth + opened - closed)
            self.brackets += opened + closed

    def _guess_record(self) -> tuple[str, JsonObject] | None:
        """Most records end before the next that opens alike. If that much decodes, it is right.

        This spares them ijson, which doubles the time.
        """
        opening = _BRACE_AND_FIRST_KEY.match(self._block, self._offset)
        if opening is None or not self._guessing_pays:
            return None
        next_start = self._block.find(opening[0], opening.end())
        if next_start < 0:
            # If no two rows open alike, each would search the whole block.
            self._guessing_pays = False
            return None
        end = self._block.rfind("}", self._offset, next_start) + 1
        text = self._block[self._offset : end]
        record = record_or_none(text)
        if record is None:
            return None
        self._offset = end
        return text, record

    def _parse_record(self, place: Place) -> tuple[str, JsonObject]:
        if self._block[self._offset] != "{":
            raise place.error("this is not a JSON object")
        pieces = []
        chars = 0
        while self._offset < len(self._block) or self._read_block(chars):
            piece = self._take_piece()
            pieces.append(piece)
            chars += len(piece)
            if chars > limits.MAX_ROW_BYTES:
                raise place.too_long()
            if self._record_ends.ends_with(piece):
                break
        text = "".join(pieces)
        return text, record_or_error(text, place)

    def _parse_text(self, place: Place) -> str:
        while True:
            try:
                text, self._offset = _decode_at(self._block, self._offset)
                return str(text)
            except json.JSONDecodeError as error:
                is_at_the_end = error.pos > len(self._block) - _LONGEST_ESCAPE
                may_go_on = is_at_the_end or error.msg.startswith("Unterminated")
                start = self._block[self._offset :]
                if len(start) > limits.MAX_ROW_BYTES:
                    raise place.too_long() from None
                if not (may_go_on and self._read_block(len(start))):
                    raise place.error(f"this is not valid JSON ({error.msg})") from None
                self._block = start + self._block

    def _take_piece(self) -> str:
        """Up to the next brace that could end a record, since ijson gives no offsets."""
        start = self._offset
        search_from = start
        if self._record_ends.last_brace_was_text:
            # ijson reads an unfinished string again at each feed, and code has many braces.
            quote = _UNESCAPED_QUOTE.search(self._block, start)
            search_from = quote.end() if quote else len(self._block)
        brace = self._block.find("}", search_from)
        self._offset = brace + 1 if brace >= 0 else len(self._block)
        return self._block[start : self._offset]

    def _read_block(self, record_chars: int = 0) -> bool:
        size = max(BLOCK_CHARS, min(record_chars, _LARGEST_BLOCK_CHARS))
        parts = [self._file.read(size)]
        while parts[-1].endswith(_WORD_CHARS) and len(parts) <= _LONGEST_WORD:
            parts.append(self._file.read(1))
        self._block = "".join(parts)
        self._offset = 0
        self._guessing_pays = True
        return bool(self._block)
