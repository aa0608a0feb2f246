"""An observation: all that was seen in one cell. A verdict needs nothing else.

`Log` is stored as JSON, so a field may be added, with a default, but never renamed.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from llmload.model.server import Deployment, EngineTraits, Sample
from llmload.model.spec import Spec

if TYPE_CHECKING:
    from llmload.model.records import Records

#: `unfinished` stays if llmload never got to say more, as after `kill -9`.
Ending = Literal[
    "unfinished",
    "complete",
    "interrupted",
    "server_died",
    "bad_input",
    "client_fault",
    "machine_lost",
]
#: These are also the codes of their findings.
CLIENT_ENDINGS: tuple[Ending, ...] = ("client_fault", "machine_lost")


class Calibration(Struct, frozen=True, kw_only=True):
    """What the probes before the first cell showed."""

    #: The tokens of a prompt with no text of its own: our frame and the chat template.
    template_tokens: int = 0
    #: Whether anything counted a prompt, so that sizes are more than a guess.
    prompts_calibrated: bool = True
    #: Whether only a local tokenizer did, which cannot see the chat template.
    leaves_out_template: bool = False
    #: Where the server gives no running count: the tokens in a chunk of a reply that completed...
    tokens_per_chunk: float | None = None
    #: ...and the text in each of those tokens.
    bytes_per_token: float | None = None
    #: There too: the time that one of them took, and how many more were counted and never streamed.
    token_s: float | None = None
    hidden_tokens: int = 0
    #: Whether its usage told of reasoning that was not streamed.
    names_hidden_tokens: bool = False
    #: False for an API in which a reply's length is only a cap.
    forces_lengths: bool = True
    #: Whether a usage must state its cached tokens, so that a server which counts none says 0.
    must_state_cached: bool = False
    #: By model, what an image adds to a prompt by the server's count.
    tokens_an_image: dict[str, float] = {}
    #: Of a mix, by model: what the probes showed of each but the first.
    of_others: dict[str, "Calibration"] = {}


class Conditions(Struct, frozen=True, kw_only=True):
    """What was known before the cell began."""

    engine: EngineTraits = EngineTraits()
    #: None if it was not stored.
    calibration: Calibration | None = Calibration()
    #: False if the GPU readings may include idle neighbours.
    gpus_are_the_servers: bool = True
    deployment: Deployment = Deployment()


class Meter(Struct, frozen=True, kw_only=True):
    """The client's running counts at one moment. The core's meter explains its own."""

    now_ns: int = 0
    start_ns: int = 0
    connected: int = 0
    queued_jobs: int = 0
    queued_bytes: int = 0
    admitted: int = 0
    conversations: int = 0
    started: int = 0
    completed: int = 0
    failed: int = 0
    decoding: int = 0
    streams_heard: int = 0
    tokens: int = 0
    #: The part of `tokens` that belongs to requests that have ended.
    ended_tokens: int = 0
    paced_tokens: int = 0
    paced_ns: int = 0
    reads: int = 0
    stamped_reads: int = 0
    read_wait_ns: int = 0
    stalled_ns: int = 0
    ring_workers: int = 0
    polling_workers: int = 0
    #: Of the core's threads and of our own in Python; never of a program that called us.
    cpu_ns: int = 0
    workers: int = 1
    #: Where several machines send: each one's own, by its index. The rest are then their sums.
    machines: tuple["Meter", ...] = ()

    @property
    def ended(self) -> int:
        return self.completed + self.failed

    def cpu_share_since(self, first: "Meter") -> float:
        """The share of its threads' time that the client has used."""
        return (self.cpu_ns - first.cpu_ns) / max(self.now_ns - first.now_ns, 1) / self.workers


class MeterSpan(Struct, frozen=True):
    first: Meter
    last: Meter


class Window(Struct, frozen=True):
    start_ns: int
    end_ns: int
    #: Whether `--precision` ended it.
    stopped_early: bool = False


class LengthCheck(Struct, frozen=True, kw_only=True):
    """What probes showed, straight after requests of a sweep's cell had failed."""

    #: Whether a short request passed, and the cell's own was refused again.
    too_long: bool
    #: If so, a shorter reply with which its prompt is accepted. None if there is no useful one.
    fitting_reply_tokens: int | None = None


class EarlyEnd(Struct, frozen=True, kw_only=True):
    """A load stopped sending because its outcome was certain. Its open requests still finished."""

    #: Since the warm-up.
    sending_s: float
    #: The objective that was sure to break. None if all were sure to hold.
    broken: str | None = None
    #: Whether that rests on a test that assumes a steady server, and not on a count.
    is_by_evidence: bool = False
    #: Whether it had all the requests that a load so far inside its limits needs.
    is_clear_pass: bool = False

    @property
    def outcome(self) -> Literal["pass", "fail", "likely_fail"]:
        if not self.broken:
            return "pass"
        return "likely_fail" if self.is_by_evidence else "fail"


class Warming(Struct, frozen=True, kw_only=True):
    """The requests that put users' histories in the cache. They are in no figure."""

    requests: int
    failed: int
    prompt_tokens: int
    seconds: float
    first_error: str | None = None


class MachineLog(Struct, frozen=True, kw_only=True):
    """One of the machines that sent a cell. Its times are stored on the user's machine's clock."""

    #: Its address in the cluster.
    node: str
    #: How far its own clock is ahead, and the most by which that can be wrong during the cell.
    clock_offset_ns: int
    clock_error_ns: int


class Course(Struct, kw_only=True):
    """How the cell went."""

    ending: Ending = "unfinished"
    #: What went wrong, for the endings that are errors.
    problem: str | None = None
    #: When the first request was due.
    start_ns: int = 0
    #: None if the stop rule has no window, or none could be held.
    window: Window | None = None
    #: Over the window, or else the whole cell. None if it was not stored.
    meter: MeterSpan | None = None
    conversations: int = 0
    failed_requests: int = 0
    #: None if nothing failed, the cell is a load, or it was not stored.
    length_check: LengthCheck | None = None
    #: Whether no window was opened because the stop rule's trial length was far off.
    length_was_unfit: bool = False
    early_end: EarlyEnd | None = None
    warming: Warming | None = None
    #: Whether a dataset that is to be cold sent an image that this run had sent before.
    repeats_cold_images: bool = False
    #: By their index. Empty if the user's own machine sent the load.
    machines: list[MachineLog] = []

    @property
    def lacks_open_requests(self) -> bool:
        """Whether some requests were sent that have no records."""
        return self.ending in ("unfinished", "machine_lost")


class Log(Struct, frozen=True):
    """The part of an observation that is not a table."""

    spec: Spec
    conditions: Conditions
    course: Course
    #: The rows of the cell's file in `server/`, so that its loss is noticed.
    sample_count: int = 0


@dataclass(frozen=True)
class Observation:
    spec: Spec
    conditions: Conditions
    course: Course
    samples: list[Sample]
    records: "Records"
    #: What ended the cell early. It is never stored, as its message may quote a user's file.
    stopped_by: BaseException | None = None

    @property
    def log(self) -> Log:
        return Log(self.spec, self.conditions, self.course, len(self.samples))
