"""A real Ray cluster of two network namespaces, with a token, and a wrong clock on one."""

import json
import os
import signal
import sys
import time
from pathlib import Path
from subprocess import PIPE

import llmload
import pytest
from support import cells, codes, column, only, requests, stored_bytes, wait_for

from benches import namespaces
from benches.namespaces import ADDRESS, CLOCK_AHEAD_S, HEAD, NODE

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(400)]

ON_RAY = ("--ray", ADDRESS, "--machines", 2)
SMALL = ("--prompt-tokens", 100, "--max-tokens", 20)
ENDLESS = ("--concurrency", 4, "--duration", 300, *SMALL)
KEY = "sk-kept-from-ray-0123456789"


@pytest.fixture(scope="module")
def cluster():
    with namespaces.cluster() as started:
        yield started


@pytest.fixture
def out(cluster, request):
    return cluster.home / request.node.name


def finished(process, code=0):
    _, stderr = process.communicate(timeout=200)
    assert process.returncode == code, stderr
    assert "Traceback" not in stderr, stderr
    return stderr


def logged(path, kind):
    lines = Path(path).read_text().split("\n")[:-1]
    return [entry for entry in map(json.loads, lines) if entry["kind"] == kind]


def made_within(path, start_ns, end_ns):
    steps = logged(path, "step")
    return sum(sum(step["tokens"]) for step in steps if start_ns < step["end_ns"] <= end_ns)


def under_load(cluster, out, *words):
    """A command, once both machines' records have come."""
    process = cluster.llmload(*words, "--out", out)

    def has_both():
        assert process.poll() is None, process.communicate()
        return (out / "run.json").exists() and any(out.glob("requests/*")) and both_in(out)

    wait_for(has_both, 120)
    return process


def both_in(out):
    try:
        return set(llmload.load(out).requests["machine"].to_pylist()) == {0, 1}
    except llmload.LlmloadError:
        # Its files were replaced as they were read.
        return False


def test_the_total_is_the_servers_own_and_one_machine_s(cluster, out, tmp_path):
    logs = [tmp_path / "a.jsonl", tmp_path / "b.jsonl"]
    with (
        cluster.simulator("--pace", 40, "--truth-log", logs[0]) as first,
        cluster.simulator("--pace", 50, "--truth-log", logs[1]) as second,
    ):
        grid = ("--contexts", 256, "--concurrency", 16, "--duration", 8)
        sweep = ("sweep", first, "--target", second, *grid)
        finished(cluster.llmload(*sweep, *ON_RAY, "--out", out / "two"))
        finished(cluster.llmload(*sweep, "--out", out / "one"))
    two, one = (only(llmload.load(out / name), "decode") for name in ("two", "one"))
    window = two["window_start_ns"], two["window_end_ns"]
    true_tok_s = sum(made_within(log, *window) for log in logs) / two["measured_s"]
    assert two["total_tok_s"] == pytest.approx(true_tok_s, rel=0.01)
    assert two["total_tok_s"] == pytest.approx(one["total_tok_s"], rel=0.01)
    assert not codes(two) & {"count_mismatch", "foreign_load", "silent_streams"}

    for machine in two["machines"]:
        ahead_ms = 1e3 * CLOCK_AHEAD_S * (machine["node"] == NODE)
        # Each process reads the wall clock once, to within a moment.
        assert abs(machine["clock_offset_ms"] - ahead_ms) <= machine["clock_error_ms"] + 0.1
    rows = [row for row in requests(llmload.load(out / "two")) if row["cell_id"] == two["cell_id"]]
    assert sorted(column(rows, "machine")) == [0] * 8 + [1] * 8
    assert max(column(rows, "due_ns")) == min(column(rows, "due_ns"))
    # The wrong clock moves no stamp.
    assert two["clock"] == "kernel"
    assert all(row["sent_ns"] < row["first_token_ns"] <= row["end_ns"] for row in rows)


def test_files_go_to_the_nodes_and_the_key_goes_to_no_file_of_ray_s(cluster, out):
    rows = [{"prompt": f"question {number}", "output_tokens": 5 + number} for number in range(30)]
    (cluster.home / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with cluster.simulator("--pace", 20, "--api-key", KEY) as url:
        load = ("--dataset", "rows.jsonl", "--rate", 10, "--api-key", KEY)
        process = under_load(cluster, out, "run", url, *load, *ON_RAY)
        # The dashboard shows the command line of each of Ray's clients and workers.
        for pid in (process.pid, *cluster.workers(HEAD), *cluster.workers(NODE)):
            assert KEY.encode() not in Path(f"/proc/{pid}/cmdline").read_bytes()
        finished(process)
    assert sorted(column(requests(llmload.load(out)), "output_tokens")) == list(range(5, 35))
    assert not list(cluster.scratch.glob("llmload-*"))

    ask = "import ray; ray.init('auto'); print(ray._private.state.jobs())"
    jobs = cluster.popen(HEAD, sys.executable, "-c", ask, stdout=PIPE, stderr=PIPE).communicate()[0]
    assert "'Entrypoint': 'llmload" in jobs
    rays_own = stored_bytes(cluster.ray_files)
    assert b"Worker" in rays_own
    assert KEY.encode() not in rays_own + jobs.encode() + stored_bytes(out)


def test_a_search_from_outside_the_cluster(cluster, out):
    with cluster.simulator("--pace", 5) as url:
        search = ("--slo", "ttft.p50<5s", "--start", 2, "--max", 2, "--duration", 0.5, *SMALL)
        finished(
            cluster.llmload("search", url, *search, "--ray", f"ray://{HEAD}:10001", "--out", out)
        )
    assert llmload.load(out).info["search"]["best"] == 2
    assert both_in(out)


def test_a_head_that_hangs_ends_a_run_from_outside_within_seconds(cluster, out):
    with cluster.simulator("--pace", 10) as url:
        process = under_load(cluster, out, "run", url, *ENDLESS, "--ray", f"ray://{HEAD}:10001")
        relays = cluster.processes(HEAD, b"ray.util.client.server")
        try:
            for pid in relays:
                os.kill(pid, signal.SIGSTOP)
            struck = time.monotonic()
            assert "Check the cluster's head" in finished(process, 1)
            assert time.monotonic() - struck < 25
        finally:
            for pid in relays:
                os.kill(pid, signal.SIGCONT)
    assert "machine_lost" in codes(only(llmload.load(out)))
    for pid in cluster.workers(HEAD) + cluster.workers(NODE):
        # Ray keeps them for half a minute, in case their client comes back.
        os.kill(pid, signal.SIGKILL)


def test_what_cannot_work_is_refused_before_any_request(cluster, tmp_path):
    log = tmp_path / "truth.jsonl"
    with cluster.simulator("--truth-log", log) as url:
        for flags, env, code, words in [
            (ON_RAY, {"RAY_AUTH_TOKEN": "wrong"}, 1, "RAY_AUTH_TOKEN to the cluster's token"),
            (("--ray", "auto", "--machines", 3), {}, 2, "the cluster has 2 nodes alive"),
            (("--ray", "auto"), {"RAY_ADDRESS": "local"}, 2, "give a cluster that is running"),
            (("--ray", f"{HEAD}:1"), {}, 1, "llmload starts none"),
        ]:
            assert words in finished(cluster.llmload("run", url, *flags, env=env), code)
    assert not logged(log, "request")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "hangs"])
def test_all_load_stops_within_10_s_if_the_user_s_process(cluster, out, tmp_path, number):
    log = tmp_path / "truth.jsonl"
    with cluster.simulator("--pace", 10, "--truth-log", log) as url:
        process = under_load(cluster, out, "run", url, *ENDLESS, *ON_RAY)
        process.send_signal(number)
        struck_ns = time.time_ns()

        def last_ns():
            return logged(log, "step")[-1]["end_ns"]

        wait_for(lambda: time.time_ns() - last_ns() > 2e9, 30)
        assert last_ns() - struck_ns < 10e9
        process.kill()
    wait_for(lambda: not cluster.workers(HEAD) + cluster.workers(NODE))


def test_a_node_that_dies_fails_the_cell_within_seconds_and_the_sweep_resumes(cluster, out):
    """It leaves the cluster with a second node that has another llmload, so it comes last."""
    with cluster.simulator("--pace", 10) as url:
        grid = ("--contexts", 256, "--concurrency", "1,4", "--duration", 4, "--max-tokens", 30)
        process = under_load(cluster, out, "sweep", url, *grid, *ON_RAY)
        # No packet says that it has gone, as when its power is cut.
        cluster.set_link("down")
        cluster.signal_all(NODE, signal.SIGKILL)
        struck = time.monotonic()
        wait_for(lambda: len(cells(llmload.load(out))) == 3)
        assert time.monotonic() - struck < 12
        assert f"({NODE}) gave no answer" in finished(process, 1)
        lost = cells(llmload.load(out))[-1]
        assert lost["status"] == "failed"
        assert "machine_lost" in codes(lost)
        assert both_in(out)

        cluster.set_link("up")
        finished(cluster.llmload("sweep", "--out", out, "--resume", "--machines", 1))
        assert cells(llmload.load(out))[-1]["total_tok_s"] > 0

        older = cluster.scratch / "older"
        (older / "llmload").mkdir(parents=True)
        (older / "llmload" / "__init__.py").write_text("")
        (older / "llmload-0.0.1.dist-info").mkdir()
        (older / "llmload-0.0.1.dist-info" / "METADATA").write_text("Name: llmload\nVersion: 0.0.1")
        cluster.start_node({"PYTHONPATH": str(older)})
        said = finished(cluster.llmload("run", url, *ON_RAY, "--out", out / "refused"), 2)
        assert f"The node {NODE} has llmload 0.0.1" in said
        assert not (out / "refused").exists()
