"""The shapes of a dataset's rows, in each kind of file that can hold them."""

import csv
import gzip
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from llmload.base.errors import UsageError
from llmload.workloads.files.datasets import Dataset
from llmload.workloads.files.fields import Omission


def user(text):
    return {"role": "user", "content": text}


def write_csv(path, rows, spell=json.dumps):
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(rows[0])
        for row in rows:
            writer.writerow(spell(v) if isinstance(v, list | dict) else v for v in row.values())


WRITERS = {
    "json": lambda path, rows: path.write_text(json.dumps(rows, indent=2)),
    "wrapped.json": lambda path, rows: path.write_text(json.dumps({"data": rows})),
    "jsonl": lambda path, rows: path.write_text("\n".join(map(json.dumps, rows))),
    "csv": write_csv,
    "pandas.csv": lambda path, rows: write_csv(path, rows, repr),
    "parquet": lambda path, rows: pq.write_table(pa.Table.from_pylist(rows), path),
}
#: A row, what is sent of it, and its unused fields.
ROWS = {
    "Alpaca": (
        {"instruction": "Add.", "input": "1, 2", "output": "3", "text": "Task: Add. 1, 2 is 3"},
        ["user: Add.\n\n1, 2"],
        ["output", "text"],
    ),
    "no input": ({"instruction": "Add.", "input": None}, ["user: Add."], []),
    "a number": ({"instruction": "Halve.", "input": 8}, ["user: Halve.\n\n8"], []),
    "Dolly": (
        {"instruction": "Who?", "context": "Ann did.", "response": "Ann", "Category": "qa"},
        ["user: Who?\n\nAnn did."],
        ["response", "Category"],
    ),
    "OpenOrca": (
        {"id": "1", "system_prompt": "Be brief.", "question": "Why?"},
        ["system: Be brief.", "user: Why?"],
        ["id"],
    ),
    "LLaMA-Factory": (
        {"instruction": "c", "input": "", "system": "s", "history": [["a", "b"]]},
        ["system: s", "user: a", "assistant: b", "user: c"],
        [],
    ),
    "SQuAD": ({"question": "Who?", "context": "Ann did."}, ["user: Ann did.\n\nWho?"], []),
    "MMLU": (
        {"question": "Which?", "choices": ["x", "y"], "answer": 1},
        ["user: Which?\n\nA. x\nB. y"],
        ["answer"],
    ),
    "ARC": (
        {"question": "Which?", "choices": {"text": ["x", "y"], "label": ["A", "B"]}},
        ["user: Which?\n\nA. x\nB. y"],
        [],
    ),
    "choice columns": ({"question": "Q", "A": "x", "B": 0}, ["user: Q\n\nA. x\nB. 0"], []),
    "only the names of parts": (
        {"prompt": "p", "context": 4096, "options": {"seed": 1}, "a": "x", "b": "y"},
        ["user: p"],
        ["context", "options", "a", "b"],
    ),
    "LIMA": ({"conversations": ["a", "b", "c"]}, ["user: a", "user: c"], []),
    "already joined": (
        {"prompt": "Do: Name the largest lake.", "instruction": "Name the largest lake."},
        ["user: Do: Name the largest lake."],
        ["instruction"],
    ),
    "a prompt and its input": ({"prompt": "Say a", "input": "a"}, ["user: Say a\n\na"], []),
    "MT-Bench": ({"question_id": 1, "turns": ["a", "b"]}, ["user: a", "user: b"], ["question_id"]),
    "Arena-Hard": ({"turns": [{"content": "a"}]}, ["user: a"], []),
    "a count of turns": ({"prompt": "a", "turns": 3}, ["user: a"], ["turns"]),
    "messages as the prompt": ({"prompt": [user("a")]}, ["user: a"], []),
    "a system beside them": (
        {"system": "s", "conversations": [{"from": "human", "value": "a", "weight": 1}]},
        ["system: s", "user: a"],
        ["weight (in a message)"],
    ),
}


def said(example):
    return [f"{one['role']}: {one['content']}" for turn in example.turns for one in turn]


def saved(content, name="file", turns=9):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Dataset(Path(name), turns)


def contents(dataset):
    return [[one["content"] for turn in example.turns for one in turn] for example in dataset]


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("shape", ROWS)
def test_all_of_a_prompt_is_sent_and_the_other_fields_are_named(shape, suffix):
    row, sent, unused = ROWS[shape]
    path = Path(f"rows.{suffix}")
    WRITERS[suffix](path, [row, row])
    dataset = Dataset(path, 9)
    assert list(map(said, dataset)) == [sent, sent]
    assert list(dataset.unused_fields) == unused


@pytest.mark.parametrize(
    "name", ["max_new_tokens", "output_tokens_count", "maxOutputTokens", "expected_output_len"]
)
def test_a_reply_s_length_has_many_names(name):
    rows = [{"prompt": "a", name: value} for value in (7, "7", 7.0, None, float("nan"), "NULL")]
    lengths = [one.output_tokens for one in saved(json.dumps(rows))]
    assert lengths == [7, 7, 7, None, None, None]


def test_a_list_that_numpy_printed_keeps_its_items_apart():
    assert contents(saved("turns\n\"['a b' 'c'\n 'd']\"\n")) == [["a b", "c", "d"]]


def test_a_function_alone_becomes_a_tool():
    (example,) = saved(json.dumps({"messages": [user("a")], "tools": '[{"name": "f"}]'}))
    assert example.fields == {"tools": [{"type": "function", "function": {"name": "f"}}]}


def test_the_parts_of_a_conversation_that_are_not_sent_are_known():
    talk = [user("a"), {"role": "assistant", "content": "b"}, user("c")]
    dataset = saved(json.dumps({"conversations": talk}), turns=1)
    assert contents(dataset) == [["a"]]
    assert dataset.omissions == {Omission.REPLIES, Omission.LATER_TURNS}


@pytest.mark.parametrize("block_chars", [1, 5, 1000])
@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ('["a", "b \\ud83d\\ude00"]', [["a"], ["b 😀"]]),
        ('{"prompts": ["a", "b"]}', [["a"], ["b"]]),
        ('"a"\n"b"\n', [["a"], ["b"]]),
        ('["a", "b"]\n["c"]\n', [["a", "b"], ["c"]]),
        ('```json\n[["a"], ["b"]]\n```', [["a"], ["b"]]),
        ("```csv\nid,prompt\n1,a\n```", [["a"]]),
        ('[["a", "b"], ["c"]]', [["a", "b"], ["c"]]),
        (f"{json.dumps([user('a'), user('b')])}\n{json.dumps([user('c')])}", [["a", "b"], ["c"]]),
        (json.dumps([[user("a")], [user("b")]], indent=1), [["a"], ["b"]]),
    ],
)
def test_rows_that_are_texts_or_lists(monkeypatch, text, rows, block_chars):
    monkeypatch.setattr("llmload.workloads.files.json_rows.BLOCK_CHARS", block_chars)
    turns = 1 if "role" in text else 9
    assert contents(saved(text, "rows.jsonl", turns)) == rows


@pytest.mark.parametrize(
    "lines",
    [
        ["One, two; three", "Four"],
        ["{name} is a placeholder", "Next"],
        ['{"a": 1} is JSON. Make it YAML.'],
        ['{"prompt": "a"}', "Next", "Last"],
        ["[1] is a citation", '"To be" is from?', "# Heading"],
        ["Translate this, text, into French", "Next, please"],
        ["One", "Two", "Three", "Question", "Input:", "Last"],
        ["a,b", "c,d"],
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_text_file_has_a_prompt_on_each_line(lines, encoding):
    content = ("\r\n\r\n".join(lines) + "\r\n \r\n").encode(encoding)
    dataset = saved(gzip.compress(content), "prompts.txt.gz")
    assert contents(dataset) == [[line] for line in lines]
    assert dataset.format == "lines of text"


@pytest.mark.parametrize("name", ["rows.csv", "rows.txt", "rows"])
@pytest.mark.parametrize(
    "title", ["", "Prompts\n", "Prompts,,\n,,\n", "Prompts\nOf May\n\n", "Prompts, v2\n"]
)
@pytest.mark.parametrize("table", ["id,prompt\n1,a\n2,text\n", "prompt;n\na;1\ntext;2\n"])
def test_a_title_is_not_the_header(name, title, table):
    assert contents(saved(title + table, name)) == [["a"], ["text"]]


def test_a_title_above_one_column_and_a_prompt_that_is_a_heading():
    assert contents(saved("Prompts\nprompt\na, b\n", "rows.csv")) == [["a, b"]]
    assert contents(saved("prompt\ntext\nOne, text, two\n", "rows.csv")) == [
        ["text"],
        ["One, text, two"],
    ]


def test_a_table_inside_a_prompt_is_not_the_file_s():
    prompt = "Sum up:\nid,text\n1,a\n2,b"
    assert contents(saved(f'Prompt\n"{prompt}"\n', "rows.csv")) == [[prompt]]


def test_json_lines_are_known_under_a_text_file_s_name():
    assert contents(saved('{"prompt": "a"}\n{"prompt": "b"}\n', "rows.txt")) == [["a"], ["b"]]


def parquet(rows, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(rows), sink, **options)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_parquet_s_nulls_are_not_sent(pack):
    named = user("a") | {"name": "n"}
    rows = [
        {"messages": [named, user("b")], "prompt": None, "max_tokens": 3},
        {"messages": None, "prompt": b"c", "max_tokens": None},
        {"messages": None, "prompt": None, "max_tokens": None},
    ]
    examples = list(saved(pack(parquet(rows, row_group_size=2)), "rows.csv", turns=1))
    assert [one.turns for one in examples] == [[[named, user("b")]], [[user("c")]], []]
    assert [one.output_tokens for one in examples] == [3, None, None]


def test_parquet_is_read_a_row_group_at_a_time():
    rows = [{"prompt": f"prompt {number:03}"} for number in range(200)]
    options = {"compression": "none", "write_page_checksum": True, "write_statistics": False}
    content = parquet(rows, row_group_size=100, **options).replace(b"prompt 150", b"damaged...")
    examples = iter(saved(content))
    assert said(next(examples)) == ["user: prompt 000"]
    with pytest.raises(UsageError, match="damaged Parquet"):
        list(examples)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("f.parquet", parquet([{"prompt": "a"}])[:-9], "damaged Parquet"),
        ("f.parquet", parquet([{"other": "a"}]), "row 1: this row has no prompt"),
        ("f.parquet", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("f.csv", "name,says\nAnn,Hi\n", "no known header"),
        ("f.txt", "time,size\n1,2\n", "no known header"),
        ("f.txt", "{'prompt': 'a'}\n", "line 1: this is not valid JSON"),
        ("f.jsonl", 'Prompts\n{"prompt": "a"}\n{"prompt": "b"}\n', "line 1: .*not a JSON object"),
        ("f.json", '[["a"], ["b"]', "ends inside its array"),
        ("f.json", '["a", "b', "line 1, row 2: this is not valid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_not_taken_for_lines_of_text(name, content, words):
    with pytest.raises(UsageError, match=words):
        list(saved(content, name))
