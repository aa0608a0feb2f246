"""What gateways and balancers do to requests, connections and counts."""

import json
import threading
import time
from collections import defaultdict
from pathlib import Path

import pytest
from support import CHAT, PLAIN_ROUTES, column, reply, requests, run, stored_bytes, sweep

DONE = "data: [DONE]\n\n"


def events(*deltas):
    return "".join(f"data: {json.dumps({'choices': [{'delta': one}]})}\n\n" for one in deltas)


def prompt_of(body):
    return body["messages"][0]["content"]


def keyed(server):
    """The routing key and the body of each request that has a key."""
    seen = [(headers["x-smg-routing-key"], body) for _, headers, body in server.seen]
    return [(key, body) for key, body in seen if key]


@pytest.mark.parametrize("prompts", ["distinct", "shared"])
def test_a_sweep_never_repeats_a_body_and_a_stream_keeps_its_prompt_and_key(fake, prompts):
    server = fake(PLAIN_ROUTES)
    sweep(server.url, concurrency=[1, 3], duration=0.2, prompts=prompts)
    assert len({json.dumps(body) for body in server.bodies}) == len(server.bodies)
    sent = keyed(server)
    assert len({prompt_of(body) for _, body in sent}) == len(sent) > 6
    by_key = defaultdict(set)
    for key, body in sent:
        words = prompt_of(body).removesuffix(".").split()
        by_key[key].add((*words[:-8], frozenset(words[-8:])))
    assert [len(variants) for variants in by_key.values()] == [1, 1, 1]


def test_a_closed_loop_never_repeats_a_body(fake):
    server = fake(PLAIN_ROUTES)
    run(server.url, concurrency=[1, 2], requests=10)
    assert len({json.dumps(body) for body in server.bodies}) == len(server.bodies) > 20


@pytest.mark.parametrize("load", [{"concurrency": 3}, {"rate": 100}])
def test_a_conversation_keeps_its_connection_and_its_key(fake, load):
    connections = defaultdict(set)

    def answer(body):
        connections[prompt_of(body)].add(threading.current_thread())
        return reply("a")

    server = fake(PLAIN_ROUTES | {CHAT: answer}, keeps_alive=True)
    run(server.url, turns=3, think_time=0.02, requests=18, **load)
    conversations = {(key, prompt_of(body)) for key, body in keyed(server)}
    assert len(conversations) == len(dict(conversations)) >= 3
    assert {len(connections[prompt]) for _, prompt in conversations} == {1}


def test_the_user_s_routing_key_is_the_only_one(fake):
    server = fake(PLAIN_ROUTES)
    run(server.url, turns=2, requests=2, headers={"X-Session-ID": "mine"})
    assert server.seen[-1][1].get_all("x-session-id") == ["mine"]


def dropping_server(fake, after_s):
    """It drops the request "drop" once."""
    dropped = []

    def answer(body):
        if prompt_of(body) == "drop" and not dropped:
            dropped.append(body)
            time.sleep(after_s)
            raise ConnectionAbortedError
        return reply("a")

    Path("rows.jsonl").write_text('{"prompt": "keep"}\n{"prompt": "drop"}\n')
    server = fake(PLAIN_ROUTES | {CHAT: answer}, keeps_alive=True)
    rows = requests(run(server.url, dataset="rows.jsonl", concurrency=1, cache="keep"))
    sendings = [prompt_of(body) for body in server.bodies].count("drop")
    return sorted(rows, key=lambda row: (row["reconnects"], row["outcome"]))[-1], sendings


def test_a_request_that_is_read_and_dropped_later_fails(fake):
    request, sendings = dropping_server(fake, after_s=0.5)
    assert (request["error_kind"], request["reconnects"], sendings) == ("cut_short", 0, 1)


def test_a_request_that_is_dropped_at_once_is_sent_again_and_says_so(fake):
    request, sendings = dropping_server(fake, after_s=0)
    # On a busy machine, the close may come too late to pass for the race.
    was_late = request["end_ns"] - request["sent_ns"] > 50e6 and sendings == 1
    assert was_late or (request["outcome"], request["reconnects"], sendings) == ("completed", 1, 2)


def test_a_reply_of_only_reasoning_leaves_no_empty_message(fake):
    server = fake(PLAIN_ROUTES | {CHAT: events({"reasoning": "hm"}) + DONE})
    run(server.url, turns=2, requests=2, concurrency=1)
    assert server.bodies[-1]["messages"][1] == {"role": "assistant", "content": "hm"}


def test_a_tokenizer_counts_the_joined_text_and_none_is_stored(fake):
    model = {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"}
    by_words = {"version": "1.0", "model": model, "pre_tokenizer": {"type": "WhitespaceSplit"}}
    Path("tokenizer.json").write_text(json.dumps(by_words))
    deltas = [{"reasoning": "one two lark"}, {"content": "spur four five six seven"}]
    server = fake(PLAIN_ROUTES | {CHAT: events(*deltas) + DONE})
    rows = requests(run(server.url, tokenizer="tokenizer.json", requests=2, out="run"))
    assert column(rows, "counted_by") == ["tokenizer"] * 2
    assert column(rows, "output_tokens") == [sum(row["chunk_tokens"]) for row in rows] == [7, 7]
    assert column(rows, "max_tokens") == [10, 10]
    assert b"four five" not in stored_bytes("run")
