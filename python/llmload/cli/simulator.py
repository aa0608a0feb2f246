"""`llmload sim`. Its flags go to the Rust simulator by their names."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from llmload.base import limits, units
from llmload.base.errors import LlmloadError, UsageError
from llmload.cli.faults import fault_list, read_faults

_Decorator = Callable[[Any], Any]
_LARGEST_SIZE = 2**40
_ENGINE_COUNT = click.IntRange(1, 64)
_DIMENSIONS = click.IntRange(1, 65_536)
_BALANCE = click.Choice(["request", "connection"])


def _option(flag: str, metavar: str, meaning: str, **more: Any) -> _Decorator:
    return click.option(flag, metavar=metavar, help=meaning, show_default=True, **more)


def _number(flag: str, default: float | None, meaning: str, most: float = 1e12) -> _Decorator:
    return _option(flag, "X", meaning, type=click.FloatRange(0, most), default=default)


def _size(flag: str, default: int | None, meaning: str, least: int = 1) -> _Decorator:
    def read(context: click.Context, parameter: click.Parameter, text: str | None) -> int | None:
        try:
            return None if text is None else units.size(text, least, _LARGEST_SIZE)
        except ValueError as error:
            raise UsageError(f"{flag}: {error}.") from None

    return _option(flag, "N", meaning, type=str, default=default, callback=read)


@click.command(epilog=fault_list())
@_option("--host", "IP", "The IPv4 address to listen on.", default="127.0.0.1")
@_option("--port", "N", "0 picks a free one.", type=click.IntRange(0, 65535), default=8000)
@_option("--model", "NAME", "The model's name.", default="simulated-model")
@_option("--api-key", "KEY", "Require this key under /v1.")
@_size("--context-limit", 262_144, "The longest prompt and reply.")
@_option("--dimensions", "N", "Numbers in an embedding.", type=_DIMENSIONS, default=1024)
@_size("--kv-tokens", 1_676_832, "The KV capacity.")
@_size("--block-size", 16, "Tokens in a KV block.")
@_size("--max-seqs", 65_536, "Sequences that run at once; more wait.")
@_size("--batch-tokens", 16_384, "Prompt tokens computed in a step.")
@_option("--prefix-cache/--no-prefix-cache", "", "Reuse cached prompts.", default=True)
@_number("--step-ms", 8.0, "A decode step's fixed time.")
@_number("--step-ms-per-seq", 0.38, "More for each sequence in it.")
@_number("--step-ms-per-ktoken", 0.018, "More for each 1,024 tokens of their contexts.")
@_number("--prefill-tok-s", 15_000, "Prefill speed at the start of a prompt; 0 is instant.")
@_number("--prefill-halves-at", 80_000, "The position at which that has halved; 0 is never.")
@_number("--first-token-ms", 0, "A fixed wait before each prefill.")
@_number("--pace", None, "Instead: a token every X ms, and instant prefill; 0 is unpaced.", 1e9)
@_size("--tokens-per-step", 1, "Tokens in a step and a chunk, as in speculative decoding.")
@_number("--acceptance", 1, "The chance of each such token after a step's first.", most=1)
@_number("--acceptance-halves-at", 0, "The other sequences at which that has halved; 0 is never.")
@_number("--noise", 0, "The spread of step times, as a share of their mean.", most=2)
@_number("--noise-correlation", 0, "How alike one step's noise is to the last.", most=0.9999)
@_size("--seed", 0, "The seed of the noise.", least=0)
@_option("--replicas", "N", "Servers behind the one address.", type=_ENGINE_COUNT, default=1)
@_option(
    "--balance", "request|connection", "What they take in turn.", type=_BALANCE, default="request"
)
@_option("--ranks", "N", "Data-parallel ranks in each server.", type=_ENGINE_COUNT, default=1)
@_option("--fault", "NAME[=VALUE]", "Misbehave; see below. Repeatable.", multiple=True)
@_size("--fault-after", 0, "Spare this many generation requests first.", least=0)
@_size("--fault-every", 1, "Then strike every N-th.")
@_size("--fault-count", None, "At most this many.")
@_option("--habit", "NAME[=VALUE]", "A fault that spares no request. Repeatable.", multiple=True)
@_size("--freeze-at-step", 200, "The decode step at which the fault `freeze` strikes.")
@_option("--truth-log", "FILE", "Log what each step really generated, as JSON lines.")
@_option("--send-log", "FILE", "Log when each request came and each chunk left, as JSON lines.")
@_option("--tls", "CERT KEY", "Serve HTTPS with these PEM files.", nargs=2, type=Path)
@click.option("--until-stdin-closes", is_flag=True, hidden=True)
def sim(
    pace: float | None,
    fault: tuple[str, ...],
    habit: tuple[str, ...],
    tls: tuple[Path, Path] | None,
    until_stdin_closes: bool,
    **config: object,
) -> None:
    """Run a simulated vLLM-style server. Its speeds are settings."""
    from llmload._core import start_simulator

    config["habits"] = read_faults("--habit", habit)
    config["faults"] = read_faults("--fault", habit + fault)
    if pace is not None:
        config.update(step_ms=pace, step_ms_per_seq=0, step_ms_per_ktoken=0, prefill_tok_s=0)
    limits.allow_open_files()
    try:
        config["tls"] = [path.read_text(errors="replace") for path in tls] if tls else None
        port, *replica_ports = start_simulator(json.dumps(config))
    except (OSError, ValueError) as error:
        raise LlmloadError(
            f"The simulator cannot start: {error}. Check --host, --port and any files given."
        ) from None
    origin = f"{'https' if tls else 'http'}://{config['host']}"
    for number, replica_port in enumerate(replica_ports, 1):
        click.echo(f"Replica {number} at {origin}:{replica_port}")
    click.echo(f"Simulated server at {origin}:{port}")
    if until_stdin_closes:
        sys.stdin.read()
        return
    while True:
        time.sleep(3600)
