"""What Linux says of a running process."""

import re
import time
from pathlib import Path

#: In a clock's id, after the process: all its threads' time on a core, in the kernel too.
_SCHEDULER_CLOCK = 2


def family(pid: int) -> list[int]:
    """A process and its descendants: AIPerf is a dozen processes."""
    lists = Path(f"/proc/{pid}").glob("task/*/children")
    children = [int(child) for listed in lists for child in listed.read_text().split()]
    return [pid, *(member for child in children for member in family(child))]


def cpu_s(pid: int) -> float:
    # The id is `clock_getcpuclockid`'s, which Python lacks. /proc counts only in hundredths.
    return time.clock_gettime(~pid << 3 | _SCHEDULER_CLOCK)


def peak_mb(pid: int) -> float:
    """0 once it has ended. `ru_maxrss` would include its parent's memory, from before the exec."""
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(peak[1]) / 1024 if peak else 0
