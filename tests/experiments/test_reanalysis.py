"""`analyse`, on new runs and on those of format 1."""

import json
import shutil
from pathlib import Path

import llmload
import pytest
from support import TESTS, cells, cli, codes, message, only, refusal, run, sweep

FIXTURES = TESTS / "fixtures"
PINNED = FIXTURES / "pinned"
ESTIMATED = ["--tokens-per-step", 4, "--fault", "final-usage"]
FAILING = ["--fault", "stream-error=3", "--fault-every", 3, "--fault-after", 2]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def unchecked(cell):
    return {check["code"] for check in cell["unchecked"]}


def objectives(cell):
    return {result["objective"]: result["met"] for result in cell["objectives"]}


def assert_judged_the_same(stored):
    before = contents(stored.path)
    in_memory = llmload.analyse(stored)
    copy = llmload.analyse(stored.path, out="copy")
    for again in (in_memory, copy, llmload.analyse(copy)):
        assert again.cells.equals(stored.cells)
        assert again.info == stored.info
        assert again.requests.equals(stored.requests)
        assert again.server.equals(stored.server)
    assert Path("copy/report.md").read_text() == (stored.path / "report.md").read_text()
    assert contents(stored.path) == before


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ([], {"concurrency": "1,4", "price_per_hour": 2}),
        (ESTIMATED, {}),
        (["--fault", "looping", "--tokens-per-step", 4], {}),
        (["--fault", "silent=30"], {"duration": 1.5}),
        (["--fault", "generic", "--context-limit", "5k"], {"contexts": "512,2k,8k"}),
        (["--kv-tokens", "6k"], {"concurrency": "1,8"}),
    ],
    ids=["healthy", "estimated", "speculative", "silent", "refused", "skipped"],
)
def test_a_new_sweep_is_judged_exactly_as_it_was(sim, flags, settings):
    assert_judged_the_same(sweep(sim(*flags), **settings))


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ([], {"concurrency": "1,4", "turns": 2, "warmup": 0.1, "slo": "ttft.p50<1s"}),
        (ESTIMATED, {"rate": 50, "max_in_flight": 2}),
        (FAILING, {"concurrency": 3}),
        (["--fault", "status=503", "--fault-after", 2], {}),
    ],
    ids=["turns", "open loop", "some fail", "all fail"],
)
def test_a_new_load_is_judged_exactly_as_it_was(sim, flags, settings):
    assert_judged_the_same(run(sim(*flags), duration=0.4, **settings))


def test_a_new_search_keeps_its_answer(sim):
    settings = {"slo": "ttft.p50<1m", "max": 2, "duration": 0.1, "max_tokens": 2}
    assert_judged_the_same(llmload.search(sim(), progress=False, **settings))


def test_a_stored_verdict_is_not_trusted(sim):
    stored = sweep(sim(*ESTIMATED), out="run")
    assert "replicas" not in str(only(stored, "decode")["findings"])
    path = Path("run/observations/decode-512-2.json")
    log = json.loads(path.read_text())
    log["conditions"]["deployment"]["replicas"] = 3
    path.write_text(json.dumps(log))
    assert "At least 3" in message(only(llmload.analyse("run"), "decode"), "replicas")


def test_new_objectives_replace_the_old_and_stay_with_the_copy(sim):
    run(sim("--first-token-ms", 50), requests=3, slo="ttft.p50<1m", out="run")
    done = cli("analyse", "run", "--slo", "ttft.p50<10ms", "--slo", "itl.max<1m", "--out", "copy")
    assert done.returncode == 1
    assert "The server missed ttft.p50<10ms" in done.stderr
    for again in (llmload.load("copy"), llmload.analyse("copy")):
        assert objectives(only(again)) == {"ttft.p50<10ms": False, "itl.max<60s": True}
        assert only(again)["goodput"] == 0
        assert again.info["settings"]["slo"] == ["ttft.p50<10ms", "itl.max<60s"]
    assert objectives(only(llmload.load("run"))) == {"ttft.p50<60s": True}


@pytest.mark.parametrize(
    ("slo", "best", "first_failing", "limited_by"),
    [
        ("itl.p50<36ms", 3, 4, "objective"),
        ("itl.p50<25ms", 2, 3, "objective"),
        ("itl.p50<1s", 4, None, "bound"),
        ("itl.p50<1ms", None, 1, "objective"),
    ],
)
def test_a_search_answers_new_objectives_from_the_loads_that_it_tried(
    slo, best, first_failing, limited_by
):
    # A step took 10 ms for each request in it, and the loads were 1, 2, 4 and 3.
    again = llmload.analyse(PINNED / "search", slo=slo)
    found = again.info["search"]
    assert (found["best"], found["first_failing"]) == (best, first_failing)
    assert found["limited_by"] == limited_by
    passed = [tried["load"] for tried in found["steps"] if tried["passed"]]
    assert sorted(passed) == list(range(1, (best or 0) + 1))
    assert "only the loads that the search tried" in again.info["notes"][-1]


def test_a_search_says_when_its_loads_are_too_short_for_a_new_percentile():
    first = llmload.analyse(PINNED / "search", slo="itl.p99<1s", out="first")
    assert "4 loads had fewer than the 300 requests" in first.info["notes"][-1]
    (note,) = llmload.analyse("first", slo="itl.p50<1s").info["notes"]
    assert "fewer" not in note


@pytest.mark.parametrize("name", ["format-1/sweep", "format-1/interrupted-sweep", "pinned/search"])
def test_format_1_keeps_its_figures_and_says_which_checks_it_cannot_have(name):
    stored = llmload.load(FIXTURES / name)
    copy = llmload.analyse(stored, out="copy")
    cannot_have = {
        "prefill": {"cache_warm", "client_lag"},
        "decode": {"cache_cold", "client_lag"},
        "load": {"client_lag"},
    }
    for before, after in zip(cells(stored), cells(copy), strict=True):
        assert after["status"] == before["status"]
        assert after["total_tok_s"] == pytest.approx(before["total_tok_s"])
        if before["total_tok_s"]:
            never_stored = [one for one in after["unchecked"] if "did not store" in one["message"]]
            assert {one["code"] for one in never_stored} == cannot_have[after["phase"]]
    assert copy.requests.num_rows == stored.requests.num_rows
    assert llmload.analyse(copy).cells.equals(copy.cells)
    for form in ("text", "md", "html", "json", "csv"):
        done = cli("analyse", stored.path, "--format", form)
        assert done.returncode == 0
        assert "client_lag" in done.stdout


@pytest.mark.parametrize(
    ("name", "phase", "code"),
    [
        ("lagging", "load", "client_lag"),
        ("cached-and-cut", "prefill", "cache_warm"),
        ("uncounted", "prefill", "estimated_tokens"),
        ("buffered", "decode", "buffered"),
    ],
)
def test_a_check_that_cannot_be_run_again_keeps_what_it_once_found(name, phase, code):
    cell = only(llmload.analyse(PINNED / name), phase)
    assert cell["status"] == "suspect"
    assert code in codes(cell) & unchecked(cell)


@pytest.mark.parametrize(
    "lost",
    [
        "cells.arrow",
        "requests/decode-512-2.arrow",
        "server/decode-512-2.arrow",
        "observations/decode-512-2.json",
    ],
)
def test_a_missing_file_is_named_and_no_verdict_is_made_without_it(lost):
    shutil.copytree(FIXTURES / "format-2" / "sweep", "run")
    Path("run", lost).unlink()
    assert f"{lost} is missing" in refusal("analyse", "run", "--out", "copy", code=1)
    assert not Path("copy").exists()


def test_a_damaged_log_is_named():
    shutil.copytree(FIXTURES / "format-2" / "sweep", "run")
    Path("run/observations/decode-512-2.json").write_text('{"spec": 1}')
    assert "decode-512-2.json cannot be read" in refusal("analyse", "run", code=1)


def test_what_cannot_be_done_is_refused_and_nothing_is_changed():
    shutil.copytree(FIXTURES / "format-2" / "sweep", "run")
    shutil.copytree("run", "other")
    before = contents(".")
    assert "never changes" in refusal("analyse", "run", "--out", "run", code=2)
    assert "never changes" in refusal("analyse", "run", "--out", "run/again", code=2)
    assert "already holds a run" in refusal("analyse", "run", "--out", "other", code=2)
    assert "is a sweep" in refusal("analyse", "run", "--slo", "ttft.p50<1s", code=2)
    assert "not a run directory" in refusal("analyse", "missing", code=2)
    assert contents(".") == before
