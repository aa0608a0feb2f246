"""How long a sweep's replies are on a server that counts a reply only at its end.

A reply that is cut never gets its count. So each is made just long enough to outlast the window,
and is left to end. A guess that proves far off is found before the window opens, and mended.
"""

import math

from msgspec import structs

from llmload.model.cell import Cell
from llmload.model.observation import Calibration, Observation
from llmload.model.records import median
from llmload.model.spec import Spec, TrialLength

SIZED_REPLIES = (
    "The server counts a reply only at its end, so replies are sized to end soon after each "
    "window, and may be shorter than the max output."
)
#: Beyond the window, a reply covers the wait for the rate to settle, and some luck.
_SPARE_SHARE = 0.2
_SPARE_TOKENS = 12
_SHORTEST_REPLY = 32
#: `--precision` may end a window at any time. The wait for replies to end is then at most this.
_PRECISE_REPLY_S = 10.0
#: Replies get this many times their expected time to end, and this long more.
_DRAIN_TIMES = 3
_DRAIN_S = 10.0


class ReplyLengths:
    def __init__(self, calibration: Calibration, duration_s: float, has_precision: bool) -> None:
        self._calibration = calibration
        self._reply_s = min(duration_s, _PRECISE_REPLY_S) if has_precision else duration_s
        #: By the number of streams, in the latest row that had it.
        self._token_s = {0: calibration.token_s or 0.0}

    def guess(self, streams: int, most: int) -> int:
        """Neither more streams nor a longer context makes a token come sooner."""
        known = [token_s for fewer, token_s in self._token_s.items() if 0 < fewer <= streams]
        return self._lasting(max(known, default=self._token_s[0]), _SPARE_TOKENS, most)

    def mend(self, unfit: Observation, most: int) -> int:
        """From the start of a cell whose replies would have ended much too late or too soon."""
        records = unfit.records
        tokens = records.column("output_tokens")
        all_started_ns = records.column("first_token_ns").max()
        gaps_ns = records.gather(lambda batch: batch.token_gap_ns(batch.times >= all_started_ns))
        # The chunks of these cut replies may hold more tokens, or fewer, than on the idle server.
        text_bytes = records.column("text_bytes").sum()
        usual_bytes = (self._calibration.bytes_per_token or 0) * tokens.sum()
        scale = text_bytes / usual_bytes if text_bytes and usual_bytes else 1.0
        token_s = (median(gaps_ns) or 0) / 1e9 / scale or self._token_s[0]
        return self._lasting(token_s, math.ceil(tokens.max() * scale), most)

    def note(self, cell: Cell) -> None:
        if cell.status == "valid" and cell.concurrency and cell.itl_ms:
            self._token_s[cell.concurrency] = cell.itl_ms / 1e3

    def draining(self, spec: Spec, trial: TrialLength | None = None) -> Spec:
        drain_s = _DRAIN_TIMES * self._reply_s + _DRAIN_S
        stop = structs.replace(spec.stop, drain_s=drain_s, trial_length=trial)
        return structs.replace(spec, stop=stop)

    def on_trial(self, spec: Spec, tokens: int, most: int) -> Spec:
        streamed = tokens - self._calibration.hidden_tokens
        trial = TrialLength(tokens=streamed, to_last_s=self._reply_s, may_grow=tokens < most)
        return self.draining(spec, trial)

    def _lasting(self, token_s: float, head_start: int, most: int) -> int:
        streamed = math.ceil((1 + _SPARE_SHARE) * self._reply_s / token_s) + head_start
        return min(max(streamed, _SHORTEST_REPLY) + self._calibration.hidden_tokens, most)
