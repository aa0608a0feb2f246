"""TensorRT-LLM. This follows its source and documents; no real one has been measured."""

from contextlib import suppress

from llmload.base.errors import ServerUnreachable
from llmload.base.jsonvalue import as_count, as_text, dig
from llmload.model.server import Capacity
from llmload.observe.engines.base import Engine


class TensorRtLlm(Engine):
    name = "tensorrt-llm"
    owners = ("tensorrt_llm",)
    repository = "github.com/NVIDIA/TensorRT-LLM"
    runs_the_model_itself = True

    def inspect(self) -> None:
        facts = self.facts
        facts.version = as_text(self.client.ask("/version").get("version"))
        facts.context_limit = facts.context_limit or self.launch.count("--max-seq-len")
        tensor = self.launch.count("--tp-size", "--tensor-parallel-size") or 1
        pipeline = self.launch.count("--pp-size", "--pipeline-parallel-size") or 1
        facts.gpus_per_rank = tensor * pipeline
        if not self.reads_metrics:
            return
        with suppress(ServerUnreachable):
            stats = dig(self._call("/metrics").json(), -1, "kvCacheStats")
            blocks = as_count(dig(stats, "maxNumBlocks"))
            block = as_count(dig(stats, "tokensPerBlock"))
            if blocks and block:
                self.capacity = Capacity((blocks * block,), "kvCacheStats in /metrics", block)
