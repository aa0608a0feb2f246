"""Tells from a server's successive answers whether they come from one process."""

import re
import threading
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice

from llmload.base.jsonvalue import LARGEST_COUNT
from llmload.net.client import Answer

#: A restart changes the answers once, and replicas change them again and again.
_CHANGES_OF_REPLICAS = 2
#: Once an answer has changed: enough reads to go twice round a balancer's replicas.
_MOST_READS = 40
_LONGEST_LOOK_S = 3.0
#: The top of a page has marks enough.
_PAGE_BYTES = 2**20
_MOST_SERIES = 200
_START = "process_start_time_seconds"
_SERIES = re.compile(rf"^(({_START}|[\w:]+_created|[\w:]+_total)(?:\{{.*\}})?)[ \t]+(\S+)", re.M)
_GAUGE = re.compile(r"^# TYPE (\S+) gauge", re.M)


@dataclass(frozen=True)
class Marks:
    """What an answer shows of the process that gave it."""

    answer: Answer
    #: Values that stay the same for the life of a process.
    stamps: dict[str, str] = field(default_factory=dict)
    #: Values that never fall in one process.
    counters: dict[str, float] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.stamps or self.counters)


def marks_of_page(answer: Answer) -> Marks:
    """Those of any Prometheus page, by that format's conventions."""
    marks = Marks(answer)
    page = answer.body if answer.status == 200 else b""
    if len(page) > _PAGE_BYTES:
        page = page[:_PAGE_BYTES].rpartition(b"\n")[0]
    text = page.decode(errors="replace")
    gauges = set(_GAUGE.findall(text))
    for found in islice(_SERIES.finditer(text), _MOST_SERIES):
        series, name, written = found.groups()
        try:
            value = float(written)
        except ValueError:
            continue
        if not 0 <= value < LARGEST_COUNT:
            continue
        if name == _START or name.endswith("_created"):
            marks.stamps[series] = str(value)
        elif name not in gauges:
            marks.counters[series] = value
    return marks


class ProcessWatch:
    """Follows the answers of one address. The sampler's thread and the main one both bring them."""

    def __init__(self) -> None:
        #: At least this many processes answer.
        self.processes = 1
        #: How often an answer came from another process than the one before.
        self.changes = 0
        self._explained_changes = 0
        self.has_seen_marks = False
        self._stamps: dict[str, str] = {}
        self._counters: dict[str, float] = {}
        self._replaced_stamps: set[tuple[str, str]] = set()
        self._heard_ns = 0
        self._lock = threading.Lock()

    @property
    def is_unsure(self) -> bool:
        """Whether an answer has changed, and only a look can tell a restart from a replica."""
        return self.processes == 1 and self.changes > self._explained_changes

    def see(self, marks: Marks) -> None:
        with self._lock:
            # Two reads that overlap may have been answered in either order.
            if not marks or marks.answer.sent_ns < self._heard_ns:
                return
            self.has_seen_marks = True
            self._heard_ns = marks.answer.received_ns
            changed = {
                name: stamp
                for name, stamp in marks.stamps.items()
                if self._stamps.get(name, stamp) != stamp
            }
            fell = any(now < self._counters.get(name, 0) for name, now in marks.counters.items())
            if changed or fell:
                self.changes += 1
            # A process that has ended does not come back.
            if changed.items() & self._replaced_stamps:
                self.processes = max(self.processes, 2)
            self._replaced_stamps |= {(name, self._stamps[name]) for name in changed}
            self._stamps |= marks.stamps
            self._counters |= marks.counters

    def look(self, read: Callable[[], Marks], reads: int) -> None:
        """Reads one route again and again.

        Reads of several routes in turn could keep step with a round robin, and meet one replica.
        """
        deadline = time.monotonic() + _LONGEST_LOOK_S
        seen: list[Marks] = []
        changes_at_first = 0
        while len(seen) < reads and time.monotonic() < deadline:
            marks = read()
            if not marks:
                break
            self.see(marks)
            if not seen:
                changes_at_first = self.changes
            seen.append(marks)
            if self.changes > self._explained_changes:
                reads = _MOST_READS
        if seen and self.changes - changes_at_first >= _CHANGES_OF_REPLICAS:
            self.processes = max(self.processes, 2, _fewest_processes(seen))
        self._explained_changes = self.changes


def _fewest_processes(seen: Iterable[Marks]) -> int:
    stamps: dict[str, set[str]] = defaultdict(set)
    readings: dict[str, list[float]] = defaultdict(list)
    for marks in seen:
        for name, stamp in marks.stamps.items():
            stamps[name].add(stamp)
        for name, value in marks.counters.items():
            readings[name].append(value)
    return max([*map(len, stamps.values()), *map(_longest_fall, readings.values())])


def _longest_fall(readings: list[float]) -> int:
    """The most readings of which each is under the one before: no two are of one process."""
    ends: list[float] = []
    for reading in readings:
        place = bisect_left(ends, -reading)
        ends[place : place + 1] = [-reading]
    return len(ends)
