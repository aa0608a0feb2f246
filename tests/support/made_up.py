"""Runs of made-up cells, for tests of what reports say."""

from pathlib import Path

import llmload
from llmload.model.cell import Finding, Place
from llmload.model.info import Grid
from llmload.store.run import info_of
from llmload.store.writer import RunWriter
from msgspec.structs import replace

from support import TESTS

STORED = TESTS / "fixtures/format-2/sweep"
STORED_INFO = info_of(llmload.load(STORED))


def made(phase="decode", streams=2, context=512, **figures):
    place = Place(phase, None if phase == "load" else context, streams)
    usual = {"total_tok_s": 294.0, "ttft_ms": 20.0, "itl_ms": 10.0, "per_request_tok_s": 100.0}
    return replace(place.cell("valid"), **usual | figures)


def suspect(cell, code, message="Evidence. Remedy."):
    return replace(cell, status="suspect", findings=[Finding(code, message)], suspect_for=[code])


def stored(*cells, name="run", **info):
    """A simulated server's run. It is a sweep of its cells' grid, unless they are loads."""
    decode = [cell for cell in cells if cell.phase == "decode"]
    grid = Grid(
        sorted({cell.context for cell in decode}),
        [cell.context for cell in cells if cell.phase == "prefill"],
        sorted({cell.concurrency for cell in decode}),
        max_tokens=64,
    )
    usual = {"plan": None if cells[0].phase == "load" else grid, "settings": {}, "method": None}
    with RunWriter.create(Path(name), replace(STORED_INFO, **usual | info)) as writer:
        writer.put(*cells)
    return llmload.load(name)


def full_matrix(contexts=6, levels=8, speed=100.0):
    """Totals rise with the streams, and fall by a tenth in each row."""
    return [
        made(streams=2**level, context=8192 << row, total_tok_s=speed * 1.5**level * 0.9**row)
        for row in range(contexts)
        for level in range(levels)
    ]
