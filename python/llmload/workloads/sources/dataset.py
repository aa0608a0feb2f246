"""A dataset's rows as requests."""

from collections.abc import Iterator
from pathlib import Path
from random import Random
from statistics import fmean

from llmload.base.errors import UsageError
from llmload.base.jsonvalue import JsonObject
from llmload.base.shell import shareable_path
from llmload.base.units import show_count
from llmload.model.jobs import Job
from llmload.model.lengths import Length
from llmload.model.settings.load import LoadSettings
from llmload.model.spec import DatasetTraffic
from llmload.workloads.files.datasets import Dataset, Example
from llmload.workloads.files.fields import Omission
from llmload.workloads.requests import RequestMaker
from llmload.workloads.sources.base import DEFAULT_REPLY_TOKENS, NO_LIMIT, Outline, check_start
from llmload.workloads.sources.cold import tagged_body, tagged_messages

_DEFAULT_CAP = 1024
_CHARS_PER_TOKEN = 4
_CACHE_IN_WORDS = {
    "cold": "Cold: each row has a fresh tag, after any system message",
    "keep": "Keep: rows go as they are, so a cache may hold them from an earlier round or run",
}


def _has_prompt(example: Example) -> bool:
    return bool(example.turns or example.body)


class DatasetWorkload:
    def __init__(self, settings: LoadSettings, path: Path) -> None:
        self._settings = settings
        self._dataset = Dataset(path, settings.turns)
        self._sample = [example for example in check_start(self._dataset) if _has_prompt(example)]
        if not self._sample:
            raise UsageError(
                f"--dataset {path} has no prompt to send. Check that its rows are not empty."
            )

    def traffic(self, context_limit: int | None, name: str, rows_used: int) -> DatasetTraffic:
        settings = self._settings
        default_cap = Length.fixed(min(_DEFAULT_CAP, (context_limit or NO_LIMIT) // 4))
        return DatasetTraffic(
            path=shareable_path(self._dataset.path),
            turns=settings.turns,
            think_s=settings.think_time or 0,
            reply_cap=settings.max_tokens or default_cap,
            caps_every_row=settings.max_tokens is not None,
            rows_used=rows_used,
            cache=settings.cache or "cold",
        )

    def outline(self, context_limit: int | None) -> Outline:
        traffic = self.traffic(context_limit, "", 0)
        usual_reply = min(traffic.reply_cap.mean, DEFAULT_REPLY_TOKENS)
        prompts = [len(str(one.turns or one.body)) // _CHARS_PER_TOKEN for one in self._sample]
        replies = [one.output_tokens or one.cap or usual_reply for one in self._sample]
        description = f"Dataset {self._dataset.path.name} ({self._dataset.format})"
        return Outline(
            description=f"{description}, cold" if traffic.cache == "cold" else description,
            typical_tokens=round(fmean(prompts) + fmean(replies)),
            longest_prompt=max(prompts),
            method={"Cache": _CACHE_IN_WORDS[traffic.cache]},
        )


class DatasetSource:
    def __init__(
        self, traffic: DatasetTraffic, maker: RequestMaker, seed: int, *, goes_round: bool
    ) -> None:
        self._traffic = traffic
        self._maker = maker
        self._random = Random(seed)
        self._goes_round = goes_round
        self._dataset = Dataset(Path(traffic.path).expanduser(), traffic.turns)
        self._is_cold = traffic.cache == "cold"
        self._empty_rows = 0
        self._has_lost_chat_parts = False
        #: Known once the file has been read to its end.
        self._rows: int | None = None

    def jobs(self) -> Iterator[Job]:
        # Each cell goes on where the last stopped, so that rows are sent again as late as can be.
        to_skip = self._traffic.rows_used if self._goes_round else 0
        while True:
            for example in self._one_lap():
                if to_skip:
                    to_skip -= 1
                else:
                    yield self._job(example)
            if not (self._goes_round and self._rows):
                return
            to_skip %= self._rows

    def _one_lap(self) -> Iterator[Example]:
        rows = 0
        empty_rows = 0
        for example in self._dataset:
            if _has_prompt(example):
                rows += 1
                yield example
            else:
                empty_rows += 1
                self._empty_rows = max(self._empty_rows, empty_rows)
        self._rows = rows

    def _job(self, example: Example) -> Job:
        cap = self._traffic.reply_cap.draw(self._random)
        length = example.output_tokens or example.cap or cap
        if self._traffic.caps_every_row:
            length = min(length, cap)
        if example.body:
            body = tagged_body(example.body) if self._is_cold else example.body
            return Job([self._maker.whole_request(body, length, forced=False)])
        said = example.turns
        if not self._maker.api.has_template:
            self._has_lost_chat_parts |= bool(example.fields)
            said = [[self._text_only(message) for message in turn] for turn in said]
        if self._is_cold:
            # Later turns start with the first, so they have its tag, and share its history.
            said = [tagged_messages(said[0]), *said[1:]]
        turns = self._maker.conversation(
            said,
            [length] * len(said),
            self._traffic.think_s,
            forced=example.output_tokens is not None,
            chat_fields=example.fields,
        )
        return Job(turns)

    def _text_only(self, message: JsonObject) -> JsonObject:
        content = message.get("content") or ""
        parts = content if isinstance(content, list) else [content]
        texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
        kept = [text for text in texts if isinstance(text, str)]
        self._has_lost_chat_parts |= len(kept) < len(parts) or bool(message.get("tool_calls"))
        return {"role": message["role"], "content": "\n".join(kept)}

    def notes(self, conversations: int) -> list[str]:
        notes = []
        if self._empty_rows:
            empty = show_count(self._empty_rows, "row")
            notes.append(f"{empty} of the dataset had no prompt, and went unsent.")
        if self._rows and self._traffic.rows_used + conversations > self._rows:
            rows = show_count(self._rows, "row")
            effect = "with fresh tags" if self._is_cold else "so the cache may flatter TTFT"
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
        turns = self._traffic.turns
        wordings = {
            Omission.LATER_TURNS: (
                f"Some rows of the dataset have more than {show_count(turns, 'turn')}, and the "
                "later ones were not sent. Raise --turns to send them."
            ),
            Omission.REPLIES: (
                "The dataset's own replies to the turns were not sent: the server gave its own."
            ),
            Omission.LAST_SYSTEM_MESSAGE: (
                "A system message that no user's message follows was not sent."
            ),
        }
        notes = [text for omission, text in wordings.items() if omission in self._dataset.omissions]
        if self._has_lost_chat_parts:
            notes.append(
                "The dataset's tools, formats and parts other than text were not sent. "
                "They need --endpoint chat."
            )
        return notes
