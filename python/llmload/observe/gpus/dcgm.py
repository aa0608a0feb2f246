"""GPUs of any machine, through a DCGM exporter."""

from collections import defaultdict
from collections.abc import Mapping

from llmload.base.jsonvalue import as_count
from llmload.model.server import GpuReading
from llmload.model.settings.common import CommonSettings
from llmload.net.client import Client
from llmload.observe.prometheus import Metrics, Series

_PREFIX = "DCGM_FI_DEV_"
_TIMEOUT_S = 5
_MIB = 2**20
#: Each quantity's fields, newer and older, with the factor that gives our unit.
_WATTS = {"BOARD_POWER_WATTS": 1, "POWER_USAGE": 1}
_JOULES = {"TOTAL_ENERGY_CONSUMPTION": 1e-3, "GPU_ENERGY_JOULES_TOTAL": 1}
_PERCENT_BUSY = {"GPU_UTIL_RATIO": 100, "GPU_UTIL": 1}
_CELSIUS = {"GPU_TEMP_CELSIUS": 1, "GPU_TEMP": 1}
_THROTTLE_BITS = {"CLOCKS_EVENT_REASONS": 1, "CLOCK_THROTTLE_REASONS": 1}
_ALL_BYTES = {"FB_CAPACITY_BYTES": 1, "FB_TOTAL": _MIB}
_FREE_BYTES = {"FB_FREE_BYTES": 1, "FB_FREE": _MIB}
_USED_BYTES = {"FB_USED_BYTES": 1, "FB_USED": _MIB}
_RESERVED_BYTES = {"FB_RESERVED_BYTES": 1, "FB_RESERVED": _MIB}


class Dcgm:
    def __init__(self, url: str, settings: CommonSettings) -> None:
        # The model server's key and headers are not for this host.
        own = CommonSettings(url, api_key="", ca_cert=settings.ca_cert, insecure=settings.insecure)
        self._client = Client(own)
        self._chosen = settings.gpus
        self.are_the_servers = settings.gpus is not None
        #: A page may gather the exporters of several machines.
        self.machines = 1

    def read(self) -> list[GpuReading]:
        answer = self._client.call(self._client.address.path or "/metrics", timeout_s=_TIMEOUT_S)
        by_gpu: dict[tuple[str, str], list[Series]] = defaultdict(list)
        for series in Metrics(answer.body, (_PREFIX,)).series:
            index = series.labels.get("gpu", "")
            uuid = series.labels.get("UUID", "")
            if self._chosen is None or index in self._chosen or uuid in self._chosen:
                by_gpu[index, uuid].append(series)
        labels = [own[0].labels for own in by_gpu.values()]
        hosts = {one.get("Hostname") or one.get("hostname") for one in labels}
        self.machines = max(self.machines, len(hosts))
        return [_reading(uuid or index, own) for (index, uuid), own in by_gpu.items()]


def _reading(gpu: str, own: list[Series]) -> GpuReading:
    values = {series.name.removeprefix(_PREFIX): series.value for series in own}

    def value(fields: Mapping[str, float]) -> float | None:
        return next((values[name] * unit for name, unit in fields.items() if name in values), None)

    throttle_bits = value(_THROTTLE_BITS)
    memory = value(_ALL_BYTES)
    free = value(_FREE_BYTES)
    if memory is None and free is not None:
        memory = free + (value(_USED_BYTES) or 0) + (value(_RESERVED_BYTES) or 0)
    return GpuReading(
        gpu=gpu,
        name=own[0].labels.get("modelName"),
        watts=value(_WATTS),
        energy_j=value(_JOULES),
        utilization=value(_PERCENT_BUSY),
        temperature_c=value(_CELSIUS),
        throttle_bits=None if throttle_bits is None else int(throttle_bits),
        memory_bytes=as_count(memory),
    )
