"""The simulator's habits, read off the wire with no part of llmload between."""

import json
from contextlib import closing
from http.client import HTTPConnection, RemoteDisconnected

import pytest
from llmload.experiments.simulator import simulator

PROMPT = [{"role": "user", "content": " word" * 100}]
STREAMED = {
    "stream": True,
    "stream_options": {"include_usage": True, "continuous_usage_stats": True},
}


def connect(url):
    return closing(HTTPConnection(url.removeprefix("http://"), timeout=60))


def call(connection, path, body=None, **headers):
    connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


def get(url, path, body=None):
    with connect(url) as connection:
        return call(connection, path, body)


def chat(url, **fields):
    return get(url, "/v1/chat/completions", {"messages": PROMPT, **STREAMED, **fields})


def events(url, **fields):
    status, text = chat(url, **fields)
    assert status == 200
    return [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: {")]


def series(metrics, name):
    return [float(line.split()[-1]) for line in metrics.splitlines() if line.startswith(name)]


def test_counts_and_thinking_in_unusual_places(sim):
    habits = "chunk-usage usage-in-choice cache-hit-tokens no-finish-reason reasoning-tokens"
    url = sim(faults=[*habits.split(), "reasoning-details=2", "stream-interval=2"], pace=1)
    events(url, max_tokens=1)
    _, *choices = (event["choices"][0] for event in events(url, max_tokens=4))
    assert [choice["usage"]["completion_tokens"] for choice in choices] == [1, 2, 1, 4]
    assert choices[0]["delta"]["reasoning_details"][0]["text"]
    assert not any(choice.get("finish_reason") for choice in choices)
    assert choices[-1]["usage"]["prompt_cache_hit_tokens"] == 112
    assert choices[-1]["usage"]["completion_tokens_details"] == {"reasoning_tokens": 2}


def test_the_truth_log_has_hidden_tokens_and_no_replayed_ones(sim, tmp_path):
    log = tmp_path / "truth.jsonl"
    url = sim("--truth-log", log, faults=["hidden-reasoning=3", "replay"], pace=1)
    first, again = (events(url, max_tokens=5) for _ in range(2))
    assert [event["usage"]["completion_tokens"] for event in first[1:]] == [4, 5, 5]
    assert [event["choices"] for event in first] == [event["choices"] for event in again]

    get(url, "/health")  # By its answer, the last reply's line has been written.
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    steps = [line for line in lines if line["kind"] == "step"]
    assert [(step["requests"], step["tokens"]) for step in steps] == [([0], [1])] * 5
    assert [step["noise_free_ns"] for step in steps] == [0] + [1_000_000] * 4
    requests = [line for line in lines if line["kind"] == "request"]
    told = [(one["engine"], one["prompt_tokens"], one["output_tokens"]) for one in requests]
    assert told == [(0, 113, 5), (None, 113, 0)]


def test_a_gateway_with_rules_of_its_own(sim):
    habits = "generic-owner no-tokenize metrics-status lora alias too-large no-empty-assistant"
    limits = ["least-max-tokens=3", "cap-max-tokens=4"]
    url = sim("--context-limit", 200, faults=[*habits.split(), *limits], pace=1)
    base, adapter = json.loads(get(url, "/v1/models")[1])["data"]
    assert (base["owned_by"], adapter["parent"]) == ("organization", base["id"])
    assert get(url, "/metrics")[0] == 500
    assert get(url, "/tokenize", {"prompt": "a"})[0] == 404
    assert chat(url, max_tokens=2)[0] == 400
    assert chat(url, model="other")[0] == 404
    assert chat(url, messages=PROMPT * 2)[0] == 413
    assert chat(url, messages=[{"role": "assistant", "content": ""}, *PROMPT])[0] == 400
    *_, last, usage = events(url, model="alias", max_tokens=50)
    assert last["choices"][0]["finish_reason"] == "length"
    assert usage["usage"]["completion_tokens"] == 4


def test_a_habit_spares_no_request_and_only_a_kept_alive_one_is_dropped(sim):
    url = sim("--habit", "no-usage", "--fault-after", 1, faults=["drop=1"], pace=1)
    body = {"messages": PROMPT, "max_tokens": 1, **STREAMED}
    assert "usage" not in chat(url, max_tokens=1)[1]
    with connect(url) as connection:
        assert "usage" not in call(connection, "/v1/chat/completions", body)[1]
        with pytest.raises(RemoteDisconnected):
            call(connection, "/v1/chat/completions", body)


@pytest.mark.parametrize(("balance", "generated"), [("request", [3, 3]), ("connection", [6, 0])])
def test_replicas_take_turns_and_count_apart(balance, generated):
    with simulator("--pace", 1, "--replicas", 2, "--balance", balance) as server:
        with connect(server.url) as connection:
            for _ in range(2):
                call(connection, "/v1/chat/completions", {"messages": PROMPT, "max_tokens": 3})
        pages = [get(url, "/metrics")[1] for url in server.replicas]
    assert [series(page, "vllm:generation_tokens_total")[0] for page in pages] == generated
    assert len({series(page, "process_start_time_seconds")[0] for page in pages}) == 2


def test_each_rank_has_its_own_cache(sim):
    url = sim("--ranks", 2, pace=1)
    for _ in range(3):
        chat(url, max_tokens=1)
    assert series(get(url, "/metrics")[1], "vllm:prefix_cache_hits_total") == [112, 0]


def test_more_fits_behind_a_sliding_window_than_is_told(sim):
    url = sim("--kv-tokens", 64, faults=["sliding-window=32"], pace=1)
    metrics = get(url, "/metrics")[1]
    assert 'kv_cache_size_tokens="64"' in metrics and 'sliding_window="32"' in metrics
    usages = [events(url, max_tokens=40)[-1]["usage"] for _ in range(2)]
    assert [usage["prompt_tokens_details"]["cached_tokens"] for usage in usages] == [0, 112]
