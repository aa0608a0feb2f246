"""`llmload sim`."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import click

from llmload.cli.options import Decorator, option, switch
from llmload.errors import LlmloadError, UsageError

#: Each fault's default value, if it takes one, and what it does.
FAULTS: dict[str, tuple[int | str | None, str]] = {
    "pings": (None, "comment lines between events"),
    "no-space": (None, "no space after data:"),
    "crlf": (None, "CRLF line ends"),
    "cr": (None, "CR line ends"),
    "empty-chunks": (None, "chunks with null or empty choices, content and usage"),
    "long-line": (2_000_000, "one line of this many bytes"),
    "text-plain": (None, "the stream is labelled text/plain"),
    "early-role": (None, "the role chunk comes before the prefill"),
    "reasoning": (1_000_000, "this many tokens come as reasoning"),
    "reasoning-content": (1_000_000, "the same, as reasoning_content"),
    "tool-calls": (None, "all tokens come as a tool call"),
    "no-usage": (None, "no token counts"),
    "final-usage": (None, "a count only at the end"),
    "no-done": (None, "no [DONE]"),
    "status": (503, "refuses with this HTTP status"),
    "json-body": (None, "one JSON body in place of a stream"),
    "html": (None, "an HTML page in place of a stream"),
    "empty-body": (None, "200 and nothing else"),
    "stream-error": (3, "an error object after this many tokens"),
    "cut": (2, "ends after this many tokens, with no finish_reason"),
    "hang": (0, "sends nothing more after this many tokens"),
    "die": (None, "the process exits"),
    "endless-line": (None, "a line that never ends"),
    "reject-field": ("ignore_eos", "answers 400 to a request with this field"),
    "silent": (20, "sends no chunk after this many tokens, but goes on generating"),
    "parser": (20, "the same on chat only, and return_token_ids cures it"),
    "buffer": (50, "holds tokens back and sends this many at once"),
    "early-stop": (20, "stops after this many tokens, whatever was asked"),
    "looping": (None, "repeats one token"),
    "truncate": (1024, "cuts prompts to this many tokens"),
    "always-cached": (None, "reports every prompt as cached"),
    "slow": (1000, "waits this many ms before the prefill"),
    "foreign": (1, "also runs this many requests of someone else's"),
    "endless-metrics": (None, "/metrics never ends"),
    "generic": (None, "no /metrics, /tokenize or limits: an unknown server"),
    "second-model": (None, "lists two models"),
}
_FAULT_LIST = "\b\nFaults, with their default values:\n" + "\n".join(
    f"  {name + ('' if value is None else f'={value}'):27}{meaning}" for name, (value, meaning) in FAULTS.items()
)


def _read_faults(given: tuple[str, ...]) -> dict[str, Any]:
    faults: dict[str, Any] = {}
    for name, _, value in (fault.partition("=") for fault in given):
        if name not in FAULTS:
            raise UsageError(f"--fault: there is no {name!r}. `llmload sim --help` lists them.")
        default = FAULTS[name][0]
        if value and (default is None or (isinstance(default, int) and not (value.isdecimal() and len(value) < 10))):
            raise UsageError(f"--fault {name} takes {'no value' if default is None else 'a whole number'}.")
        faults[name] = True if default is None else type(default)(value or default)
    if not 200 <= faults.get("status", 200) <= 599:
        raise UsageError("--fault status takes an HTTP status, from 200 to 599.")
    return faults


def _number(name: str, default: float, meaning: str, most: float = 1e12) -> Decorator:
    return option(name, "X", meaning, type=click.FloatRange(0, most), default=default, show_default=True)


def _size(name: str, default: int | None, meaning: str, least: int = 1) -> Decorator:
    def read(_: click.Context, parameter: click.Parameter, value: Any) -> int | None:
        from llmload import units
        from llmload.settings import read_flag

        if value is None:
            return None
        return int(read_flag(str(parameter.name), lambda text: units.size(text, least, 2**40), value))

    return option(name, "N", meaning, type=str, default=default, show_default=True, callback=read)


@click.command(epilog=_FAULT_LIST)
@option("--port", "N", "0 picks a free one.", type=click.IntRange(0, 65535), default=8000, show_default=True)
@option("--model", "NAME", "The model's name.", default="simulated-model", show_default=True)
@option("--api-key", "KEY", "Require this key under /v1.")
@_size("--context-limit", 262_144, "The longest prompt and reply.")
@_size("--kv-tokens", 1_676_832, "The KV capacity.")
@_size("--block-size", 16, "Tokens in a KV block.")
@_size("--max-seqs", 65_536, "Sequences that run at once; more wait.")
@_size("--batch-tokens", 16_384, "Prompt tokens computed in a step.")
@click.option("--prefix-cache/--no-prefix-cache", default=True, help="Reuse cached prompts.  [default: on]")
@_number("--step-ms", 8.0, "A decode step's fixed time.")
@_number("--step-ms-per-seq", 0.38, "More for each sequence in it.")
@_number("--step-ms-per-ktoken", 0.018, "More for each 1,024 tokens of their contexts.")
@_number("--prefill-tok-s", 15_000, "Prefill speed at the start of a prompt; 0 is instant.")
@_number("--prefill-halves-at", 80_000, "The position at which that has halved; 0 is never.")
@_number("--first-token-ms", 0, "A fixed wait before each prefill.")
@option(
    "--pace",
    "MS",
    "Instead: a token every MS for every stream, and instant prefill; 0 is unpaced.",
    type=click.FloatRange(0, 1e9),
)
@_size("--tokens-per-step", 1, "Tokens in a step and a chunk, as in speculative decoding.")
@_number("--noise", 0, "The spread of step times, as a share of their mean.", 2)
@_number("--noise-correlation", 0, "How alike one step's noise is to the last.", 0.9999)
@_size("--seed", 0, "The seed of the noise.", 0)
@option("--fault faults", "NAME[=VALUE]", "Misbehave; see below. Repeatable.", multiple=True)
@_size("--fault-after", 0, "Spare this many generation requests first.", 0)
@_size("--fault-every", 1, "Then strike every N-th.")
@_size("--fault-count", None, "At most this many.")
@option("--send-log", "FILE", "Log when each request came and each chunk left, as JSON lines.")
@option("--tls", "CERT KEY", "Serve HTTPS with these PEM files.", nargs=2, type=click.Path(path_type=Path))
@switch("--until-stdin-closes", "", hidden=True)
def sim(until_stdin_closes: bool, pace: float | None, **config: Any) -> None:
    """Run a simulated vLLM-style server on loopback. Its speeds are settings."""
    from llmload import _core, limits

    config["faults"] = _read_faults(config["faults"])
    if pace is not None:
        config |= {"step_ms": pace, "step_ms_per_seq": 0, "step_ms_per_ktoken": 0, "prefill_tok_s": 0}
    limits.allow_open_files()
    try:
        config["tls"] = config["tls"] and [path.read_text(errors="replace") for path in config["tls"]]
        port = _core.start_simulator(json.dumps(config))
    except (OSError, ValueError) as error:
        raise LlmloadError(f"The simulator cannot start: {error}. Check --port and any files given.") from None
    click.echo(f"Simulated server at {'https' if config['tls'] else 'http'}://127.0.0.1:{port}")
    if until_stdin_closes:
        sys.stdin.read()
    while not until_stdin_closes:
        time.sleep(3600)
