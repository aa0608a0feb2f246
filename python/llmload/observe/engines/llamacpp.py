"""llama.cpp's server."""

from typing import NamedTuple
from urllib.parse import quote

from llmload.base.jsonvalue import JsonObject, as_count, as_objects, as_text, dig
from llmload.model.server import Capacity, EngineTraits, OptionalFields, Sample
from llmload.observe.engines.base import (
    COUNTER_TIMEOUT_S,
    FINAL_USAGE_ONLY,
    TOKENIZE_TIMEOUT_S,
    Engine,
)

_FROM_COMMAND = "/props and the launch command"


class _BusySlot(NamedTuple):
    task: int | None
    decoded: int


class LlamaCpp(Engine):
    name = "llama.cpp"
    owner = "llamacpp"
    repository = "github.com/ggml-org/llama.cpp"
    runs_the_model_itself = True
    traits = EngineTraits(preempts=False, overflow_error="Context size has been exceeded")
    optional_fields = OptionalFields(counting={**FINAL_USAGE_ONLY, "timings_per_token": True})

    #: Names the model to a server that routes between several.
    _query = ""
    _epoch = 0
    _last_busy: tuple[_BusySlot, ...] = ()

    def inspect(self) -> None:
        props = self.client.ask("/props")
        if props.get("role") == "router":
            self._query = f"?model={quote(self.facts.model, safe='')}"
            props = self.client.ask(f"/props{self._query}")
        defaults = props.get("default_generation_settings")
        meta = self.card.get("meta")

        facts = self.facts
        facts.version = as_text(props.get("build_info"))
        if facts.version and "-" in facts.version:
            facts.build, _, facts.commit = facts.version.partition("-")
        facts.model_path = as_text(props.get("model_path"))
        facts.quantization = as_text(props.get("model_ftype")) or as_text(dig(meta, "ftype"))
        facts.context_limit = as_count(dig(defaults, "n_ctx")) or as_count(dig(meta, "n_ctx"))
        drafts = dig(defaults, "params", "speculative.types") not in (None, "", "none")
        facts.speculative = drafts or self._has_flag("-md", "--model-draft")
        self.capacity = self._capacity(as_count(props.get("total_slots")), facts.context_limit)

    def _capacity(self, slots: int | None, per_slot: int | None) -> Capacity:
        """The server does not say whether its slots share one pool. The launch command may."""
        if not (slots and per_slot):
            return Capacity(slots=slots, shares_prefix=False)

        def pool_of(tokens: int, source: str, certain: bool = True) -> Capacity:
            return Capacity((tokens,), source, slots=slots, certain=certain, shares_prefix=False)

        if_split = slots * per_slot
        if slots == 1:
            return pool_of(if_split, "/props")
        unified = self._has_flag("-kvu", "--kv-unified")
        has_slot_count = as_count(self._flag("-np", "--parallel")) is not None
        split = has_slot_count or self._has_flag("-no-kvu", "--no-kv-unified")
        asked = as_count(self._flag("-c", "--ctx-size"))
        if asked and split and not unified:
            # Split pools are rounded up to 256 tokens a slot.
            return pool_of(if_split, _FROM_COMMAND)
        if asked:
            return pool_of(min(if_split, max(asked, per_slot)), _FROM_COMMAND)
        if unified and not self._has_flag("--kv-unified-per-slot"):
            return pool_of(per_slot, _FROM_COMMAND)
        if split:
            return pool_of(if_split, "/props")
        return pool_of(if_split, "/props, if the slots do not share one pool", certain=False)

    def count_tokens(self, body: JsonObject) -> int | None:
        prompt = body.get("prompt")
        if "messages" in body:
            prompt = dig(self._call("/apply-template", body, TOKENIZE_TIMEOUT_S).json(), "prompt")
        if not isinstance(prompt, str):
            return None
        asked = {"model": self.facts.model, "content": prompt, "add_special": True}
        tokens = dig(self._call("/tokenize", asked, TOKENIZE_TIMEOUT_S).json(), "tokens")
        return len(tokens) if isinstance(tokens, list) and tokens else None

    def read_counters(self) -> Sample | None:
        """The token counts in /metrics move only when a request ends; those in /slots are live."""
        slots_answer = self._call(f"/slots{self._query}", timeout_s=COUNTER_TIMEOUT_S)
        slots = as_objects(slots_answer.json())
        metrics, metrics_answer = self._scrape(
            "llamacpp:requests_", "llamacpp:spec_decode", route=f"/metrics{self._query}"
        )
        if not (slots or metrics.series):
            return None
        busy = tuple(_busy_slot(slot) for slot in slots if slot.get("is_processing"))
        if not _goes_on_from(self._last_busy, busy):
            self._epoch += 1
        self._last_busy = busy
        timed = slots_answer if slots else metrics_answer
        return Sample(
            sent_ns=timed.sent_ns,
            received_ns=timed.received_ns,
            running=len(busy) if slots else metrics.total("llamacpp:requests_processing"),
            waiting=metrics.total("llamacpp:requests_deferred"),
            generated_tokens=sum(slot.decoded for slot in busy) if busy else None,
            epoch=self._epoch,
            draft_tokens=metrics.total("llamacpp:spec_decode_num_draft_tokens_total"),
            accepted_tokens=metrics.total("llamacpp:spec_decode_num_accepted_tokens_total"),
        )


def _busy_slot(slot: JsonObject) -> _BusySlot:
    # Older builds give one object, and newer ones a list of one.
    decoded = dig(slot, "next_token", 0, "n_decoded") or dig(slot, "next_token", "n_decoded")
    return _BusySlot(as_count(slot.get("id_task")), as_count(decoded) or 0)


def _goes_on_from(before: tuple[_BusySlot, ...], now: tuple[_BusySlot, ...]) -> bool:
    """A slot keeps its last request's count until the next prompt has been read."""
    return len(before) == len(now) and all(
        earlier.task == later.task and earlier.decoded <= later.decoded
        for earlier, later in zip(before, now, strict=True)
    )
