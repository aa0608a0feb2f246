"""Usage: make bench [ARGS="paced timing --aiperf"]"""

import compileall
from pathlib import Path

import click
import llmload
from llmload.base import limits

from benches import durability, exactness, peers, scale
from benches.harness import CLIENT_CORE, SERVER_CORE

_ALL = (
    peers.paced,
    peers.unpaced,
    exactness.timing,
    exactness.figures,
    scale.streams,
    scale.length,
    scale.start,
    scale.rate,
    scale.trace,
    scale.overhead,
    durability.killed,
)
BENCHMARKS = {benchmark.__name__: benchmark for benchmark in _ALL}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--aiperf", is_flag=True, help="Install AIPerf, and add it to the paced benchmark.")
def main(names: tuple[str, ...], aiperf: bool) -> None:
    """Runs the named benchmarks, or all of them. Linux only."""
    limits.allow_open_files()
    # As pip does on installing; an editable install may have no bytecode.
    compileall.compile_dir(Path(llmload.__file__).parent, quiet=1)
    if aiperf:
        peers.include_aiperf()
    print(f"Client on core {CLIENT_CORE}, simulator on core {SERVER_CORE}.")
    for name in names or BENCHMARKS:
        print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
        BENCHMARKS[name]()


main()
