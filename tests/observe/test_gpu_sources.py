"""GPU readings, from a stand-in for NVML and from a stand-in DCGM exporter."""

from types import SimpleNamespace

import psutil
import pynvml
import pytest
from llmload.reports.formats import render
from support import cells, codes, column, only, refusal, run, sweep


def fake_nvml(monkeypatch, calls):
    def unsupported(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    for name in dir(pynvml):
        if name.startswith("nvmlDeviceGet"):
            call = calls.get(name.removeprefix("nvmlDevice"), unsupported)
            monkeypatch.setattr(pynvml, name, call)
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)


def test_nvml_reads_only_the_gpus_that_the_server_s_process_uses(sim, monkeypatch):
    url = sim()
    ours = [SimpleNamespace(pid=child.pid) for child in psutil.Process().children()]
    calls = {
        "GetCount": lambda: 2,
        "GetHandleByIndex": lambda index: index,
        "GetComputeRunningProcesses": {0: [], 1: ours}.get,
        "GetName": lambda _: "NVIDIA H200 NVL",
        "GetPowerUsage": lambda gpu: 400_000 if gpu else 60_000,
        "GetMemoryInfo": lambda _: SimpleNamespace(total=141 * 2**30),
        "GetTemperature": lambda *_: 88,
        "GetCurrentClocksThrottleReasons": lambda _: 0x20,
    }
    fake_nvml(monkeypatch, calls)
    result = sweep(url)
    assert result.info["hardware"]["gpu"] == "H200 NVL"
    assert result.info["hardware"]["vram"] == "141 GB"
    cell = only(result, "decode")
    assert cell["watts"] == 400
    assert cell["gpu_temperature_c"] == 88
    assert cell["tokens_per_joule"] == cell["total_tok_s"] / 400
    assert cell["status"] == "suspect"
    assert "throttled" in codes(cell)


def busy_gpu_and_idle_one():
    values = {
        "POWER_USAGE": (300, 70),
        "GPU_UTIL": (98, 0),
        "GPU_TEMP": (71, 30),
        "FB_FREE": (81_920, 81_920),
    }
    lines = []
    for name, pair in values.items():
        for gpu, value in enumerate(pair):
            labels = f'gpu="{gpu}",UUID="GPU-{gpu}",modelName="NVIDIA H100"'
            lines.append(f"DCGM_FI_DEV_{name}{{{labels}}} {value}\n")
    return "".join(lines)


def test_dcgm_leaves_out_idle_neighbours_and_never_gets_the_key(sim, fake):
    exporter = fake({"/metrics": busy_gpu_and_idle_one()})
    url = sim("--tokens-per-step", 4)
    result = sweep(url, gpu_metrics=exporter.url, price_per_hour=3.6, api_key="secret-key")
    assert result.info["hardware"]["gpu"] == "H100"
    cell = only(result, "decode")
    assert cell["watts"] == 300
    assert cell["acceptance"] == 0.75
    assert cell["cost_per_million_tokens"] == pytest.approx(1000 / cell["total_tok_s"])
    for heading in ("Tokens per joule", "Cost per million", "Speculative acceptance"):
        assert heading in render(result, "md")
    assert "secret-key" not in "".join(str(headers) for _, headers, _ in exporter.seen)
    assert only(run(url, requests=2, gpu_metrics=exporter.url, gpus="0,1"))["watts"] == 370


def test_with_no_gpu_the_columns_are_absent(sim):
    result = sweep(sim())
    assert column(cells(result), "watts") == [None, None]
    assert "Watts" not in render(result, "text")


def test_a_page_with_no_gpu_readings_is_refused(sim, fake):
    assert "DCGM" in refusal("sweep", sim(), "--gpu-metrics", fake({}).url, code=1)
