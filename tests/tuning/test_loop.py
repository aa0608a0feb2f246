"""Tunings of servers that really start."""

import shlex
import subprocess
from pathlib import Path
from types import SimpleNamespace

import llmload
import pynvml
import pytest
from llmload.observe.gpus import memory
from support import cli, free_port, stored_bytes
from support.tunings import SHORT_RUN, STAND_IN, starts, states, still_running, tune

KEY = "correct-horse-battery"
TOKEN = "a-token-from-the-environment"


def test_a_grid_is_launched_in_rounds_and_leaves_no_secret_and_no_process():
    serve = f"GREETING='a b' {STAND_IN} plain --pace {{pace}} --api-key {KEY}"
    serve += f" --send-log {TOKEN} {{extra}}"
    done = cli(
        *("tune", "--serve", serve, "--vary", "pace=40,2", "--vary", "extra=--seed 1"),
        *("--repeat", 2, "--out", "tuned", "--label", "paces", "--", *SHORT_RUN, "--api-key", KEY),
        env={"HF_TOKEN": TOKEN},
    )
    assert done.returncode == 0, done.stderr
    tuning = llmload.Tuning("tuned")
    assert states(tuning) == [(0, "measured"), (1, "measured"), (0, "measured"), (1, "measured")]
    assert len(starts()) == 4
    assert not still_running()

    slow, fast = sorted(tuning.ranking, key=lambda row: row["configuration"])
    assert slow["figure"] < fast["figure"]
    assert fast["values"] == {"pace": "2", "extra": "--seed 1"}
    assert fast["runs"] == ["launches/002", "launches/004"]
    assert fast["command"].endswith(
        "8000 plain --pace 2 --api-key '<redacted>' --send-log '<redacted>' --seed 1"
    )
    assert fast["command"].startswith("GREETING='a b' ")
    assert llmload.load("tuned/launches/002").info["label"] == "paces: pace=2, extra=--seed 1"

    log = Path("tuned/launches/001/server.log").read_text()
    assert (
        "starting with --pace 40 --api-key <redacted> --send-log <redacted> --seed 1 <redacted>"
        in log
    )
    everything = stored_bytes("tuned").decode(errors="replace") + done.stdout + done.stderr
    assert KEY not in everything
    assert TOKEN not in everything
    for start in starts().values():
        assert start["environment"]["GREETING"] == "a b"
        # llmload's own limit would slow a server on the CPU.
        assert "OPENBLAS_NUM_THREADS" not in start["environment"]


def test_each_failure_is_a_result_with_its_log_and_the_rest_go_on():
    tuning = tune(
        f"{STAND_IN} {{habit}} --pace 2",
        vary={"habit": ["crash", "oom", "echo", "background"]},
    )
    impatient = [*SHORT_RUN, "--timeout", 1, "--concurrency", "1,6"]
    (freezes,) = tune(f"{STAND_IN} freezes --pace 2", impatient, out="frozen").info["launches"]
    hangs = tune(f"{STAND_IN} {{habit}}", vary="habit=silent,loading", wait=1.5, out="hangs")
    crash, oom, echo, background = tuning.info["launches"]
    assert crash["failure"] == "start"
    assert crash["reason"] == "The server exited with status 1 before it was ready."
    assert crash["log_tail"] == ["starting with --pace 2", "ValueError: no such kernel"]
    assert oom["failure"] == "out_of_memory"
    assert "CUDA out of memory" in oom["log_cause"]
    assert oom["log_tail"][-1] == "RuntimeError: the engine failed to start"
    assert "exited with status 0" in echo["reason"]
    assert freezes["failure"] == "hang"
    assert background["state"] == "measured"
    assert [launch["failure"] for launch in hangs.info["launches"]] == ["hang", "hang"]
    assert "ValueError: no such kernel" in Path("tuned/report.md").read_text()
    assert not still_running()


def test_a_search_of_a_server_that_died_has_no_answer_and_the_next_starts_near_one_that_has():
    flags = "--step-ms 2 --step-ms-per-seq 0"
    search = "search --slo ttft.p50<20s --max 9 --duration 0.1 --prompt-tokens 50 --max-tokens 2"
    vary = {"habit": ["dies", "plain", "worker"]}
    tuning = tune(f"{STAND_IN} {{habit}} {flags}", search, vary=vary)
    assert tuning.info["launches"][0]["failure"] == "died"
    first, second = (llmload.load(f"tuned/launches/00{n}").info["search"] for n in (2, 3))
    assert first["steps"][0]["load"] == 1
    assert [step["load"] for step in second["steps"]] == [9]
    assert [row["figure"] for row in tuning.ranking] == [9, 9, None]
    # Both only reached --max.
    assert tuning.ranking[0]["interval"][1] is None


def test_nothing_measured_exits_1_and_a_resume_tries_all_again():
    words = ["tune", "--serve", "./server {port}", "--repeat", 1, "--out", "tuned"]
    done = cli(*words, "--", *SHORT_RUN)
    assert done.returncode == 1
    assert "No such file or directory" in done.stdout
    assert llmload.Tuning("tuned").best is None

    Path("server").write_text(f"#!/bin/sh\n{STAND_IN.format(port='$1')} plain --pace 2\n")
    Path("server").chmod(0o755)
    Path("elsewhere").mkdir()
    done = cli("tune", "--out", "../tuned", "--resume", cwd="elsewhere")
    assert done.returncode == 0, done.stderr
    assert states(llmload.Tuning("tuned")) == [(0, "superseded"), (0, "measured")]


def test_no_shell_reads_a_value_and_the_command_pastes_back_to_the_same_words():
    value = "$(touch made); `touch made` * 'it'\"s\" {port}"
    tuning = tune(
        f'{STAND_IN} echo --note={{note}} \'{{"a": {{"b": 1}}}}\'', vary={"note": [value]}
    )
    subprocess.run(tuning.ranking[0]["command"], shell=True, check=True, capture_output=True)
    launched, pasted = (start["argv"][1:] for start in starts().values())
    assert launched == pasted == ["echo", f"--note={value}", '{"a": {"b": 1}}']
    assert not Path("made").exists()


def test_a_whole_tuning_is_a_config_file_whose_commands_run_beside_it():
    Path("plans").mkdir()
    Path("plans/rows.txt").write_text("one prompt\nanother\n")
    port = free_port()
    Path("plans/tune.toml").write_text(
        f"serve = ['''{STAND_IN} plain --pace 2 --model={{name}}''', '''{STAND_IN} crash''']\n"
        f"url = 'http://127.0.0.1:{port}'\n"
        "measure = 'run --dataset rows.txt --max-tokens 4 --model={name}'\n"
        "repeat = 1\nout = 'tuned'\n[vary]\nname = ['a,b']\n"
    )
    tuning = llmload.tune(config="plans/tune.toml", progress=False)
    assert tuning.path == Path("plans/tuned")
    assert states(tuning) == [(0, "measured"), (1, "failed")]
    assert list(tuning.ranking[0]["values"]) == ["serve", "name"]
    assert shlex.split(tuning.ranking[0]["command"])[2] == str(port)
    assert llmload.load("plans/tuned/launches/001").info["model"]["name"] == "a,b"
    assert len(list(Path("plans/started").iterdir())) == 2


def test_under_a_budget_a_server_that_does_not_start_makes_way_and_is_not_blamed():
    tuning = tune(f"{STAND_IN} {{habit}}", vary="habit=silent,crash", budget=8)
    assert states(tuning)[:2] == [(0, "cut"), (1, "failed")]
    assert tuning.info["budget_ran_out"]
    assert [row["status"] for row in tuning.ranking] == ["failed", "not_run"]
    assert "The budget let it have" in tuning.ranking[1]["reason"]
    assert not still_running()


def test_a_load_that_varies_with_the_server_is_ranked_all_the_same():
    tuning = tune(f"{STAND_IN} plain --pace 20", [*SHORT_RUN, "--concurrency", "{n}"], vary="n=1,6")
    slow, fast = sorted(tuning.ranking, key=lambda row: row["configuration"])
    assert slow["figure"] < fast["figure"]


def test_a_figure_that_the_run_lacks_stops_the_tuning_and_another_ranks_the_same_launches():
    with pytest.raises(llmload.LlmloadError, match=r"figure tokens_per_joule.*--resume"):
        tune(repeat=3, maximise="tokens_per_joule")
    again = llmload.tune(out="tuned", resume=True, repeat=1, minimise="ttft_ms", progress=False)
    assert len(starts()) == 1
    ttft_ms = llmload.load("tuned/launches/001").cells["ttft_ms"][0].as_py()
    assert again.ranking[0]["figure"] == pytest.approx(ttft_ms)

    with pytest.raises(llmload.LlmloadError, match="figure watts"):
        llmload.tune(out="tuned", resume=True, minimise="watts")
    with pytest.raises(llmload.LlmloadError, match="measuring command changed"):
        llmload.tune("run --requests 7", out="tuned", resume=True)
    assert llmload.Tuning("tuned").info == again.info


def test_a_forgotten_key_does_not_cost_the_whole_grid():
    with pytest.raises(llmload.LlmloadError, match="wants a key"):
        tune(f"{STAND_IN} plain --api-key {KEY} --seed {{n}}", vary="n=1,2,3")
    assert len(starts()) == 2


def test_a_clash_of_ports_gets_one_more_try():
    tuning = tune("sh -c 'echo OSError: Address already in use; exit 1' {port}")
    assert states(tuning) == [(0, "superseded"), (0, "failed")]


@pytest.fixture
def gpu(monkeypatch):
    """Its memory is taken once a server starts, and comes back some looks after it has gone."""
    gpu = SimpleNamespace(looks_to_free=3, looks=0, starts_when_freed=[])

    def memory_info(handle):
        is_held = len(starts()) > len(gpu.starts_when_freed)
        gpu.looks += is_held and not still_running()
        if gpu.looks > gpu.looks_to_free:
            gpu.starts_when_freed.append(len(starts()))
            gpu.looks, is_held = 0, False
        return SimpleNamespace(used=(40 if is_held else 1) << 30, total=80 << 30)

    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: 1)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", lambda index: index)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", memory_info)
    return gpu


def test_the_next_launch_waits_for_the_gpu_s_memory(gpu):
    tuning = tune(f"{STAND_IN} crash {{n}}", vary={"n": [1, 2]})
    assert gpu.starts_when_freed == [1, 2]
    assert tuning.info["warnings"] == []


def test_memory_that_never_comes_back_is_told(gpu, monkeypatch):
    gpu.looks_to_free = 1000
    monkeypatch.setattr(memory, "_PATIENCE_S", 0.2)
    (warning,) = tune(f"{STAND_IN} crash").info["warnings"]
    assert "GPU 0 kept 39.0 GB more" in warning
