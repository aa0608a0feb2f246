"""Clocks, each machine's lag, and thinned records, on made-up observations."""

from concurrent.futures import Future

import numpy as np
import pyarrow as pa
import pytest
from llmload.measure.cluster import clocks
from llmload.measure.cluster.clocks import Offset
from llmload.measure.cluster.machines import Machine
from llmload.measure.cluster.thinning import thinned
from llmload.model.observation import MachineLog, Meter, MeterSpan
from llmload.model.records import Batch, Records
from llmload.store import schema
from support import observations as made
from support.observations import MS, said, suspect, valid, verdict

HOUR_NS = 3600 * 10**9


@pytest.mark.parametrize("ahead_ns", [0, 7 * 10**9, -HOUR_NS])
def test_an_offset_is_right_to_half_the_quickest_trip_however_uneven_its_ways(
    monkeypatch, ahead_ns
):
    random = np.random.default_rng(0)
    now = [HOUR_NS]
    trips = []

    def ask(method):
        there, back = 900_000 + int(random.exponential(3e6)), 100_000 + int(random.exponential(1e6))
        trips.append(there + back)
        answered = Future()
        answered.set_result(now[0] + there + ahead_ns)
        now[0] += there + back
        return answered

    monkeypatch.setattr(clocks, "now_ns", lambda: now[0])
    offset = clocks.offset_of(Machine(0, "node", ask))
    assert abs(offset.ns - ahead_ns) <= offset.error_ns <= min(trips) / 2 + 1


def test_a_drift_during_a_cell_is_in_its_bound():
    assert Offset(5000, 10).error_until(Offset(5000, 4)) == 10
    assert Offset(5000, 10).error_until(Offset(4000, 4)) == 1004


def fleet(*own_meters, error_ms=0.3):
    """As arguments for a made-up cell."""
    firsts, lasts = zip(*((span.first, span.last) for span in own_meters), strict=True)
    logs = [
        MachineLog(node=f"node-{at}", clock_offset_ns=HOUR_NS, clock_error_ns=round(error_ms * MS))
        for at in range(len(own_meters))
    ]
    whole = MeterSpan(Meter(machines=firsts), Meter(now_ns=10**10, machines=lasts))
    return {"client": whole, "machines": logs}


@pytest.mark.parametrize(("error_ms", "expected"), [(49, valid()), (51, suspect("clock_error"))])
def test_a_clock_must_be_known_to_half_a_percent_of_the_window(error_ms, expected):
    cell = made.decode(
        made.steady(range(2)), 2, **fleet(made.meter(), made.meter(), error_ms=error_ms)
    )
    assert verdict(cell) == expected
    assert cell.clock_error_ms == error_ms


@pytest.mark.parametrize("lagging", [made.meter(cpu_share=0.99), made.meter(stalled_s=2)])
def test_one_machine_s_lag_is_not_lost_among_the_others(lagging):
    cell = made.decode(made.steady(range(8)), 8, **fleet(*[made.meter()] * 7, lagging))
    assert verdict(cell) == suspect("client_lag")
    assert said(cell, "client_lag").startswith("On machine 7 (node-7), llmload")


def test_nor_are_its_late_requests():
    rows = made.replies(range(0, 10_000, 10), tokens=3)
    for number, row in enumerate(rows):
        row["machine"] = number % 20
        row["due_ns"] -= 200 * MS * (number % 200 == 3)
    cell = made.open_loop(rows, rate=100, **fleet(*[made.meter()] * 20))
    assert cell.latency("send_lag").p99 < 1
    assert said(cell, "client_lag").startswith("On machine 3 (node-3), llmload sent requests")


def test_a_column_of_a_cell_is_read_without_holding_all_its_batches():
    rows = made.steady(range(4))
    held = []

    def read():
        for _ in range(20):
            held.append(pa.total_allocated_bytes())
            yield from pa.Table.from_pylist(rows, schema.REQUESTS).to_batches()

    assert len(Records(read).column("end_ns")) == 80
    assert held[-1] <= held[2]


def noisy_streams(streams=400, steps=500, hiccups=0.01, seed=0, **more):
    """Each stream has its own steps, and now and then a long one."""
    random = np.random.default_rng(seed)
    rows = []
    for stream in range(streams):
        gaps_ms = random.gamma(25, 0.9, steps) + 60 * (random.random(steps) < hiccups)
        times_ms = 50 + np.cumsum(gaps_ms)
        rows.append(made.record(stream, times_ms, request_id=stream, **more))
    return rows


@pytest.fixture
def both_ways(monkeypatch):
    """A cell of whole records, and of the same records thinned."""

    def judged(cell_of, rows, *more, gap_ns=np.inf, **named):
        batches = pa.Table.from_pylist(rows, schema.REQUESTS).to_batches(150)
        cells = []
        for own in (batches, [batches[0], *(thinned(batch, gap_ns) for batch in batches[1:])]):
            monkeypatch.setattr(made, "records_of", lambda _, own=own: Records(lambda: own))
            cells.append(cell_of(rows, *more, **named))
        whole, thin = cells
        assert verdict(thin) == (whole.status, {*whole.codes, "thinned"})
        assert schema.cells_from_table(schema.cells_to_table([thin]))[0].codes == thin.codes
        return whole, thin

    return judged


def test_thinning_keeps_every_row_its_tokens_its_ends_and_its_longest_gap():
    rows = [*noisy_streams(200), made.failure(200, "no") | {"request_id": 200}]
    (arrow,) = pa.Table.from_pylist(rows, schema.REQUESTS).to_batches()
    thin = thinned(arrow)
    assert thin.schema.types == schema.REQUESTS.types
    assert len(Batch(thin).times) < len(Batch(arrow).times) / 10
    for row, kept in zip(rows[:-1], thin.to_pylist(), strict=False):
        times, counts = row["chunk_ns"], kept["chunk_counts"]
        assert kept["chunk_ns"] == [times[end - 1] for end in np.cumsum(counts)]
        assert kept["chunk_tokens"] == counts
        assert (counts[0], counts[-1], sum(counts)) == (1, 1, 500)
        alone = np.array(counts[1:]) == 1
        assert np.diff(kept["chunk_ns"])[alone].max() == np.diff(times).max()
    assert thin["gap_weight"].to_pylist().count(64) == 3


def test_a_thinned_window_has_the_same_figures(both_ways):
    rows = noisy_streams(900, end_ms=12_500)
    whole, thin = both_ways(made.decode, rows, 900, window_ms=(1003, 6003))
    for name in ("total_tok_s", "mean_context"):
        assert getattr(thin, name) == pytest.approx(getattr(whole, name), rel=0.001)
    for name in ("itl_ms", "total_tok_s_at_context", "total_tok_s_low"):
        assert getattr(thin, name) == pytest.approx(getattr(whole, name), rel=0.01)
    assert thin.ttft_ms == whole.ttft_ms
    assert thin.latency("gap").p50 == pytest.approx(whole.latency("gap").p50, rel=0.02)
    assert thin.latency("gap").p90 == pytest.approx(whole.latency("gap").p90, rel=0.02)


def test_a_thinned_load_has_the_same_latencies_and_goodput(both_ways):
    rows = noisy_streams(900, steps=100, hiccups=0.02, outcome="completed")
    slo = ["gap.p98<70ms", "itl.p99<1s"]
    whole, thin = both_ways(made.closed_loop, rows, 900, slo=slo, gap_ns=70 * MS)
    assert 0 < thin.goodput == whole.goodput < whole.request_rate
    for name in ("total_tok_s", "freeze_ms", "itl_ms", "ttft_ms", "output_tokens"):
        assert getattr(thin, name) == pytest.approx(getattr(whole, name), rel=1e-9)
    assert thin.latency("chunk_gap").max == whole.latency("chunk_gap").max


@pytest.mark.parametrize("first", range(4))
def test_stalls_of_a_few_requests_break_an_objective_whether_or_not_those_are_sampled(
    both_ways, first
):
    rows = noisy_streams(900, steps=100, hiccups=0, outcome="completed")
    for row in rows[200 + first :: 25]:
        row["chunk_ns"] = [ns + 130 * MS * (at // 2) for at, ns in enumerate(row["chunk_ns"])]
        row["end_ns"] = row["chunk_ns"][-1]
    whole, thin = both_ways(made.closed_loop, rows, 900, slo=["gap.p99<100ms"], gap_ns=100 * MS)
    assert not thin.objectives[0].met
    assert thin.objectives == whole.objectives
    assert thin.stalled_share == pytest.approx(whole.stalled_share, rel=0.02)


def test_chunks_that_came_with_the_first_are_not_merged_with_later_ones(both_ways):
    rows = noisy_streams(400, steps=64, outcome="completed")
    for row in rows:
        row["chunk_ns"][:4] = [row["first_token_ns"]] * 4
    whole, thin = both_ways(made.closed_loop, rows, 400)
    assert thin.latency("itl") == whole.latency("itl")


def test_thinned_chunks_of_several_tokens_are_still_shared_across_a_window_s_edges(both_ways):
    rows = made.steady(range(600), step_ms=400, tokens=6)
    for number, row in enumerate(rows):
        row["request_id"] = number
        # A request's longest gap is never merged, so one has to be longer than the rest.
        row["chunk_ns"][-1] += MS
    whole, thin = both_ways(made.decode, rows, 600, window_ms=(1003, 9003), speculative=True)
    assert thin.total_tok_s == pytest.approx(whole.total_tok_s, rel=0.005)


@pytest.mark.parametrize(("last_ms", "is_even"), [(9000, True), (5000, False)])
def test_a_machine_that_runs_out_early_leaves_a_lighter_load_than_was_asked(last_ms, is_even):
    rows = made.replies(range(0, 9001, 1000), machine=0)
    rows += [row | {"stream": 1} for row in made.replies(range(0, last_ms + 1, 1000), machine=1)]
    cell = made.closed_loop(rows, 2, **fleet(made.meter(), made.meter()))
    assert cell.suspect_for == ([] if is_even else ["uneven_machines"])


def without(rows, from_ms, to_ms):
    for row in rows:
        row["chunk_ns"] = [
            ns for ns in row["chunk_ns"] if not made.at(from_ms) < ns < made.at(to_ms)
        ]
        row["output_tokens"] = len(row["chunk_ns"])
        row["chunk_tokens"] = [1] * row["output_tokens"]


def in_bursts(rows):
    for row in rows:
        row["chunk_ns"] = [row["chunk_ns"][min(at | 15, 499)] for at in range(500)]


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (lambda rows: without(rows[777:778], 2000, 3000), "silent_streams"),
        (lambda rows: without(rows, 2000, 3200), "stalled"),
        (in_bursts, "buffered"),
    ],
)
def test_thinning_hides_no_fault(both_ways, spoil, code):
    rows = noisy_streams(900, end_ms=12_500)
    spoil(rows)
    _, thin = both_ways(made.decode, rows, 900, window_ms=(1003, 6003))
    assert code in thin.codes


def test_thinned_replies_that_hid_tokens_are_still_found_out(both_ways):
    rows = noisy_streams(300, steps=100, outcome="completed", counted_by="total", text_bytes=400)
    for row in rows:
        row |= {"output_tokens": 300, "chunk_tokens": [3] * 100, "sent_ns": made.at(-5000)}
    whole, thin = both_ways(made.closed_loop, rows, 300)
    assert said(thin, "hidden_tokens") == said(whole, "hidden_tokens")
