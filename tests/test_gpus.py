"""GPU readings, from a stand-in for NVML and from a stand-in DCGM exporter."""

from types import SimpleNamespace

import psutil
import pynvml
import pytest
from llmload.analysis.evidence import Evidence
from llmload.analysis.server import read_gpus
from llmload.reports.formats import render
from llmload.server.gpus import GpuReading
from support import cells, codes, only, refusal, sweep


def test_nvml_reads_only_the_gpus_that_the_server_s_process_uses(sim, monkeypatch):
    url = sim()
    running = {0: [], 1: [SimpleNamespace(pid=child.pid) for child in psutil.Process().children()]}

    def unsupported(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    calls = {
        "GetCount": lambda: 2,
        "GetHandleByIndex": lambda index: index,
        "GetComputeRunningProcesses": running.get,
        "GetName": lambda _: "NVIDIA H200 NVL",
        "GetPowerUsage": lambda gpu: 400_000 if gpu else 60_000,
        "GetMemoryInfo": lambda _: SimpleNamespace(total=141 * 2**30),
        "GetTemperature": lambda *_: 88,
        "GetCurrentClocksThrottleReasons": lambda _: 0x20,
    }
    for name in dir(pynvml):
        if name.startswith("nvmlDeviceGet"):
            monkeypatch.setattr(pynvml, name, calls.get(name.removeprefix("nvmlDevice"), unsupported))
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    result = sweep(url)
    cell = only(result, "decode")
    assert (result.info["hardware"]["gpu"], result.info["hardware"]["vram"]) == ("H200 NVL", "141 GB")
    assert (cell["watts"], cell["gpu_temperature_c"], cell["tokens_per_joule"]) == (400, 88, cell["total_tok_s"] / 400)
    assert (cell["status"], "throttled" in codes(cell)) == ("suspect", True)


def test_dcgm_leaves_out_idle_neighbours_and_never_gets_the_key(sim, fake):
    def page(_):
        values = {"POWER_USAGE": (300, 70), "GPU_UTIL": (98, 0), "GPU_TEMP": (71, 30), "FB_FREE": (81_920, 81_920)}
        return "".join(
            f'DCGM_FI_DEV_{name}{{gpu="{gpu}",UUID="GPU-{gpu}",modelName="NVIDIA H100"}} {pair[gpu]}\n'
            for name, pair in values.items()
            for gpu in (0, 1)
        )

    exporter = fake({"/metrics": page})
    result = sweep(sim("--tokens-per-step", 4), gpu_metrics=exporter.url, price_per_hour=3.6, api_key="secret-key")
    cell = only(result, "decode")
    assert (cell["watts"], result.info["hardware"]["gpu"], cell["acceptance"]) == (300, "H100", 0.75)
    assert cell["cost_per_million_tokens"] == pytest.approx(1000 / cell["total_tok_s"])
    assert all(
        word in render(result, "md") for word in ("Tokens per joule", "Cost per million", "Speculative acceptance")
    )
    assert not any("secret-key" in str(headers) for _, headers, _ in exporter.seen)
    assert only(sweep(sim(), gpu_metrics=exporter.url, gpus="0,1"), "decode")["watts"] == 370


@pytest.mark.parametrize(
    ("joules", "watts"),
    [([0, 250, 500, 750], 250), ([0, 0, 9000, 9000], 300), ([0, 0, 0, 0], None)],
    ids=[
        "a live counter gives the energy used",
        "a slow exporter counts from its first fresh value",
        "a stale one says nothing",
    ],
)
def test_watts(joules, watts):
    readings = [
        GpuReading("0", watts=power, energy_j=energy) for power, energy in zip((70, 70, 300, 300), joules, strict=True)
    ]
    samples = [{"gpus_ns": second * 10**9, "gpus": [vars(reading)]} for second, reading in enumerate(readings)]
    assert read_gpus(Evidence(), samples, 100)["watts"] == watts


def test_with_no_gpu_the_columns_are_absent(sim, fake):
    result = sweep(sim())
    assert [cell["watts"] for cell in cells(result)] == [None, None]
    assert "Watts" not in render(result, "text")
    assert "DCGM" in refusal("sweep", sim(), "--gpu-metrics", fake({}).url, code=1)
