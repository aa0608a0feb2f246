"""What the user's machine and a worker pass to each other. Every time is on the user's clock."""

from typing import Literal

from msgspec import Struct

from llmload.base.errors import ClientFault, LlmloadError, UsageError
from llmload.base.jsonvalue import JsonObject
from llmload.measure.sender import Terms
from llmload.model.observation import Meter, Warming
from llmload.model.share import Share
from llmload.model.spec import Spec
from llmload.observe.engines.base import Engine
from llmload.protocols.api import Api
from llmload.workloads.prompts.writer import Learnt

#: A worker that has not been asked for a report in this time ends its load.
LEASE_S = 6.0
BUG = "That is a bug in llmload. Run it again, and please report it."


class Access(Struct, frozen=True, kw_only=True):
    """How to call the servers.

    It alone holds the keys, but for any in `--extra-body`.
    Ray passes a call this small from process to process, where a large one
    would go through its object store, and a constructor's arguments into its own records.
    """

    url: str | None
    targets: list[str]
    #: One for each server.
    keys: list[str]
    headers: dict[str, str]
    #: Those of the request's body.
    more_secrets: list[str]
    endpoint: str
    timeout_s: float | None
    insecure: bool
    proxy: str | None
    workers: int | None


class Model(Struct, frozen=True, kw_only=True):
    """How to write one model's requests, as the probes have shown."""

    api: Api
    weight: float
    prompts: Learnt
    tokens_an_image: float | None


class Outfit(Struct, frozen=True, kw_only=True):
    seed: int
    models: list[Model]
    #: The first server's, which may count prompts.
    engine: type[Engine]
    card: JsonObject
    #: Of each server.
    sends_false_counts: list[bool]


class Assignment(Struct, frozen=True, kw_only=True):
    spec: Spec
    share: Share
    terms: Terms
    clock_offset_ns: int


class Trouble(Struct, frozen=True):
    """An error, as a value. Ray would keep one that was raised in its logs and its dashboard."""

    kind: Literal["usage", "error", "fault"]
    message: str

    def as_error(self, machine: str) -> LlmloadError:
        kinds = {"usage": UsageError, "error": LlmloadError, "fault": ClientFault}
        return kinds[self.kind](f"On {machine}: {self.message}")


class Report(Struct, frozen=True, kw_only=True):
    """How a worker's slice stands."""

    #: The warming requests that have ended. None while prompts are being written.
    warmed: int | None = None
    is_prepared: bool = False
    warming: Warming | None = None
    first_meter: Meter = Meter()
    meter: Meter = Meter()
    #: Arrow streams of the requests that have ended since the last report.
    records: list[bytes] = []
    #: A fault in the workload's file. The open requests still finish.
    bad_input: Trouble | None = None
    #: What ended it.
    trouble: Trouble | None = None
    #: With this, every record has come.
    has_ended: bool = False
