"""The two APIs whose events have types, end to end. The core's tests hold their real wire."""

import json
from pathlib import Path

import llmload
import pytest
from llmload.base.errors import LlmloadError, UsageError
from llmload.model.server import OptionalFields
from llmload.model.settings.common import CommonSettings
from llmload.protocols.adapters import ADAPTERS
from llmload.workloads.files.datasets import Dataset
from support import (
    MEASURED,
    MODELS,
    TESTS,
    cells,
    codes,
    column,
    jsonl,
    message,
    only,
    requests,
    run,
    search,
    stored_bytes,
    sweep,
)

OF_A_BUSY_MACHINE = {"client_lag", "imprecise", "stalled", "short_window", "buffered"}
BOTH = pytest.mark.parametrize("endpoint", ["responses", "messages"])
CAPTURES = TESTS / "captures" / "vllm-0.32.0"
ROUTES = {
    "/v1/models": MODELS,
    "/v1/responses": CAPTURES / "responses-stream.sse",
    "/v1/messages": CAPTURES / "messages-stream.sse",
}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
CALL = {
    "id": "c1",
    "type": "function",
    "function": {"name": "sky", "arguments": '{"city": "Oslo"}'},
}
TOOL_ROW = {
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Rain?"},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": "Wet."},
    ],
    "tools": [{"type": "function", "function": {"name": "sky", "parameters": SCHEMA}}],
    "tool_choice": "required",
    "output_tokens": 8,
}


def last_body(server):
    return [body for _, _, body in server.seen if body][-1]


@BOTH
def test_a_url_picks_the_api_and_every_request_that_generates_uses_it(fake, endpoint):
    server = fake({f"/gateway{path}": answer for path, answer in ROUTES.items()})
    result = run(f"{server.url}/gateway/v1/{endpoint}/?tenant=1", requests=2, max_tokens=8)
    assert result.info["settings"]["endpoint"] == endpoint
    assert {path for path, _, body in server.seen if body} == {f"/gateway/v1/{endpoint}?tenant=1"}
    assert column(requests(result), "output_tokens") == [8, 8]


def test_a_host_that_is_named_like_a_route_picks_none():
    for url in ("http://messages", "responses", "embeddings:8000/v1?x=/messages"):
        assert CommonSettings(url).api.name == "chat"


@BOTH
def test_a_sweep_counts_what_the_server_made(sim, endpoint):
    result = sweep(sim(), endpoint=endpoint, duration=1.5)
    cell = only(result, "decode")
    assert cell["status"] in MEASURED
    assert codes(cell) <= OF_A_BUSY_MACHINE
    assert cell["client_tokens"] == pytest.approx(cell["server_tokens"], rel=0.02, abs=4)
    assert only(result, "prefill")["prompt_tokens"] == 512
    assert cells(llmload.analyse(result.path)) == cells(result)


@BOTH
@pytest.mark.parametrize("fault", ["reasoning=4", "tool-calls", "pings", "early-role", "crlf"])
def test_turns_have_their_history_and_its_cached_tokens(sim, endpoint, fault):
    first, second = requests(run(sim(faults=[fault]), endpoint=endpoint, turns=2, requests=2))
    assert (first["prompt_tokens"], first["output_tokens"], second["output_tokens"]) == (
        100,
        10,
        10,
    )
    assert second["prompt_tokens"] > 100 + 64
    assert second["cached_tokens"] == 96


@BOTH
def test_a_search_and_a_population(sim, endpoint):
    result = search(sim(), endpoint=endpoint, slo="ttft.p50<1m", max=2, turns=3, turn_tokens=8)
    assert result.info["search"]["best"] == 2


@BOTH
@pytest.mark.parametrize(("fault", "kind"), [("stream-error", "stream"), ("cut", "cut_short")])
def test_a_reply_that_breaks_is_a_failure(sim, endpoint, fault, kind):
    result = run(sim(faults=[fault]), endpoint=endpoint, requests=2)
    assert column(requests(result), "error_kind") == [kind, kind]


def test_replies_that_the_model_ends_are_said_and_are_no_cap(sim):
    url = sim(faults=["early-stop=6"])
    cell = only(run(url, endpoint="messages", requests=6))
    assert "cannot force a length" in message(cell, "early_stop")
    assert "at 6 of 10 tokens" in message(cell, "early_stop")
    assert "early_stop" not in cell["suspect_for"]
    assert "early_stop" in only(run(url, endpoint="responses", requests=6))["suspect_for"]


def test_a_cap_on_messages_is_still_a_cap(sim):
    cell = only(run(sim(faults=["cap-max-tokens=6"]), endpoint="messages", requests=6))
    assert "early_stop" in cell["suspect_for"]


def test_only_responses_are_forced(fake):
    server = fake(ROUTES)
    run(server.url, endpoint="responses", requests=1)
    assert last_body(server).keys() == {
        *("input", "model", "max_output_tokens", "stream", "store", "ignore_eos")
    }
    notes = run(server.url, endpoint="messages", requests=1).info["notes"]
    assert last_body(server).keys() == {"messages", "model", "max_tokens", "stream"}
    assert "cannot force" in notes[0]


def test_a_field_that_a_responses_server_refuses_is_dropped(sim):
    result = run(sim(faults=["reject-field=ignore_eos"]), endpoint="responses", requests=1)
    assert result.info["notes"] == ["The server refuses ignore_eos, so requests go without."]


def test_messages_send_the_key_both_ways_and_no_other_api_sends_anthropic_s(fake, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-0123456789")
    server = fake(ROUTES)
    result = run(server.url, endpoint="messages", requests=1)
    for _, headers, _ in server.seen:
        assert headers["x-api-key"] == "sk-ant-0123456789"
        assert headers["authorization"] == "Bearer sk-ant-0123456789"
        assert headers["anthropic-version"] == "2023-06-01"
    assert b"sk-ant" not in stored_bytes(result.path)
    server.seen.clear()
    run(server.url, endpoint="responses", requests=1)
    assert not any("sk-ant" in str(headers) for _, headers, _ in server.seen)


def test_tools_and_their_results_take_each_api_s_form(fake):
    server = fake(ROUTES)
    dataset = jsonl(TOOL_ROW)
    run(server.url, endpoint="responses", dataset=dataset, cache="keep")
    body = last_body(server)
    assert body["input"][2:] == [
        {"type": "function_call", "call_id": "c1", "name": "sky", "arguments": '{"city": "Oslo"}'},
        {"type": "function_call_output", "call_id": "c1", "output": "Wet."},
    ]
    assert body["tools"] == [{"type": "function", "name": "sky", "parameters": SCHEMA}]
    assert "ignore_eos" not in body

    run(server.url, endpoint="messages", dataset=dataset, cache="keep")
    body = last_body(server)
    assert (body["system"], body["tool_choice"]) == ("Be brief.", {"type": "any"})
    assert body["tools"] == [{"name": "sky", "input_schema": SCHEMA}]
    assert column(body["messages"], "role") == ["user", "assistant", "user"]
    use, result = (one["content"][0] for one in body["messages"][1:])
    assert use == {"type": "tool_use", "id": "c1", "name": "sky", "input": {"city": "Oslo"}}
    assert result == {"type": "tool_result", "tool_use_id": "c1", "content": "Wet."}


def test_a_system_prompt_stays_outside_the_messages_in_every_turn(fake):
    server = fake(ROUTES)
    dataset = jsonl({"system": "Be brief.", "turns": ["One?", "Two?"]})
    run(server.url, endpoint="messages", dataset=dataset, turns=2, cache="keep")
    body = last_body(server)
    assert body["system"] == "Be brief."
    assert column(body["messages"], "content") == ["One?", "The river. It's a story of", "Two?"]


@BOTH
def test_a_batch_of_chat_goes_to_the_route_that_was_asked_for(fake, endpoint):
    server = fake(ROUTES)
    body = {"messages": [{"role": "user", "content": "Hi"}], "temperature": 0, "logprobs": True}
    dataset = jsonl({"url": "/v1/chat/completions", "body": body})
    result = run(server.url, endpoint=endpoint, dataset=dataset)
    assert only(result)["completed_requests"] == 1
    assert last_body(server)["temperature"] == 0
    assert "logprobs" not in last_body(server)
    assert any("logprobs" in note for note in result.info["notes"])


@pytest.mark.parametrize(
    ("endpoint", "row"),
    [
        ("responses", {"url": "/v1/responses", "body": {"input": "Hi", "max_output_tokens": 3}}),
        (
            "messages",
            {"custom_id": "a", "params": {"messages": [TOOL_ROW["messages"][1]], "max_tokens": 3}},
        ),
    ],
)
def test_an_api_s_own_batch_needs_that_api(sim, endpoint, row):
    url, dataset = sim(), jsonl(row)
    assert column(requests(run(url, endpoint=endpoint, dataset=dataset)), "output_tokens") == [3]
    with pytest.raises(UsageError, match=f"line 1.*Give --endpoint {endpoint}"):
        run(url, dataset=dataset)


def test_a_route_that_is_missing_is_answered_with_those_that_are_there(sim):
    with pytest.raises(LlmloadError) as raised:
        run(sim(faults=["no-route=responses"]), endpoint="responses")
    assert "does not serve /v1/responses" in str(raised.value)
    assert "It has /v1/chat/completions, /v1/completions, /v1/messages, /v1/embeddings." in str(
        raised.value
    )


def test_llama_cpp_s_501_is_a_missing_route(fake):
    refusal = (TESTS / "captures" / "llama.cpp-b9222" / "embeddings-refused.json").read_text()
    server = fake(ROUTES | {"/v1/embeddings": (501, json.loads(refusal))})
    with pytest.raises(LlmloadError, match=r"`--embeddings`.*It has /v1/responses, /v1/messages"):
        llmload.run(server.url, endpoint="embeddings", progress=False)


def test_a_model_that_is_missing_is_no_missing_route(sim):
    with pytest.raises(LlmloadError, match="has no model 'other'"):
        run(sim(), endpoint="messages", model="other")


def test_extra_body_cannot_replace_the_prompt(sim):
    with pytest.raises(UsageError, match="sets 'input' itself"):
        run(sim(), endpoint="responses", extra_body={"input": "x"})


@pytest.mark.parametrize("tokens_a_chunk", [1, 4])
def test_short_replies_are_not_taken_for_evictions(sim, tokens_a_chunk):
    url = sim(faults=["natural-stop=40", f"stream-interval={tokens_a_chunk}"])
    load = {"prompt_tokens": 200, "turn_tokens": 20, "max_tokens": 1000, "turns": 4, "requests": 4}
    result = run(url, endpoint="messages", **load)
    first, second = column(requests(result), "output_tokens")[:2]
    resent = [None, 200, 220 + first, 240 + first + second]
    assert column(requests(result), "resent_tokens") == resent
    assert only(result)["evicted_share"] == 0
    assert only(result)["intended_cached_share"] < 1


def test_later_turns_that_nothing_counts_leave_no_mean_size(sim):
    cell = only(run(sim(faults=["no-usage"]), endpoint="responses", turns=4, requests=4))
    assert (cell["prompt_tokens"], cell["prompt_tok_s"], cell["mean_context"]) == (None,) * 3


@pytest.mark.parametrize(("faults", "cached", "evicted"), [(["generic"], None, None), ([], 0, 1)])
def test_only_a_counter_shows_that_zeros_of_responses_are_true(sim, faults, cached, evicted):
    url = sim("--no-prefix-cache", faults=faults)
    cell = only(run(url, endpoint="responses", prompt_tokens=400, turns=3, requests=3))
    assert (cell["cached_share"], cell["evicted_share"]) == (cached, evicted)


def test_refusals_make_a_load_suspect(fake):
    def generate(body):
        refuses = body["max_tokens"] == 7 and len(server.seen) % 2
        delta = {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "a"}}
        end = {
            "type": "message_delta",
            "delta": {"stop_reason": "refusal" if refuses else "max_tokens"},
            "usage": {"output_tokens": 0 if refuses else body["max_tokens"]},
        }
        events = [*[delta] * end["usage"]["output_tokens"], end]
        return "".join(f"data: {json.dumps(event)}\n\n" for event in events)

    server = fake({"/v1/models": MODELS, "/v1/messages": generate})
    cell = only(run(server.url, endpoint="messages", max_tokens=7, requests=8))
    assert "early_stop" in cell["suspect_for"]
    assert "no token at all" in message(cell, "early_stop")


def test_a_row_in_anthropic_s_form_goes_to_any_api():
    system = [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]
    tools = [{"name": "ls", "input_schema": {"type": "object", "required": []}}]
    messages = [
        {"role": "user", "content": "Hi"},
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "t", "name": "ls", "input": {}}],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": "a"}]},
    ]
    row = {"system": system, "tools": tools, "messages": messages}
    (example,) = Dataset(Path(jsonl(row)), 1)

    def fields_for(endpoint):
        api = ADAPTERS[endpoint]("m", OptionalFields(), {})
        return api.prompt_fields(example.turns[0], example.fields)

    assert fields_for("messages") == row
    of_responses = fields_for("responses")
    assert of_responses["tools"][0]["parameters"] == tools[0]["input_schema"]
    assert of_responses["input"][2:] == [
        {"type": "function_call", "call_id": "t", "name": "ls", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "t", "output": "a"},
    ]
