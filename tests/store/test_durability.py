"""Records reach the disk as they come, and stay there whatever stops the run."""

import json
import os
import re
import resource
import shutil
import subprocess
from pathlib import Path

import llmload
import pyarrow as pa
import pyarrow.dataset
import pytest
from llmload.base.errors import WriteError
from llmload.store import files, reader, recording, schema
from llmload.store.layout import CellFiles
from llmload.store.recording import OnDisk
from support import COMMAND, TESTS, cli, only, requests, wait_for

HOUR_LONG = ["--concurrency", "4", "--max-tokens", "5", "--duration", "1h", "--out", "my-run"]
FIXTURE = CellFiles(TESTS / "fixtures" / "format-2" / "killed-run", "load-2")


def ids_by_plain_query(run="my-run"):
    table = pyarrow.dataset.dataset(f"{run}/requests", format="arrow").to_table()
    return sorted(table["request_id"].to_pylist())


def has_records():
    return any(Path("my-run/requests").glob("*.arrow")) and len(ids_by_plain_query()) > 8


def assert_documented_queries_find(cell_id, capsys):
    page = (TESTS.parent / "docs" / "run-directory.md").read_text()
    for example in re.findall(r"```python\n(.*?)```", page, re.S):
        exec(example, {})
        printed = capsys.readouterr().out
        # The cell has no row yet, so llmload's example shows only the count of its requests.
        expected = f"{len(ids_by_plain_query())}\n" if "llmload.load" in example else cell_id
        assert expected in printed, example


def test_after_kill_9_the_records_make_an_interrupted_cell(sim, capsys):
    with subprocess.Popen([*COMMAND, "run", sim(), *HOUR_LONG, "--slo", "ttft.p50<1m"]) as process:
        wait_for(has_records)
        seen_before = ids_by_plain_query()
        process.kill()

    kept = requests(llmload.load("my-run"))
    assert set(seen_before) <= {row["request_id"] for row in kept}
    assert_documented_queries_find("load-4", capsys)
    assert "llmload analyse" in " ".join(cli("report", "my-run").stdout.split())

    assert cli("analyse", "my-run", "--out", "whole").returncode == 0
    whole = llmload.load("whole")
    cell = only(whole)
    assert whole.info["state"] == "interrupted"
    assert cell["status"] == "interrupted"
    assert cell["completed_requests"] == len(kept)
    assert cell["output_tokens"] == 5 * len(kept)
    assert cell["objectives"][0]["met"]
    # The server counted the open requests too, which must not pass for someone else's.
    assert {"count_mismatch", "foreign_load"} <= {check["code"] for check in cell["unchecked"]}
    assert requests(whole) == kept


def test_a_record_is_stored_while_the_other_requests_are_still_open(sim):
    url = sim("--fault-after", 3, faults=["hang"])
    with subprocess.Popen([*COMMAND, "run", url, *HOUR_LONG]) as process:
        wait_for(lambda: any(Path("my-run/requests").glob("*.arrow")) and ids_by_plain_query())
        process.kill()
    assert only(llmload.analyse("my-run"))["completed_requests"] == 1


def test_a_run_killed_before_any_request_ended_can_be_queried_and_judged(sim):
    url = sim("--fault-after", 2, faults=["hang"])
    with subprocess.Popen([*COMMAND, "run", url, *HOUR_LONG]) as process:
        wait_for(Path("my-run/observations/load-4.json").exists)
        process.kill()
    assert ids_by_plain_query() == []
    assert only(llmload.analyse("my-run"))["status"] == "interrupted"


def test_a_full_disk_stops_the_load_and_keeps_what_was_written(sim, capsys):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    done = cli("run", sim(pace=10), *HOUR_LONG, "--concurrency", 8, preexec_fn=limit_files)
    assert done.returncode == 1
    assert "Cannot write" in done.stderr
    assert done.stderr.rstrip().endswith("llmload analyse my-run")
    assert not list(Path("my-run").rglob("*.part"))
    assert_documented_queries_find("load-8", capsys)
    cell = only(llmload.analyse("my-run"))
    assert cell["status"] == "interrupted"
    assert cell["completed_requests"] == len(ids_by_plain_query()) > 0


def test_a_second_llmload_cannot_write_the_same_run(sim):
    url = sim()
    words = ["sweep", url, "--contexts", "512", "--concurrency", "1", "--duration", "1h"]
    with subprocess.Popen([*COMMAND, *words, "--out", "my-run"]) as process:
        wait_for(Path("my-run/observations/decode-512-1.json").exists)
        done = cli(*words, "--out", "my-run", "--resume")
        process.kill()
    assert done.returncode == 2
    assert "Another llmload is writing" in done.stderr


def numbered(first, count):
    rows = [{"cell_id": "load-2", "request_id": first + offset} for offset in range(count)]
    return pa.RecordBatch.from_pylist(rows, schema.REQUESTS)


def stored_ids(cell):
    return reader.read_records(cell).column("request_id").tolist()


@pytest.fixture
def log():
    return reader.read_observation(FIXTURE).log


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(recording, "_PART_BYTES", 3 * numbered(0, 10).nbytes)


def test_each_write_is_on_the_disk_with_its_name_before_add_returns(monkeypatch, log, small_parts):
    """A power cut keeps a file only if its content and its name were both synced."""
    synced_content = set()
    synced_names = {}

    def sync(descriptor):
        status = os.fstat(descriptor)
        folder = Path(f"/proc/self/fd/{descriptor}").resolve()
        if folder.is_dir():
            synced_names[folder] = {path.name: path.stat().st_ino for path in folder.iterdir()}
        else:
            synced_content.add((status.st_ino, status.st_size))

    def survives(path):
        path = path.resolve()
        status = path.stat()
        has_name = synced_names.get(path.parent, {}).get(path.name) == status.st_ino
        if path.is_dir():
            return has_name
        return has_name and (status.st_ino, status.st_size) in synced_content

    monkeypatch.setattr(os, "fsync", sync)
    recorded = OnDisk(CellFiles(Path("run"), "load-2"))
    recorded.checkpoint(log, [])
    for first in range(0, 100, 10):
        recorded.add([numbered(first, 10)])
        assert all(map(survives, Path("run").rglob("*")))
        assert ids_by_plain_query("run") == list(range(first + 10))


def test_parts_are_joined_into_one_file_at_the_end(log, small_parts):
    cell = CellFiles(Path("run"), "load-2")
    recorded = OnDisk(cell)
    recorded.checkpoint(log, [])
    for first in range(0, 100, 20):
        recorded.add([numbered(first, 10), numbered(first + 10, 10)])
    assert len(cell.parts()) > 1
    shutil.copytree("run/requests", "parts")
    recorded.finish(log, [])
    assert [path.name for path in Path("run/requests").iterdir()] == ["load-2.arrow"]
    assert stored_ids(cell) == list(range(100))

    # As if it had been killed after joining them, and before removing them.
    shutil.copytree("parts", "run/requests", dirs_exist_ok=True)
    assert stored_ids(cell) == list(range(100))


def test_with_no_room_to_join_them_the_parts_stay_and_are_read(monkeypatch, log, small_parts):
    cell = CellFiles(Path("run"), "load-2")
    recorded = OnDisk(cell)
    recorded.checkpoint(log, [])
    for first in range(0, 100, 10):
        recorded.add([numbered(first, 10)])

    def no_room(*_):
        raise WriteError("full")

    monkeypatch.setattr(files, "write_batches", no_room)
    observation = recorded.finish(log, [])
    assert observation.records.column("request_id").tolist() == list(range(100))
    assert json.loads(cell.log.read_text())["sample_count"] == 0


def test_one_cell_s_parts_are_not_another_s():
    Path("run/requests").mkdir(parents=True)
    for cell_id in ("load-rate-1", "load-rate-1.5", "load-rate-15"):
        CellFiles(Path("run"), cell_id).part(1).touch()
    cell = CellFiles(Path("run"), "load-rate-1")
    assert cell.parts() == [cell.part(1)]


def edited_killed_run(change):
    shutil.copytree(FIXTURE.log.parents[1], "run")
    path = Path("run/observations/load-2.json")
    log = json.loads(path.read_text())
    change(log)
    path.write_text(json.dumps(log))
    return "run"


def test_a_run_killed_while_its_server_hung_says_so():
    def wait_a_minute(log):
        log["course"]["meter"]["last"]["now_ns"] += 60 * 10**9

    reason = only(llmload.analyse(edited_killed_run(wait_a_minute)))["reason"]
    assert re.search("No request ended in its last (59|60) s", reason)
    assert "No request ended" not in only(llmload.analyse(FIXTURE.log.parents[1]))["reason"]


def test_a_run_killed_in_its_warm_up_blames_nobody():
    def warm_up_for_long(log):
        log["spec"]["stop"]["warmup_s"] = 60

    done = cli("analyse", edited_killed_run(warm_up_for_long), "--slo", "ttft.max<1s")
    assert done.returncode == 0
    assert "It was stopped before" in " ".join(done.stdout.split())


def test_records_that_have_lost_their_log_are_not_passed_over():
    shutil.copytree(FIXTURE.log.parents[1], "run")
    shutil.rmtree("run/observations")
    with pytest.raises(llmload.LlmloadError, match=r"load-2\.json is missing"):
        llmload.analyse("run")


def test_a_copy_that_does_not_fit_leaves_nothing_in_the_way():
    def limit_files():
        # The records fit, and the cells do not.
        resource.setrlimit(resource.RLIMIT_FSIZE, (16_000, 16_000))

    words = ["analyse", FIXTURE.log.parents[1], "--out", "copy"]
    assert "Cannot write" in cli(*words, preexec_fn=limit_files).stderr
    assert cli(*words).returncode == 0
