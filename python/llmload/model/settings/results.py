"""The settings of the commands that read stored results."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from llmload.model.settings import kinds
from llmload.model.settings.common import Switches
from llmload.model.settings.declare import (
    Choice,
    File,
    Number,
    PathLike,
    Setting,
    Settings,
    Switch,
    Text,
    setting,
)
from llmload.model.settings.load import Objectives
from llmload.model.settings.topics import Topic

_PRINTED_FORMATS = ("text", "md", "brief", "html", "json")
COMPARISON_FORMATS = (*_PRINTED_FORMATS, "card")
REPORT_FORMATS = (*_PRINTED_FORMATS, "csv", "card")
_FORMAT_HELP = (
    "brief is at most 40 lines of Markdown, and card a PNG to post.  "
    "[default: by the ending of --out, else text]"
)
_OUT_HELP = "Write the report to this file."


@dataclass(kw_only=True)
class ReportSettings(Settings):
    format: Text = setting(kinds.one_of(*REPORT_FORMATS), _FORMAT_HELP, topic=Topic.RESULTS)
    out: File = setting(kinds.path("FILE"), _OUT_HELP, topic=Topic.RESULTS)


@dataclass(kw_only=True)
class CompareSettings(Settings):
    fail_on_regression: Number = setting(
        kinds.SHARE,
        "Exit 1 if anything is worse by more than this and the noise, such as 5%.",
        topic=Topic.GATE,
    )
    strict: Switch = setting(
        kinds.SWITCH,
        "Exit 1 on inconclusive too. Alone, it sets a gate of 5%.",
        topic=Topic.GATE,
        default=False,
    )
    format: Text = setting(kinds.one_of(*COMPARISON_FORMATS), _FORMAT_HELP, topic=Topic.RESULTS)
    out: File = setting(kinds.path("FILE"), _OUT_HELP, topic=Topic.RESULTS)


@dataclass
class AnalyseSettings(Settings):
    directory: Setting[PathLike, Path | None] = setting(
        kinds.directory("DIR"),
        "A run directory, or a `Run` for its directory. It is never changed.",
        topic=Topic.RESULTS,
        positional=True,
        required=True,
    )
    _: KW_ONLY
    out: File = setting(
        kinds.directory("DIR2"),
        "Write the result here as a whole run directory, records included.",
        topic=Topic.RESULTS,
    )
    slo: Objectives = setting(
        kinds.OBJECTIVES,
        "Judge by these objectives, not the run's own. Repeatable.",
        topic=Topic.OBJECTIVES,
        default=[],
    )


@dataclass(kw_only=True)
class AnalyseSwitches(Switches):
    format: Choice = setting(
        kinds.one_of(*_PRINTED_FORMATS, "csv"),
        "Of the report on stdout.  [default: text]",
        topic=Topic.RESULTS,
        default="text",
    )


@dataclass(kw_only=True)
class ImportSettings(Settings):
    out: File = setting(
        kinds.directory("DIR"),
        "The run directory to make.  [default: a new folder under llmload-runs/]",
        topic=Topic.RESULTS,
    )
