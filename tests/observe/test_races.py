"""What is read of a server can vanish, or be nonsense, at any moment."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from llmload.observe.process import ServerProcess
from llmload.observe.prometheus import Metrics
from support import PLAIN_ROUTES, only, run

NO_READINGS = ["NaN", "+Inf", "-Inf", "1e308", "-1", "9" * 400, "9223372036854775794", "x", ""]
VLLM_SERIES = [
    "num_requests_running",
    "kv_cache_usage_perc",
    "generation_tokens_total",
    "num_preemptions_total",
]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.mark.parametrize("value", NO_READINGS, ids=lambda value: value[:20])
def test_a_value_that_is_no_reading_is_left_out(value):
    metrics = Metrics(f'a{{n="1"}} {value}\na{{n="2"}} {value}\nb 3\n'.encode(), ("a", "b"))
    assert metrics.total("a") is None
    assert metrics.total("b") == 3


def test_a_run_carries_on_through_such_values(fake):
    lines = [f"vllm:{name} {value}" for name in VLLM_SERIES for value in NO_READINGS]
    lines.append('vllm:cache_config_info{block_size="NaN",kv_cache_size_tokens="inf"} 1')
    lines.append("vllm:num_requests_waiting 0")
    models = {"data": [{"id": "m", "owned_by": "vllm", "max_model_len": float("nan")}]}
    server = fake(PLAIN_ROUTES | {"/v1/models": models, "/metrics": "\n".join(lines)})
    gpu_lines = [f'DCGM_FI_DEV_FB_FREE{{gpu="0"}} {value}' for value in NO_READINGS]
    exporter = fake({"/metrics": "\n".join([*gpu_lines, 'DCGM_FI_DEV_GPU_UTIL{gpu="0"} 50'])})

    result = run(server.url, requests=2, gpu_metrics=exporter.url)
    assert only(result)["completed_requests"] == 2
    assert only(result)["gpu_utilization"] == 50
    assert set(result.server["running"].to_pylist()) == {None}
    assert "count_mismatch" in [check["code"] for check in only(result)["unchecked"]]


@linux_only
def test_a_child_that_has_ended_is_passed_over():
    with subprocess.Popen([sys.executable, "-c", ""]) as ended:
        pass
    assert ServerProcess(["serve"], [os.getpid(), ended.pid]).gpu_driver() is not None
    assert ServerProcess(["serve"], [ended.pid]).gpu_driver() is None
    assert ServerProcess(["serve"], [ended.pid]).cuda_version() is None


@linux_only
def test_a_file_that_closes_between_the_listing_and_the_read_is_passed_over(monkeypatch):
    def readlink(link):
        if link.name == "0":
            raise FileNotFoundError(link)
        return Path("/dev/nvidia0")

    monkeypatch.setattr(Path, "readlink", readlink)
    assert ServerProcess(["serve"], [os.getpid()]).gpu_driver() == "cuda"
