"""llama.cpp's server."""

from typing import Any, ClassVar
from urllib.parse import quote

from llmload.engines.base import (
    COUNTER_TIMEOUT_S,
    TOKENIZE_TIMEOUT_S,
    Capacity,
    Counters,
    Engine,
    dig,
    objects,
    text,
    whole,
)
from llmload.server.client import Client


class LlamaCpp(Engine):
    name = "llama.cpp"
    repository = "github.com/ggml-org/llama.cpp"
    runs_the_model_itself = True
    counting_fields: ClassVar[dict[str, Any]] = {"stream_options": {"include_usage": True}, "timings_per_token": True}

    _query = ""
    _epoch = 0
    _decoded: tuple[tuple[Any, int], ...] = ()

    @classmethod
    def recognises(cls, client: Client, card: dict[str, Any]) -> bool:
        return card.get("owned_by") == "llamacpp"

    def inspect(self) -> None:
        props = self.client.ask("/props")
        if props.get("role") == "router":
            self._query = f"?model={quote(self.facts.model, safe='')}"
            props = self.client.ask(f"/props{self._query}")
        facts, meta = self.facts, self.card.get("meta")
        facts.version = text(props.get("build_info"))
        if facts.version and "-" in facts.version:
            facts.build, _, facts.commit = facts.version.partition("-")
        facts.model_path = text(props.get("model_path"))
        facts.quantization = text(props.get("model_ftype")) or text(dig(meta, "ftype"))
        facts.context_limit = whole(dig(props, "default_generation_settings", "n_ctx")) or whole(dig(meta, "n_ctx"))
        drafts = dig(props, "default_generation_settings", "params", "speculative.types")
        facts.speculative = drafts not in (None, "", "none") or self._flag("-md", "--model-draft") is not None
        self.capacity = self._capacity(whole(props.get("total_slots")), facts.context_limit)

    def _capacity(self, slots: int | None, per_slot: int | None) -> Capacity:
        if not (slots and per_slot):
            return Capacity(slots=slots, shares_prefix=False)
        most = slots * per_slot
        pool, source, certain = most, "/props", True
        if slots > 1:
            unified = self._flag("-kvu", "--kv-unified") is not None
            split = whole(self._flag("-np", "--parallel")) or self._flag("-no-kvu", "--no-kv-unified") is not None
            if asked := whole(self._flag("-c", "--ctx-size")):
                # Split pools are rounded up to 256 tokens a slot.
                pool = most if split and not unified else min(most, max(asked, per_slot))
                source = "/props and the launch command"
            elif unified and self._flag("--kv-unified-per-slot") is None:
                pool, source = per_slot, "/props and the launch command"
            elif not split:
                source, certain = "/props, if the slots do not share one pool", False
        return Capacity((pool,), source, slots=slots, certain=certain, shares_prefix=False)

    def count_tokens(self, body: dict[str, Any]) -> int | None:
        def post(route: str, asked: dict[str, Any]) -> Any:
            return self.client.call(self.client.address.root + route, asked, TOKENIZE_TIMEOUT_S).json()

        prompt = dig(post("/apply-template", body), "prompt") if "messages" in body else body["prompt"]
        if not isinstance(prompt, str):
            return None
        tokens = dig(post("/tokenize", {"model": body["model"], "content": prompt, "add_special": True}), "tokens")
        return len(tokens) if isinstance(tokens, list) and tokens else None

    def read_counters(self) -> Counters | None:
        """The token counters in /metrics move only when a request ends, so the live count comes from /slots."""
        answer = self.client.call(f"{self.client.address.root}/slots{self._query}", timeout_s=COUNTER_TIMEOUT_S)
        slots = objects(answer.json())
        metrics, scraped = self._scrape("llamacpp:requests_", "llamacpp:spec_decode", route=f"/metrics{self._query}")
        if not (slots or metrics.samples):
            return None
        busy = tuple((slot.get("id_task"), _decoded(slot)) for slot in slots if slot.get("is_processing"))
        before, self._decoded = self._decoded, busy
        # A slot keeps its last request's count until the next prompt has been read.
        if len(busy) != len(before) or any(a[0] != b[0] or a[1] > b[1] for a, b in zip(before, busy, strict=True)):
            self._epoch += 1
        timed = answer if slots else scraped
        return Counters(
            timed.sent_ns,
            timed.received_ns,
            running=len(busy) if slots else metrics.total("llamacpp:requests_processing"),
            waiting=metrics.total("llamacpp:requests_deferred"),
            generated_tokens=sum(count for _, count in busy) if busy else None,
            epoch=self._epoch,
            draft_tokens=metrics.total("llamacpp:spec_decode_num_draft_tokens_total"),
            accepted_tokens=metrics.total("llamacpp:spec_decode_num_accepted_tokens_total"),
        )

    def is_overflow(self, error: str) -> bool:
        return "Context size has been exceeded" in error


def _decoded(slot: dict[str, Any]) -> int:
    return whole(dig(slot, "next_token", 0, "n_decoded") or dig(slot, "next_token", "n_decoded")) or 0
