"""Progress on stderr: a bar on a terminal, plain lines elsewhere."""

import sys
import time
from contextlib import suppress
from typing import Any

from llmload.safety import printable
from llmload.units import show_duration

_REDRAW_S = 0.25


class Progress:
    def __init__(self, enabled: bool = True) -> None:
        self._enabled = enabled
        self._bar: Any = None
        self._started = self._drawn = time.monotonic()
        self._tokens = 0

    def say(self, text: str) -> None:
        # A closed terminal must not end the run.
        with suppress(OSError):
            if self._bar is not None:
                self._bar.write(printable(text), file=sys.stderr)
            elif self._enabled:
                print(printable(text), file=sys.stderr, flush=True)

    def finished(self, line: str, left_s: float | None) -> None:
        self.say(
            line if self._bar is not None or not left_s else f"{line}  [about {show_duration(round(left_s))} left]"
        )

    def show(self, label: str, tokens: int | None, left_s: float | None) -> None:
        """`tokens` is the running count of the current load, for its live rate."""
        now = time.monotonic()
        if now - self._drawn < _REDRAW_S or not (self._enabled and sys.stderr.isatty()):
            return
        if self._bar is None:
            from tqdm import tqdm

            layout = "{percentage:3.0f}%|{bar}| {desc}"
            self._bar = tqdm(total=1000, bar_format=layout, leave=False, dynamic_ncols=True, file=sys.stderr)
        parts = [label]
        if tokens and tokens >= self._tokens:
            parts.append(f"{(tokens - self._tokens) / (now - self._drawn):,.0f} tok/s")
        if left_s is not None:
            parts.append(f"{show_duration(round(left_s))} left")
            self._bar.n = 1000 * (now - self._started) / (now - self._started + left_s)
        self._tokens, self._drawn = tokens or 0, now
        self._bar.set_description_str(", ".join(parts).ljust(50))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
