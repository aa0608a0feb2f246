"""Looks at a load's records as they come, for an outcome that is certain."""

from typing import TYPE_CHECKING

from llmload.measure.drive import Driving
from llmload.model.observation import Calibration, EarlyEnd
from llmload.model.spec import Spec

if TYPE_CHECKING:
    import pyarrow as pa


class Lookout:
    """The recorder's thread calls `look`, and the load's own reads `early_end`."""

    def __init__(self, spec: Spec, calibration: Calibration | None, drive: Driving) -> None:
        self._drive = drive
        self._is_looking = spec.sending.ends_when_sure or bool(spec.sending.clear_pass_requests)
        self.early_end: EarlyEnd | None = None
        if self._is_looking:
            # It brings in numpy and pyarrow, which no other load waits for.
            from llmload.analysis.certainty import Certainty
            from llmload.analysis.ended import EndedReader

            self._reader = EndedReader(spec, calibration, drive.load.first_request_id)
            self._certainty = Certainty(spec)

    def look(self, batches: "list[pa.RecordBatch]") -> None:
        if self.early_end or not self._is_looking:
            return
        meter = self._drive.read_meter()
        if meter.start_ns:
            self.early_end = self._certainty.look(self._reader.read(batches, meter.start_ns), meter)
