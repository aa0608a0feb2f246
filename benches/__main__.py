"""Usage: make bench [ARGS="paced timing --rounds 7"]"""

import compileall
import os
from collections.abc import Callable
from pathlib import Path

import click
import llmload
from llmload.base import limits

from benches import (
    apis,
    cluster,
    durability,
    exactness,
    growth,
    live,
    peers,
    scale,
    server_time,
    tuning,
    users,
)
from benches.harness import CLIENT_CORE, SERVER_CORE
from benches.options import Options

_BESIDE_PEERS = (peers.requests, peers.prompts, peers.paced, peers.unpaced, peers.launch)
#: These print the median of their rounds.
_NOISY: tuple[Callable[[Options], None], ...] = (
    *_BESIDE_PEERS,
    apis.apis,
    apis.embeddings,
    apis.images,
    growth.tenfold,
    growth.workers,
    exactness.timing,
    scale.rate,
    live.view,
)
_DEFAULT_ROUNDS = 5
#: These run once, unless rounds are asked for. Each round is then printed.
_STEADY: tuple[Callable[[], None], ...] = (
    exactness.figures,
    scale.streams,
    scale.length,
    scale.start,
    scale.trace,
    durability.killed,
    server_time.overhead,
    server_time.search,
    server_time.matrix,
    users.agents,
    users.users,
    tuning.tuning,
    cluster.machines,
    cluster.ray,
)
_NOISY_BY_NAME = {benchmark.__name__: benchmark for benchmark in _NOISY}
_STEADY_BY_NAME = {benchmark.__name__: benchmark for benchmark in _STEADY}
_NAMES = [*_NOISY_BY_NAME, *_STEADY_BY_NAME]
_GROUPS = {"peers": [benchmark.__name__ for benchmark in _BESIDE_PEERS]}
_BUILT = Path(os.environ.get("CARGO_TARGET_DIR", "target")) / "release"
_PROGRAM = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)


def _run(name: str, options: Options, repeats: int) -> None:
    if noisy := _NOISY_BY_NAME.get(name):
        print(f"\n{name}: {noisy.__doc__} (rounds: {options.rounds})", flush=True)
        noisy(options)
        return
    steady = _STEADY_BY_NAME[name]
    print(f"\n{name}: {steady.__doc__}", flush=True)
    for _ in range(repeats):
        steady()


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice([*_GROUPS, *_NAMES]))
@click.option(
    "--rounds",
    type=click.IntRange(min=1),
    show_default=f"{_DEFAULT_ROUNDS} where a median is printed, else 1",
    help="Of each benchmark.",
)
@click.option("--server", type=_PROGRAM, default=_BUILT / "bare-server", help="The bare server.")
@click.option("--reader", type=_PROGRAM, default=_BUILT / "bare-reader", help="The bare reader.")
@click.option("--aiperf", is_flag=True, help="Install AIPerf, and add it to the paced benchmark.")
def main(
    names: tuple[str, ...], rounds: int | None, server: Path, reader: Path, aiperf: bool
) -> None:
    """Runs the named benchmarks, or all of them; `peers` names the first five. Linux only."""
    options = Options(rounds or _DEFAULT_ROUNDS, server, reader, aiperf)
    limits.allow_open_files()
    # As pip does on installing; an editable install may have no bytecode.
    compileall.compile_dir(Path(llmload.__file__).parent, quiet=1)
    print(f"Client on core {CLIENT_CORE}, server on core {SERVER_CORE}.")
    for asked in names or _NAMES:
        for name in _GROUPS.get(asked, [asked]):
            _run(name, options, repeats=rounds or 1)


main()
