import json
from pathlib import Path

import llmload
import pytest
from llmload.base.errors import UsageError
from support import CHAT, PLAIN_ROUTES, column, jsonl, only, reply, requests, run

HI = [{"role": "user", "content": "Hi"}]


def test_later_turns_carry_the_server_s_own_replies(fake):
    server = fake(PLAIN_ROUTES | {CHAT: lambda body: reply('"é😀', f"\n{len(body['messages'])}")})
    said = zip(["gpt", "human"] * 3, ["Hi", "A", "x", "B", "y", "C"], strict=True)
    talk = [{"from": who, "value": text} for who, text in said]
    talks = [{"conversations": []}, {"conversations": talk}]
    Path("talks.json").write_text(json.dumps(talks, indent=1))
    result = run(server.url, dataset="talks.json", turns=5, think_time=0.1)
    assert column(server.bodies[-1]["messages"], "content") == ["A", '"é😀\n1', "B", '"é😀\n3', "C"]
    first, second, _ = requests(result)
    assert second["sent_ns"] - first["end_ns"] >= 1e8
    assert column(only(result)["turns"], "turn") == [1, 2, 3]
    assert "1 row of the dataset had no prompt" in result.info["notes"][0]


def test_a_row_s_tools_go_with_its_messages(fake):
    server = fake(PLAIN_ROUTES)
    tools = [{"type": "function", "function": {"name": "look_up"}}]
    run(server.url, dataset=jsonl({"messages": HI, "tools": tools}))
    assert server.bodies[-1]["tools"] == tools


def test_a_batch_file_s_bodies_go_whole_to_their_own_endpoints(fake):
    server = fake(PLAIN_ROUTES)
    body = {"model": "x", "messages": HI, "top_p": 0.5, "max_tokens": 7}
    chat = {"custom_id": "1", "url": CHAT, "body": body}
    text = {"custom_id": "2", "url": "/v1/completions", "body": {"prompt": "Once"}}
    run(server.url, dataset=jsonl(chat, text))
    assert [path for path, _, _ in server.seen[-2:]] == [CHAT, "/v1/completions"]
    expected = body | {"model": "m", "stream": True}
    assert {name: server.bodies[-2][name] for name in expected} == expected


def test_rows_that_the_server_finds_too_long_are_counted(sim):
    rows = jsonl({"prompt": "a", "output_tokens": 3}, {"prompt": "word " * 2000})
    result = run(sim("--context-limit", 1000), dataset=rows)
    assert only(result)["output_tokens"] == 3
    assert result.info["notes"] == ["The server refused 1 request as too long for the model."]


def test_a_bad_row_far_into_a_file_keeps_what_was_measured(sim, monkeypatch):
    monkeypatch.setattr("llmload.workloads.sources.base._CHECK_S", 0)
    rows = jsonl(*[{"prompt": "a", "output_tokens": 1}] * 1100, {"other": 1})
    with pytest.raises(UsageError, match="line 1101"):
        run(sim(), dataset=rows, concurrency=32, out="run")
    cell = only(llmload.load("run"))
    assert cell["status"] == "failed"
    assert cell["completed_requests"] == 1100
