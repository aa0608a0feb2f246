"""Where a workload's requests come from. Each source makes jobs one at a time, as they are needed."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from llmload.driving.dialect import REPLY
from llmload.driving.drive import Job, Turn
from llmload.driving.session import Session
from llmload.prompts.writer import Prompt
from llmload.workloads.datasets import Message

T = TypeVar("T")
OUTPUT_TOKENS = 256
#: A file is checked before any load for this long. A fault further in stops the sending when it is reached.
_CHECK_S = 1.5
_SAMPLE_ROWS = 1000


class Source(Protocol):
    #: The KV tokens that a typical request needs, and the longest prompt to expect.
    typical_tokens: int
    longest_prompt: int

    def describe(self) -> str: ...

    def fit(self, session: Session) -> None:
        """Settles sizes against the server's limit, and refuses what cannot work."""

    def jobs(self, cell_id: str, *, endless: bool, scheduled: bool) -> Iterator[Job]:
        """With `endless`, a file goes round. With `scheduled`, a trace's jobs carry its own times."""

    def finish_cell(self, conversations: int) -> list[str]:
        """Takes how many jobs were started, and returns notes on the rows behind them."""


def check_start(rows: Iterable[T]) -> list[T]:
    """Reads a file's start, so that its faults show before any load, and returns its first rows."""
    deadline, sample = time.monotonic() + _CHECK_S, list[T]()
    for row in rows:
        if len(sample) < _SAMPLE_ROWS:
            sample.append(row)
        elif time.monotonic() > deadline:
            break
    return sample


def conversation(
    session: Session,
    turns: Sequence[list[Message]],
    lengths: Iterable[int],
    think_s: float | None,
    *,
    forced: bool,
    fields: Mapping[str, Any] | None = None,
) -> list[Turn]:
    dialect, history, made = session.dialect, list[Message](), list[Turn]()
    for messages, length in zip(turns, lengths, strict=False):
        history = [*history, *messages]
        own = {**(fields if fields and dialect.chat else {}), **dialect.prompt_fields(history)}
        body = dialect.body(own, length, forced=forced)
        think_ns = int((think_s or 0) * 1e9)
        made.append(Turn(dialect.path(body), dialect.pieces(body), think_ns, output_tokens=length if forced else None))
        history.append({"role": "assistant", "content": REPLY})
    return made


def write_prompt(session: Session, name: str, tokens: int, shared: Sequence[tuple[str, int]]) -> Prompt:
    writer = session.prompts
    return writer.write(name, tokens, shared) if tokens >= writer.smallest else writer.write_short(name, tokens)
