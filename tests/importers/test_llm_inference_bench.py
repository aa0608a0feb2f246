import json
from pathlib import Path

import llmload
import pytest
from llmload.api.results import import_results
from llmload.reports.formats import render
from support import cells, cli, codes, column, refusal, shared

RESULT = {
    "concurrency": 4,
    "context_tokens": 8192,
    "aggregate_tps": 316.5,
    "output_tps_per_user_p50": 79.3,
    "ttft_p50": 1.078,
    "client_output_tokens": 9495,
    "server_output_tokens": 9495,
    "measurement_seconds": 30.0,
    "avg_running_reqs": 4,
}


def result_file(server="localhost:8000", **changes):
    metadata = {
        "version": "0.4.29",
        "model": "m",
        "server": server,
        "max_tokens": 4096,
        "max_total_tokens": 60_000,
    }
    gpus = {"stdout": "0, NVIDIA H200 NVL, 610.1"}
    data = {
        "metadata": metadata | {"context_lengths": [8192], "concurrency_levels": [4, 8]},
        "startup_diagnostics": {
            "hostname": "private",
            "uname": "Linux private",
            "env": {"A": "private"},
            "nvidia_smi_query": gpus,
        },
        "prefill": {
            "8192": {
                "ttft_seconds": 0.734,
                "tok_per_sec": 11_160.0,
                "prompt_tokens": 8192,
                "samples": 1,
            }
        },
        "results": [RESULT | changes],
    }
    Path("result.json").write_text(json.dumps(data))
    return Path("result.json")


def test_figures_are_kept_and_the_host_s_details_are_not():
    assert cli("import", result_file(), "--out", "run").returncode == 0
    result = llmload.load("run")
    assert column(cells(result), "status") == ["valid", "valid", "over_capacity"]
    assert column(cells(result), "findings") == [[], [], []]
    assert column(cells(result), "total_tok_s") == [11_160, 316.5, None]
    assert column(cells(result), "ttft_ms") == [734, 1078, None]
    assert result.info["hardware"]["gpu"] == "H200 NVL"
    assert result.requests.num_rows == 0
    assert "private" not in Path("run/run.json").read_text()
    assert "llm-inference-bench v0.4.29" in Path("run/report.md").read_text()
    assert cli("compare", "run", "run", "--fail-on-regression", "1%").returncode == 0


def test_the_tool_s_own_gpus_are_not_a_remote_server_s():
    assert import_results(result_file("server.example:8000"), None).info["hardware"] == {}


def decode_cell(*server, **changes):
    return cells(import_results(result_file(*server, **changes), None), "decode")[0]


@pytest.mark.parametrize(
    ("server", "busy_percent", "watts"),
    [
        ("localhost:8000", 90, 500),
        ("http://[::1]:8000/v1", 90, 500),
        ("private:8000", 90, 500),
        ("localhost.example:8000", 90, None),
        ("http://192.0.2.1:8000", 90, None),
        ("localhost:8000", 0, None),
    ],
)
def test_watts_are_kept_only_where_those_gpus_served(server, busy_percent, watts):
    gpus = {"power_total_avg_w": 500, "gpu_util_avg_pct": busy_percent}
    cell = decode_cell(server, hardware_summary=gpus)
    assert cell["watts"] == watts
    assert cell["tokens_per_joule"] == (watts and 316.5 / 500)


@pytest.mark.parametrize(
    ("changes", "status", "found"),
    [
        ({"aggregate_tps": -1}, "over_capacity", set()),
        ({"aggregate_tps": -2}, "interrupted", set()),
        ({"aggregate_tps": -3.0, "loop_detected": True}, "failed", {"looping_output"}),
        (
            {"aggregate_tps": -4.0, "failure_reason": "at http://private/"},
            "failed",
            {"request_errors"},
        ),
    ],
)
def test_a_negative_rate_is_a_status(changes, status, found):
    cell = decode_cell(**changes)
    assert (cell["status"], codes(cell), cell["total_tok_s"]) == (status, found, None)
    assert "private" not in str(cell)


@pytest.mark.parametrize(
    ("source", "server_tokens", "basis", "status"),
    [
        ("openai_continuous_usage", 9495, "counter", "valid"),
        ("openai_continuous_usage", 0, "usage", "valid"),
        ("chunks", 0, "estimate", "suspect"),
        (None, 0, None, "valid"),
    ],
)
def test_the_file_says_how_tokens_were_counted(source, server_tokens, basis, status):
    cell = decode_cell(aggregate_source=source, server_output_tokens=server_tokens)
    assert (cell["token_basis"], cell["status"]) == (basis, status)
    assert ("count_mismatch" in column(cell["unchecked"], "code")) == (not server_tokens)


@pytest.mark.parametrize(
    ("changes", "found"),
    [
        (
            {"aggregate_tps": 236.4, "client_output_tokens": 7095},
            {"count_mismatch", "silent_streams"},
        ),
        ({"aggregate_tps": 236.4, "server_output_tokens": 0}, {"silent_streams"}),
        ({"avg_running_reqs": 3, "avg_queue_reqs": 1}, {"queued"}),
        ({"avg_running_reqs": 5}, {"foreign_load"}),
        ({"num_errors": 2}, {"request_errors"}),
    ],
)
def test_the_file_s_own_evidence_is_audited(changes, found):
    cell = cells(import_results(result_file(**changes), None), "decode")[0]
    assert cell["status"] == "suspect"
    assert codes(cell) == found


@pytest.mark.parametrize(
    "content", ["", "a,b\n1,2", "[]", '{"results": [{"x": 1}], "metadata": {}}', "\0"]
)
def test_another_kind_of_file_is_said_to_be_one(content):
    Path("other").write_text(content)
    assert " is not a" in refusal("import", "other", "--out", "run", code=2)
    assert not Path("run").exists()


def test_a_figure_that_is_not_a_number_is_named():
    assert "aggregate_tps" in refusal("import", result_file(aggregate_tps="fast"), code=2)


@pytest.mark.parametrize(
    "name", ["counts-disagree", "integrated-prefill", "standalone-prefill", "request-count"]
)
def test_real_files(name):
    path = shared(f"llm-inference-bench/{name}.json")
    result = import_results(path, None)
    theirs = column(json.loads(path.read_text())["results"], "aggregate_tps")
    measured = [cell for cell in cells(result, "decode") if cell["total_tok_s"]]
    assert set(column(measured, "total_tok_s")) == set(theirs)
    statuses = {cell["status"] for cell in cells(result) if cell["status"] != "over_capacity"}
    assert statuses == {"suspect" if name == "counts-disagree" else "valid"}
    assert "benchhost" not in render(result, "json")
