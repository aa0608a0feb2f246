"""Datasets, as people save them."""

import gzip
import json
from pathlib import Path

import pytest
from llmload.base.errors import UsageError
from llmload.model.endpoints import COMPLETIONS
from llmload.workloads.files.datasets import Dataset, Example

SAVED_AS = {
    "plain": str.encode,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


def dataset(content, turns=1):
    path = Path("file")
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Dataset(path, turns)


def prompts(content, turns=1):
    return [(texts(example), example.output_tokens) for example in dataset(content, turns)]


def texts(example):
    return [message["content"] for turn in example.turns for message in turn]


@pytest.mark.parametrize("way", SAVED_AS)
def test_how_a_file_was_saved_changes_nothing(way):
    content = SAVED_AS[way]('{"prompt": "é"}\n{"Prompt": "b", "output_tokens": 5}\n')
    assert prompts(content) == [(["é"], None), (["b"], 5)]


def test_a_csv_prompt_keeps_its_commas_quotes_and_lines():
    assert prompts('id,Prompt,Output tokens\n1,"a, ""b""\nc",7\n') == [(['a, "b"\nc'], 7)]
    assert prompts("prompt\nOne, two; three\n") == [(["One, two; three"], None)]


def test_comment_lines_and_a_role_s_spelling_change_nothing():
    text = '# Prompts [v2]\n{"messages": [{"role": " User", "content": "a"}]}\n// end\n'
    assert prompts(text) == [(["a"], None)]


def test_a_training_example_loses_its_answer():
    roles = ("system", "user", "assistant", "user", "assistant")
    text = json.dumps({"messages": [{"role": role, "content": role[0]} for role in roles]})
    assert prompts(text) == [(["s", "u", "a", "u"], None)]
    assert prompts(text, turns=9) == [(["s", "u", "u"], None)]


def test_a_conversation_gives_the_user_s_turns_up_to_the_most_asked_for():
    speakers = ("gpt", "human", "human", "gpt", "human", "gpt", "human")
    said = [{"from": speaker, "value": str(index)} for index, speaker in enumerate(speakers)]
    assert prompts(json.dumps({"conversations": said}), turns=2) == [(["1\n\n2", "4"], None)]


def test_text_after_a_message_in_parts_becomes_one_more_part():
    parts = [{"type": "text", "text": "a"}]
    said = [{"role": "user", "content": parts}, {"role": "user", "content": "b"}]
    joined = [*parts, {"type": "text", "text": "b"}]
    assert prompts(json.dumps({"messages": said}), turns=2) == [([joined], None)]


def test_a_batch_keeps_its_body_but_for_what_is_ours_to_set():
    batch = dataset('{"body": {"model": "m", "prompt": "a", "top_p": 0.5, "max_tokens": 7}}')
    kept = {"prompt": "a", "top_p": 0.5}
    assert list(batch) == [Example(body=kept, written_for=COMPLETIONS, cap=7)]
    assert batch.format == "OpenAI batch"


def test_a_long_array_on_one_line_is_read_piece_by_piece():
    values = [f"{number} " + "é" * 999 for number in range(300)]
    talks = [{"conversations": [{"from": "human", "value": value}]} for value in values]
    assert prompts(json.dumps(talks)) == [([value], None) for value in values]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("TIMESTAMP,ContextTokens,GeneratedTokens\n1,2,3\n", "--trace"),
        ('{"prompt": "a"}\n\n{"prompt": "b\n{"prompt": "c"}\n', "line 3: this is not valid JSON"),
        ('[{"prompt": "a"},\n', "ends inside its array"),
        ('[{"prompt": "a"}, {"prompt": 5}]', "line 1, row 2: the prompt is not text"),
        ("id,prompt\n1,a,b\n", "line 2: it has 3 fields"),
        ('id,prompt\n1,"a\n2,b\n', "line 2: its quotes"),
        ('Text\n"Hello" she said\n', "'Text' on line 1 was read as a CSV heading"),
        ("prompt,Prompt\na,b\n", "line 1: two columns"),
        ('{"url": "/v1/embeddings", "body": {"input": "a"}}', "line 1.*embeddings"),
        ('{"messages": [{"role": "usr", "content": "a"}]}', "line 1.*'usr'"),
        ("", "empty"),
        (b"PK\x03\x04\0\0", "not a text file"),
        (gzip.compress(b'{"prompt": "a"}\n' * 99, mtime=0)[:-12], "damaged gzip"),
    ],
)
def test_what_is_unreadable_or_ambiguous_gets_its_line_and_cause(content, words):
    with pytest.raises(UsageError, match=words):
        prompts(content)


@pytest.mark.parametrize("opening", ['{"prompt": "', "prompt\n"])
def test_an_endless_row_is_refused(monkeypatch, opening):
    monkeypatch.setattr("llmload.base.limits.MAX_ROW_BYTES", 100_000)
    with pytest.raises(UsageError, match="this record passes the limit"):
        prompts(opening + "x" * 1_000_000)
