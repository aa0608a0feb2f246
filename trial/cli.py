"""The trial's flags, and its pool of workers."""

import os
import sys
import tarfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from tqdm import tqdm

from trial import stored
from trial.draw import Draw
from trial.drawing import make_draw
from trial.running import run_draw
from trial.scoring import Score, score_folder
from trial.summary import Summary, what_went_wrong

DRAWS = 300
#: A draw mostly waits for tokens. More than this many on a core would delay them.
_JOBS_ON_A_CORE = 3
_MOST_JOBS = 24
_CORES = os.cpu_count() or 1


def _run_and_score(draw: Draw, root: Path) -> Score:
    folder = root / f"{draw.index:04}"
    run_draw(draw, folder)
    return score_folder(folder)


def _gather(tasks: Sequence[Callable[[], Score]], jobs: int, with_intervals: bool) -> list[Score]:
    scores = []
    pool = ProcessPoolExecutor(min(jobs, len(tasks)), get_context("spawn"))
    try:
        done = as_completed([pool.submit(task) for task in tasks])
        for future in tqdm(done, total=len(tasks), unit="draw", leave=False, disable=None):
            scores.append(future.result())
            if text := what_went_wrong(scores[-1], with_intervals=with_intervals):
                tqdm.write(text)
                sys.stdout.flush()
    finally:
        pool.shutdown(cancel_futures=True)
    return scores


def _kept_folders(kept: Path, scratch: Path, only: Sequence[int]) -> list[Path]:
    root = kept
    if kept.is_file() and tarfile.is_tarfile(kept):
        stored.unpack(kept, scratch)
        root = scratch
    folders = [one for one in stored.draw_folders(root) if not only or int(one.name) in only]
    if not folders:
        raise click.UsageError(f"{kept} holds no such draw. Give a folder that --keep made.")
    return folders


@click.command()
@click.option("--seed", type=click.IntRange(0), default=0, help="Picks the draws.  [default: 0]")
@click.option("--draws", type=click.IntRange(1), help=f"How many.  [default: {DRAWS}]")
@click.option("--only", type=click.IntRange(0), multiple=True, help="This draw alone. Repeatable.")
@click.option("--jobs", type=click.IntRange(1), help="Draws at once.  [default: 3 for each core]")
@click.option("--keep", type=Path, metavar="DIR", help="Keep each run directory and truth log.")
@click.option(
    "--rejudge",
    type=click.Path(exists=True, path_type=Path),
    help="Score kept draws, or a stored set, with today's judge and no server.",
)
@click.option("--misses", is_flag=True, help="Also print each interval that misses.")
@click.option("--short", is_flag=True, help="Fewer and shorter cells, as in the stored set.")
@click.option("--record", is_flag=True, help="Store short draws in tests/trial, for the tests.")
def main(
    seed: int,
    draws: int | None,
    only: tuple[int, ...],
    jobs: int | None,
    keep: Path | None,
    rejudge: Path | None,
    misses: bool,
    short: bool,
    record: bool,
) -> None:
    """Measures drawn deployments of the simulator, and holds llmload's cells to their truth."""
    if rejudge and (keep or record):
        raise click.UsageError("--rejudge runs nothing new. Leave out --keep and --record.")
    if keep and keep.exists() and (keep.is_file() or any(keep.iterdir())):
        raise click.UsageError(f"--keep {keep} is not empty. Give a new folder.")
    with TemporaryDirectory(prefix="llmload-trial-") as scratch:
        root = keep.resolve() if keep else Path(scratch)
        if rejudge:
            folders = _kept_folders(rejudge, root, only)
            tasks = [partial(score_folder, folder, rejudge=True) for folder in folders]
            jobs = jobs or _CORES
        else:
            indexes = sorted({*only}) or range(draws or (stored.STORED_DRAWS if record else DRAWS))
            drawn = [make_draw(seed, index, short=short or record) for index in indexes]
            tasks = [partial(_run_and_score, draw, root) for draw in drawn]
            jobs = jobs or min(_JOBS_ON_A_CORE * _CORES, _MOST_JOBS)
        summary = Summary(_gather(tasks, jobs, with_intervals=misses or bool(only)))
        print(summary.text())
        if record:
            stored.pack(root, stored.STORED_SET)
            print(f"\nStored in {stored.STORED_SET}: {stored.STORED_SET.stat().st_size:,} bytes.")
    sys.exit(0 if summary.passes else 1)
