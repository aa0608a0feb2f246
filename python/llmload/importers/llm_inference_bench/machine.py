"""The tool reads the GPUs of its own machine, which are the server's only if that is local."""

import re
from ipaddress import ip_address
from urllib.parse import urlsplit

from llmload.base.jsonvalue import JsonObject, as_text, dig
from llmload.importers.llm_inference_bench.values import figure
from llmload.model.cell import Cell
from llmload.model.info import Hardware
from llmload.model.server import GpuReading
from llmload.observe.provenance import add_gpus

#: GPUs that were less busy than this served nothing: the local port was a tunnel's.
_IDLE_PERCENT = 1


def server_was_local(data: JsonObject) -> bool:
    server = str(data["metadata"].get("server"))
    own_name = as_text(dig(data, "startup_diagnostics", "hostname")) or "localhost"
    try:
        host = urlsplit(server if "://" in server else f"//{server}").hostname or ""
        if host in ("localhost", own_name.lower()):
            return True
        address = ip_address(host)
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified


def hardware(data: JsonObject) -> Hardware:
    found = Hardware()
    if not server_was_local(data):
        return found
    listing = dig(data, "startup_diagnostics", "nvidia_smi_query", "stdout")
    names = re.findall(r"^\d+, ([^,\n]+)", listing, re.M) if isinstance(listing, str) else []
    total_mib = figure(data.get("hardware_run_summary"), "vram_total_mb") or 0
    each_bytes = int(total_mib * 2**20 / max(len(names), 1))
    add_gpus(found, [GpuReading(name, name, memory_bytes=each_bytes) for name in names])
    system = as_text(dig(data, "startup_diagnostics", "uname"))
    found.os = system.split(" ")[0].lower() if system else None
    return found


def add_gpu_readings(cell: Cell, row: JsonObject) -> None:
    gpus = dig(row, "hardware_summary")
    busiest = figure(gpus, "gpu_util_max_pct", "gpu_util_avg_pct") or 0
    was_idle = dig(gpus, "gpu_util_avg_pct") is not None and busiest < _IDLE_PERCENT
    if was_idle or not cell.total_tok_s:
        return
    cell.watts = figure(gpus, "power_total_avg_w")
    cell.gpu_utilization = figure(gpus, "gpu_util_avg_pct")
    cell.gpu_temperature_c = figure(gpus, "temp_max_c")
    if cell.watts:
        cell.tokens_per_joule = cell.total_tok_s / cell.watts
