"""Batches of texts to embed: made-up ones, or a dataset's rows."""

from collections.abc import Iterator
from itertools import count
from random import Random

from llmload.base import limits
from llmload.base.errors import UsageError
from llmload.base.units import show_count
from llmload.model.jobs import ENDLESS, Job
from llmload.model.lengths import Length
from llmload.model.settings.load import LoadSettings
from llmload.model.share import WHOLE, Share
from llmload.model.spec import DatasetTraffic, EmbeddingTraffic, SyntheticTexts
from llmload.protocols.embeddings import batch_fields
from llmload.protocols.gaps import GAP
from llmload.workloads.mix import Makers
from llmload.workloads.prompts.writer import Block
from llmload.workloads.sources.base import LENGTHS_WERE_CUT, NO_LIMIT, Outline, Workload

#: About a passage of a retrieval index. A model with a small limit gets half of that limit.
_DEFAULT_INPUT_TOKENS = 256


class EmbeddingWorkload:
    def __init__(self, settings: LoadSettings, dataset: Workload | None) -> None:
        self._settings = settings
        self._dataset = dataset
        self._batch_size = settings.batch_size or 1

    def _texts(self, context_limit: int | None, name: str) -> SyntheticTexts:
        limit = context_limit or NO_LIMIT
        default = Length.fixed(min(_DEFAULT_INPUT_TOKENS, limit // 2))
        tokens = self._settings.prompt_tokens or default
        return SyntheticTexts(name=name, tokens=tokens, context_limit=limit)

    def traffic(self, context_limit: int | None, name: str, rows_used: int) -> EmbeddingTraffic:
        if self._dataset is None:
            return EmbeddingTraffic(self._texts(context_limit, name), self._batch_size)
        rows = self._dataset.traffic(context_limit, name, rows_used * self._batch_size)
        assert isinstance(rows, DatasetTraffic)
        return EmbeddingTraffic(rows, self._batch_size)

    def outline(self, context_limit: int | None) -> Outline:
        batches = f"in batches of {self._batch_size:,}"
        if self._dataset:
            of_rows = self._dataset.outline(context_limit)
            if of_rows.has_whole_requests:
                batches = "in its own batches"
            texts, longest, method = of_rows.description, of_rows.longest_prompt, of_rows.method
        else:
            tokens = self._texts(context_limit, "").tokens
            texts, longest, method = f"Synthetic: texts of {tokens} tokens", tokens.must_fit, {}
            self._refuse_too_much(longest, context_limit or NO_LIMIT)
        return Outline(
            description=f"{texts}, to embed {batches}",
            # An input holds no KV cache once it has been read.
            typical_tokens=0,
            longest_prompt=longest * self._batch_size,
            method=method,
        )

    def _refuse_too_much(self, longest: int, limit: int) -> None:
        if longest > limit:
            raise UsageError(
                f"An input would have {longest:,} tokens, and the model's limit is {limit:,}. "
                "Lower --prompt-tokens."
            )
        if longest * self._batch_size > limits.MAX_TOKENS:
            raise UsageError(
                f"A batch of {show_count(self._batch_size, 'input')} would pass the limit of "
                f"{limits.MAX_TOKENS:,} tokens. Lower --batch-size or --prompt-tokens."
            )


class SyntheticBatches:
    def __init__(self, texts: SyntheticTexts, batch_size: int, makers: Makers, seed: int) -> None:
        self._texts = texts
        self._batch_size = batch_size
        self._makers = makers
        self._random = Random(seed)
        self._has_cut = False

    def jobs(self, share: Share = WHOLE) -> Iterator[Job]:
        if self._makers.can_vary and not self._texts.tokens.varies:
            yield self._batch(0, self._lengths(), variants=None)._replace(copies=ENDLESS)
        else:
            own = share.own_of(self._lengths() for _ in count())
            yield from (self._batch(number, lengths, variants=1) for number, lengths in own)

    def _lengths(self) -> list[int]:
        return [self._length() for _ in range(self._batch_size)]

    def _length(self) -> int:
        drawn = self._texts.tokens.draw(self._random)
        most = min(self._texts.context_limit, limits.MAX_TOKENS // self._batch_size)
        self._has_cut |= drawn > most
        return min(drawn, most)

    def _batch(self, number: int, lengths: list[int], variants: int | None) -> Job:
        maker = self._makers.of(number)
        name = f"{self._texts.name}/{number}"
        blocks = (
            Block(f"{name}/{place}", length, variants) for place, length in enumerate(lengths)
        )
        texts = [maker.prompts.write_any_size(block, ()) for block in blocks]
        fields = batch_fields([GAP] * len(texts))
        turn = maker.whole_request(fields, 0, [text.pieces for text in texts], forced=False)
        return Job([turn._replace(prompt_tokens=sum(text.tokens for text in texts))])

    def notes(self, conversations: int) -> list[str]:
        return [LENGTHS_WERE_CUT] if self._has_cut else []
