"""GPUs of this machine, through NVIDIA's library."""

from typing import Any

from llmload.model.server import GpuReading
from llmload.observe.process import ServerProcess

_TEMPERATURE_OF_THE_DIE = 0


def _thousandths(value: float | None) -> float | None:
    return None if value is None else value * 1e-3


class Nvml:
    are_the_servers = True
    machines = 1

    def __init__(self, processes: list[ServerProcess] | None, chosen: list[str] | None) -> None:
        """Those that are `chosen`, else those that `processes` use, else all."""
        import pynvml

        self._nvml = pynvml
        pynvml.nvmlInit()
        indexes = range(pynvml.nvmlDeviceGetCount())
        handles = {str(index): pynvml.nvmlDeviceGetHandleByIndex(index) for index in indexes}
        if chosen is None and processes is None:
            chosen = list(handles)
        if chosen is None:
            chosen = [gpu for process in processes or [] for gpu in self._used_by(process, handles)]
        self.handles = {
            gpu: handle
            for gpu, handle in handles.items()
            if gpu in chosen or self._ask("GetUUID", handle) in chosen
        }

    def _used_by(self, process: ServerProcess, handles: dict[str, object]) -> list[str]:
        used = [gpu for gpu, handle in handles.items() if self._pids(handle) & set(process.pids)]
        # The numbers in another container's variables are not those of this machine.
        if used or process.is_in_container or process.gpu_driver() != "cuda":
            return used
        # If we are in a container, NVML gives the host's process ids, which match none of ours.
        visible = process.environment.get("CUDA_VISIBLE_DEVICES")
        if visible:
            return visible.split(",")
        return list(handles) if len(handles) == 1 else []

    def _ask(self, call: str, *arguments: object) -> Any:
        """Any one call may be unsupported, by the GPU or by an older library."""
        try:
            return getattr(self._nvml, f"nvmlDevice{call}")(*arguments)
        except (self._nvml.NVMLError, AttributeError):
            return None

    def _ask_either(self, call: str, older_call: str, *arguments: object) -> Any:
        value = self._ask(call, *arguments)
        return self._ask(older_call, *arguments) if value is None else value

    def _pids(self, handle: object) -> set[int]:
        computing = self._ask("GetComputeRunningProcesses", handle) or []
        drawing = self._ask("GetGraphicsRunningProcesses", handle) or []
        return {process.pid for process in [*computing, *drawing]}

    def used_memory(self) -> dict[str, int]:
        """In bytes, by GPU."""
        asked = {gpu: self._ask("GetMemoryInfo", handle) for gpu, handle in self.handles.items()}
        return {gpu: memory.used for gpu, memory in asked.items() if memory is not None}

    def read(self) -> list[GpuReading]:
        return [self._read_one(gpu, handle) for gpu, handle in self.handles.items()]

    def _read_one(self, gpu: str, handle: object) -> GpuReading:
        rates = self._ask("GetUtilizationRates", handle)
        memory = self._ask("GetMemoryInfo", handle)
        return GpuReading(
            gpu=gpu,
            name=self._ask("GetName", handle),
            watts=_thousandths(self._ask("GetPowerUsage", handle)),
            energy_j=_thousandths(self._ask("GetTotalEnergyConsumption", handle)),
            utilization=None if rates is None else rates.gpu,
            temperature_c=self._ask_either(
                "GetTemperatureV", "GetTemperature", handle, _TEMPERATURE_OF_THE_DIE
            ),
            throttle_bits=self._ask_either(
                "GetCurrentClocksEventReasons", "GetCurrentClocksThrottleReasons", handle
            ),
            memory_bytes=None if memory is None else memory.total,
        )
