"""One machine's part of a load. The core has the same rule, to number what it sends."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from msgspec import Struct

Item = TypeVar("Item")


class Share(Struct, frozen=True):
    """Conversations are numbered as one machine would send them, and dealt round the machines.

    The dealing starts again after each `period`, which is the load's streams where those are fixed.
    So a machine with more streams gets as many more conversations, and none runs out early.
    """

    machine: int = 0
    machines: int = 1
    period: int = 1

    def has(self, number: int) -> bool:
        return number % self.period % self.machines == self.machine

    def own_of(self, items: Iterable[Item]) -> Iterator[tuple[int, Item]]:
        """Each with its number."""
        return ((number, item) for number, item in enumerate(items) if self.has(number))

    def count_below(self, end: int) -> int:
        periods, rest = divmod(end, self.period)
        return periods * self._count_in(self.period) + self._count_in(rest)

    def number(self, own: int) -> int:
        """Of this machine's `own`th, from 0."""
        periods, place = divmod(own, self._count_in(self.period))
        return periods * self.period + self.machine + place * self.machines

    def reach(self, count: int) -> int:
        """The number after those of this machine's first `count`."""
        return self.number(count - 1) + 1 if count else 0

    def _count_in(self, part_of_a_period: int) -> int:
        return len(range(self.machine, part_of_a_period, self.machines))


WHOLE = Share()
