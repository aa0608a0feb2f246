"""The settings of `tune`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar

from llmload.base import limits
from llmload.base.errors import UsageError
from llmload.model.commands import Command
from llmload.model.goals import Goal
from llmload.model.settings import command_kinds, kinds
from llmload.model.settings.common import Configurable, Progress, config_setting, progress_setting
from llmload.model.settings.declare import File, Setting, Settings, Switch, Text, Time, setting
from llmload.model.settings.topics import Topic

DEFAULT_URL = "http://127.0.0.1:{port}"
DEFAULT_WAIT_S = 15 * 60.0
_Command = Setting[str | Sequence[str], Command | None]
_Goal = Setting[str, Goal | None]


@dataclass(kw_only=True)
class TuneSwitches(Settings):
    dry_run: Switch = setting(
        kinds.SWITCH,
        "List the trials and the time they would take. Starts nothing.",
        topic=Topic.TIME,
        default=False,
    )


@dataclass
class TuneSettings(Configurable):
    switches: ClassVar[type[Settings]] = TuneSwitches

    measure: _Command = setting(
        replace(command_kinds.COMMAND, metavar="-- MEASURE...", is_repeatable=True),
        "sweep, run or search with its flags and no URL, such as 'search --workload chat'.",
        topic=Topic.TRIALS,
        positional=True,
    )
    _: KW_ONLY
    serve: Setting[str | Iterable[str], list[Command]] = setting(
        command_kinds.COMMANDS,
        "Starts a server, with {port} and each varied {NAME} filled in. Repeatable, to compare "
        "engines.",
        topic=Topic.TRIALS,
        default=[],
    )
    vary: Setting[Mapping[str, object] | Iterable[str], dict[str, list[str]]] = setting(
        command_kinds.VARIED,
        "The values of {NAME}. Repeatable: every combination is tried.",
        topic=Topic.TRIALS,
        default={},
    )
    repeat: Setting[int | str, int] = setting(
        kinds.count(most=limits.MAX_REPEATS),
        "The most launches of one configuration.  [default: 3]",
        topic=Topic.TIME,
        default=3,
    )
    budget: Time = setting(
        kinds.time(),
        "Begin no launch that would end after this long, and repeat only the contenders.",
        topic=Topic.TIME,
    )
    maximise: _Goal = setting(
        command_kinds.goal(is_minimised=False),
        "Such as goodput, decode_tok_s, per_request_tok_s or tokens_per_joule.  [default: a "
        "search's answer, else tok_s, the geometric mean over the cells]",
        topic=Topic.WINNER,
    )
    minimise: _Goal = setting(
        command_kinds.goal(is_minimised=True),
        "Instead, such as ttft_p99_ms, latency_p50_ms or cost_per_user_hour.",
        topic=Topic.WINNER,
    )
    stop: _Command = setting(
        command_kinds.COMMAND,
        "Ends a server that is not llmload's child, such as 'docker rm -f tune-{port}'.",
        topic=Topic.SERVER,
    )
    url: Setting[str, str] = setting(
        kinds.text("URL"),
        f"Where a server answers.  [default: {DEFAULT_URL}]",
        topic=Topic.SERVER,
        default=DEFAULT_URL,
    )
    wait: Time = setting(
        kinds.time(),
        "A server that is not ready after this long has hung.  [default: 15m]",
        topic=Topic.SERVER,
    )
    label: Text = setting(kinds.LABEL, "The tuning's name in reports.", topic=Topic.RESULTS)
    config: File = config_setting()
    out: File = setting(
        kinds.directory("DIR"),
        "The folder for the results.  [default: a new one under llmload-runs/]",
        topic=Topic.RESULTS,
        stored=False,
    )
    resume: Switch = setting(
        kinds.SWITCH,
        "Make the launches that the tuning in --out lacks.",
        topic=Topic.RESULTS,
        default=False,
        stored=False,
    )
    progress: Setting[Progress, Progress] = progress_setting()

    def __post_init__(self) -> None:
        if self.maximise and self.minimise:
            raise UsageError("--maximise and --minimise each pick the figure. Give one.")
