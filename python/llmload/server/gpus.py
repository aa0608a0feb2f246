"""Readings of the GPUs that a server uses, from NVML or from a DCGM exporter."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from llmload.engines.prometheus import Metrics
from llmload.errors import LlmloadError, UsageError
from llmload.server.client import Client
from llmload.server.process import ServerProcess
from llmload.settings import Common


@dataclass(frozen=True)
class GpuReading:
    gpu: str
    name: str | None = None
    watts: float | None = None
    energy_j: float | None = None
    utilization: float | None = None
    temperature_c: float | None = None
    throttle_bits: int | None = None
    memory_bytes: int | None = None


class GpuSource(Protocol):
    #: Whether these GPUs are known to be the server's. If not, they are told apart by their use.
    exact: bool

    def read(self) -> list[GpuReading]: ...


def _scaled(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor


class Nvml:
    exact = True

    def __init__(self, process: ServerProcess | None, chosen: list[str] | None) -> None:
        import pynvml

        self._nvml = pynvml
        pynvml.nvmlInit()
        handles = {str(index): pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())}
        if chosen is None and process:
            chosen = [gpu for gpu, handle in handles.items() if self._pids(handle) & set(process.pids)]
            # In a container NVML gives the host's process ids, which match none of ours.
            if not chosen and process.gpu_driver() == "cuda":
                visible = process.environment.get("CUDA_VISIBLE_DEVICES")
                chosen = visible.split(",") if visible else list(handles) if len(handles) == 1 else []
        self.handles = {
            gpu: handle for gpu, handle in handles.items() if {gpu, self._ask("GetUUID", handle)} & set(chosen or [])
        }

    def _ask(self, call: str, *arguments: Any, pick: Callable[[Any], Any] = lambda value: value) -> Any:
        """Any one call may be unsupported, by the GPU or by an older library."""
        try:
            return pick(getattr(self._nvml, f"nvmlDevice{call}")(*arguments))
        except (self._nvml.NVMLError, AttributeError):
            return None

    def _either(self, call: str, older_call: str, *arguments: Any) -> Any:
        value = self._ask(call, *arguments)
        return self._ask(older_call, *arguments) if value is None else value

    def _pids(self, handle: Any) -> set[int]:
        lists = (self._ask(f"Get{kind}RunningProcesses", handle) for kind in ("Compute", "Graphics"))
        return {process.pid for processes in lists for process in processes or []}

    def read(self) -> list[GpuReading]:
        return [
            GpuReading(
                gpu,
                self._ask("GetName", handle),
                _scaled(self._ask("GetPowerUsage", handle), 1e-3),
                _scaled(self._ask("GetTotalEnergyConsumption", handle), 1e-3),
                self._ask("GetUtilizationRates", handle, pick=lambda rates: rates.gpu),
                self._either("GetTemperatureV", "GetTemperature", handle, 0),
                self._either("GetCurrentClocksEventReasons", "GetCurrentClocksThrottleReasons", handle),
                self._ask("GetMemoryInfo", handle, pick=lambda memory: memory.total),
            )
            for gpu, handle in self.handles.items()
        ]


class Dcgm:
    def __init__(self, url: str, settings: Common) -> None:
        # The model server's key and headers are not for this host.
        own = {"url": url, "api_key": "", "ca_cert": settings.ca_cert, "insecure": settings.insecure}
        self._client = Client(Common.read(own))
        self._chosen = settings.gpus
        self.exact = settings.gpus is not None

    def read(self) -> list[GpuReading]:
        answer = self._client.call(self._client.address.path or "/metrics", timeout_s=5)
        found: dict[tuple[str, str], dict[str, Any]] = {}
        for name, labels, value in Metrics(answer.body, ("DCGM_FI_DEV_",)).samples:
            gpu, uuid = labels.get("gpu", ""), labels.get("UUID", "")
            if self._chosen is None or {gpu, uuid} & set(self._chosen):
                fields = found.setdefault((gpu, uuid), {"name": labels.get("modelName")})
                fields[name.removeprefix("DCGM_FI_DEV_")] = value
        return [self._reading(uuid or gpu, fields) for (gpu, uuid), fields in found.items()]

    @staticmethod
    def _reading(gpu: str, fields: dict[str, Any]) -> GpuReading:
        bits = fields.get("CLOCKS_EVENT_REASONS", fields.get("CLOCK_THROTTLE_REASONS"))
        memory = sum(fields.get(part, 0) for part in ("FB_USED", "FB_FREE", "FB_RESERVED"))
        return GpuReading(
            gpu,
            fields["name"],
            fields.get("POWER_USAGE"),
            _scaled(fields.get("TOTAL_ENERGY_CONSUMPTION"), 1e-3),
            fields.get("GPU_UTIL"),
            fields.get("GPU_TEMP"),
            None if bits is None else int(bits),
            int(memory * 2**20) if "FB_FREE" in fields else None,
        )


def find_gpus(settings: Common, process: ServerProcess | None) -> GpuSource | None:
    if settings.gpu_metrics:
        try:
            if (exporter := Dcgm(settings.gpu_metrics, settings)).read():
                return exporter
        except LlmloadError as error:
            raise LlmloadError(f"--gpu-metrics: {error}") from None
        raise LlmloadError("--gpu-metrics gave no readings. Point it at a DCGM exporter's /metrics, and check --gpus.")
    if process or settings.gpus:
        import pynvml

        try:
            if (nvml := Nvml(process, settings.gpus)).handles:
                return nvml
        except pynvml.NVMLError:
            pass
    if settings.gpus:
        raise UsageError("--gpus names no NVIDIA GPU of this machine. For another machine's, add --gpu-metrics URL.")
    return None
