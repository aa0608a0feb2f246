"""The flags of `llmload sim`, under the headings of its help."""

from collections.abc import Callable
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any

import click

from llmload.base import units
from llmload.base.errors import UsageError
from llmload.base.option import TopicOption
from llmload.cli.completion import files, words
from llmload.cli.faults import fault_meanings

#: A flag that lacks only its topic.
_Flag = Callable[..., TopicOption]
_LARGEST_SIZE = 2**40
_ENGINE_COUNT = click.IntRange(1, 64)
_DIMENSIONS = click.IntRange(1, 65_536)
_BALANCE = click.Choice(["request", "connection"])


class _Topic(Enum):
    SERVER = "The server"
    SPEED = "Speed"
    CAPACITY = "Capacity"
    FAULTS = "Faults"
    NOISE = "Noise"
    DRAFTS = "Speculative decoding"
    REPLICAS = "Replicas and ranks"
    LOGS = "Logs"


def _option(flag: str, metavar: str, meaning: str, **more: Any) -> _Flag:
    return partial(TopicOption, [flag], metavar=metavar, help=meaning, show_default=True, **more)


def _number(flag: str, default: float | None, meaning: str, most: float = 1e12) -> _Flag:
    return _option(flag, "X", meaning, type=click.FloatRange(0, most), default=default)


def _size(flag: str, default: int | None, meaning: str, least: int = 1) -> _Flag:
    def read(context: click.Context, parameter: click.Parameter, text: str | None) -> int | None:
        try:
            return None if text is None else units.size(text, least, _LARGEST_SIZE)
        except ValueError as error:
            raise UsageError(f"{flag}: {error}.") from None

    return _option(flag, "N", meaning, type=str, default=default, callback=read)


def _faults(flag: str, meaning: str) -> _Flag:
    complete = words(fault_meanings())
    return _option(flag, "NAME[=VALUE]", meaning, multiple=True, shell_complete=complete)


def _files(flag: str, metavar: str, meaning: str, **more: Any) -> _Flag:
    return _option(flag, metavar, meaning, shell_complete=files, **more)


_FLAGS = {
    _Topic.SERVER: (
        _option("--host", "IP", "The IPv4 address to listen on.", default="127.0.0.1"),
        _option("--port", "N", "0 picks a free one.", type=click.IntRange(0, 65535), default=8000),
        _option("--model", "NAME", "The model's name.", default="simulated-model"),
        _option("--api-key", "KEY", "Require this key under /v1."),
        _option("--dimensions", "N", "Numbers in an embedding.", type=_DIMENSIONS, default=1024),
        _files("--tls", "CERT KEY", "Serve HTTPS with these PEM files.", nargs=2, type=Path),
    ),
    _Topic.SPEED: (
        _number("--step-ms", 8.0, "A decode step's fixed time."),
        _number("--step-ms-per-seq", 0.38, "More for each sequence in it."),
        _number("--step-ms-per-ktoken", 0.018, "More for each 1,024 tokens of their contexts."),
        _number("--prefill-tok-s", 15_000, "Prefill speed at the start of a prompt; 0 is instant."),
        _number(
            "--prefill-halves-at", 80_000, "The position at which that has halved; 0 is never."
        ),
        _number("--first-token-ms", 0, "A fixed wait before each prefill."),
        _number(
            "--pace", None, "Instead: a token every X ms, and instant prefill; 0 is unpaced.", 1e9
        ),
    ),
    _Topic.CAPACITY: (
        _size("--context-limit", 262_144, "The longest prompt and reply."),
        _size("--kv-tokens", 1_676_832, "The KV capacity."),
        _size("--block-size", 16, "Tokens in a KV block."),
        _size("--max-seqs", 65_536, "Sequences that run at once; more wait."),
        _size("--batch-tokens", 16_384, "Prompt tokens computed in a step."),
        _option("--prefix-cache/--no-prefix-cache", "", "Reuse cached prompts.", default=True),
    ),
    _Topic.FAULTS: (
        _faults("--fault", "Misbehave; see below. Repeatable."),
        _size("--fault-after", 0, "Spare this many generation requests first.", least=0),
        _size("--fault-every", 1, "Then strike every N-th."),
        _size("--fault-count", None, "At most this many."),
        _faults("--habit", "A fault that spares no request. Repeatable."),
        _size("--freeze-at-step", 200, "The decode step at which the fault `freeze` strikes."),
    ),
    _Topic.NOISE: (
        _number("--noise", 0, "The spread of step times, as a share of their mean.", most=2),
        _number("--noise-correlation", 0, "How alike one step's noise is to the last.", 0.9999),
        _size("--seed", 0, "The seed of the noise.", least=0),
    ),
    _Topic.DRAFTS: (
        _size("--tokens-per-step", 1, "Tokens in a step and a chunk."),
        _number("--acceptance", 1, "The chance of each such token after a step's first.", most=1),
        _number(
            "--acceptance-halves-at", 0, "The other sequences at which that has halved; 0 is never."
        ),
    ),
    _Topic.REPLICAS: (
        _option(
            "--replicas", "N", "Servers behind the one address.", type=_ENGINE_COUNT, default=1
        ),
        _option(
            "--balance",
            "request|connection",
            "What they take in turn.",
            type=_BALANCE,
            default="request",
        ),
        _option(
            "--ranks", "N", "Data-parallel ranks in each server.", type=_ENGINE_COUNT, default=1
        ),
    ),
    _Topic.LOGS: (
        _files("--truth-log", "FILE", "Log what each step really generated, as JSON lines."),
        _files(
            "--send-log", "FILE", "Log when each request came and each chunk left, as JSON lines."
        ),
    ),
}


def simulator_flags() -> list[click.Parameter]:
    return [flag(topic=topic) for topic, flags in _FLAGS.items() for flag in flags]
