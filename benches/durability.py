"""How much a killed run loses."""

import json
import subprocess
import time

import llmload

from benches.harness import CLIENT_CORE, LLMLOAD, flags, pinned, scratch, server, words
from benches.output import result

#: Not a whole number of the recorder's intervals apart.
KILLED_AFTER_S = (4.1, 5.3, 6.4, 7.7, 8.9)


def _oldest_lost_s(after_s: float) -> float:
    """How long before the kill the first request ended that the server served and we lack."""
    with scratch() as folder:
        with server("--pace", 5, "--send-log", folder / "sent") as url:
            load = flags(concurrency=256, prompt_tokens=64, max_tokens=50, duration="1h")
            command = words(LLMLOAD, "run", url, *load, "--out", folder / "run")
            with pinned(CLIENT_CORE):
                process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
            time.sleep(after_s)
            killed_ns = time.time_ns()
            process.kill()
            process.wait()
        kept = set(llmload.load(folder / "run").requests["response_id"].to_pylist())
        # The last line may be cut, as the simulator is killed too.
        served = map(json.loads, (folder / "sent").read_text().splitlines()[:-1])
    whole = (request for request in served if len(request["sent_ns"]) == 50)
    lost_ends_ns = [request["sent_ns"][-1] for request in whole if request["id"] not in kept]
    return (killed_ns - min(lost_ends_ns, default=killed_ns)) / 1e9


def killed() -> None:
    """`kill -9` at five moments of a closed loop of 1,000 requests a second"""
    worst_s = max(_oldest_lost_s(after_s) for after_s in KILLED_AFTER_S)
    result("age of the oldest request that was lost", worst_s, "s", at_most=2)
