import json
from pathlib import Path

import numpy as np
import pytest
from llmload import _core
from llmload.analysis.comparison import compare_cells
from llmload.analysis.decode import analyse_decode
from llmload.analysis.evidence import Setup
from llmload.analysis.load import Loop, analyse_load
from llmload.matrix.plan import Point
from llmload.store.writer import RunWriter
from llmload.workloads.command import Step
from support import EPOCH, MS, cli, record, records


def cell(concurrency, total, margin=0.005, status="valid"):
    figures = {"total_tok_s": total, "total_tok_s_high": total * (1 + margin)} if total else {}
    return Point("decode", 8192, concurrency).row() | figures | {"status": status}


def stored(name, *cells, version="1", command="serve m --tp 1", max_tokens=4096):
    info = {
        "hardware": {},
        "engine": {"version": version},
        "model": {},
        "capacity": {},
        "settings": {},
        "launch_command": command,
    }
    RunWriter.create(Path(name), info | {"plan": {"max_tokens": max_tokens}}).put(*cells)
    return name


def gate(*runs):
    return cli("compare", *runs, "--fail-on-regression", "5%")


@pytest.mark.parametrize(
    ("after", "code"),
    [
        ([cell(1, 100), cell(2, 230)], 0),
        ([cell(1, 96), cell(2, 200)], 0),
        ([cell(1, 90, margin=0.2), cell(2, 200)], 0),
        ([cell(1, 90), cell(2, 200)], 1),
        ([cell(1, 100), cell(2, 200, status="suspect")], 1),
        ([cell(1, 100), cell(2, None, status="over_capacity")], 1),
        ([cell(1, 100)], 1),
    ],
)
def test_the_gate_needs_a_slowdown_beyond_it_and_the_noise_or_a_lost_cell(after, code):
    assert gate(stored("a", cell(1, 100), cell(2, 200)), stored("b", *after)).returncode == code


def test_an_open_loop_regresses_by_its_decoding_or_by_its_queue():
    def open_loop(ttft_ms, gap_ms):
        times = ttft_ms + gap_ms * np.arange(100)
        rows = [record(0, sent + times, sent_ms=sent, outcome="completed") for sent in range(0, 10_000, 125)]
        return [
            Step(rate=8).row()
            | {"total_tok_s_high": None}
            | analyse_load(records(rows), [], Loop(EPOCH, None), Setup())
        ]

    changes = [compare_cells(open_loop(1000, 20), open_loop(*b))[0] for b in ((1010, 20), (1000, 22), (9000, 20))]
    assert [one.fails(0.05) for one in changes] == [False, True, True]
    assert [one.metric for one in changes[1:]] == ["per_request_tok_s", "end_to_end_tok_s"]


def test_nothing_to_compare_never_passes():
    done = gate(stored("a", cell(1, 100, status="suspect")), stored("b", cell(1, 100)))
    assert (done.returncode, "nothing to compare" in done.stderr) == (1, True)
    assert gate(stored("c"), stored("d")).returncode == 1


def test_differences_and_changes_show_in_every_format():
    a, same = stored("a", cell(1, 100), cell(2, 200)), stored("same", cell(1, 100), cell(2, 200))
    b = stored("b", cell(1, 120), cell(2, 201), version="2", command="serve m --tp=2 --eager", max_tokens=512)
    for form in ("text", "md", "html"):
        report = cli("compare", a, same, b, "--format", form).stdout
        assert all(
            part in report for part in ("20.0%", "faster", "noise", "Launch --tp", "unlike methods (max output)")
        )
    first, second = json.loads(cli("compare", a, same, b, "--format", "json").stdout)["comparisons"]
    assert (first["differences"], first["warnings"]) == ([], [])
    assert {one["name"]: one["b"] for one in second["differences"]} == {
        "Version": "2",
        "Launch --tp": "2",
        "Launch --eager": "set",
        "Max output": "512 tokens",
    }
    assert [one["verdict"] for one in second["cells"]] == ["faster", "same"]


def test_an_unchanged_noisy_simulator_passes_and_one_a_tenth_slower_fails():
    def measured(seed, step_ms):
        speeds = dict.fromkeys(("step_ms_per_seq", "step_ms_per_ktoken", "prefill_tok_s", "prefill_halves_at"), 0)
        speeds |= {"step_ms": step_ms, "noise": 0.05, "noise_correlation": 0.9, "seed": seed}
        times = np.cumsum(_core.simulated_steps_ns(json.dumps(speeds), 1, 3500)) / MS
        window = EPOCH + 1000 * MS, EPOCH + 31_000 * MS
        return [Point("decode", 8192).row() | analyse_decode(records([record(0, times)]), [], 1, window, Setup())]

    for seed in range(1, 21):
        assert not compare_cells(measured(0, 10), measured(seed, 10))[0].fails(0.05)
        assert compare_cells(measured(0, 10), measured(seed, 11))[0].fails(0.05)
