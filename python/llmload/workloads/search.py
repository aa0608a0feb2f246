"""The highest load that keeps every objective: double, then bisect."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from llmload import limits
from llmload.driving.progress import Progress
from llmload.reports import cells as fmt
from llmload.store.writer import Cell, RunWriter
from llmload.units import show_count, show_duration
from llmload.workloads.command import LoadCommand, Step
from llmload.workloads.settings import SearchSettings

_STEP_S = 10.0
#: Where the KV capacity is unknown.
_MOST_STREAMS = 4096
_MOST_RATE = 10_000.0
#: A rate is narrowed to this share, and sought no lower than this share of the first.
_RATE_RESOLUTION = 0.05
_LOWEST_RATE_SHARE = 1 / 8
#: Every stream's first request is due at once, as no real users' are. Any warm-up at all leaves those out.
_FIRST_WAVE_S = 1e-6
#: An open loop has filled the server after this many lives of a request. A step in doubt is run this much longer.
_FILLING_LIVES = 3
_LONGER = 3
#: A wait for the first token of this share of a step may be a queue that has only begun to grow.
_QUEUE_SHARE = 0.05


def next_load(passed: float | None, failed: float | None, start: float, top: float, *, whole: bool) -> float | None:
    """From the highest load that has passed and the lowest that has failed; None when the search is over."""
    if failed is None:
        return min(start, top) if passed is None else min(2 * passed, top) if passed < top else None
    if passed is None:
        lower = failed // 2 if whole else failed / 2
        return lower if lower >= (1 if whole else start * _LOWEST_RATE_SHARE) else None
    if whole:
        return (passed + failed) // 2 if failed - passed > 1 else None
    return float(f"{(passed + failed) / 2:.3g}") if failed > passed * (1 + _RATE_RESOLUTION) else None


def what_broke(cell: Cell) -> str | None:
    """The objective that a step missed by most, or None if it passed."""
    missed = [one for one in cell.get("objectives") or [] if not one["met"]]
    if missed:
        worst = max(
            missed, key=lambda one: float("inf") if one["value_ms"] is None else one["value_ms"] / one["limit_ms"]
        )
        return f"{worst['objective']} broke ({fmt.objective_value(cell, worst)})"
    behind = {"rate_not_reached", "overloaded"} & set(fmt.codes(cell))
    return "the server could not keep up" if behind or cell["status"] == "failed" else None


def blames_client(cell: Cell) -> bool:
    return "client_lag" in fmt.codes(cell) or any(error["kind"] == "client" for error in cell.get("errors") or [])


class SearchCommand(LoadCommand[SearchSettings]):
    name = "search"

    def __init__(self, given: Mapping[str, Any], progress: Progress) -> None:
        super().__init__(SearchSettings.read(given), progress)
        self._whole = self.settings.by == "concurrency"
        self._requests = max(self.settings.requests or 0, *(one.requests_needed for one in self.settings.slo))

    def method(self) -> dict[str, str | None]:
        least = f"At least {show_duration(self.settings.duration or _STEP_S)} and {self._requests:,} requests"
        loop = "Closed loop" if self._whole else f"Open loop, {self.settings.arrivals or 'poisson'} arrivals"
        return super().method() | {
            "Schedule": loop,
            "Each step": least + (", and 3 for each stream" if self._whole else ""),
        }

    def _most_streams(self) -> tuple[int, str]:
        """The most requests that can be open at once, and what sets that."""
        tokens, files = self.session.engine.capacity.tokens, limits.allow_open_files()
        bounds = [(max(1, tokens // self.source.typical_tokens), "the most that the KV cache holds")] if tokens else []
        bounds = bounds or [(_MOST_STREAMS, "the most that is tried without --max")]
        if self.settings.max and self._whole:
            bounds = [*bounds[: bool(tokens)], (int(self.settings.max), "the most that --max allows")]
        spare = files - limits.SPARE_FILES if files and files > 0 else limits.MAX_STREAMS
        return min([*bounds, (min(spare, limits.MAX_STREAMS), "the most that this machine's open-file limit allows")])

    def _step(self, load: float) -> Step:
        settings, duration_s = self.settings, self.settings.duration or _STEP_S
        if self._whole:
            requests = max(self._requests, 3 * int(load))
            return Step(int(load), None, duration_s, requests, None, settings.warmup or _FIRST_WAVE_S)
        cap = settings.max_in_flight or self._most_streams()[0]
        return Step(None, load, duration_s, self._requests, None, settings.warmup or 0, cap)

    def _longer_s(self, step: Step, cell: Cell) -> float | None:
        """How long to run a rate again, if it kept its objectives but may not have reached its steady state."""
        if not (step.rate and step.duration_s and cell.get("goodput")) or "rate_not_reached" in fmt.codes(cell):
            return None
        turns = len(cell["turns"] or [None])
        life_s = turns * cell["latency_mean_ms"] / 1e3 + (turns - 1) * (self.settings.think_time or 0)
        sending_s = max(step.duration_s, step.min_requests / turns / step.rate)
        queues = "overloaded" in fmt.codes(cell) or cell["ttft_from_due_p90_ms"] / 1e3 > _QUEUE_SHARE * sending_s
        in_doubt = queues or step.warmup_s + sending_s < _FILLING_LIVES * life_s
        kept = all(one["met"] for one in cell["objectives"])
        return float(_LONGER * max(sending_s, _FILLING_LIVES * life_s / 2)) if kept and in_doubt else None

    def _try(self, writer: RunWriter, load: float) -> Cell:
        cell = self.measure(writer, step := self._step(load))
        if longer_s := self._longer_s(step, cell):
            self.session.progress.say(f"  not yet steady, so again for {show_duration(longer_s)}")
            cell = self.measure(writer, step := replace(step, duration_s=longer_s))
        if what_broke(cell) and blames_client(cell):
            # A passing hiccup of this machine deserves a second try.
            cell = self.measure(writer, step)
        return cell

    def _words(self, load: float) -> str:
        return f"{show_count(int(load), 'request')} at once" if self._whole else f"{load:g} requests a second"

    def measure_all(self, writer: RunWriter) -> None:
        settings = self.settings
        top, bound = self._most_streams() if self._whole else (settings.max or _MOST_RATE, "the highest rate tried")
        passed = failed = broke = client_limit = None
        found: dict[str, Any] = {"by": settings.by, "best": None, "steps": []}
        writer.save_info(search=found)
        self.session.progress.say(f"Each step: {str(self.method()['Each step']).lower()}.")
        while load := next_load(passed, failed, settings.start or 1, top, whole=self._whole):
            load = int(load) if self._whole else load
            cell = self._try(writer, load)
            missed = what_broke(cell)
            found["steps"].append({"load": load, "cell_id": cell["cell_id"], "passed": missed is None})
            self.session.progress.say(f"  {missed or 'every objective was kept'}")
            if missed is None:
                passed = load
            else:
                failed, broke, client_limit = load, missed, blames_client(cell)
            writer.save_info(search=found)

        if failed is None:
            limited_by, then = "bound", f"that is {bound}"
        elif client_limit:
            limited_by = "client"
            then = f"at {self._words(failed)} llmload itself fell behind, so the server's own limit is not known"
        else:
            limited_by, then = "objective", f"at {self._words(failed)}, {broke}"
        at_least = "" if limited_by == "objective" else "at least "
        kept = (
            f"The server keeps every objective up to {at_least}{self._words(passed)}"
            if passed
            else "No load kept every objective"
        )
        found |= {"best": passed, "first_failing": failed, "limited_by": limited_by, "answer": f"{kept}; {then}."}
        writer.save_info(search=found)
