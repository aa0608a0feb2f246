"""Servers that refuse a reply as too short, or a request as too long, each in its own words."""

import json
import re
from itertools import count

import llmload
import pytest
from llmload.protocols.negotiation import least_length
from support import CHAT, PLAIN_ROUTES, cells, column, jsonl, only, reply, requests, run, sweep

IN_STREAM = f"data: {json.dumps({'error': {'message': 'no'}})}\n\n"


def prompt_size(body):
    return len(re.findall(r"\w+|\S", body["messages"][0]["content"]))


def serving(fake, refusal_of):
    """`refusal_of` gives a body's refusal, or something false. A word or a mark is a token."""

    def generate(body):
        return refusal_of(body) or reply("a", "b", prompt_tokens=prompt_size(body))

    return fake(PLAIN_ROUTES | {CHAT: generate})


def small_sweep(server, **settings):
    return sweep(server.url, **{"concurrency": 1, "duration": 0.2, "max_tokens": 64} | settings)


@pytest.mark.parametrize(
    ("least", "refusal"),
    [
        (3, (422, "no")),
        (16, (400, "max_tokens must be at least 16")),
        (16, (500, "upstream error")),
        (20, (403, "no")),
        (100, IN_STREAM),
    ],
)
def test_no_request_asks_for_less_than_the_server_accepts(fake, least, refusal):
    server = serving(fake, lambda body: body.get("max_tokens", least) < least and refusal)
    result = run(server.url, max_tokens=2, requests=2)
    assert only(result)["completed_requests"] == 2
    assert server.bodies[-1]["max_tokens"] == least
    assert server.bodies[-1]["ignore_eos"]
    (note,) = result.info["notes"]
    assert f"under {least} tokens" in note


def test_a_least_length_is_found_beside_a_refused_field_and_serves_prefill(fake):
    def refusal_of(body):
        if body.get("max_tokens", 16) < 16:
            return 400, "max_tokens is too small"
        return "ignore_eos" in body and (400, "no")

    server = serving(fake, refusal_of)
    assert only(small_sweep(server), "prefill")["completed_requests"] == 1
    prefill = next(body for body in server.bodies if prompt_size(body) == 512)
    assert prefill["max_tokens"] == 16


@pytest.mark.parametrize("faults", range(8))
@pytest.mark.parametrize("least", [1, 2, 5])
def test_a_spell_of_faults_is_not_a_least_length(least, faults):
    tries = count()
    found = least_length(lambda length: next(tries) < faults or length < least, 32)
    assert found == least


@pytest.mark.parametrize("refusal", [(400, "nope"), (413, "<html>"), (502, ""), IN_STREAM])
def test_a_long_prompt_is_too_long_in_any_words(fake, refusal):
    server = serving(fake, lambda body: prompt_size(body) > 300 and refusal)
    result = small_sweep(server, contexts=[128, 512, 1024])
    assert column(cells(result, "prefill"), "prompt_tokens") == [128, None, None]
    assert [cell["status"] for cell in cells(result) if cell["context"] > 128] == ["too_long"] * 4
    assert not any(prompt_size(body) == 1024 for body in server.bodies)


@pytest.mark.parametrize("fault", ["passing", "lasting", "rate limit"])
def test_other_failures_are_not_too_long_whatever_they_say(fake, fault):
    failures = []

    def refusal_of(body):
        is_long = prompt_size(body) == 512
        fails = {"passing": is_long and not failures, "lasting": is_long or failures}
        if fails.get(fault, is_long):
            failures.append(body)
            return 429 if fault == "rate limit" else 500, "maximum context length"
        return None

    result = small_sweep(serving(fake, refusal_of))
    assert only(result, "prefill")["status"] == "failed"
    assert only(result, "decode")["status"] != "too_long"


def test_replies_shrink_to_fit_and_a_refusal_is_judged_alike_with_no_server(fake):
    server = serving(
        fake, lambda body: prompt_size(body) + body["max_tokens"] > 300 and (400, "no")
    )
    result = small_sweep(server, contexts=[256, 296])
    shortened, refused = cells(result, "decode")
    assert shortened["status"] != "too_long"
    assert shortened["completed_requests"]
    assert "From decode 256 × 1 on, replies have at most" in " ".join(result.info["notes"])
    assert refused["status"] == "too_long"
    assert cells(llmload.analyse(result.path), "decode")[1] == refused


@pytest.mark.parametrize(
    ("fields", "is_forced"),
    [
        ({"response_format": {"type": "json_object"}}, False),
        ({"tools": [{"type": "function"}], "tool_choice": "required"}, False),
        ({"tools": [{"type": "function"}], "tool_choice": "auto"}, True),
    ],
)
def test_a_reply_with_a_grammar_is_capped_and_not_forced(fake, fields, is_forced):
    server = fake(PLAIN_ROUTES)
    row = {"messages": [{"role": "user", "content": "Hi"}], "output_tokens": 50} | fields
    result = run(server.url, dataset=jsonl(row))
    assert server.bodies[-1]["max_tokens"] == 50
    assert ("ignore_eos" in server.bodies[-1]) == is_forced
    assert column(requests(result), "intended_output_tokens") == [50 if is_forced else None]


def test_a_grammar_in_the_extra_body_never_meets_ignore_eos(fake):
    server = fake(PLAIN_ROUTES)
    result = run(server.url, requests=1, extra_body={"grammar": "root ::= [a-z]+"})
    assert not any("ignore_eos" in body for body in server.bodies)
    assert "a cap, not forced" in result.info["notes"][0]


def test_the_longest_prefill_leaves_room_for_the_least_reply(sim):
    url = sim("--context-limit", "2k", faults=["least-max-tokens=64"])
    result = sweep(url, prefill_contexts="2k", concurrency=1, duration=0.2)
    assert only(result, "prefill")["prompt_tokens"] == 2048 - 64
