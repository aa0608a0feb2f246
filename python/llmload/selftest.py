"""What this machine's client can carry, and how exactly it times it, against the simulator."""

import json
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from llmload import limits
from llmload.analysis.records import Floats, Records
from llmload.driving.drive import Drive, Job, usable_cores
from llmload.driving.progress import Progress
from llmload.driving.session import Session
from llmload.reports.document import Document, Facts, Note, Section, Table
from llmload.settings import Common
from llmload.simulator import simulator

#: Streams, and milliseconds between each one's tokens.
_PACED = ((128, 20), (1024, 20), (8192, 200))
_UNPACED_STREAMS = 64
_STAGE_S = 3.0
#: A stage was carried if it lost no token and timed 99% of them this well.
_CARRIED_ERROR_US = 1000


def timing_errors_us(batches: Iterable[pa.RecordBatch], send_log: Path) -> tuple[Floats, Floats, int]:
    """Against the simulator's own log: the error of each token's time, that of each TTFT, and the tokens lost."""
    with send_log.open() as lines:
        logged = {entry["id"]: (entry["received_ns"], np.array(entry["sent_ns"])) for entry in map(json.loads, lines)}
    token_errors, ttft_errors, lost = [np.zeros(0)], [], 0
    for batch in Records(lambda: batches):
        arrivals = np.split(batch.times, np.cumsum(batch.chunks)[:-1])
        for name, sent_ns, times, asked in zip(
            batch.values("response_id"), batch["sent_ns"], arrivals, batch["intended_output_tokens"], strict=True
        ):
            lost += int(asked) - len(times)
            if name in logged and len(times) == asked:
                received_ns, true_times = logged[name]
                token_errors.append(times - true_times)
                ttft_errors.append((times[0] - sent_ns) - (true_times[0] - received_ns))
    return np.abs(np.concatenate(token_errors)) / 1e3, np.abs(np.array(ttft_errors, float)) / 1e3, lost


@dataclass(frozen=True)
class _Stage:
    streams: int
    tok_s: float
    cpu_us: float
    stamped: bool
    lost: int = 0
    error_us: tuple[float, float] | None = None

    @property
    def carried(self) -> bool:
        return not self.lost and self.error_us is not None and self.error_us[1] < _CARRIED_ERROR_US


def _measure(streams: int, pace_ms: int, log: Path) -> _Stage:
    length = int(_STAGE_S * 1000 / pace_ms) if pace_ms else 2000
    batches: list[pa.RecordBatch] = []
    with simulator("--pace", pace_ms, "--kv-tokens", "64m", *(["--send-log", log] if pace_ms else [])) as server:
        session = Session(Common.read({"url": server.url, "api_key": ""}), Progress(enabled=False))
        job = Job([session.turn(session.prompts.write("selftest", 0), length)])
        stop = {"max_requests": streams} if pace_ms else {"send_for_ns": int(_STAGE_S * 1e9)}
        load = session.load("selftest", 0, streams=streams, repeat=True, connections=streams, **stop)
        with Drive(session.client, load, [job] * streams, batches.append if pace_ms else lambda _: None) as drive:
            while not drive.ended:
                drive.tick()
        # The simulator logs a request just after its last token.
        time.sleep(0.1)
    meter = drive.meter
    tokens = max(meter["tokens"], 1)
    cpu_us, stamped = (
        (meter["cpu_ns"] - drive.at_start["cpu_ns"]) / tokens / 1e3,
        meter["stamped_reads"] > meter["reads"] / 2,
    )
    if not pace_ms:
        return _Stage(streams, tokens / (meter["now_ns"] - meter["start_ns"]) * 1e9, cpu_us, stamped)
    errors, _, lost = timing_errors_us(batches, log)
    spread = (float(np.median(errors)), float(np.quantile(errors, 0.99))) if len(errors) else None
    return _Stage(
        streams, streams * meter["paced_tokens"] / max(meter["paced_ns"], 1) * 1e9, cpu_us, stamped, lost, spread
    )


def selftest(progress: Progress) -> Document:
    files = limits.allow_open_files()
    most = files - limits.SPARE_FILES if files and files > 0 else limits.MAX_STREAMS
    stages = []
    with tempfile.TemporaryDirectory() as folder:
        for streams, pace_ms in (*_PACED, (_UNPACED_STREAMS, 0)):
            streams = max(1, min(streams, most))
            progress.say(f"{streams:,} streams, {f'a token every {pace_ms} ms' if pace_ms else 'unpaced'}")
            stages.append(_measure(streams, pace_ms, Path(folder) / "sent.jsonl"))
    *paced, unpaced = stages
    best = max((stage for stage in paced if stage.carried), key=lambda stage: stage.streams, default=None)
    facts = {
        "Streams carried": f"{best.streams:,}{' or more' * (best is paced[-1])}" if best else "none with exact times",
        "Tokens a second": f"{unpaced.tok_s:,.0f} or more, unpaced",
        "Timing error": best and best.error_us and f"{best.error_us[1]:,.0f} µs at p99, at {best.streams:,} streams",
        "Kernel stamps": "working" if unpaced.stamped else "not available: times come from the user-space clock",
        "Open-file limit": f"{files:,}, enough for {most:,} streams" if files and files > 0 else "none",
        "Cores": usable_cores(),
    }
    rows = [
        [
            f"{stage.streams:,}",
            f"{stage.tok_s:,.0f}",
            f"{stage.cpu_us:.2f} µs",
            *([f"{error:,.0f} µs" for error in stage.error_us] if stage.error_us else ["—", "—"]),
            "unpaced"
            if stage is unpaced
            else "carried"
            if stage.carried
            else f"{stage.lost:,} lost"
            if stage.lost
            else "late",
        ]
        for stage in stages
    ]
    table = Table(["Streams", "tok/s", "CPU a token", "Error p50", "Error p99", "Result"], rows, (5,))
    note = Note("The simulator shares this machine, so these are lower bounds. Errors are against its own send times.")
    return Document("Client self-test", [], [Section("This machine", [Facts(facts)]), Section("Stages", [table, note])])
