"""The processes that a command started, and how they are ended."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

from llmload.launch.messages import Task

#: The same on every Unix. Windows has no name for it, and must be able to import this module.
SIGKILL = 9
#: From SIGTERM to SIGKILL. A benchmark's server has nothing to save.
_GRACE_S = 5.0
#: After SIGKILL, a driver may take this long to let go of a process's GPU.
_DYING_S = 60.0
_STOP_COMMAND_S = 120.0
_POLL_S = 0.02
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def adopt_orphans() -> None:
    """A descendant whose parent has gone becomes this process's child, and so stays known."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def end_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def living(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    """psutil knows a process by its id and its start, so a reused id is never mistaken for it."""
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            # A process is called a zombie once its first thread ends, while others may go on.
            is_dead = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
            if process.is_running() and not is_dead:
                found.append(process)
    return found


def _of_session(leader: int) -> list[psutil.Process]:
    if sys.platform == "win32":
        return []
    members = []
    for process in psutil.process_iter():
        with suppress(OSError):
            if os.getsid(process.pid) == leader:
                members.append(process)
    return members


def family(guard: psutil.Process, server_pid: int | None) -> list[psutil.Process]:
    """Only Linux lets a guard adopt orphans. Elsewhere the server's session finds most of them."""
    members = set()
    with suppress(psutil.NoSuchProcess):
        members.update(guard.children(recursive=True))
    if sys.platform != "linux" and server_pid:
        members.update(_of_session(server_pid))
    return living(members)


def end_all(members: Callable[[], list[psutil.Process]]) -> list[int]:
    """`members` is asked again and again, as they may start others. Returns those that remain."""
    out_of_reach: set[psutil.Process] = set()
    for sign, patience_s in ((signal.SIGTERM, _GRACE_S), (SIGKILL, _DYING_S)):
        deadline = time.monotonic() + patience_s
        told: set[psutil.Process] = set()
        while (left := set(members())) and time.monotonic() < deadline:
            for process in left - told:
                try:
                    process.send_signal(sign)
                except psutil.AccessDenied:
                    out_of_reach.add(process)
                except psutil.NoSuchProcess:
                    pass
            told |= left
            if sign == SIGKILL and left <= out_of_reach:
                break
            time.sleep(_POLL_S)
    return sorted(process.pid for process in members())


def run_stop_command(task: Task, output: int) -> str | None:
    """Returns what went wrong, if anything did. `output` is a descriptor."""
    try:
        status = subprocess.run(
            task.argv,
            cwd=task.folder,
            env=task.environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            timeout=_STOP_COMMAND_S,
            start_new_session=True,
        ).returncode
    except subprocess.TimeoutExpired:
        return f"did not end within {_STOP_COMMAND_S:g} s"
    except OSError as error:
        return f"could not be run ({error.strerror})"
    return f"exited with status {status}" if status else None
