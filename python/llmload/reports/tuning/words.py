"""How a tuning's figures and configurations are written."""

from llmload.base.units import MISSING, show_duration
from llmload.model.configuration_names import Names
from llmload.model.goals import ANSWER, TOK_S
from llmload.model.tuning import Failure, Launch, Standing, TuneInfo

FAILURES: dict[Failure | None, str] = {
    "start": "did not start",
    "out_of_memory": "out of memory",
    "hang": "hung",
    "died": "died",
    "stranger": "another server",
    "not_stopped": "not stopped",
    "key": "wants a key",
    "measurement": "not measured",
    None: "no figure",
}


def show_figure(value: float | None) -> str:
    if value is None:
        return MISSING
    if value >= 1000 or value == int(value):
        return f"{value:,.0f}"
    return f"{value:,.1f}" if value >= 10 else f"{value:.3g}"


def with_unit(value: float | None, unit: str) -> str:
    return f"{show_figure(value)} {unit}".strip()


def show_interval(row: Standing) -> str:
    if row.interval is None:
        return MISSING
    low, high = row.interval
    if low is None or high is None:
        return f"from {show_figure(low)}" if high is None else f"up to {show_figure(high)}"
    return f"{show_figure(low)}–{show_figure(high)}"


def names_of(info: TuneInfo) -> Names:
    return Names([row.values for row in sorted(info.ranking, key=lambda row: row.configuration)])


def goal_in_words(info: TuneInfo) -> str:
    goal = info.goal
    figure = {ANSWER: "the search's answer", TOK_S: "tok/s"}.get(goal.figure, goal.figure)
    over = f", as the geometric mean of {len(info.cells)} cells" if len(info.cells) > 1 else ""
    return f"{figure}{over}; {'lower' if goal.is_minimised else 'higher'} is better"


def launch_status(launch: Launch) -> str:
    if launch.status == "failed":
        return FAILURES[launch.failure]
    return launch.status or launch.state


def spoilt_launch(info: TuneInfo, row: Standing) -> Launch | None:
    own = (launch for launch in info.launches if launch.configuration == row.configuration)
    return next((launch for launch in own if launch.status == "failed"), None)


def standing(info: TuneInfo, row: Standing) -> str:
    if row.rank == 1:
        return "best"
    if row.tied:
        return "tied"
    if failed := spoilt_launch(info, row):
        return launch_status(failed) + (" once" if row.figure else "")
    return row.status.replace("_", " ")


def with_cause(reason: str | None, launch: Launch) -> str:
    return f"{reason} Its log says: {launch.log_cause}" if launch.log_cause else reason or ""


def launch_line(launch: Launch, unit: str) -> str:
    """For progress."""
    if launch.figure is None:
        why = with_cause(launch.reason, launch)
        return f"Launch {launch.number}, {launch_status(launch)}. {why}".strip()
    took = f", in {show_duration(launch.length_s)}" if launch.length_s else ""
    return f"Launch {launch.number}: {with_unit(launch.figure, unit)}, {launch.status}{took}."


def stated_commands(info: TuneInfo) -> dict[str, str | None]:
    """By their headings."""
    stated = info.stated
    serves = [command.text for command in stated.serve]
    numbered = {f"Serve {number}": text for number, text in enumerate(serves, start=1)}
    return {
        **(numbered if len(serves) > 1 else {"Serve": serves[0]}),
        "Stop": stated.stop.text if stated.stop else None,
        "Measure": stated.measure.text,
    }
