"""Whether a server that has ended has given its GPUs' memory back."""

import time

from llmload.observe.gpus.discovery import local_gpus

#: A desktop or a monitor moves a GPU's memory by less than this. A model takes more.
_SLACK_BYTES = 256 << 20
_PATIENCE_S = 60.0
_POLL_S = 0.1


class GpuMemory:
    """Of this machine's NVIDIA GPUs, if it has any. Make it before the server starts."""

    def __init__(self, chosen: list[str] | None) -> None:
        self._nvml = local_gpus(None, chosen)
        self._before = self._used()

    def _used(self) -> dict[str, int]:
        return self._nvml.used_memory() if self._nvml else {}

    def _held(self) -> dict[str, int]:
        rises = {gpu: used - self._before.get(gpu, used) for gpu, used in self._used().items()}
        return {gpu: rise for gpu, rise in rises.items() if rise > _SLACK_BYTES}

    def wait_until_free(self) -> dict[str, int]:
        """Returns the bytes that each GPU still has in use beyond those before, if any has."""
        deadline = time.monotonic() + _PATIENCE_S
        while (held := self._held()) and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        return held
