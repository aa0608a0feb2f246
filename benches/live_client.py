"""Calls llmload from Python, and notes the CPU of its process and of its view for a stretch.

Usage: live_client.py COMMAND ARGUMENTS_AS_JSON FROM_S FOR_S FILE
"""

import json
import sys
import threading
import time
from pathlib import Path

import llmload
from llmload.reports.live.view import THREAD_NAME


def _cpu_s() -> tuple[float, float]:
    views = [one.ident for one in threading.enumerate() if one.name == THREAD_NAME and one.ident]
    of_view_s = sum(time.clock_gettime(time.pthread_getcpuclockid(one)) for one in views)
    return time.process_time(), of_view_s


def _note_shares(from_s: float, for_s: float, file: Path) -> None:
    time.sleep(from_s)
    began, before = time.monotonic(), _cpu_s()
    time.sleep(for_s)
    length_s = time.monotonic() - began
    shares = [100 * (now - then) / length_s for now, then in zip(_cpu_s(), before, strict=True)]
    file.write_text(json.dumps(shares))


def main(command: str, arguments: str, from_s: str, for_s: str, file: str) -> None:
    perform = getattr(llmload, command)
    stretch = (float(from_s), float(for_s), Path(file))
    threading.Thread(target=_note_shares, args=stretch, daemon=True).start()
    perform(**json.loads(arguments))


if __name__ == "__main__":
    main(*sys.argv[1:])
