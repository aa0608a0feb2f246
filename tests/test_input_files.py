"""Datasets and traces, as people save them."""

import gzip
import json
from pathlib import Path

import pytest
from llmload.errors import UsageError
from llmload.workloads.datasets import Dataset
from llmload.workloads.traces import Trace

AZURE = """TIMESTAMP,ContextTokens,GeneratedTokens
2024-05-11 09:30:01.2500010,4808,10
2024-05-11 11:30:01.750000+02:00,300,8
2024-05-11 09:30:02+00:00,110,27
"""
AZURE_ROWS = [(0, 4808, 10), (499_999_000, 300, 8), (749_999_000, 110, 27)]
SAVED_AS = {
    "plain": str.encode,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


def saved(content):
    Path("file").write_bytes(content.encode() if isinstance(content, str) else content)
    return Path("file")


def trace(content, unit=None):
    return [(row.at_ns, row.prompt_tokens, row.output_tokens) for row in Trace(saved(content), unit)]


def prompts(content, turns=1):
    examples = Dataset(saved(content), turns)
    return [([message["content"] for turn in one.turns for message in turn], one.output_tokens) for one in examples]


@pytest.mark.parametrize("way", SAVED_AS)
def test_how_a_file_was_saved_changes_nothing(way):
    assert trace(SAVED_AS[way](AZURE)) == AZURE_ROWS
    assert prompts(SAVED_AS[way]('{"prompt": "é"}\n{"Prompt": "b", "output_tokens": 5}\n')) == [
        (["é"], None),
        (["b"], 5),
    ]


@pytest.mark.parametrize(
    "text",
    [
        AZURE.replace(",", ";"),
        AZURE.replace(",", "\t"),
        AZURE.replace(",", ", "),
        AZURE.replace("TIMESTAMP,ContextTokens", "timestamp,Context Tokens"),
        "Azure trace, May\n,,\n" + AZURE + ",,\n",
        "sep=;\n" + AZURE.replace(",", ";").replace("4808", "4808,0"),
        AZURE.replace("4808", '"4,808"').replace("\n", ",\n"),
        AZURE.replace(",8\n", ",8\n" + AZURE.splitlines()[0] + "\n"),
        "\n".join(AZURE.splitlines()[line] for line in (0, 2, 1, 3)),
    ],
)
def test_a_csv_is_read_whatever_a_spreadsheet_did_to_it(text):
    assert trace(text) == AZURE_ROWS


def test_burstgpt_s_two_layouts():
    short = "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
    short += "5,GPT-4,472,18,490,API log\n45.5,GPT-4,9,0,9,API log\n"
    long = "Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens\n"
    long += "5,,1,GPT-4,472,18\n45.5,s,2,GPT-4,9,0\n"
    assert trace(short) == trace(long) == [(0, 472, 18), (40_500_000_000, 9, 0)]


def test_mooncake_is_in_milliseconds_unless_told():
    text = "".join(json.dumps({"timestamp": at, "input_length": 9, "output_length": 1}) + "\n" for at in (2, 5))
    assert (trace(text)[1][0], trace(text, "s")[1][0]) == (3_000_000, 3_000_000_000)


def test_a_csv_prompt_keeps_its_commas_quotes_and_lines():
    assert prompts('id,Prompt,Output tokens\n1,"a, ""b""\nc",7\n') == [(['a, "b"\nc'], 7)]
    assert prompts("prompt\nOne, two; three\n") == [(["One, two; three"], None)]


def test_comment_lines_and_a_role_s_spelling_change_nothing():
    assert prompts('# Prompts [v2]\n{"messages": [{"role": " User", "content": "a"}]}\n// end\n') == [(["a"], None)]


def test_a_training_example_loses_its_answer():
    said = [{"role": role, "content": role[0]} for role in ("system", "user", "assistant", "user", "assistant")]
    assert prompts(json.dumps({"messages": said})) == [(["s", "u", "a", "u"], None)]
    assert prompts(json.dumps({"messages": said}), turns=9) == [(["s", "u", "u"], None)]


def test_a_long_array_on_one_line_is_read_piece_by_piece():
    talks = [{"conversations": [{"from": "human", "value": f"{n} " + "é" * 999}]} for n in range(300)]
    assert [texts[0].split()[0] for texts, _ in prompts(json.dumps(talks))] == [str(n) for n in range(300)]


@pytest.mark.parametrize(
    ("read", "content", "words"),
    [
        (trace, AZURE.replace("300", "many"), "line 3: the prompt's size is 'many'"),
        (trace, AZURE.replace("300", "-3"), "line 3"),
        (trace, AZURE.replace("4808", "4.808"), "line 2.*thousands or decimals"),
        (trace, AZURE.replace("2024-05-11 09:30:02+00:00", "11/05/2024 09:30"), "line 4.*2024-05-11"),
        (trace, AZURE.replace(",27", ""), "line 4.*missing"),
        (trace, '{"prompt": "a"}', "--dataset"),
        (prompts, AZURE, "--trace"),
        (prompts, '{"prompt": "a"}\n\n{"prompt": "b\n{"prompt": "c"}\n', "line 3: this is not valid JSON"),
        (prompts, '[{"prompt": "a"},\n', "ends inside its array"),
        (prompts, "id,prompt\n1,a,b\n", "line 2: it has 3 fields"),
        (prompts, 'id,prompt\n1,"a\n2,b\n', "line 2: its quotes"),
        (prompts, '{"url": "/v1/embeddings", "body": {"input": "a"}}', "line 1.*embeddings"),
        (prompts, '{"messages": [{"role": "usr", "content": "a"}]}', "line 1.*'usr'"),
        (prompts, "", "empty"),
        (prompts, b"PK\x03\x04\0\0", "not a text file"),
        (prompts, gzip.compress(b'{"prompt": "a"}\n' * 99)[:-12], "damaged gzip"),
    ],
)
def test_what_is_unreadable_or_ambiguous_gets_its_line_and_cause(read, content, words):
    with pytest.raises(UsageError, match=words):
        read(content)


@pytest.mark.parametrize("opening", ['{"prompt": "', "prompt\n"])
def test_an_endless_row_is_refused(monkeypatch, opening):
    monkeypatch.setattr("llmload.limits.MAX_ROW_BYTES", 100_000)
    with pytest.raises(UsageError, match="limit"):
        prompts(opening + "x" * 1_000_000)
