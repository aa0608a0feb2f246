"""GPU readings, from a stand-in for NVML and from a stand-in DCGM exporter."""

from types import SimpleNamespace

import psutil
import pynvml
import pytest
from llmload.model.server import GpuReading
from llmload.reports.formats import render
from support import PLAIN_ROUTES, cells, codes, column, discovered, only, refusal, run, sweep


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


def test_dcgm_s_newer_fields_have_their_units_in_their_names(sim, fake):
    values = {
        "BOARD_POWER_WATTS": 300,
        "GPU_ENERGY_JOULES_TOTAL": 1500,
        "GPU_UTIL_RATIO": 0.75,
        "GPU_TEMP_CELSIUS": 71,
        "FB_CAPACITY_BYTES": 80 * 2**30,
        "FB_FREE_BYTES": 2**30,
    }
    page = "".join(f'DCGM_FI_DEV_{name}{{gpu="0"}} {value}\n' for name, value in values.items())
    (reading,) = discovered(sim(), gpu_metrics=fake({"/metrics": page}).url).gpus.read()
    assert reading == GpuReading("0", None, 300, 1500, 75, 71, None, 80 * 2**30)


def busy_gpus(*hosts):
    return "".join(
        f'DCGM_FI_DEV_POWER_USAGE{{gpu="0",UUID="GPU-{number}",Hostname="{host}"}} 300\n'
        for number, host in enumerate(hosts)
    )


@pytest.mark.parametrize(
    ("flags", "hosts", "watts"),
    [
        ("-tp 2", "aa", 600),
        ("-tp 2 --pipeline-parallel-size=2", "aa", None),
        ("-tp 2 -pp 2 --nnodes 2", "aabb", 1200),
        ("--nnodes 2", "aa", None),
    ],
)
def test_tokens_per_joule_need_all_of_a_model_s_gpus(sim, fake, flags, hosts, watts):
    exporter = fake({"/metrics": busy_gpus(*hosts)})
    command = f"vllm serve m {flags}"
    result = run(sim(), requests=1, gpu_metrics=exporter.url, launch_command=command)
    assert only(result)["watts"] == watts
    assert (only(result)["tokens_per_joule"] is None) == (watts is None)
    assert ("Only some of the GPUs" in render(result, "md")) == (watts is None)


@pytest.mark.parametrize(("gpus", "watts"), [(None, None), ("0", 300)])
def test_and_all_of_a_router_s_workers_unless_they_share_one(fake, gpus, watts):
    workers = {"urls": ["http://a.invalid:8000", "http://b.invalid:8000"]}
    router = fake(PLAIN_ROUTES | {"/list_workers": workers})
    exporter = fake({"/metrics": busy_gpus("a")})
    result = run(router.url, requests=1, gpu_metrics=exporter.url, gpus=gpus)
    assert only(result)["watts"] == watts


def test_with_no_gpu_the_columns_are_absent(sim):
    result = sweep(sim())
    assert column(cells(result), "watts") == [None, None]
    assert "Watts" not in render(result, "text")


def test_a_page_with_no_gpu_readings_is_refused(sim, fake):
    assert "DCGM" in refusal("sweep", sim(), "--gpu-metrics", fake({}).url, code=1)
