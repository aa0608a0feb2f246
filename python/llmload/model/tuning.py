"""`tune.json`. Its keys are public: add to them, and never rename one."""

from typing import Annotated, Literal

import msgspec
from msgspec import Struct

from llmload._core import VERSION
from llmload.base.jsonvalue import JsonObject
from llmload.model.commands import Command
from llmload.model.goals import Goal
from llmload.model.info import Tool, timestamp

#: The name under which a configuration has its command, if there are several.
SERVE = "serve"
#: A configuration: the value of each varied name.
Values = dict[str, str]
Failure = Literal[
    "start", "out_of_memory", "hang", "died", "stranger", "not_stopped", "key", "measurement"
]
#: In the order of a ranking. Only a valid configuration can win.
Status = Literal["valid", "partial", "suspect", "missed", "failed", "not_run"]
#: Their figures can be believed.
SOUND: tuple[Status, ...] = ("valid", "partial")
#: One that missed an objective may have kept it at other loads.
MAY_BE_ON_THE_FRONTIER: tuple[Status, ...] = (*SOUND, "missed")


class Launch(Struct, kw_only=True):
    #: From 1, in the order of launching.
    number: int
    #: Its configuration's position in the grid, from 0.
    configuration: int
    #: Relative to the tuning's folder. It holds the server's log, and the run if one began.
    folder: str
    #: `running`, `measured` or `failed`. These are made again: `interrupted`, `cut` (by the budget,
    #: before it was ready) and `superseded` (a failure that was given another try).
    state: str = "running"
    started: str = msgspec.field(default_factory=timestamp)
    port: int | None = None
    #: Until the server was ready.
    start_s: float | None = None
    #: Until all that it held was free again.
    length_s: float | None = None
    has_run: bool = False
    failure: Failure | None = None
    reason: str | None = None
    #: The line of the log that tells why it failed, if one does.
    log_cause: str | None = None
    log_tail: list[str] = []
    #: These follow from the goal, and are set at each ranking.
    figure: float | None = None
    status: Status | None = None

    @property
    def has_ended(self) -> bool:
        """With a result, which a failure is too."""
        return self.state in ("measured", "failed")


class Point(Struct, kw_only=True):
    """One cell of a configuration, over its launches."""

    cell: str
    context: int | None
    per_request_tok_s: float
    total_tok_s: float
    ttft_ms: float | None
    #: And within its objectives.
    is_valid: bool
    #: Whether no valid point at its context is faster both for each user and in total.
    on_frontier: bool = False


class Standing(Struct, kw_only=True):
    """A row of the ranking."""

    configuration: int
    values: Values
    status: Status
    #: From 1, among the valid ones.
    rank: int | None = None
    #: The geometric mean of the launches that count.
    figure: float | None = None
    #: 95%. A side is null where a search found no limit.
    interval: tuple[float | None, float | None] | None = None
    #: Whether the noise leaves it open that this one is the best. False for the winner itself.
    tied: bool = False
    #: The launches that ended, and those of them that its figure is of.
    launches: int = 0
    counted: int = 0
    #: Its run directories, relative to the tuning's folder.
    runs: list[str] = []
    #: Why it is not valid, or why a launch does not count.
    reason: str | None = None
    #: The cells that some other configuration has, and this one does not.
    lacks: list[str] = []
    command: str = ""
    points: list[Point] = []


class Noise(Struct, frozen=True):
    #: The standard deviation between launches of one configuration, as a share.
    spread: float
    #: Of freedom. With none, the spread is assumed.
    degrees: int


class Effect(Struct, kw_only=True):
    """What one value does to the figure, against its name's first, with all else alike."""

    name: str
    value: str
    against: str | None
    #: The valid pairs of configurations that differ only in that.
    pairs: int = 0
    #: As shares: the mean change, its 95% interval, and the changes of the two furthest pairs.
    change: float | None = None
    interval: tuple[float | None, float | None] | None = None
    extremes: tuple[float, float] | None = None
    #: Of the configurations that have this value.
    best_figure: float | None = None
    failed: int = 0


class Stated(Struct):
    """Those of a tuning's settings that its readers use."""

    serve: Annotated[list[Command], msgspec.Meta(min_length=1)]
    vary: dict[str, list[str]]
    measure: Command
    repeat: int
    stop: Command | None = None
    budget: float | None = None


class TuneInfo(Struct, kw_only=True):
    #: The writer fills this in. Tunings have versions of their own, apart from runs'.
    format_version: int = 0
    tool: Tool = Tool("llmload", VERSION)
    label: str | None = None
    started: str = msgspec.field(default_factory=timestamp)
    ended: str | None = None
    #: `running`, `complete`, `interrupted` or `failed`.
    state: str = "running"
    budget_ran_out: bool = False
    #: The winner's values, and its command. Null if no configuration is valid.
    best: Values | None = None
    command: str | None = None
    goal: Goal
    #: What the figure counts, such as `chat users`.
    unit: str = ""
    #: The cells that the figure is a mean of. A search has none.
    cells: list[str] = []
    noise: Noise | None = None
    ranking: list[Standing] = []
    effects: list[Effect] = []
    launches: list[Launch] = []
    #: Each server's model, machine and engine, in words.
    servers: list[str] = []
    simulated: bool = False
    #: By their Python names, in a form that each setting can read again, but for secrets.
    settings: JsonObject
    #: The settings that the measuring command came to, with its config file and its workload.
    measuring: JsonObject = {}
    notes: list[str] = []
    #: What may have disturbed the launches.
    warnings: list[str] = []

    @property
    def winner(self) -> Standing | None:
        return next((row for row in self.ranking if row.rank == 1), None)

    @property
    def stated(self) -> Stated:
        return msgspec.convert(self.settings, Stated)
