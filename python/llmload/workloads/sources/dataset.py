"""A dataset's rows as requests."""

from collections.abc import Iterator
from pathlib import Path
from random import Random
from statistics import fmean

from llmload.base.errors import UsageError
from llmload.base.shell import shareable_path
from llmload.base.units import show_count
from llmload.model.jobs import Job
from llmload.model.lengths import Length
from llmload.model.settings.load import LoadSettings
from llmload.model.spec import DatasetTraffic
from llmload.workloads.files.datasets import Dataset, Example
from llmload.workloads.requests import RequestMaker
from llmload.workloads.sources.base import DEFAULT_REPLY_TOKENS, NO_LIMIT, Outline, check_start

_DEFAULT_CAP = 1024
_CHARS_PER_TOKEN = 4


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
        )

    def outline(self, context_limit: int | None) -> Outline:
        cap = self.traffic(context_limit, "", 0).reply_cap
        usual_reply = min(cap.mean, DEFAULT_REPLY_TOKENS)
        prompts = [len(str(one.turns or one.body)) // _CHARS_PER_TOKEN for one in self._sample]
        replies = [one.output_tokens or one.cap or usual_reply for one in self._sample]
        return Outline(
            description=f"Dataset {self._dataset.path.name} ({self._dataset.format})",
            typical_tokens=round(fmean(prompts) + fmean(replies)),
            longest_prompt=max(prompts),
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
        self._empty_rows = 0
        #: Known once the file has been read to its end.
        self._rows: int | None = None

    def jobs(self) -> Iterator[Job]:
        # Each cell goes on where the last stopped: rows sent again would come from the cache.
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
            return Job([self._maker.whole_request(example.body, length, forced=False)])
        turns = self._maker.conversation(
            example.turns,
            [length] * len(example.turns),
            self._traffic.think_s,
            forced=example.output_tokens is not None,
            chat_fields=example.fields,
        )
        return Job(turns)

    def notes(self, conversations: int) -> list[str]:
        notes = []
        if self._empty_rows:
            empty = show_count(self._empty_rows, "row")
            notes.append(f"{empty} of the dataset had no prompt, and went unsent.")
        if self._rows and self._traffic.rows_used + conversations > self._rows:
            rows = show_count(self._rows, "row")
            notes.append(f"The dataset's {rows} were sent again, so the cache may flatter TTFT.")
        return notes
