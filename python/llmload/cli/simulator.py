"""`llmload sim`. Its flags go to the Rust simulator by their names."""

import json
import sys
import time
from pathlib import Path

import click

from llmload.base import limits
from llmload.base.errors import LlmloadError
from llmload.cli.faults import fault_lists, read_faults
from llmload.cli.help import Command
from llmload.cli.simulator_flags import simulator_flags


@click.command(cls=Command, params=simulator_flags(), appendix=fault_lists())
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
        config["tls"] = [path.read_text("utf-8", "replace") for path in tls] if tls else None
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
