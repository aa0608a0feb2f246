"""Sweeps whose rows extend each other's prompts, held to what the simulator took from its cache."""

import json
import math
from pathlib import Path

import llmload
import pytest
from llmload.experiments.row import Held, Row
from llmload.measure.rig import set_up
from llmload.model.settings.sweep import SweepSettings
from llmload.workloads.sources.row import RowSource
from support import MEASURED, cells, codes, column, requests, sweep, wait_for

SHORT, LONG = 512, 1024
GRID = {"contexts": [LONG, SHORT], "concurrency": 4, "duration": 0.2}
#: Two probes, and the first row's samples and streams.
FIRST_ROW_REQUESTS = 2 + 4 + 4


@pytest.fixture(autouse=True)
def whatever_the_times(monkeypatch):
    """Extending always pays, and one sample is enough. `test_row.py` has the rules of time."""
    monkeypatch.setattr("llmload.experiments.row._WORTH_SAVING_S", -math.inf)
    monkeypatch.setattr("llmload.experiments.row.LONE_SAMPLE_MARGIN", math.inf)
    monkeypatch.setattr("llmload.experiments.row._BAD_SPELL_EXCESS", math.inf)
    monkeypatch.setattr("llmload.experiments.row.LONG_SAMPLE_S", 0)
    monkeypatch.setattr("llmload.experiments.matrix._MOST_TOP_UPS", 0)


def cached_shares(context):
    """Of the first four requests of that size, which warm its row, to the nearest quarter."""

    def logged():
        whole_lines = Path("truth").read_text().split("\n")[:-1]
        return [one for one in map(json.loads, whole_lines) if one.get("prompt_tokens") == context]

    wait_for(lambda: len(logged()) >= 4)
    return [round(4 * entry["cached_tokens"] / context) / 4 for entry in logged()[:4]]


def samples(result, context):
    return [row for row in requests(result) if row["cell_id"] == f"prefill-{context}"]


def test_only_the_new_part_is_computed_and_only_cold_prompts_are_samples(sim):
    url = sim("--truth-log", "truth")
    result = sweep(url, **GRID | {"contexts": [LONG, 2 * LONG, SHORT]})
    for context in (LONG, 2 * LONG):
        assert cached_shares(context) == [0, 0.5, 0.5, 0.5]
        assert column(samples(result, context), "cached_tokens") == [0]
    for cell in cells(result, "prefill")[1:]:
        assert cell["completed_requests"] == 1
        assert cell["total_tok_s_low"] is cell["total_tok_s_high"] is None
    assert not any("cache_cold" in codes(cell) for cell in cells(result))
    rows = [row for row in requests(result) if row["prompt_tokens"]]
    assert column(rows, "prompt_tokens") == column(rows, "intended_prompt_tokens")
    assert cells(llmload.analyse(result.path)) == cells(llmload.load(result.path))


def test_a_full_cache_evicts_the_prompts_that_are_not_extended(sim):
    url = sim("--truth-log", "truth", "--kv-tokens", 4608, pace=20)
    result = sweep(url, **GRID | {"concurrency": "4,8", "max_tokens": 64})
    assert cells(result, "decode")[-1]["status"] == "over_capacity"
    assert cached_shares(LONG) == [0, 0.5, 0.5, 0.5]


def test_a_prompt_keeps_its_routing_key_from_row_to_row(sim):
    maker = set_up(SweepSettings(sim())).maker

    def keys(traffic):
        return [job.routing_key for job in RowSource(traffic, maker, lambda: None).jobs()]

    shorter = Row(SHORT, SHORT, origins=(SHORT,) * 4)
    held = Held(SHORT, shorter.origins)
    longer = Row(LONG, LONG, extendable=held, origins=(LONG,), in_parts_s=[1])
    assert keys(shorter.decode_traffic(streams=4, prompts=4, reply_tokens=2)) == [0, 1, 2, 3]
    assert keys(shorter.renewing_traffic(held)) == keys(longer.extending_traffic(4)) == [1, 2, 3]


def test_without_a_cache_every_prompt_is_a_sample(sim):
    result = sweep(sim("--no-prefix-cache"), **GRID)
    assert column(cells(result, "prefill"), "completed_requests") == [4, 4]


def test_a_row_with_only_a_prefill_is_passed_over(sim):
    result = sweep(sim("--truth-log", "truth"), prefill_contexts=768, **GRID)
    assert column(cells(result, "prefill"), "context") == [768]
    assert cached_shares(LONG) == [0, 0.5, 0.5, 0.5]


def test_after_a_failed_extension_the_rest_go_cold(sim):
    # The three renewals and the cold prompt come before it.
    strike = ["--fault-after", FIRST_ROW_REQUESTS + 4, "--fault-count", 1]
    result = sweep(sim(*strike, faults=["status=500"]), **GRID)
    assert column(samples(result, LONG), "cached_tokens") == [0] * 4
    assert column(cells(result), "failed_requests") == [0] * 4
    assert "only filled the cache failed" in (result.path / "report.md").read_text()


def test_a_resumed_sweep_starts_cold_and_then_extends(sim, monkeypatch):
    url = sim("--truth-log", "truth")

    def ctrl_c(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("llmload.experiments.matrix.Matrix._extend", ctrl_c)
        sweep(url, out="run", **GRID | {"contexts": [SHORT, LONG, 2 * LONG]})
    result = llmload.sweep(url, out="run", resume=True, progress=False)
    assert set(column(cells(result), "status")) <= MEASURED
    assert column(samples(result, LONG), "cached_tokens") == [0] * 5
    assert cached_shares(2 * LONG) == [0, 0.5, 0.5, 0.5]
