"""A dataset's rows as requests."""

from collections.abc import Iterator
from itertools import islice
from random import Random
from statistics import fmean

from llmload.driving.drive import Job, Turn
from llmload.driving.session import Session
from llmload.errors import UsageError
from llmload.units import show_count
from llmload.workloads.datasets import Dataset, Example
from llmload.workloads.lengths import Length
from llmload.workloads.settings import WorkloadSettings
from llmload.workloads.source import OUTPUT_TOKENS, check_start, conversation

_DATASET_CAP = 1024
_CHARS_PER_TOKEN = 4


class FromDataset:
    def __init__(self, settings: WorkloadSettings, dataset: Dataset) -> None:
        self._settings, self._dataset = settings, dataset
        self._sample = [example for example in check_start(dataset) if example.turns or example.body]
        if not self._sample:
            raise UsageError(f"--dataset {dataset.path} has no prompt to send. Check that its rows are not empty.")
        self._used = self._empty = self.typical_tokens = self.longest_prompt = 0
        self._rows: int | None = None

    def fit(self, session: Session) -> None:
        self._session = session
        limit = session.engine.facts.context_limit or 2**40
        self._cap = self._settings.max_tokens or Length("fixed", min(_DATASET_CAP, limit // 4))
        sizes = [len(str(example.turns or example.body)) // _CHARS_PER_TOKEN for example in self._sample]
        outputs = [
            example.output_tokens or example.cap or min(self._cap.mean, OUTPUT_TOKENS) for example in self._sample
        ]
        self.typical_tokens, self.longest_prompt = round(fmean(sizes) + fmean(outputs)), max(sizes)

    def describe(self) -> str:
        return f"Dataset {self._dataset.path.name} ({self._dataset.format})"

    def _examples(self, endless: bool) -> Iterator[Example]:
        while True:
            rows = empty = 0
            for example in self._dataset:
                if example.turns or example.body:
                    rows += 1
                    yield example
                else:
                    self._empty = max(self._empty, empty := empty + 1)
            self._rows = rows
            if not (endless and rows):
                return

    def jobs(self, cell_id: str, *, endless: bool, scheduled: bool) -> Iterator[Job]:
        settings, dialect, random = self._settings, self._session.dialect, Random(self._settings.seed)
        # Each cell goes on where the last stopped: rows sent again would come from the cache.
        skip = (self._used % self._rows if self._rows else self._used) if endless else 0
        for example in islice(self._examples(endless), skip, None):
            cap, own = self._cap.draw(random), example.output_tokens or example.cap
            length = min(own, cap) if own and settings.max_tokens else own or cap
            if example.body:
                body = dialect.body(example.body, length, forced=False)
                yield Job([Turn(dialect.path(body), dialect.pieces(body))])
            else:
                lengths, forced = [length] * len(example.turns), example.output_tokens is not None
                think_s, fields = settings.think_time, example.fields
                yield Job(conversation(self._session, example.turns, lengths, think_s, forced=forced, fields=fields))

    def finish_cell(self, conversations: int) -> list[str]:
        self._used += conversations
        notes = (
            [f"{show_count(self._empty, 'row')} of the dataset had no prompt, and went unsent."] if self._empty else []
        )
        if self._rows and self._used > self._rows:
            notes.append(
                f"The dataset's {show_count(self._rows, 'row')} were sent again, so the cache may flatter TTFT."
            )
        return notes
