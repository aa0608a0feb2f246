"""Runs the command line with the standard library that Windows has. Usage: as_on_windows.py WORD...

Only llmload's own imports are changed. Its dependencies see the real system, which they need.
"""

import builtins
import errno
import os
import re
import sys
import warnings
from pathlib import Path

MISSING_MODULES = {"fcntl", "grp", "posix", "pty", "pwd", "resource", "termios", "tty"}
MISSING_NAMES = {
    "os": r"fork|killpg|[gs]et(e?[ug]id|sid|pgid|pgrp|priority|loadavg)|sched_.*|nice|uname|sysconf"
    r"|fchmod|chown|mkfifo|pread|pwrite|statvfs|wait[34]?|W[A-Z]{2,}|O_(NONBLOCK|DIRECTORY|CLOEXEC)",
    "select": r"select|e?poll",
    "signal": r"SIG(?!(ABRT|FPE|ILL|INT|SEGV|TERM)$)[A-Z]\w*|alarm|pause|[gs]etitimer|pthread_.*",
    "socket": r"AF_UNIX|SO_REUSEPORT|MSG_DONTWAIT",
    "time": r"clock_.*|CLOCK_.*|tzset",
}


def open_no_folder(path, *more):
    if Path(path).is_dir():
        raise PermissionError(errno.EACCES, "Permission denied", str(path))
    return os.open(path, *more)


CHANGED = {("sys", "platform"): "win32", ("os", "name"): "nt", ("os", "open"): open_no_folder}


class WindowsModule:
    def __init__(self, real):
        self._real = real

    def __getattr__(self, name):
        module = self._real.__name__
        if re.fullmatch(MISSING_NAMES.get(module, ""), name):
            raise AttributeError(f"On Windows, {module} has no {name}")
        return CHANGED.get((module, name)) or getattr(self._real, name)


def import_as_on_windows(name, globals=None, *more, real_import=builtins.__import__, **named):
    module = real_import(name, globals, *more, **named)
    # The C API imports with its caller's globals too, but with a list where a statement has none.
    is_statement = len(more) > 1 and not isinstance(more[1], list)
    if not (is_statement and (globals or {}).get("__name__", "").startswith("llmload")):
        return module
    if name in MISSING_MODULES:
        raise ModuleNotFoundError(f"Windows has no module {name}")
    return WindowsModule(module) if name in (*MISSING_NAMES, "sys") else module


if __name__ == "__main__":
    # This folder's modules must not hide those of the same name elsewhere.
    del sys.path[0]
    builtins.__import__ = import_as_on_windows
    # With -X warn_default_encoding. The default there is a code page, not UTF-8.
    warnings.filterwarnings("ignore", category=EncodingWarning)
    warnings.filterwarnings("error", category=EncodingWarning, module=r"llmload\.")
    from llmload.cli import main

    main()
