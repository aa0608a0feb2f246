"""Finds the source of a server's GPU readings."""

from llmload.base.errors import LlmloadError, UsageError
from llmload.model.settings.common import CommonSettings
from llmload.observe.gpus.dcgm import Dcgm
from llmload.observe.gpus.nvml import Nvml
from llmload.observe.process import ServerProcess

GpuSource = Nvml | Dcgm


def find_gpus(settings: CommonSettings, processes: list[ServerProcess]) -> GpuSource | None:
    if settings.gpu_metrics:
        return _exporter(settings.gpu_metrics, settings)
    local = local_gpus(processes, settings.gpus) if processes or settings.gpus else None
    if settings.gpus and not local:
        raise UsageError(
            "--gpus names no NVIDIA GPU of this machine. "
            "For another machine's, add --gpu-metrics URL."
        )
    return local


def _exporter(url: str, settings: CommonSettings) -> Dcgm:
    try:
        exporter = Dcgm(url, settings)
        readings = exporter.read()
    except LlmloadError as error:
        raise LlmloadError(f"--gpu-metrics: {error}") from None
    if not readings:
        raise LlmloadError(
            "--gpu-metrics gave no readings. "
            "Point it at a DCGM exporter's /metrics, and check --gpus."
        )
    return exporter


def local_gpus(processes: list[ServerProcess] | None, chosen: list[str] | None) -> Nvml | None:
    import pynvml

    try:
        nvml = Nvml(processes, chosen)
    except pynvml.NVMLError:
        return None
    return nvml if nvml.handles else None
