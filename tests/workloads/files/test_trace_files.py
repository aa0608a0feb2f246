"""Traces, as people save them."""

import gzip
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from llmload.base.errors import UsageError
from llmload.workloads.files.traces import REORDER_ROWS, Trace

AZURE = """TIMESTAMP,ContextTokens,GeneratedTokens
2024-05-11 09:30:01.2500010,4808,10
2024-05-11 11:30:01.750000+02:00,300,8
2024-05-11 09:30:02+00:00,110,27
"""
AZURE_ROWS = [(0, 4808, 10), (499_999_000, 300, 8), (749_999_000, 110, 27)]
AZURE_FORMS = {
    "plain": AZURE,
    "byte-order mark": AZURE.encode("utf-8-sig"),
    "UTF-16": AZURE.encode("utf-16"),
    "CRLF": AZURE.replace("\n", "\r\n"),
    "CR": AZURE.replace("\n", "\r"),
    "blank lines": "\n" + AZURE.replace("\n", "\n \n"),
    "gzip": gzip.compress(AZURE.encode()),
    "semicolons": AZURE.replace(",", ";"),
    "tabs": AZURE.replace(",", "\t"),
    "spaces": AZURE.replace(",", ", "),
    "respelled header": AZURE.replace("TIMESTAMP,ContextTokens", "timestamp,Context Tokens"),
    "title": "Azure trace, May\n,,\n" + AZURE + ",,\n",
    "decimal comma": "sep=;\n" + AZURE.replace(",", ";").replace("4808", "4808,0"),
    "thousands": AZURE.replace("4808", '"4,808"').replace("\n", ",\n"),
    "repeated header": AZURE.replace(",8\n", ",8\n" + AZURE.splitlines()[0] + "\n"),
    "a row of sums": AZURE + "Total,5218,45\n",
    "out of order": "\n".join(AZURE.splitlines()[line] for line in (0, 2, 1, 3)),
}


def rows(content, unit=None):
    path = Path("file")
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return list(Trace(path, unit))


def trace(content, unit=None):
    return [(row.at_ns, row.prompt_tokens, row.output_tokens) for row in rows(content, unit)]


def mooncake(time, **more):
    return json.dumps({"timestamp": time, "input_length": 9, "output_length": 1, **more})


@pytest.mark.parametrize("form", AZURE_FORMS)
def test_how_a_file_was_saved_changes_nothing(form):
    assert trace(AZURE_FORMS[form]) == AZURE_ROWS


def test_burstgpt_s_two_layouts():
    short = "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
    short += "5,GPT-4,472,18,490,API log\n45.5,GPT-4,9,0,9,API log\n"
    long = "Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens\n"
    long += "5,,1,GPT-4,472,18\n45.5,s,2,GPT-4,9,0\n"
    assert trace(short) == trace(long) == [(0, 472, 18), (40_500_000_000, 9, 0)]


def test_mooncake_is_in_milliseconds_unless_told():
    text = f"{mooncake(2)}\n{mooncake(5)}\n"
    assert rows(text)[1].at_ns == 3_000_000
    assert rows(text, "s")[1].at_ns == 3_000_000_000


def test_a_time_with_an_exponent_is_no_date():
    assert rows(f"{mooncake('5E-01')}\n{mooncake(2)}", "s")[1].at_ns == 1_500_000_000


def test_hash_ids_keep_every_digit():
    ids = [2**64 - 1, 2**64, 2**200 + 1, -(2**63) - 1, 7.0, "a"]
    assert rows(mooncake(0, hash_ids=ids))[0].hash_ids == ids


def test_rows_on_one_line_have_a_line_each_and_keep_their_order():
    first, second, third = (mooncake(0, hash_ids=[number]) for number in (3, 2, 1))
    read = rows(f"[{first}, {second},\n\n\n{third}]")
    assert [(row.line, row.hash_ids) for row in read] == [(1, [3]), (2, [2]), (4, [1])]


def test_a_row_too_far_out_of_order_is_refused():
    times = [*range(1, REORDER_ROWS + 1), 0]
    with pytest.raises(UsageError, match=f"line {len(times)}: .*Sort the file"):
        rows("\n".join(map(mooncake, times)))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (AZURE.replace("300", "many"), "line 3: the prompt's size is 'many'"),
        (AZURE.replace("300", "-3"), "line 3"),
        (AZURE.replace("300", "9" * 400), "line 3"),
        (AZURE.replace("4808", "4.808"), "line 2.*thousands or decimals"),
        (AZURE.replace("2024-05-11 09:30:02+00:00", "11/05/2024 09:30"), "line 4.*2024-05-11"),
        (AZURE.replace("2024-05-11 09:30:02+00:00", "5"), "line 4.*same kind"),
        (AZURE.replace(",27", ""), "line 4.*missing"),
        ("TIMESTAMP,ContextTokens,GeneratedTokens\n1,2,3\n", "line 2.*--trace-unit"),
        (mooncake(0, hash_ids=[1e19]), "line 1: hash_ids"),
        ('{"prompt": "a"}', "--dataset"),
    ],
)
def test_what_is_unreadable_or_ambiguous_gets_its_line_and_cause(content, words):
    with pytest.raises(UsageError, match=words):
        trace(content)


def test_parquet_s_times_keep_their_nanoseconds():
    times = pa.array([1715419801_000000001, 1715419801_500000000], pa.timestamp("ns", "+02:00"))
    table = pa.table({"TIMESTAMP": times, "ContextTokens": [9, 8], "GeneratedTokens": [1.0, 2.0]})
    pq.write_table(table, "saved")
    assert trace(Path("saved").read_bytes()) == [(0, 9, 1), (499_999_999, 8, 2)]
