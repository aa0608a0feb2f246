"""The listener that shows a run. A thread of its own does all the work, and all the waiting."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from llmload.model.events import Event, OwnListener, ReportNote, Tick
from llmload.reports.live import screen
from llmload.reports.live.frame import frame
from llmload.reports.live.lines import Lines
from llmload.reports.live.state import State
from llmload.reports.live.stderr import Stderr, never_stop_for_writing, stated_columns
from llmload.reports.live.text import in_ascii, plain_lines, without_glyphs

THREAD_NAME = "llmload-view"
_REDRAW_S = 1 / 3
#: A log's first line comes when the process is about this old.
_OPENING_S = 0.8
#: The longest that a blocked stderr holds up the end of a run.
_PATIENCE_S = 2.0


class View(OwnListener):
    """It shows the events that come inside its `with` block, and then goes away."""

    def __init__(self, command: str) -> None:
        self._began = time.monotonic()
        self._stderr = Stderr()
        self._state = State(command)
        # A process spends its start importing, so its CPU time is about its age.
        self._opens_at_s = max(_OPENING_S - time.process_time(), 0)
        self._lines = Lines(self._opens_at_s)
        #: Events and their times. Its lock is never held while anything is written.
        self._inbox: list[tuple[Event, float]] = []
        self._inbox_lock = threading.RLock()
        self._notes: set[str] = set()
        #: Held while the screen is being changed.
        self._screen_lock = threading.Lock()
        self._is_drawn = False
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name=THREAD_NAME, daemon=True)

    @property
    def draws(self) -> bool:
        return self._stderr.is_terminal

    def __enter__(self) -> "View":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join(_PATIENCE_S)

    def __call__(self, event: Event) -> None:
        with self._inbox_lock:
            inbox = self._inbox
            if isinstance(event, Tick) and inbox and isinstance(inbox[-1][0], Tick):
                inbox.pop()
            inbox.append((event, self._now_s()))

    def say(self, text: str) -> None:
        """A line that stays when the view has gone."""
        self(ReportNote(text))

    @contextmanager
    def paused(self) -> Iterator[None]:
        """In the block there is no picture, unless the terminal is blocked."""
        if not self._screen_lock.acquire(timeout=_PATIENCE_S):
            yield
            return
        try:
            if self._is_drawn:
                self._stderr.write(screen.ERASE)
                self._is_drawn = False
            yield
        finally:
            self._screen_lock.release()

    def _now_s(self) -> float:
        return time.monotonic() - self._began

    def _run(self) -> None:
        never_stop_for_writing()
        wait_s = 0 if self.draws else self._opens_at_s % _REDRAW_S
        while not self._closing.wait(wait_s):
            self._show(is_last=False)
            wait_s = _REDRAW_S
        self._show(is_last=True)

    def _take_events(self) -> list[Event]:
        with self._inbox_lock:
            taken, self._inbox = self._inbox, []
        events = []
        for event, at_s in taken:
            self._state.take(event, at_s)
            if isinstance(event, ReportNote):
                # Each launch of a tuning would bring the same notes.
                if event.text in self._notes:
                    continue
                self._notes.add(event.text)
            events.append(event)
        return events

    def _show(self, *, is_last: bool) -> None:
        with self._screen_lock:
            events = self._take_events()
            if self._stderr.may_draw():
                output = self._drawing(events, is_last=is_last)
            else:
                output = self._log(events, is_last=is_last)
            if output:
                self._stderr.write(output)

    def _as_lines(self, texts: list[str], width: int | None) -> str:
        if self._stderr.is_ascii:
            texts = [in_ascii(without_glyphs(text)) for text in texts]
        return "".join(f"{line}\n" for text in texts for line in plain_lines(text, width))

    def _log(self, events: list[Event], *, is_last: bool) -> str:
        self._is_drawn = False
        said = [text for event in events for text in self._lines.of(event)]
        if not is_last:
            said = self._lines.with_heartbeat(said, self._state, self._now_s())
        return self._as_lines(said, stated_columns())

    def _drawing(self, events: list[Event], *, is_last: bool) -> str:
        stderr = self._stderr
        columns, lines = stderr.size()
        notes = [event.text for event in events if isinstance(event, ReportNote)]
        erases = self._is_drawn and (notes or is_last)
        output = (screen.ERASE if erases else "") + self._as_lines(notes, columns)
        self._is_drawn = not is_last
        if is_last:
            return output
        # One line is the cursor's. In the last column, terminals differ on what is erased.
        drawn = frame(self._state, self._now_s(), columns - 1, lines - 1)
        return output + screen.picture(
            drawn, has_colour=stderr.has_colour, is_ascii=stderr.is_ascii
        )
