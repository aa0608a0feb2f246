"""How each machine of a load sent its requests. In the whole, one of a hundred would not show."""

import numpy as np

from llmload.analysis.distribution import Distribution
from llmload.analysis.parts import add_by_part
from llmload.model.records import Batch, Ints


class MachineTally:
    """With no machines, it does nothing."""

    def __init__(self, machines: int) -> None:
        self.lags_ms = [Distribution() for _ in range(machines)]
        self.lag_sums_ns = np.zeros(machines)
        self.last_ends_ns = np.zeros(machines, np.int64)
        #: Of the last conversation on any of them.
        self.last_opening_ns = 0

    def add_all(self, batch: Batch) -> None:
        """With the requests of the warm-up."""
        if self.lags_ms:
            np.maximum.at(self.last_ends_ns, batch["machine"], batch["end_ns"])
            openings_ns = batch["start_ns"][(batch["turn"] == 1) & (batch["agent"] == 0)]
            self.last_opening_ns = int(openings_ns.max(initial=self.last_opening_ns))

    def add_lags(self, batch: Batch, lag_ns: Ints) -> None:
        if self.lags_ms:
            add_by_part(self.lags_ms, batch["machine"], lag_ns / 1e6)
            self.lag_sums_ns += np.bincount(batch["machine"], lag_ns, len(self.lag_sums_ns))
