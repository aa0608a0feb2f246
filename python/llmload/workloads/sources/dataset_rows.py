"""A dataset's rows for one cell, round again if need be, and what of them was not sent."""

from collections.abc import Iterator
from pathlib import Path

from llmload.base import limits
from llmload.base.units import show_count
from llmload.model.endpoints import Endpoint
from llmload.model.lengths import Length
from llmload.model.spec import DatasetTraffic
from llmload.protocols.chat_form import is_image
from llmload.workloads.files.datasets import Dataset, Example
from llmload.workloads.files.fields import Omission

_CHARS_PER_TOKEN = 4
#: Models differ tenfold. It only sets how long a token is awaited, and how far a search may go.
_USUAL_IMAGE_TOKENS = 256


def has_prompt(example: Example) -> bool:
    return bool(example.turns or example.body)


def most_turns(turns: Length) -> int:
    return turns.must_fit if turns.kind in ("fixed", "uniform") else limits.MAX_TURNS


def estimated_tokens(text: object) -> int:
    """Of a body or of messages. An image's base64 is no text."""
    whole = str(text)
    return (
        len(whole) + (_chars_that_images_add(text) if "image" in whole else 0)
    ) // _CHARS_PER_TOKEN


def _chars_that_images_add(value: object) -> int:
    if is_image(value):
        return _USUAL_IMAGE_TOKENS * _CHARS_PER_TOKEN - len(str(value))
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return sum(map(_chars_that_images_add, inner))


class DatasetRows:
    def __init__(self, traffic: DatasetTraffic, endpoint: Endpoint, *, goes_round: bool) -> None:
        self._traffic = traffic
        self._endpoint = endpoint
        self._goes_round = goes_round
        self._most_turns = most_turns(Length.of(traffic.turns))
        path = Path(traffic.path).expanduser()
        self._dataset = Dataset(
            path, self._most_turns, endpoint, reads_images=traffic.images is None
        )
        self._empty_rows = 0
        #: Known once the file has been read to its end.
        self._rows: int | None = None

    def __iter__(self) -> Iterator[Example]:
        # Each cell goes on where the last stopped, so that rows are sent again as late as can be.
        to_skip = self._traffic.rows_used if self._goes_round else 0
        while True:
            for example in self._one_lap():
                if to_skip:
                    to_skip -= 1
                else:
                    yield example
            if not (self._goes_round and self._rows):
                return
            to_skip %= self._rows

    def _one_lap(self) -> Iterator[Example]:
        rows = 0
        empty_rows = 0
        for example in self._dataset:
            if has_prompt(example):
                rows += 1
                yield example
            else:
                empty_rows += 1
                self._empty_rows = max(self._empty_rows, empty_rows)
        self._rows = rows

    def went_round(self, rows_sent: int) -> bool:
        # A file that is sent once may end in a batch that is not full.
        is_past_the_end = self._rows and self._traffic.rows_used + rows_sent > self._rows
        is_sent_once = not (self._goes_round or self._traffic.rows_used)
        return bool(is_past_the_end) and not is_sent_once

    def notes(self, rows_sent: int) -> list[str]:
        notes = []
        if self._empty_rows:
            empty = show_count(self._empty_rows, "row")
            notes.append(f"{empty} of the dataset had no prompt, and went unsent.")
        if self._rows and self.went_round(rows_sent):
            rows = show_count(self._rows, "row")
            effect = (
                "with fresh tags"
                if self._traffic.cache == "cold"
                else "so the cache may flatter TTFT"
            )
            notes.append(f"The dataset's {rows} were sent again, {effect}.")
        return notes + self._unused_field_notes() + self._omission_notes()

    def _unused_field_notes(self) -> list[str]:
        """Cells read different rows, but all read the first. So each field is in one wording."""
        unused = self._dataset.unused_fields
        of_first_row = [name for name in unused if unused[name]]
        notes = [
            f"Not used, in some rows of the dataset: {name}." for name in unused if not unused[name]
        ]
        if of_first_row:
            notes.insert(0, f"Not used, of the dataset's fields: {', '.join(of_first_row)}.")
        return notes

    def _omission_notes(self) -> list[str]:
        turns = show_count(self._most_turns, "turn")
        advice = " Raise --turns to send them." if self._endpoint.generates else ""
        wordings = {
            Omission.LATER_TURNS: (
                f"Some rows of the dataset have more than {turns}, and the "
                f"later ones were not sent.{advice}"
            ),
            Omission.REPLIES: (
                "The dataset's own replies to the turns were not sent: the server gave its own."
            ),
            Omission.LAST_SYSTEM_MESSAGE: (
                "A system message that no user's message follows was not sent."
            ),
        }
        return [text for omission, text in wordings.items() if omission in self._dataset.omissions]
