import json
from pathlib import Path

import llmload
import pytest
from llmload.model.cell import Place, Rate
from llmload.model.info import CapacityInfo, EngineInfo, Grid, Hardware, ModelInfo, RunInfo
from llmload.store.writer import RunWriter
from support import TESTS, cli, column


def cell(concurrency, total, margin=0.005, status="valid"):
    made = Place("decode", 8192, concurrency).cell(status)
    if total:
        made.set_total(Rate.within(total, margin))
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


def test_records_that_cannot_be_read_are_done_without():
    load = Place("load", concurrency=2).cell("valid")
    load.set_total(Rate.within(100, 0.005))
    runs = [stored(name, load) for name in "abc"]
    Path("a/requests").mkdir(exist_ok=True)
    Path("a/requests/load-2.arrow").write_text("version https://git-lfs.github.com/spec/v1\n")
    found = llmload.compare(*runs, fail_on_regression="5%")
    (warning,) = found.warnings
    assert found.outcome == "passed"
    assert "without the requests of 1 cell" in warning
    assert "load-2.arrow cannot be read" in warning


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
    for part in (
        "20.0%",
        "faster",
        "1 better, 1 same",
        "C = b",
        "Launch --tp",
        "unlike methods (max output)",
    ):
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
    assert column(changed["cells"], "outcome") == ["better", "same"]
    assert column([same, changed], "label") == ["B", "C"]


@pytest.mark.parametrize("form", ["text", "md", "html"])
def test_a_change_inside_wide_noise_is_inconclusive_and_only_strict_fails_it(form):
    runs = stored("a", cell(1, 100, margin=0.19)), stored("b", cell(1, 85, margin=0.19))
    done = gate(*runs, "--format", form)
    assert done.returncode == 0
    assert "Gate at 5%: inconclusive." in done.stdout
    assert "passed" not in done.stdout
    strict = cli("compare", *runs, "--strict")
    assert strict.returncode == 1
    assert "Inconclusive: 8K × 1 changed by -15.0%" in strict.stderr
    found = llmload.compare(*runs, fail_on_regression="5%")
    assert (found.passed, found.outcome) == (True, "inconclusive")
    assert not llmload.compare(*runs, strict=True).passed


def test_the_report_names_the_figure_that_was_compared():
    def with_context_figure(total):
        made = cell(1, total)
        made.set_at_context(Rate.within(120, 0.005))
        return made

    new = stored("new", with_context_figure(100))
    longer = gate(new, stored("longer", with_context_figure(80)))
    assert longer.returncode == 0
    assert "at context (the total at the labelled context)" in longer.stdout
    assert "total (over the whole cell)" in gate(stored("old", cell(1, 100)), new).stdout


def test_a_name_with_braces_stays_text():
    done = gate(stored("a", cell(1, 100)), stored("{b}", cell(1, 50)))
    assert "50.0% slower in {b}." in done.stderr


@pytest.mark.parametrize("form", ["text", "md", "html", "json"])
def test_two_searches_are_compared_by_their_answers(form):
    search = TESTS / "fixtures" / "pinned" / "search"
    lower = llmload.analyse(search, slo="itl.p50<15ms", out="lower")
    assert gate(lower.path, search, "--strict", "--format", form).returncode == 0
    fell = gate(search, lower.path, "--format", form)
    assert fell.returncode == 1
    assert "answer is 1 request at once in lower, against 3" in fell.stdout
