"""From a cell's facts to its status, its findings and what could not be checked."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import NoneType
from typing import get_args, get_type_hints

from llmload.analysis.checks import CHECKS
from llmload.analysis.checks.answers import PASSED, Answer, Failed, NotRun
from llmload.analysis.facts import Unknown
from llmload.analysis.machine_tally import MachineTally
from llmload.model.cell import Cell, Finding

NO_TOKEN_ARRIVED = "No token arrived in time. Check the server's log."


@dataclass
class Summary:
    """A cell with its figures and no verdict yet, and the facts for one."""

    cell: Cell
    #: A later one replaces an earlier one of its type. None is passed over.
    facts: list[object] = field(default_factory=list)
    #: Set if nothing was measured. It is shown only if no request failed.
    why_unmeasured: str | None = None
    #: Of a load, for its machines' figures.
    by_machine: MachineTally | None = None


def _by_type(facts: Iterable[object]) -> dict[type, object]:
    return {fact.kind if isinstance(fact, Unknown) else type(fact): fact for fact in facts}


def _run(check: Callable[..., Answer], facts: dict[type, object]) -> Answer:
    parameters = get_type_hints(check)
    del parameters["return"]
    arguments: dict[str, object] = {}
    unknown = None
    for name, annotation in parameters.items():
        kind, *alternatives = get_args(annotation) or [annotation]
        fact = facts.get(kind)
        if NoneType in alternatives:
            arguments[name] = None if isinstance(fact, Unknown) else fact
        elif fact is None:
            # The check is about something that this kind of cell does not have.
            return PASSED
        elif isinstance(fact, Unknown):
            unknown = fact
        else:
            arguments[name] = fact
    return NotRun(unknown.message) if unknown else check(**arguments)


def give_verdict(summary: Summary) -> Cell:
    facts = _by_type(summary.facts)
    cell = summary.cell
    cell.status = "valid"
    cell.findings = []
    cell.unchecked = []
    cell.suspect_for = []
    for check in CHECKS:
        answer = _run(check, facts)
        if isinstance(answer, NotRun):
            cell.unchecked.append(Finding(check.__name__, answer.message))
        elif isinstance(answer, Failed):
            cell.findings.append(Finding(check.__name__, answer.message))
            if answer.suspect:
                cell.status = "suspect"
                cell.suspect_for.append(check.__name__)
    if summary.why_unmeasured:
        cell.status = "failed"
        if "request_errors" not in cell.codes:
            cell.findings.insert(0, Finding("no_tokens", summary.why_unmeasured))
    return cell
