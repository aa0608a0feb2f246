"""A load's figures for each model of its mix."""

from collections.abc import Mapping

from llmload.analysis.load_sums import Completed, Work
from llmload.model.cell import ModelFigures
from llmload.model.records import Batch, Floats


class ModelTally:
    def __init__(self, mix: Mapping[str, float], start_ns: int) -> None:
        self._mix = mix
        self.completed = {model: Completed() for model in mix}
        self._work = {model: Work(start_ns) for model in mix}
        self._failed = dict.fromkeys(mix, 0)

    def _models_in(self, batch: Batch) -> set[str]:
        return self._mix.keys() & batch.texts("model") if self._mix else set()

    def add_work(self, completed: Batch) -> None:
        """With the requests of the warm-up."""
        for model in self._models_in(completed):
            self._work[model].add(completed.where(completed.equals("model", model)))

    def add_sent(self, batch: Batch) -> None:
        for model in self._models_in(batch):
            self._failed[model] += int(
                (batch.equals("model", model) & batch.has("error_kind")).sum()
            )

    def add_completed(self, batch: Batch, latencies: dict[str, Floats]) -> None:
        for model in self._models_in(batch):
            self.completed[model].add_part(batch, latencies, batch.equals("model", model))

    def figures(self, length_s: float, *, is_streamed: bool) -> list[ModelFigures]:
        return [self._figures_of(model, length_s, is_streamed) for model in self._mix]

    def _figures_of(self, model: str, length_s: float, is_streamed: bool) -> ModelFigures:
        completed, work = self.completed[model], self._work[model]

        def ms(latency: str, statistic: str) -> float | None:
            is_known = is_streamed or latency == "latency"
            return completed.latencies[latency].statistic(statistic) if is_known else None

        return ModelFigures(
            model=model,
            intended_share=self._mix[model] / sum(self._mix.values()),
            requests=completed.requests,
            failed_requests=self._failed[model],
            request_rate=work.requests / length_s,
            total_tok_s=work.output_tokens / length_s,
            prompt_tokens=completed.prompt_tokens / max(completed.requests, 1) or None,
            cached_share=completed.cached_share,
            ttft_p50_ms=ms("ttft", "p50"),
            ttft_p99_ms=ms("ttft", "p99"),
            itl_p50_ms=ms("itl", "p50"),
            latency_p50_ms=ms("latency", "p50"),
            latency_p99_ms=ms("latency", "p99"),
        )
