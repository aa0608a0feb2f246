"""A file may hold only so much that gives nothing to send."""

import gzip
from pathlib import Path

import pytest
from llmload.base.errors import UsageError
from llmload.workloads.files import padding
from llmload.workloads.files.datasets import Dataset
from llmload.workloads.files.traces import Trace

PROMPT = '{"prompt": "a"}\n'
CSV = "id,prompt\n1,a\n"
MOONCAKE = '{"timestamp": 1, "input_length": 2, "output_length": 3}\n'
BURSTGPT = "Timestamp,Request tokens,Response tokens\n"
REFUSAL = r"line \d+.*passes the limit of [\d,]+ .*Remove them"


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(padding, "MAX_BLANK_LINES", 1000)
    monkeypatch.setattr(padding, "MAX_EMPTY_ROWS", 100)
    monkeypatch.setattr(padding, "MAX_PADDING_CHARS", 20_000)


def saved(text):
    path = Path("file")
    path.write_text(text)
    return path


def dataset(text):
    return list(Dataset(saved(text), 1))


def trace(text):
    return list(Trace(saved(text), None))


def test_a_small_gzip_of_600_million_blank_lines_is_refused():
    path = Path("file")
    path.write_bytes(gzip.compress(PROMPT.encode() * 3) + gzip.compress(b"\n" * 10**6) * 600)
    with pytest.raises(UsageError, match="limit of 1,500,000 blank lines"):
        list(Dataset(path, 1))


@pytest.mark.parametrize(("read", "row"), [(dataset, PROMPT), (trace, MOONCAKE)])
@pytest.mark.parametrize("filler", ["\n", " ", "# note\n"])
@pytest.mark.parametrize("layout", ["{filler}{row}", "{row}{filler}", "[{row},{filler}{row}]"])
def test_json_padding_is_refused_wherever_it_is(small_limits, read, row, filler, layout):
    with pytest.raises(UsageError, match=REFUSAL):
        read(layout.format(row=row, filler=filler * 100_000))


@pytest.mark.parametrize(
    ("read", "opening", "filler"),
    [
        (dataset, PROMPT, ","),
        (dataset, PROMPT, '{"prompt": ""}\n'),
        (dataset, PROMPT, '{"conversations": []},'),
        (dataset, CSV, "\n"),
        (dataset, CSV, ",,\n"),
        (dataset, CSV, "2,\n"),
        (dataset, CSV, "id,prompt\n"),
        (dataset, CSV + '2,"', "\n"),
        (dataset, CSV + "2,b", ","),
        (trace, BURSTGPT, ",,\n"),
        (trace, BURSTGPT, BURSTGPT),
    ],
)
def test_endless_filler_is_refused(small_limits, read, opening, filler):
    with pytest.raises(UsageError, match=REFUSAL):
        read(opening + filler * 30_000)


@pytest.mark.parametrize(
    "run",
    ["\n" * 900, " " * 19_000, '{"prompt": ""}\n' * 90, '{"prompt": "' + " " * 19_000 + '"}'],
    ids=["lines", "spaces", "empty rows", "long empty row"],
)
def test_runs_just_under_a_limit_add_up(small_limits, run):
    assert dataset(PROMPT + run)
    with pytest.raises(UsageError, match=REFUSAL):
        dataset((PROMPT + run) * 3)


def test_a_long_file_may_have_padding_in_every_row(small_limits):
    assert len(dataset((PROMPT + '\n\n# note\n{"prompt": ""}\n') * 2000)) == 4000
    assert len(trace((BURSTGPT + "1,2,3\n\n,,\n") * 2000)) == 2000


def test_a_whole_spreadsheet_of_empty_rows_opens():
    assert len(dataset(CSV + ",,\n" * 2**20)) == 1
