"""llama.cpp's server."""

from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import quote

from llmload.base.jsonvalue import JsonObject, as_count, as_objects, as_text, dig
from llmload.model.server import Capacity, EngineTraits, OptionalFields, Sample
from llmload.net.client import Answer
from llmload.observe.engines.base import (
    COUNTER_TIMEOUT_S,
    FINAL_USAGE_ONLY,
    TOKENIZE_TIMEOUT_S,
    Engine,
)
from llmload.observe.replicas import Marks

_FROM_COMMAND = "/props and the launch command"
_DRAFTING_FLAGS = (
    *("-md", "--model-draft", "--spec-draft-model"),
    *("-hfd", "-hfrd", "--hf-repo-draft", "--spec-draft-hf"),
    *("--spec-default", "--fim-qwen-7b-spec", "--fim-qwen-14b-spec"),
)
_DRAFTING_VARIABLES = (
    "LLAMA_ARG_SPEC_TYPE",
    "LLAMA_ARG_SPEC_DRAFT_MODEL",
    "LLAMA_ARG_SPEC_DRAFT_HF_REPO",
    "LLAMA_ARG_MODEL_DRAFT",
)


class _Slot(NamedTuple):
    #: An idle slot has that of its last request.
    task: int | None
    is_busy: bool
    decoded: int


class LlamaCpp(Engine):
    name = "llama.cpp"
    owners = ("llamacpp",)
    repository = "github.com/ggml-org/llama.cpp"
    series_prefix = b"llamacpp:"
    way_to_counters = "Start llama.cpp without --no-slots, and let /slots through any proxy."
    runs_the_model_itself = True
    traits = EngineTraits(preempts=False, overflow_error="Context size has been exceeded")
    optional_fields = OptionalFields(counting={**FINAL_USAGE_ONLY, "timings_per_token": True})

    #: Names the model to a server that routes between several.
    _query = ""
    _epoch = 0
    _last_slots: tuple[_Slot, ...] = ()

    def inspect(self) -> None:
        props = self.client.ask("/props")
        if props.get("role") == "router":
            self._query = f"?model={quote(self.facts.model, safe='')}"
            self._metrics_route += self._query
            self.facts.runs_models_apart = True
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
        facts.speculative = self._drafts(defaults)
        # Each address that it names holds some of the layers.
        facts.machines = 2 if self.launch.has_flag("--rpc") else 1
        self.capacity = self._capacity(as_count(props.get("total_slots")), facts.context_limit)

    def _drafts(self, defaults: object) -> bool:
        """/props gives a request's defaults, which say `none` whatever the server does."""
        kinds = [
            dig(defaults, "params", "speculative.types"),
            dig(defaults, "params", "speculative.type"),
            dig(defaults, "speculative"),
            self.launch.flag("--spec-type"),
            *map(self.launch.environment.get, _DRAFTING_VARIABLES),
        ]
        return any(kind and kind != "none" for kind in kinds) or self.launch.has_flag(
            *_DRAFTING_FLAGS
        )

    def _readers_of_marks(self) -> list[Callable[[], Marks]]:
        """It has no start time, and by default no /metrics."""
        own = [self._marks_of_props, lambda: _marks_of_slots(self._read_slots())]
        return [*own, *super()._readers_of_marks()]

    def _marks_of_props(self) -> Marks:
        answer = self._call(f"/props{self._query}", timeout_s=COUNTER_TIMEOUT_S)
        # Newer builds draw this at random when they start.
        marker = as_text(dig(answer.json(), "media_marker"))
        return Marks(answer, stamps={"media_marker": marker} if marker else {})

    def _read_slots(self) -> Answer:
        return self._call(f"/slots{self._query}", timeout_s=COUNTER_TIMEOUT_S)

    def _capacity(self, slots: int | None, per_slot: int | None) -> Capacity:
        """The server does not say whether its slots share one pool. The launch command may."""
        if not (slots and per_slot):
            return Capacity(slots=slots, shares_prefix=False)

        def pool_of(tokens: int, source: str, certain: bool = True) -> Capacity:
            return Capacity((tokens,), source, slots=slots, certain=certain, shares_prefix=False)

        if_split = slots * per_slot
        if slots == 1:
            return pool_of(if_split, "/props")
        unified = self.launch.has_flag("-kvu", "--kv-unified")
        has_slot_count = self.launch.count("-np", "--parallel") is not None
        split = has_slot_count or self.launch.has_flag("-no-kvu", "--no-kv-unified")
        asked = self.launch.count("-c", "--ctx-size")
        if asked and split and not unified:
            # Split pools are rounded up to 256 tokens a slot.
            return pool_of(if_split, _FROM_COMMAND)
        if asked:
            return pool_of(min(if_split, max(asked, per_slot)), _FROM_COMMAND)
        if unified and not self.launch.has_flag("--kv-unified-per-slot"):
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
        asked = {"model": body.get("model"), "content": prompt, "add_special": True}
        tokens = dig(self._call("/tokenize", asked, TOKENIZE_TIMEOUT_S).json(), "tokens")
        return len(tokens) if isinstance(tokens, list) and tokens else None

    def read_counters(self) -> Sample | None:
        """The token counts in /metrics move only when a request ends; those in /slots are live."""
        slots_answer = self._read_slots()
        self.watch.see(_marks_of_slots(slots_answer))
        listed = as_objects(slots_answer.json())
        metrics, metrics_answer = self._scrape("llamacpp:requests_", "llamacpp:spec_decode")
        if not (listed or metrics.series):
            return None
        drafted = metrics.total("llamacpp:spec_decode_num_draft_tokens_total")
        if drafted or any(slot.get("speculative") is True for slot in listed):
            self.facts.speculative = True
        slots = tuple(map(_slot, listed))
        if not _goes_on_from(self._last_slots, slots):
            self._epoch += 1
        self._last_slots = slots
        busy = [slot for slot in slots if slot.is_busy]
        timed = slots_answer if slots else metrics_answer
        return Sample(
            sent_ns=timed.sent_ns,
            received_ns=timed.received_ns,
            running=len(busy) if slots else metrics.total("llamacpp:requests_processing"),
            waiting=metrics.total("llamacpp:requests_deferred"),
            generated_tokens=sum(slot.decoded for slot in busy) if busy else None,
            epoch=self._epoch,
            draft_tokens=drafted,
            accepted_tokens=metrics.total("llamacpp:spec_decode_num_accepted_tokens_total"),
        )


def _marks_of_slots(answer: Answer) -> Marks:
    """Tasks are numbered as they come, but may start in another order: only idle slots tell."""
    slots = [_slot(slot) for slot in as_objects(answer.json())]
    if not slots or any(slot.is_busy for slot in slots):
        return Marks(answer)
    return Marks(answer, counters={"id_task": max(slot.task or 0 for slot in slots)})


def _slot(slot: JsonObject) -> _Slot:
    # Older builds give one object, and newer ones a list of one.
    decoded = dig(slot, "next_token", 0, "n_decoded") or dig(slot, "next_token", "n_decoded")
    task = slot.get("id_task")
    # The first task is number 0, and a slot that has had none gives nothing or -1.
    number = task + 1 if isinstance(task, int) else None
    return _Slot(as_count(number), bool(slot.get("is_processing")), as_count(decoded) or 0)


def _goes_on_from(before: tuple[_Slot, ...], now: tuple[_Slot, ...]) -> bool:
    """A slot keeps its last request's count until the next prompt has been read."""
    return len(before) == len(now) and all(
        (earlier.task, earlier.is_busy) == (later.task, later.is_busy)
        and earlier.decoded <= later.decoded
        for earlier, later in zip(before, now, strict=True)
    )
