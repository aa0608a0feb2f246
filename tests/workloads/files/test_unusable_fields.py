"""A field that a row can do without never gets the row refused."""

import json

import pytest
from llmload.base.errors import UsageError
from llmload.workloads.files.datasets import Dataset


def dataset(folder, row):
    path = folder / "rows.jsonl"
    path.write_text(f"{json.dumps(row)}\n" * 2)
    return Dataset(path, 1)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("completion_tokens", 0),
        ("max_new_tokens", -1),
        ("response_tokens", [17, 4]),
        ("gen_len", 12.5),
        ("turns", [1, 2]),
        ("turns", [None]),
        ("history", [{"q": "Who?", "a": "I."}]),
        ("chat_history", [{"role": "narrator", "content": "Once."}]),
        ("problem", 7),
        ("inputs", [17, 4]),
    ],
)
def test_it_is_named_as_unused(tmp_path, name, value):
    rows = dataset(tmp_path, {"text": "Hello", name: value})
    sent = [(example.turns, example.output_tokens) for example in rows]
    assert sent == [([[{"role": "user", "content": "Hello"}]], None)] * 2
    assert list(rows.unused_fields) == [name]


def test_a_length_that_is_asked_for_wins_and_must_be_usable(tmp_path):
    first, _ = dataset(tmp_path, {"prompt": "Hello", "completion_tokens": 5, "output_len": 9})
    assert first.output_tokens == 9
    with pytest.raises(UsageError, match="the output length is 0"):
        list(dataset(tmp_path, {"prompt": "Hello", "output_len": 0}))


def test_a_prompt_that_only_starts_like_messages_goes_as_text(tmp_path):
    prompt = json.dumps([{"role": "user", "content": "Hello"}, {"id": 1}])
    first, _ = dataset(tmp_path, {"prompt": prompt})
    assert first.turns == [[{"role": "user", "content": prompt}]]
