import json
from pathlib import Path

import pytest
from llmload.model.cell import Place
from llmload.model.info import CapacityInfo, EngineInfo, Grid, Hardware, ModelInfo, RunInfo
from llmload.store.writer import RunWriter
from support import cli, column


def cell(concurrency, total, margin=0.005, status="valid"):
    made = Place("decode", 8192, concurrency).cell(status)
    if total:
        made.set_total(total, margin)
    return made


def stored(name, *cells, version="1", command="serve m --tp 1", max_tokens=4096):
    info = RunInfo(
        hardware=Hardware(),
        engine=EngineInfo(version=version),
        model=ModelInfo(),
        capacity=CapacityInfo(),
        settings={},
        launch_command=command,
        plan=Grid(max_tokens=max_tokens),
    )
    with RunWriter.create(Path(name), info) as writer:
        writer.put(*cells)
    return name


def gate(*runs):
    return cli("compare", *runs, "--fail-on-regression", "5%")


@pytest.mark.parametrize(
    ("after", "code"),
    [
        ([cell(1, 100), cell(2, 230)], 0),
        ([cell(1, 96), cell(2, 200)], 0),
        ([cell(1, 90, margin=0.2), cell(2, 200)], 0),
        ([cell(1, 90), cell(2, 200)], 1),
        ([cell(1, 100), cell(2, 200, status="suspect")], 1),
        ([cell(1, 100), cell(2, None, status="over_capacity")], 1),
        ([cell(1, 100)], 1),
    ],
)
def test_the_gate_needs_a_slowdown_beyond_it_and_the_noise_or_a_lost_cell(after, code):
    assert gate(stored("a", cell(1, 100), cell(2, 200)), stored("b", *after)).returncode == code


def test_nothing_to_compare_never_passes():
    done = gate(stored("a", cell(1, 100, status="suspect")), stored("b", cell(1, 100)))
    assert done.returncode == 1
    assert "nothing to compare" in done.stderr
    assert gate(stored("c"), stored("d")).returncode == 1


@pytest.fixture
def three_runs():
    unlike = {"version": "2", "command": "serve m --tp=2 --eager", "max_tokens": 512}
    return [
        stored("a", cell(1, 100), cell(2, 200)),
        stored("same", cell(1, 100), cell(2, 200)),
        stored("b", cell(1, 120), cell(2, 201), **unlike),
    ]


@pytest.mark.parametrize("form", ["text", "md", "html"])
def test_differences_and_changes_show_in_every_format(three_runs, form):
    report = cli("compare", *three_runs, "--format", form).stdout
    for part in ("20.0%", "faster", "noise", "Launch --tp", "unlike methods (max output)"):
        assert part in report


def test_differences_and_changes_are_data_in_json(three_runs):
    same, changed = json.loads(cli("compare", *three_runs, "--format", "json").stdout)[
        "comparisons"
    ]
    assert same["differences"] == []
    assert same["warnings"] == []
    assert {one["name"]: one["b"] for one in changed["differences"]} == {
        "Version": "2",
        "Launch --tp": "2",
        "Launch --eager": "set",
        "Max output": "512 tokens",
    }
    assert column(changed["cells"], "verdict") == ["faster", "same"]
