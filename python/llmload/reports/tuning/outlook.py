"""What `tune --dry-run` prints."""

from llmload.base.units import show_count, show_duration
from llmload.model.configuration_names import Names
from llmload.model.outlook import Outlook
from llmload.model.tuning import TuneInfo
from llmload.reports.document import Block, Document, Facts, Log, Note, Section
from llmload.reports.tuning import words

#: About what a GPU engine takes to load a model of middling size, and to stop.
_ASSUMED_START_S = 60.0


def _span(fewest: str, most: str) -> str:
    return most if fewest == most else f"{fewest} to {most}"


def _time(outlook: Outlook, budget_s: float | None) -> str:
    each_s = _ASSUMED_START_S + (outlook.measuring_s or 0)
    counts = (outlook.fewest_launches, outlook.most_launches)
    total = _span(*(show_duration(count * each_s) for count in counts))
    start = f"an assumed {show_duration(_ASSUMED_START_S)} to start each server"
    if outlook.measuring_s is None:
        return f"over {total}: {start}, and the time that it needs for the requests"
    text = f"about {total}: {start}, and about {show_duration(outlook.measuring_s)} to measure it"
    if outlook.is_a_search:
        return f"{text}. Searches take several times that if requests are slow, or users pause"
    if budget_s and budget_s < outlook.most_launches * each_s:
        text += (
            f". The budget holds about {show_count(int(budget_s / each_s), 'launch', 'launches')}"
        )
    return text


def outlook_document(info: TuneInfo, outlook: Outlook) -> Document:
    stated, names = info.stated, Names(outlook.values)
    how = "each once, then only the contenders" if stated.budget else "in interleaved rounds"
    launches = _span(f"{outlook.fewest_launches:,}", f"{outlook.most_launches:,}")
    facts = {
        "Measure": stated.measure.text,
        "Stop": stated.stop.text if stated.stop else None,
        "Ranked by": words.goal_in_words(info),
        "Launches": f"{launches}: at most {stated.repeat} of a configuration, {how}",
        "Budget": show_duration(stated.budget) if stated.budget else None,
        "Estimated time": _time(outlook, stated.budget),
    }
    trials: list[Block] = []
    for values, command in zip(outlook.values, outlook.commands, strict=True):
        trials.append(Log(names.of(values), [command], is_shell=True))
    return Document(
        title="Plan",
        subtitles=["No server was started."],
        sections=[
            Section("Tuning", [Facts(facts), *map(Note, info.notes)]),
            Section(show_count(len(outlook.values), "configuration"), trials),
        ],
        warnings=[f"No program {name} was found." for name in outlook.missing_programs],
    )
