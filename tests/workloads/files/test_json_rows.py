"""JSON in every layout, with blocks that end anywhere."""

import io
import json

import pytest
from llmload.base.errors import UsageError
from llmload.workloads.files.json_rows import BLOCK_CHARS, JsonRows
from llmload.workloads.files.padding import Padding

RECORDS = [
    {"a": '}, {"a": 1}\n# ] \\', "b": [{"a": {}}, {"a": None}]},
    {"a": [float("nan"), float("inf"), float("-inf"), 1.0, 0.1, 2**64, True]},
    {"a": "\ud800x \udc00 \ud800A 😀 NaN"},
    {},
    {"b": "é"},
]
TEXTS = [json.dumps(record) for record in RECORDS]
LAYOUTS = {
    "lines": "\n".join(TEXTS),
    "array": json.dumps(RECORDS),
    "pretty array": json.dumps(RECORDS, indent=2),
    "pretty objects": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "one line": "".join(TEXTS),
    "no commas": "[" + " ".join(TEXTS) + "]",
    "spare commas": "[" + ",,\n".join(TEXTS) + ",]",
    "several arrays": "".join(f"[{text}]" for text in TEXTS),
    "comments": ' // {"a": 0} [\n# }\n'.join(TEXTS) + "\n# end",
    "fence": "```json\n" + "\n".join(TEXTS) + "\n```",
    "joined files": "\x1a\ufeff".join(TEXTS),
}


@pytest.fixture(params=[1, 2, 3, 7, 50, BLOCK_CHARS])
def any_block_size(request, monkeypatch):
    monkeypatch.setattr("llmload.workloads.files.json_rows.BLOCK_CHARS", request.param)


def rows_of(file):
    return JsonRows(file, "file", Padding("file"))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_values(layout, any_block_size):
    values = [row.values for row in rows_of(io.StringIO(LAYOUTS[layout]))]
    assert repr(values) == repr(RECORDS)


def test_each_row_has_the_line_where_it_starts(any_block_size):
    text = '# title\n[\n{"a":\n1},\n\n{"a": 2}, {"a": 3}\n{"a": 4}]'
    assert [row.place.line for row in rows_of(io.StringIO(text))] == [3, 6, 6, 7]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[{"a": 1},\n{"a": 2,},\n{"a": 3}]', "line 2: this is not valid JSON"),
        ('[{"a": 1}, {"a": 2}, {"a" 3}]', "line 1, row 3: this is not valid JSON"),
        ('{"a": 1}\n{"a": "cut', "line 2: this is not valid JSON"),
        ('{"a": 1}\n"text"\n', "line 2: this is not a JSON object"),
        ('{"a":\n1} x {"a": 2}', "line 2: .*not a JSON object"),
        ('{"a": ' + "[" * 200_000, "line 1: .*too deep"),
        ('{"a": ' + "9" * 9999 + "}", "line 1: .*too large"),
    ],
    ids=["comma", "one line", "cut", "text", "stray", "deep", "long number"],
)
def test_an_error_names_its_place(text, words, any_block_size):
    with pytest.raises(UsageError, match=words):
        list(rows_of(io.StringIO(text)))


def test_an_array_on_one_line_is_not_read_ahead():
    file = io.StringIO(json.dumps([{"a": "x" * 999}] * 3000))
    read_chars = 0
    for row in rows_of(file):
        read_chars += row.chars
        assert file.tell() < read_chars + 2 * BLOCK_CHARS


def test_a_long_prompt_of_code_is_read_whole():
    record = {"a": 'if (a) { b("\\") } // c\n' * 200_000}
    assert [row.values for row in rows_of(io.StringIO(json.dumps(record)))] == [record]
