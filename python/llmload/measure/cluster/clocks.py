"""How far a machine's clock is from ours. It may be hours."""

from collections.abc import Sequence
from typing import NamedTuple

from llmload._core import now_ns
from llmload.base.threads import at_once
from llmload.measure.cluster.machines import Machine

#: The quickest of this many trips is near the quickest that there can be.
_TRIPS = 16
#: More at once would wait for each other, and so seem longer.
_MACHINES_AT_ONCE = 4


class Offset(NamedTuple):
    #: How far it is ahead.
    ns: int
    #: It is sure to within this: at most half of the quickest round trip.
    error_ns: int

    def error_until(self, later: "Offset") -> int:
        """Of this offset, at any time up to that reading, for a clock that drifts one way."""
        return max(self.error_ns, abs(later.ns - self.ns) + later.error_ns)


def offset_of(machine: Machine) -> Offset:
    """It read its clock between our asking and its answer, which bounds the offset on each side."""
    at_least, at_most = [], []
    for _ in range(_TRIPS):
        asked_ns = now_ns()
        own_ns = machine.call("now_ns")
        at_least.append(own_ns - now_ns())
        at_most.append(own_ns - asked_ns)
    low, high = max(at_least), min(at_most)
    # The bounds cross only if the clock drifts during the trips.
    return Offset((low + high) // 2, abs(high - low) // 2 + 1)


def offsets_of(machines: Sequence[Machine]) -> list[Offset]:
    return at_once(offset_of, machines, _MACHINES_AT_ONCE)
