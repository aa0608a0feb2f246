"""The figures and verdicts of 44b91ad, on the records that it stored."""

import json

import llmload
import pytest
from llmload.analysis.decode import analyse_decode
from llmload.analysis.evidence import ClientUse, Setup
from llmload.analysis.load import Loop, analyse_load
from llmload.analysis.objectives import Objective
from llmload.analysis.prefill import analyse_prefill
from llmload.store.run import cell_records
from support import TESTS, cells

PINNED = sorted((TESTS / "fixtures" / "pinned").iterdir())


@pytest.mark.parametrize("folder", PINNED, ids=lambda folder: folder.name)
def test_stored_records_give_the_stored_cells(folder):
    run = llmload.load(folder)
    in_memory = json.loads((folder / "in-memory.json").read_text())
    for cell in cells(run):
        known = in_memory[cell["cell_id"]]
        records, setup = cell_records(folder, cell["cell_id"]), Setup(**known["setup"])
        samples = [one for one in run.server.to_pylist() if one["cell_id"] == cell["cell_id"]]
        client = known.get("client") and ClientUse(**known["client"])
        if cell["phase"] == "prefill":
            numbers = sorted({one["round"] for one in samples})
            again = analyse_prefill(records, [[one for one in samples if one["round"] == n] for n in numbers], setup)
        elif cell["phase"] == "decode":
            window = known["window"] and tuple(known["window"])
            given = cell["concurrency"], window, setup, client, known["cold_ttft_s"]
            again = analyse_decode(records, samples, *given, stopped_at=known["stopped_at"])
        else:
            objectives = [*map(Objective.parse, run.info["settings"]["slo"])]
            loop = Loop(known["start_ns"], cell["concurrency"], objectives)
            again = analyse_load(records, samples, loop, setup, client)
        assert again == {name: cell[name] for name in again}
