from collections import Counter
from pathlib import Path

import llmload
import pytest
from llmload.base.errors import LlmloadError, UsageError
from llmload.model.inputs import parse_mix
from support import CHAT, cells, cli, codes, column, jsonl, only, reply, requests, run

MIX = {"simulated-model": 3, "tuned": 1}
TWO = {"/v1/models": {"data": [{"id": "a"}, {"id": "b"}]}}


@pytest.fixture
def url(sim):
    return sim(faults=["lora=tuned"], pace=1)


def test_each_model_gets_its_share_and_has_its_figures(url):
    result = run(url, mix=MIX, requests=100, concurrency=4)
    counts = Counter(column(requests(result), "model"))
    assert counts == pytest.approx({"simulated-model": 75, "tuned": 25}, abs=1)
    cell = only(result)
    assert {own["model"]: own["requests"] for own in cell["models"]} == counts
    assert column(cell["models"], "intended_share") == [0.75, 0.25]
    assert sum(column(cell["models"], "total_tok_s")) == pytest.approx(cell["total_tok_s"])
    assert all(column(cell["models"], "ttft_p99_ms"))
    assert cells(llmload.analyse(result.path)) == cells(result)
    assert "tuned 25%" in cli("report", result.path).stdout


def test_with_no_mix_a_request_still_names_its_model(sim):
    result = run(sim(), requests=1)
    assert (column(requests(result), "model"), only(result)["models"]) == (
        ["simulated-model"],
        None,
    )


def test_a_user_stays_with_one_model_and_is_warmed_there(url):
    rows = requests(run(url, mix=MIX, turns=40, concurrency=8, duration=0.3))
    assert len({(row["conversation"], row["model"]) for row in rows}) == len(
        set(column(rows, "conversation"))
    )
    assert set(column(rows, "model")) == set(MIX)
    assert all(row["cached_tokens"] >= 96 for row in rows if row["turn"] > 1)


@pytest.mark.parametrize("kind", ["dataset", "trace", "embeddings"])
def test_every_workload_is_spread(url, kind):
    load = {
        "dataset": {"dataset": jsonl("A", "B"), "max_tokens": 2},
        "trace": {
            "trace": jsonl({"timestamp": 0, "input_length": 50, "output_length": 2}, name="t"),
            "concurrency": 2,
        },
        "embeddings": {"endpoint": "embeddings"},
    }[kind]
    result = llmload.run(url, mix=MIX, requests=20, progress=False, **load)
    assert column(only(result)["models"], "requests") == pytest.approx([15, 5], abs=1)


def test_each_model_has_its_own_sizes_fields_and_failures(fake):
    def generate(body):
        is_b = body["model"] == "b"
        if is_b and "ignore_eos" in body:
            return 400, {"message": "ignore_eos is unknown"}
        if is_b and body["max_tokens"] == 2 and len(server.bodies) % 2:
            return 500, {"message": "adapter evicted"}
        words = len(body["messages"][0]["content"].replace(".", " .").replace(",", " ,").split())
        return reply("x", "y", prompt_tokens=words + (40 if is_b else 5))

    server = fake(TWO | {CHAT: generate})
    result = run(server.url, mix=["a", "b"], requests=16, max_tokens=2)
    assert set(column(requests(result), "prompt_tokens")) == {100, None}
    assert "prompt_size" not in codes(only(result))
    of_a, of_b = only(result)["models"]
    assert of_a["failed_requests"] == 0 < of_b["failed_requests"] == only(result)["failed_requests"]
    assert all("ignore_eos" in body for body in server.bodies if body["model"] == "a")


def test_a_name_that_is_not_listed_is_tried(sim):
    url = sim(faults=["alias=fast"])
    notes = run(url, mix=["fast=1", "simulated-model=1"], requests=4).info["notes"]
    assert "does not list 'fast'" in notes[0]
    with pytest.raises(LlmloadError, match=r"no model 'slow'\. Give --mix one of: simulated-model"):
        run(url, mix=["simulated-model=1", "slow=1"], out="run")
    assert not Path("run").exists()


def test_a_config_file_has_a_table_or_a_list(url):
    for written in ("{ simulated-model = 3, tuned = 1 }", '["simulated-model=3", "tuned=1"]'):
        Path("mix.toml").write_text(f"mix = {written}")
        assert run(url, config="mix.toml", requests=1).info["settings"]["mix"] == MIX


@pytest.mark.parametrize(
    ("given", "mix"),
    [
        (["org/m:8b=70%", " b = 30 "], {"org/m:8b": 70, "b": 30}),
        ("a=0.5,b=1.5", {"a": 0.5, "b": 1.5}),
        (["rank=8=2", "x,y"], {"rank=8": 2, "x,y": 1}),
    ],
)
def test_how_a_mix_may_be_written(given, mix):
    assert parse_mix(given) == mix


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"mix": ["a=0"]}, "above 0"),
        ({"mix": ["a=nan"]}, "above 0"),
        ({"mix": ["a=-1"]}, "above 0"),
        ({"mix": ["=1"]}, "no name"),
        ({"mix": ["a=1", "a=2"]}, "twice"),
        ({"mix": ["a=1"], "model": "b"}, "none of them"),
        ({"mix": ["a=1"], "extra_body": {"model": "b"}}, "--extra-body"),
    ],
)
def test_what_makes_no_sense_is_refused(settings, complaint):
    with pytest.raises(UsageError, match=complaint):
        run("127.0.0.1:9", **settings)


def test_a_trace_s_blocks_are_meant_to_be_cached_only_at_a_model_that_has_seen_them(url):
    row = {"timestamp": 0, "input_length": 600, "output_length": 2, "hash_ids": [1, 2]}
    result = llmload.run(url, mix=MIX, trace=jsonl(*[row] * 8), concurrency=1, progress=False)
    cold = [row["model"] for row in requests(result) if not row["intended_cached_tokens"]]
    assert sorted(cold) == sorted(MIX)


@pytest.mark.parametrize("mix", [["a", "b"], ["b", "a"]])
def test_each_model_s_replies_are_read_by_its_own_probes(fake, mix):
    def generate(body):
        tokens = body["max_tokens"]
        texts = (
            ["x"] * (tokens // 8 + 1) if body["model"] == "b" else [" two words"] * (tokens // 2)
        )
        return reply(*texts, completion_tokens=tokens)

    result = run(fake(TWO | {CHAT: generate}).url, mix=mix, requests=8, max_tokens=200)
    evidence = {one["code"]: one["message"] for one in only(result)["findings"]}
    hidden = (200 - 26) * column(requests(result), "model").count("b")
    assert f"{hidden} tokens that it never streamed" in evidence["hidden_tokens"]


def test_each_model_must_first_read_a_shared_prefix(url):
    load = {"prefix_tokens": 400, "prefix_groups": 2, "prompt_tokens": 500, "requests": 16}
    rows = requests(run(url, mix=MIX, **load))
    assert column(rows, "intended_cached_tokens") == [row["cached_tokens"] or 0 for row in rows]


def test_a_name_with_a_dot_needs_quotes_in_toml():
    with pytest.raises(ValueError, match="put it in quotes"):
        parse_mix({"Qwen2": {"5-7B": 1}})
