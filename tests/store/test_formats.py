"""Run directories of every format version, as their own llmload wrote them."""

import shutil

import llmload
import pytest
from llmload.reports.formats import render
from llmload.store.layout import FORMAT_VERSION
from support import TESTS, cells, cli, requests

FIXTURES = TESTS / "fixtures"
FOLDERS = sorted(FIXTURES.glob("format-*/*"))
OLD_SWEEP = FIXTURES / "format-1" / "interrupted-sweep"
OLD_SERVER = ("--kv-tokens", "8k")
OLD_COMMAND = "llmload sim --pace 10 --kv-tokens 8k"


def keys_of(value, path=()):
    if not isinstance(value, dict):
        return set()
    own = {(*path, key) for key in value}
    return own.union(*(keys_of(item, (*path, key)) for key, item in value.items()))


def test_every_version_has_a_fixture():
    versions = {llmload.load(folder).info["format_version"] for folder in FOLDERS}
    assert versions == set(range(1, FORMAT_VERSION + 1))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_it_opens_whole_and_can_be_judged(folder):
    stored = llmload.load(folder)
    on_disk = {path.name.split(".")[0] for path in folder.glob("requests/*.arrow")}
    assert set(stored.requests["cell_id"].to_pylist()) == on_disk
    assert stored.server.num_rows > 0
    again = llmload.analyse(folder)
    assert on_disk <= set(again.cells["cell_id"].to_pylist())
    for form in ("text", "md", "html", "json"):
        assert "simulated-model" in render(stored, form)


def test_a_killed_run_of_format_2_gives_its_interrupted_cell():
    (cell,) = cells(llmload.analyse(FIXTURES / "format-2" / "killed-run"))
    assert cell["status"] == "interrupted"
    assert cell["output_tokens"] == 5 * cell["completed_requests"] > 0


def test_new_runs_have_every_key_and_column_of_format_1(sim):
    url = sim("--kv-tokens", "4k", pace=10)
    quick = {"progress": False, "duration": 0.1}
    new_runs = {
        "sweep": llmload.sweep(url, contexts=512, concurrency=1, max_tokens=256, **quick),
        "search": llmload.search(url, slo="ttft.p50<1m", max=1, max_tokens=3, **quick),
    }
    for kind, new in new_runs.items():
        old = llmload.load(FIXTURES / "format-1" / kind)
        assert keys_of(new.info) >= keys_of(old.info)
        for table in ("cells", "requests", "server"):
            assert getattr(new, table).schema.equals(getattr(old, table).schema)


def test_an_interrupted_sweep_of_format_1_resumes(sim):
    shutil.copytree(OLD_SWEEP, "run")
    before = llmload.load(OLD_SWEEP)
    url = sim(*OLD_SERVER, pace=10).replace("127.0.0.1", "localhost")
    done = cli("sweep", url, "--out", "run", "--resume", "--launch-command", OLD_COMMAND)
    assert done.returncode == 0, done.stderr

    resumed = llmload.load("run")
    assert resumed.info["state"] == "complete"
    assert resumed.info["format_version"] == FORMAT_VERSION
    kept, *measured_now = cells(resumed, "decode")
    assert kept == cells(before, "decode")[0]
    assert [cell["concurrency"] for cell in measured_now if cell["total_tok_s"]] == [2, 4]
    # Two prompts before the interruption, and four fresh ones after it.
    assert cells(resumed, "prefill")[0]["completed_requests"] == 6
    ids = [row["request_id"] for row in requests(resumed)]
    assert len(set(ids)) == len(ids)
    assert cells(llmload.analyse("run"), "decode")[1:] == measured_now
