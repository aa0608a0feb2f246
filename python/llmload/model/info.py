"""`run.json`. Its keys are public: add to them, and never rename one."""

import json
from datetime import datetime, timezone

import msgspec
from msgspec import Struct

from llmload._core import VERSION
from llmload.base.jsonvalue import JsonObject
from llmload.model.endpoints import EMBEDDINGS
from llmload.model.server import Capacity


def timestamp() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


class Tool(Struct, frozen=True):
    name: str
    version: str


class Hardware(Struct, omit_defaults=True):
    type: str | None = None
    gpu: str | None = None
    vram: str | None = None
    cpu: str | None = None
    os: str | None = None


class EngineInfo(Struct, omit_defaults=True):
    name: str | None = None
    version: str | None = None
    quantization: str | None = None
    backend: str | None = None
    repository: str | None = None
    build: str | None = None
    commit: str | None = None
    simulated: bool | None = None


class ModelInfo(Struct, omit_defaults=True):
    #: The name that the server answers to.
    name: str | None = None
    #: The name of the weights.
    title: str | None = None
    revision: str | None = None
    context_limit: int | None = None


class CapacityInfo(Struct, frozen=True):
    ranks: tuple[int, ...] = ()
    source: str | None = None
    block: int = 1
    slots: int | None = None
    certain: bool = True
    shares_prefix: bool = True
    tokens: int | None = None
    #: There only if it is true.
    may_hold_more: bool | msgspec.UnsetType = msgspec.UNSET

    @classmethod
    def of(cls, capacity: Capacity) -> "CapacityInfo":
        fields = msgspec.structs.asdict(capacity)
        fields["source"] = capacity.source if capacity.tokens else None
        fields["may_hold_more"] = capacity.may_hold_more or msgspec.UNSET
        del fields["window"]
        return cls(**fields, tokens=capacity.tokens)


class Grid(Struct):
    contexts: list[int] = []
    prefill_contexts: list[int] = []
    concurrency: list[int] = []
    max_tokens: int | None = None


class TriedLoad(Struct):
    load: int | float
    cell_id: str
    passed: bool


class SearchResult(Struct, kw_only=True):
    by: str
    best: int | float | None = None
    #: The loads that were tried, in order.
    steps: list[TriedLoad] = []
    first_failing: int | float | None = None
    #: `objective`, `bound` or `client`.
    limited_by: str | None = None
    #: None until the search has ended.
    answer: str | None = None
    #: What one unit of the load is, such as `chat user`. None if it is a bare request.
    user: str | None = None
    #: What the answer must say of the workload, such as that it was scaled.
    caveat: str | None = None
    users_per_gpu: float | None = None
    cost_per_user_hour: float | None = None
    #: `cache`, `prefill` or `decode`, at the first load that failed.
    ran_out: str | None = None
    #: The fewest users at which histories were evicted.
    evictions_from: int | None = None


#: A search of bare requests goes without these keys.
_OF_USERS = ("user", "caveat", "users_per_gpu", "cost_per_user_hour", "ran_out", "evictions_from")


_LEFT_OUT_IF_NONE = (
    "label",
    "imported_from",
    "plan",
    "identity",
    "method",
    "search",
    "meta",
    "ended",
    "targets",
    "machines",
)


class StoredSettings(Struct):
    """Those of a run's settings that its readers use."""

    endpoint: str | None = None
    extra_body: JsonObject = {}
    corpus: str | None = None
    gpus: list[str] | None = None
    price_per_hour: float | None = None
    duration: float | None = None
    precision: float | None = None
    prompts: str | None = None
    warmup: float | None = None
    slo: list[str] = []


class RunInfo(Struct, kw_only=True):
    #: The writer fills this in.
    format_version: int = 0
    tool: Tool = Tool("llmload", VERSION)
    started: str | None = msgspec.field(default_factory=timestamp)
    #: `running`, `complete`, `interrupted` or `failed`.
    state: str = "running"
    command: str | None = None
    label: str | None = None
    imported_from: Tool | None = None
    hardware: Hardware
    engine: EngineInfo
    model: ModelInfo
    launch_command: str | None = None
    url: str | None = None
    proxy: str | None = None
    #: With `--target`, every server's URL; with `--ray`, the node of each machine.
    targets: list[str] | None = None
    machines: list[str] | None = None
    capacity: CapacityInfo
    #: By their Python names, in a form that each setting can read again.
    settings: JsonObject
    plan: Grid | None = None
    #: What a resumed sweep must find unchanged.
    identity: dict[str, str | int | None] | None = None
    #: Facts for the report, by their headings.
    method: dict[str, str | None] | None = None
    search: SearchResult | None = None
    meta: dict[str, str] | None = None
    ended: str | None = None
    notes: list[str] = []

    @classmethod
    def from_json(cls, stored: JsonObject) -> "RunInfo":
        return msgspec.convert(stored, cls)

    def to_json(self) -> JsonObject:
        # Unlike msgspec's, this JSON takes the stray bytes that a file's name may hold.
        stored: JsonObject = json.loads(json.dumps(msgspec.to_builtins(self)))
        for key in _LEFT_OUT_IF_NONE:
            if stored[key] is None:
                del stored[key]
        if self.search and not self.search.user:
            stored["search"] = {
                key: value
                for key, value in stored["search"].items()
                if value is not None or key not in _OF_USERS
            }
        return stored

    @property
    def stored_settings(self) -> StoredSettings:
        return msgspec.convert(self.settings, StoredSettings)

    @property
    def is_of_embeddings(self) -> bool:
        return self.stored_settings.endpoint == EMBEDDINGS.name

    def add_notes(self, *notes: str) -> None:
        self.notes = list(dict.fromkeys([*self.notes, *notes]))
