"""Whatever stops a sweep, its finished cells stay, and it can go on."""

import resource
import signal
import subprocess
from pathlib import Path

import llmload
import pytest
from support import COMMAND, PLAIN_ROUTES, cells, cli, faults_in, message, refusal, reply, requests, sweep, wait_for

GRID = ["--contexts", "512", "--concurrency", "1,2,4", "--duration", "1.5", "--out", "run"]
MEASURED = ("valid", "suspect")


def statuses():
    return {cell["cell_id"]: cell["status"] for cell in cells(llmload.load("run"))}


def stopped_in_second_cell(url, number):
    with subprocess.Popen(
        [*COMMAND, "sweep", url, *GRID],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # The tests may run under nohup.
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        wait_for(Path("run/requests/.decode-512-2.arrow.part").exists)
        process.send_signal(number)
        output, errors = process.communicate(timeout=60)
    return process.returncode, output, errors


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_ctrl_c_or_a_hang_up_keeps_finished_cells_and_writes_the_report(sim, number):
    url = sim()
    code, output, errors = stopped_in_second_cell(url, number)
    assert (code, statuses()["decode-512-2"]) == (130, "interrupted")
    assert statuses()["decode-512-1"] in MEASURED
    assert "interrupted" in output
    assert "interrupted" in Path("run/report.md").read_text()
    assert f"llmload sweep {url} --out run --resume" in errors


def test_after_kill_9_resume_measures_only_what_is_missing(sim):
    stopped_in_second_cell(sim(), signal.SIGKILL)
    before = cells(llmload.load("run"), "decode")
    assert [cell["concurrency"] for cell in before] == [1]
    assert cli("report", "run").returncode == 0

    assert cli("sweep", sim(), "--out", "run", "--resume").returncode == 0
    result = llmload.load("run")
    assert cells(result, "decode")[0] == before[0]
    assert [faults_in(cell) for cell in cells(result)] == [set()] * 4
    # Two prompts before the kill, and four fresh ones after it.
    assert cells(result, "prefill")[0]["completed_requests"] == 6
    ids = [row["request_id"] for row in requests(result)]
    assert (len(set(ids)), result.info["state"]) == (len(ids), "complete")


def test_resume_refuses_a_change_and_names_it(sim):
    url = sim()
    sweep(url, out="run")
    stored = Path("run/cells.arrow").read_bytes()
    assert "--duration was 0.6 and is now 9" in refusal(
        "sweep", url, "--out", "run", "--resume", "--duration", 9, code=2
    )
    smaller = sim("--kv-tokens", "1m")
    assert "KV capacity was 1676832 and is now 1048576" in refusal("sweep", smaller, "--out", "run", "--resume", code=2)
    assert "--out" in refusal("sweep", url, "--resume", code=2)
    assert Path("run/cells.arrow").read_bytes() == stored


@pytest.mark.parametrize("spared", [3, 4], ids=["while warming", "while decoding"])
def test_a_server_that_dies_fails_one_cell_and_the_message_says_how_to_go_on(sim, spared):
    # The throwaway, a prefill, the first cell's request, a prefill; then the second cell's.
    done = cli("sweep", sim("--fault-after", spared, faults=["die"]), *GRID)
    assert done.returncode == 1
    assert done.stderr.rstrip().endswith("--out run --resume")
    assert (statuses()["decode-512-1"] in MEASURED, statuses()["decode-512-2"]) == (True, "failed")
    assert statuses()["prefill-512"] == "valid"
    assert cli("sweep", sim(), "--out", "run", "--resume").returncode == 0
    assert set(statuses().values()) <= set(MEASURED)


def test_a_server_that_hangs_costs_one_cell(sim):
    result = sweep(sim("--fault-after", 4, "--fault-count", 2, faults=["hang"]), concurrency="1,2,4", timeout=2)
    first, hung, last = cells(result, "decode")
    assert hung["status"] in ("failed", "suspect")
    assert "--timeout" in message(hung, "request_errors")
    assert (faults_in(first), faults_in(last)) == (set(), set())


@pytest.mark.parametrize("room", [20_000, 45_000])
def test_a_full_disk_leaves_a_directory_that_opens(sim, room):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    grid = ["--contexts", 512, "--concurrency", "1,64", "--duration", 1.5, "--out", "run"]
    done = cli("sweep", sim(), *grid, preexec_fn=limit_files)
    assert done.returncode == 1
    assert "Cannot write" in done.stderr
    result = llmload.load("run")
    assert "decode-512-64" not in statuses()
    assert set(result.requests["cell_id"].to_pylist()) == set(statuses())
    assert not list(Path("run").rglob("*.part"))


def test_an_interrupted_load_keeps_its_rows(sim):
    url = sim("--send-log", "sent")
    with subprocess.Popen(
        [*COMMAND, "run", url, "--max-tokens", "5", "--duration", "5m", "--out", "run"], stdout=subprocess.PIPE
    ) as process:
        wait_for(lambda: Path("sent").read_text().count("\n") > 5)
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=60)
    assert (process.returncode, statuses()) == (130, {"load-1": "interrupted"})
    assert len(requests(llmload.load("run"))) >= 4


def test_a_key_revoked_midway_stops_the_sweep(fake):
    server = fake(dict(PLAIN_ROUTES))
    server.routes["/v1/chat/completions"] = lambda _: (401, "expired") if Path("run/run.json").exists() else reply("a")
    done = cli("sweep", server.url, *GRID)
    assert (done.returncode, "HTTP 401" in done.stderr, "--resume" in done.stderr) == (1, True, True)
    assert "decode-512-4" not in statuses()
