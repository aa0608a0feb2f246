import llmload
import pytest
from llmload.analysis.judge import judge
from llmload.model.cell import Place
from llmload.model.observation import Conditions, Course, Observation
from llmload.model.records import Records
from llmload.model.spec import ClosedLoop, Inject, Lane, Spec
from llmload.store.schema import REQUESTS
from pyarrow import RecordBatch
from support import MEASURED, cells, cli, codes, column, only, requests, run

MS = 1_000_000
START_MS = 10**12


def record(number, conversation, sent_ms, chunks_ms, tokens_each=1, outcome="cancelled"):
    times = [int((START_MS + ms) * MS) for ms in chunks_ms]
    return {
        "request_id": number,
        "conversation": conversation,
        "sent_ns": (START_MS + sent_ms) * MS,
        "first_token_ns": times[0],
        "end_ns": times[-1],
        "chunk_ns": times,
        "chunk_tokens": [tokens_each] * len(times),
        "output_tokens": tokens_each * len(times),
        "counted_by": "running",
        "outcome": outcome,
    }


def injection(number, freeze_ms, tokens_each, ends_ms=4000, outcome="cancelled"):
    """Two streams get a token every 10 ms, but for one freeze from 1.5 s on."""
    at = number * 10_000
    steps = [ms + at + (freeze_ms if ms > 1500 else 0) for ms in range(10, ends_ms, 10)]
    chunks = steps[tokens_each - 1 :: tokens_each]
    return [
        record(3 * number + 2, 2, at + 1500, [at + 1500 + freeze_ms], outcome="completed"),
        *(record(3 * number + one, one, at, chunks, tokens_each, outcome) for one in (0, 1)),
    ]


def judged(rows):
    spec = Spec(
        place=Place("inject", 8192, 2),
        lane=Lane(traffic=None, schedule=ClosedLoop(2), longest_prompt=0),
        stop=Inject(duration_s=1, alone_ttft_s=(0.4, 0.45, 0.9)),
    )
    records = Records(lambda: [RecordBatch.from_pylist(rows, REQUESTS)])
    return judge(Observation(spec, Conditions(), Course(ending="complete"), [], records))


@pytest.mark.parametrize("tokens_each", [1, 4, 16])
def test_the_figures_are_medians_and_do_not_depend_on_the_size_of_a_chunk(tokens_each):
    freezes_ms = [900, 500, 300]
    cell = judged([row for n, ms in enumerate(freezes_ms) for row in injection(n, ms, tokens_each)])
    assert (cell.status, cell.injections) == ("valid", 3)
    assert (cell.ttft_ms, cell.alone_ttft_ms) == (500, 450)
    assert cell.freeze_ms == 500 + 10 * tokens_each
    assert (cell.before_tok_s, cell.after_tok_s) == pytest.approx((200, 200))
    assert cell.during_tok_s == pytest.approx(0, abs=1e-6)
    assert [one.start_s for one in cell.timeline].count(0) == 1


def test_a_background_that_ends_too_soon_makes_the_cell_suspect():
    cell = judged(injection(0, 500, 1, ends_ms=2000, outcome="completed"))
    assert cell.suspect_for == ["background_ended"]
    assert cell.after_tok_s < 120


def test_a_cell_for_each_size_and_load_with_a_table_and_a_timeline(sim):
    speeds = ["--prefill-tok-s", 8000, "--prefill-halves-at", 0, "--context-limit", "8k"]
    url = sim(*speeds, "--max-seqs", 8, pace=None)
    flags = ["--inject", "2k,16k", "--concurrency", "1,3", "--duration", 0.2, "--max-tokens", 8]
    done = cli("run", url, *flags, "--prompt-tokens", 64, "--out", "run")
    result = llmload.load("run")
    found = {(cell["context"], cell["concurrency"]): cell for cell in cells(result, "inject")}
    assert [cell["status"] in MEASURED for cell in found.values()] == [True, True, False, False]
    assert found[16384, 3]["status"] == "too_long"

    cell = found[2048, 3]
    assert cell["injections"] == 3
    assert min(cell["ttft_ms"], cell["alone_ttft_ms"]) > 250
    assert cell["freeze_ms"] > 200
    assert cell["during_tok_s"] < cell["before_tok_s"]
    assert not codes(cell) & {"background_ended", "cache_warm", "prompt_size"}
    injected = [one for one in requests(result) if one["prompt_tokens"] == 2048]
    assert [one["stream"] for one in injected] == [1, 1, 1, 3, 3, 3]
    for said in ("TTFT", "During", "One injection of 2K into 3 streams", "--max-tokens was raised"):
        assert said in done.stdout
    assert cells(llmload.analyse("run")) == cells(result)
    assert llmload.compare("run", "run").changes.num_rows == 4


def test_a_server_that_counts_only_at_the_end_gets_to_count_the_background(sim):
    cell = only(run(sim(faults=["final-usage", "generic"]), inject=512, duration=0.1))
    assert cell["token_basis"] == "usage"


def test_a_server_that_ignores_the_forced_length_is_named(sim):
    cell = only(run(sim(faults=["natural-stop=20"]), inject=512, duration=5))
    assert cell["status"] == "failed"
    assert {"background_ended", "early_stop"} <= codes(cell)


def test_a_server_with_no_slot_left_is_over_capacity_at_the_first_try(sim):
    result = run(sim("--max-seqs", 2), inject=512, concurrency=[2, 3], duration=0.1)
    assert column(cells(result), "status") == ["over_capacity"] * 2
    assert len(requests(result)) == 3


def test_a_stream_that_goes_silent_beside_the_prompt_s_wait_is_no_freeze():
    intruder, steady, _ = injection(0, 500, 1)
    silent = record(1, 1, 0, [*range(10, 600, 10), 4400])
    assert judged([intruder, steady, silent]).suspect_for == ["silent_streams"]


def test_a_wait_that_holds_hidden_reasoning_is_no_prefill():
    intruder, *background = injection(0, 500, 1)
    thinks = intruder | {"hidden_tokens": 6, "output_tokens": 7, "chunk_tokens": [7]}
    assert judged([thinks, *background]).suspect_for == ["hidden_tokens"]
