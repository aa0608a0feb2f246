"""Whatever stops a sweep, its finished cells stay, and it can go on."""

import resource
import signal
from pathlib import Path

import llmload
import pytest
from support import (
    CHAT,
    MEASURED,
    PLAIN_ROUTES,
    cells,
    cli,
    column,
    message,
    refusal,
    reply,
    requests,
    started,
    sweep,
    wait_for,
)

GRID = ["--contexts", 512, "--concurrency", "1,2,4", "--duration", 0.6, "--out", "run"]
#: Two probes, a prefill, the first decode cell's request, and another prefill.
BEFORE_SECOND_CELL = 5


def statuses():
    return {cell["cell_id"]: cell["status"] for cell in cells(llmload.load("run"))}


def stopped_in_second_cell(url, number):
    def hear_hang_ups():
        # The tests may run under nohup.
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    with started("sweep", url, *GRID, preexec_fn=hear_hang_ups) as process:
        wait_for(Path("run/observations/decode-512-2.json").exists)
        process.send_signal(number)
        output, errors = process.communicate(timeout=60)
    return process.returncode, output, errors


@pytest.fixture
def endless_second_cell(sim):
    return sim("--fault-after", BEFORE_SECOND_CELL, faults=["hang"])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_ctrl_c_or_a_hang_up_keeps_finished_cells_and_writes_the_report(
    endless_second_cell, number
):
    code, output, errors = stopped_in_second_cell(endless_second_cell, number)
    assert code == 130
    assert statuses()["decode-512-1"] in MEASURED
    assert statuses()["decode-512-2"] == "interrupted"
    assert "interrupted" in output
    assert "interrupted" in Path("run/report.md").read_text()
    assert f"llmload sweep {endless_second_cell} --out run --resume" in errors


def test_after_kill_9_resume_measures_only_what_is_missing(sim, endless_second_cell):
    stopped_in_second_cell(endless_second_cell, signal.SIGKILL)
    before = cells(llmload.load("run"), "decode")
    assert column(before, "concurrency") == [1]
    assert cli("report", "run").returncode == 0

    assert cli("sweep", sim(), "--out", "run", "--resume").returncode == 0
    result = llmload.load("run")
    assert cells(result, "decode")[0] == before[0]
    assert column(cells(result), "failed_requests") == [0] * 4
    # Two prompts before the kill, and four fresh ones after it.
    assert cells(result, "prefill")[0]["completed_requests"] == 6
    prefills = [row for row in requests(result) if row["cell_id"] == "prefill-512"]
    assert column(prefills, "cached_tokens") == [0] * 6
    ids = column(requests(result), "request_id")
    assert len(set(ids)) == len(ids)
    assert result.info["state"] == "complete"


def test_resume_refuses_a_change_and_names_it(sim):
    url = sim()
    sweep(url, out="run")
    stored = Path("run/cells.arrow").read_bytes()
    resume = ["--out", "run", "--resume"]
    assert "--duration was 0.6 and is now 9" in refusal(
        "sweep", url, *resume, "--duration", 9, code=2
    )
    smaller = sim("--kv-tokens", "1m")
    assert "KV capacity was 1676832 and is now 1048576" in refusal(
        "sweep", smaller, *resume, code=2
    )
    assert "--out" in refusal("sweep", url, "--resume", code=2)
    assert Path("run/cells.arrow").read_bytes() == stored


@pytest.mark.parametrize(
    "spared", [BEFORE_SECOND_CELL - 1, BEFORE_SECOND_CELL], ids=["while warming", "while decoding"]
)
def test_a_server_that_dies_fails_one_cell_and_the_message_says_how_to_go_on(sim, spared):
    done = cli("sweep", sim("--fault-after", spared, faults=["die"]), *GRID)
    assert done.returncode == 1
    assert done.stderr.rstrip().endswith("--out run --resume")
    assert statuses()["prefill-512"] in MEASURED
    assert statuses()["decode-512-1"] in MEASURED
    assert statuses()["decode-512-2"] == "failed"
    assert cli("sweep", sim(), "--out", "run", "--resume").returncode == 0
    assert set(statuses().values()) <= MEASURED


def test_a_server_that_hangs_costs_one_cell(sim):
    url = sim("--fault-after", BEFORE_SECOND_CELL, "--fault-count", 2, faults=["hang"])
    first, hung, last = cells(sweep(url, concurrency="1,2,4", timeout=2), "decode")
    assert hung["status"] in ("failed", "suspect")
    assert "--timeout" in message(hung, "request_errors")
    assert first["status"] in MEASURED
    assert last["status"] in MEASURED


@pytest.mark.parametrize("room", [36_000, 48_000])
def test_a_full_disk_leaves_a_directory_that_opens(sim, room):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    grid = ["--contexts", 512, "--concurrency", "1,64", "--duration", 1.5, "--out", "run"]
    done = cli("sweep", sim(), *grid, preexec_fn=limit_files)
    assert done.returncode == 1
    assert "Cannot write" in done.stderr
    assert "decode-512-64" not in statuses()
    assert set(column(requests(llmload.load("run")), "cell_id")) == set(statuses())
    assert list(Path("run").glob("*/.*")) == []
    assert list(Path("run").rglob("*.part")) == []


def test_an_interrupted_load_keeps_its_rows(sim):
    url = sim("--send-log", "sent")
    with started("run", url, "--max-tokens", 5, "--duration", "5m", "--out", "run") as process:
        wait_for(lambda: Path("sent").read_text().count("\n") > 6)
        process.terminate()
        process.communicate(timeout=60)
    assert process.returncode == 130
    assert statuses() == {"load-1": "interrupted"}
    assert len(requests(llmload.load("run"))) >= 4


def test_a_key_revoked_midway_stops_the_sweep(fake):
    def generate(_):
        has_begun = Path("run/run.json").exists()
        return (401, "expired") if has_begun else reply("a")

    done = cli("sweep", fake(PLAIN_ROUTES | {CHAT: generate}).url, *GRID)
    assert done.returncode == 1
    assert "HTTP 401" in done.stderr
    assert "--resume" in done.stderr
    assert "decode-512-4" not in statuses()
