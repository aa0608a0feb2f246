"""Text fits its width, and loses nothing in doing so."""

import random
import subprocess

import pytest
from llmload.reports.document import Table
from llmload.reports.formats import render
from llmload.reports.text.folding import folded_command
from llmload.reports.text.tables import table_lines
from llmload.store.run import info_of
from msgspec.structs import replace
from rich.cells import cell_len
from support import TESTS, cli
from support.made_up import STORED_INFO, full_matrix, stored, suspect

LONG_COMMAND = "vllm serve " + " ".join(f"--flag-{number} value" for number in range(30))


def widest(text):
    return max(map(cell_len, text.splitlines()))


@pytest.mark.parametrize("columns", [60, 80, 132])
def test_long_names_and_wide_characters_fit(columns, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(columns))
    cells = full_matrix(levels=12)
    cells[3] = suspect(cells[3], "request_errors", "http://" + "x" * 300)
    run = stored(
        *cells,
        model=replace(STORED_INFO.model, name="通义千问" * 40, title=None),
        meta={"k" * 90: "v"},
        launch_command=LONG_COMMAND,
    )
    text = render(run, "text")
    assert widest(text) <= columns
    assert text.count("通") == 2 * info_of(run).model.name.count("通")
    assert all(f"{cell.total_tok_s:,.1f}" in text for cell in cells)


def test_a_wide_terminal_gets_whole_tables(monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    assert render(stored(*full_matrix()), "text").count("Phase") == 1


def test_a_pipe_gets_80_columns_and_commands_on_one_line():
    stored(*full_matrix(), launch_command=LONG_COMMAND)
    text = cli("report", "run").stdout
    assert LONG_COMMAND in text
    assert widest(text.replace(LONG_COMMAND, "")) <= 80
    assert widest(cli("report", "run", env={"COLUMNS": "80"}).stdout) <= 80


def test_a_tuning_and_a_comparison_fit():
    sweep = TESTS / "fixtures/format-2/sweep"
    for words in (["report", TESTS / "fixtures/tuning-format-1"], ["compare", sweep, sweep]):
        assert 40 < widest(cli(*words, env={"COLUMNS": "80"}).stdout) <= 80


@pytest.mark.parametrize("seed", range(20))
def test_any_table_fits_and_keeps_each_figure_whole(seed):
    draw = random.Random(seed)
    count = draw.randint(1, 16)
    words = tuple(index for index in range(count) if draw.random() < 0.4)

    def text(column):
        if column in words:
            return " ".join("w" * draw.randint(1, 50) for _ in range(draw.randint(1, 4)))
        return f"{draw.uniform(0, 1e6):,.1f}"

    rows = [[text(column) for column in range(count)] for _ in range(4)]
    headers = ["h" * draw.randint(1, 30) for _ in range(count)]
    drawn = "\n".join(table_lines(Table(headers, rows, words, draw.randint(1, count)), 80))
    assert widest(drawn) <= 80
    assert all(value in drawn for row in rows for value in row if "w" not in value)
    assert drawn.count("w") >= sum(value.count("w") for row in rows for value in row)


@pytest.mark.parametrize(
    "arguments",
    [
        LONG_COMMAND,
        "'{" + '"key": "a  b\\n", ' * 20 + "}' last",
        '"$HOME/' + 'long \\" path/' * 20 + '"',
        "/" + "模型/" * 60,
        "'" + "it'\"'\"'s " * 30 + "'",
    ],
)
def test_a_shell_reads_a_folded_command_as_it_was(arguments):
    def words(command):
        return subprocess.run(["sh", "-c", command], capture_output=True, check=True).stdout

    command = f"printf '[%s]' {arguments}"
    folded = "\n".join(folded_command(command, 80, "  "))
    assert widest(folded) <= 80
    assert words(folded) == words(command)
