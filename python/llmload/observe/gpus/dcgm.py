"""GPUs of any machine, through a DCGM exporter."""

from collections import defaultdict

from llmload.base.jsonvalue import as_count
from llmload.model.server import GpuReading
from llmload.model.settings.common import CommonSettings
from llmload.net.client import Client
from llmload.observe.prometheus import Metrics, Series

_PREFIX = "DCGM_FI_DEV_"
_TIMEOUT_S = 5
_MEMORY_PARTS = ("FB_USED", "FB_FREE", "FB_RESERVED")


class Dcgm:
    def __init__(self, url: str, settings: CommonSettings) -> None:
        # The model server's key and headers are not for this host.
        own = CommonSettings(url, api_key="", ca_cert=settings.ca_cert, insecure=settings.insecure)
        self._client = Client(own)
        self._chosen = settings.gpus
        self.are_the_servers = settings.gpus is not None

    def read(self) -> list[GpuReading]:
        answer = self._client.call(self._client.address.path or "/metrics", timeout_s=_TIMEOUT_S)
        by_gpu: dict[tuple[str, str], list[Series]] = defaultdict(list)
        for series in Metrics(answer.body, (_PREFIX,)).series:
            index = series.labels.get("gpu", "")
            uuid = series.labels.get("UUID", "")
            if self._chosen is None or index in self._chosen or uuid in self._chosen:
                by_gpu[index, uuid].append(series)
        return [_reading(uuid or index, own) for (index, uuid), own in by_gpu.items()]


def _reading(gpu: str, own: list[Series]) -> GpuReading:
    values = {series.name.removeprefix(_PREFIX): series.value for series in own}
    energy_mj = values.get("TOTAL_ENERGY_CONSUMPTION")
    throttle_bits = values.get("CLOCKS_EVENT_REASONS", values.get("CLOCK_THROTTLE_REASONS"))
    memory_mib = sum(values.get(part, 0) for part in _MEMORY_PARTS)
    return GpuReading(
        gpu=gpu,
        name=own[0].labels.get("modelName"),
        watts=values.get("POWER_USAGE"),
        energy_j=None if energy_mj is None else energy_mj * 1e-3,
        utilization=values.get("GPU_UTIL"),
        temperature_c=values.get("GPU_TEMP"),
        throttle_bits=None if throttle_bits is None else int(throttle_bits),
        memory_bytes=as_count(memory_mib * 2**20) if "FB_FREE" in values else None,
    )
