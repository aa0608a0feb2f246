"""Why a launch failed, in words, from its exit status and its log."""

import re
import signal
from collections.abc import Sequence

from llmload.launch.family import SIGKILL
from llmload.model.tuning import Failure, Launch

_OUT_OF_MEMORY = re.compile(
    "|".join(
        [
            "out.?of.?memory",
            "bad_alloc",
            r"\bMemoryError",
            "failed to allocate",
            "cannot allocate memory",
            "not enough memory",
            "no available memory",
            "available KV cache memory \\(",
            "free memory on device .* is less than",
        ]
    ),
    re.I,
)
#: The last form is llama.cpp's.
_ERROR = re.compile(r"\w(?:Error|Exception): |\b(?i:error)(?: while [^:]+)?: |^[\d.]+ E ")
#: Engines give advice on memory, and tell of optional parts that failed, in lines like these.
_NO_FAULT = re.compile(r"\b(?:INFO|WARNING|WARN|DEBUG)\b|[Ww]arning: |^[\d.]+ [WID] ")
#: A shell or a container tool reports a signal as this plus its number.
_SIGNAL_BASE = 128


class LaunchFailed(Exception):
    def __init__(self, failure: Failure, reason: str) -> None:
        super().__init__(reason)
        self.failure = failure
        self.reason = reason


class NeverReady(LaunchFailed):
    def __init__(self, reason: str) -> None:
        super().__init__("hang", f"{reason} If it was only slow, raise --wait.")


def met_a_taken_port(launch: Launch) -> bool:
    """An engine's inner ports can clash by chance, which says nothing of its configuration."""
    log = " ".join([launch.log_cause or "", *launch.log_tail])
    return launch.failure == "start" and "address already in use" in log.lower()


def exit_in_words(status: int) -> str:
    if status in (-SIGKILL, _SIGNAL_BASE + SIGKILL):
        return "was killed (SIGKILL), as Linux does when memory runs out"
    if status < 0:
        return f"was ended by a signal ({signal.strsignal(-status)})"
    return f"exited with status {status}"


def cause_in_log(failure: Failure, lines: Sequence[str]) -> tuple[Failure, str | None]:
    """The first error is the cause. An engine's last lines only say that a part of it has gone."""
    if failure in ("stranger", "not_stopped", "key"):
        return failure, None
    faults = [line.strip() for line in lines if not _NO_FAULT.search(line)]
    if of_memory := next(filter(_OUT_OF_MEMORY.search, faults), None):
        return "out_of_memory", of_memory
    return failure, next(filter(_ERROR.search, faults), None)
