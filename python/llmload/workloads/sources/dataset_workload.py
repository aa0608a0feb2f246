"""What a dataset's first rows say of the load that it makes."""

from pathlib import Path
from statistics import fmean

from llmload.base.errors import UsageError
from llmload.base.shell import shareable_path
from llmload.model.lengths import Length
from llmload.model.settings.load import LoadSettings
from llmload.model.spec import DatasetTraffic
from llmload.workloads.files.datasets import Dataset
from llmload.workloads.sources.base import (
    DEFAULT_REPLY_TOKENS,
    NO_LIMIT,
    Outline,
    check_start,
    habits_of,
)
from llmload.workloads.sources.dataset_rows import estimated_tokens, has_prompt, most_turns

_DEFAULT_CAP = 1024
_CACHE_IN_WORDS = {
    "cold": "Cold: each row has a fresh tag, after any system message",
    "keep": "Keep: rows go as they are, so a cache may hold them from an earlier round or run",
}


class DatasetWorkload:
    def __init__(self, settings: LoadSettings, path: Path) -> None:
        self._settings = settings
        self._dataset = Dataset(
            path,
            most_turns(settings.turn_count),
            settings.api,
            reads_images=settings.images is None,
        )
        self._sample = [example for example in check_start(self._dataset) if has_prompt(example)]
        if not self._sample:
            raise UsageError(
                f"--dataset {path} has no prompt to send. Check that its rows are not empty."
            )
        self._has_bodies = any(example.body for example in self._sample)
        for flag, value in (("--images", settings.images), ("--batch-size", settings.batch_size)):
            if self._has_bodies and value is not None:
                raise UsageError(
                    f"{flag} does not go with {path}, whose rows are whole requests. Leave it out."
                )

    def traffic(self, context_limit: int | None, name: str, rows_used: int) -> DatasetTraffic:
        settings = self._settings
        default_cap = Length.fixed(min(_DEFAULT_CAP, (context_limit or NO_LIMIT) // 4))
        return DatasetTraffic(
            path=shareable_path(self._dataset.path),
            turns=settings.turn_count,
            think_s=settings.pause,
            reply_cap=settings.max_tokens or default_cap,
            caps_every_row=settings.max_tokens is not None,
            rows_used=rows_used,
            cache=settings.cache or "cold",
            images=settings.generated_images,
        )

    def outline(self, context_limit: int | None) -> Outline:
        traffic = self.traffic(context_limit, "", 0)
        usual_reply = min(traffic.reply_cap.mean, DEFAULT_REPLY_TOKENS)
        prompts = [estimated_tokens(one.turns or one.body) for one in self._sample]
        replies = [one.output_tokens or one.cap or usual_reply for one in self._sample]
        description = f"Dataset {self._dataset.path.name} ({self._dataset.format})"
        return Outline(
            description=f"{description}, cold" if traffic.cache == "cold" else description,
            typical_tokens=round(fmean(prompts) + fmean(replies)),
            longest_prompt=max(prompts),
            method={"Cache": _CACHE_IN_WORDS[traffic.cache]},
            habits=habits_of(self._settings, round(fmean(replies)), is_uneven=True),
            has_whole_requests=self._has_bodies,
        )
