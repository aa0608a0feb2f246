"""Real llama.cpp and vLLM on the CPU, as `install.sh` sets them up. They run one at a time."""

import json
from pathlib import Path

import llmload
import pytest
from support import (
    MEASURED,
    cells,
    cli,
    codes,
    column,
    discovered,
    only,
    requests,
    run,
    stored_bytes,
    sweep,
)
from support.engines import CACHE, KEY, llama_cpp, vllm

# The first test of an engine also waits for it to start.
pytestmark = [pytest.mark.engines, pytest.mark.timeout(1500)]
KV_TOKENS = 4096
FORCED_END_TOKEN = {"logit_bias": {"2": 100}}
#: No delay of this machine can cause these.
NEVER_FROM_DELAY = (
    "request_errors",
    "prompt_size",
    "cache_warm",
    "early_stop",
    "estimated_tokens",
    "preempted",
)


@pytest.fixture(autouse=True)
def key(monkeypatch, own_folder_and_no_keys):
    monkeypatch.setenv("LLMLOAD_API_KEY", KEY)


def check_analyse_agrees(result):
    assert cells(llmload.analyse(result.path)) == cells(llmload.load(result.path))


def check_sound(result):
    """What holds for any run of synthetic prompts on a healthy server."""
    rows = requests(result)
    assert set(column(rows, "error")) == {None}
    # A request that was cut before its first token has no count.
    counted = [row for row in rows if row["output_tokens"]]
    assert column(counted, "prompt_tokens") == column(counted, "intended_prompt_tokens")
    for cell in cells(result):
        for code in NEVER_FROM_DELAY:
            assert code not in codes(cell), cell["cell_id"]
    check_analyse_agrees(result)


def check_plain_sweep(url, engine):
    done = cli("sweep", url, "--duration", 3, "--out", "run")
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    assert "Over capacity" in done.stdout
    assert "--api-key <redacted>" in done.stdout
    assert KEY.encode() not in stored_bytes("run")
    result = llmload.load("run")
    assert result.info["engine"]["name"] == engine
    assert result.info["capacity"]["tokens"] == KV_TOKENS
    check_sound(result)

    measured = [cell for cell in cells(result, "decode") if cell["status"] in MEASURED]
    assert len(measured) >= 6
    ours = sum(cell["client_tokens"] or 0 for cell in measured)
    theirs = sum(cell["server_tokens"] or 0 for cell in measured)
    assert theirs > 0
    assert ours == pytest.approx(theirs, rel=0.03)


def check_search(url):
    load = ["--prompt-tokens", 64, "--max-tokens", 4, "--duration", 1, "--max", 2]
    done = cli("search", url, "--slo", "latency.p50<10m", *load, "--out", "run")
    assert done.returncode == 0, done.stderr
    result = llmload.load("run")
    assert result.info["search"]["best"] == 2
    check_sound(result)
    assert llmload.analyse("run").info["search"] == result.info["search"]


def check_users(url):
    sizes = {"prompt_tokens": 200, "turn_tokens": 20, "max_tokens": 4}
    result = run(url, concurrency=2, turns=8, think_time="0.2s-0.6s", duration=3, **sizes)
    rows = requests(result)
    assert set(column(rows, "error")) == {None}
    # A user who starts in mid-conversation finds its history in the cache, as later turns do.
    deep = [row for row in rows if row["turn"] > 1 and row["outcome"] == "completed"]
    assert deep
    assert all(row["cached_tokens"] >= 128 for row in deep)
    check_analyse_agrees(result)


def check_injection(url):
    result = run(url, inject=128, concurrency=1, prompt_tokens=32, duration=1)
    cell = only(result, "inject")
    assert cell["status"] in MEASURED
    # On a CPU the prompt is computed in one step, which the other stream waits for.
    assert cell["freeze_ms"] > cell["ttft_ms"] / 2
    assert cell["during_tok_s"] < cell["before_tok_s"]
    check_analyse_agrees(result)


def check_other_api(url, endpoint):
    """A small limit keeps short the probe that shows how the server counts."""
    api = {"endpoint": endpoint, "context_limit": 320}
    result = sweep(url, contexts=128, concurrency=2, duration=3, **api)
    cell = only(result, "decode")
    assert cell["status"] in MEASURED
    assert not codes(cell) & {"request_errors", "prompt_size", "count_mismatch"}
    if cell["status"] == "valid" and cell["server_tokens"]:
        assert cell["client_tokens"] == pytest.approx(cell["server_tokens"], rel=0.02, abs=4)
    assert only(result, "prefill")["prompt_tokens"] == 128
    check_analyse_agrees(result)

    first, second = requests(run(url, prompt_tokens=160, turn_tokens=8, turns=2, requests=2, **api))
    assert (first["prompt_tokens"], first["counted_by"]) == (160, "total")
    assert first["output_tokens"] == 10 or endpoint == "messages"
    assert second["prompt_tokens"] > 160 + 8
    assert second["cached_tokens"] >= 128


class TestLlamaCpp:
    @pytest.fixture(scope="class")
    @classmethod
    def url(cls, tmp_path_factory):
        log = tmp_path_factory.mktemp("llama") / "log"
        with llama_cpp(log, "-c", KV_TOKENS, "-np", 4, "--api-key", KEY) as url:
            yield url

    def test_a_plain_sweep(self, url):
        check_plain_sweep(url, "llama.cpp")
        assert cli("compare", "run", "run", "--out", "change.html").returncode == 0

    def test_a_run(self, url):
        result = run(url, requests=4, concurrency=2)
        assert column(requests(result), "output_tokens") == [10] * 4
        check_sound(result)

    def test_a_dataset_with_turns(self, url):
        said = [("human", "Name a colour."), ("gpt", "Red"), ("human", "Another?")]
        talk = [{"from": who, "value": text} for who, text in said]
        Path("talks.json").write_text(json.dumps([{"conversations": talk}] * 3))
        first_turns = run(url, dataset="talks.json", max_tokens=12, concurrency=2)
        assert only(first_turns)["completed_requests"] == 3
        result = run(url, dataset="talks.json", turns=2, max_tokens=12)
        assert column(requests(result), "outcome") == ["completed"] * 6
        first, second = only(result)["turns"]
        assert second["prompt_tokens"] > first["prompt_tokens"] + 10
        check_analyse_agrees(result)

    def test_a_search(self, url):
        check_search(url)

    @pytest.mark.parametrize("endpoint", ["responses", "messages"])
    def test_the_other_apis(self, url, endpoint):
        check_other_api(url, endpoint)

    def test_users(self, url):
        check_users(url)

    def test_an_injection(self, url):
        check_injection(url)


def test_llama_cpp_s_shared_pool_overflows_into_over_capacity(tmp_path):
    with llama_cpp(tmp_path / "log", "-c", 512, "-np", 4, "--kv-unified") as url:
        assert discovered(url).capacity.tokens == 512
        # As for a remote server, whose flags we cannot see.
        result = sweep(
            url, contexts=240, concurrency="1,4", duration=5, launch_command="llama-server"
        )
    fits, overflows = cells(result, "decode")
    assert fits["failed_requests"] == 0
    assert overflows["status"] == "over_capacity"
    check_analyse_agrees(result)


def test_llama_cpp_s_slots_show_that_it_drafts(tmp_path):
    with llama_cpp(tmp_path / "log", "-c", 512, "--spec-type", "ngram-mod") as url:
        assert discovered(url, launch_command="llama-server").traits.speculative


class TestVllm:
    @pytest.fixture(scope="class")
    @classmethod
    def url(cls, tmp_path_factory):
        bytes_per_token = 46_080
        flags = ["--max-model-len", 2048, "--max-num-seqs", 16]
        flags += ["--kv-cache-memory-bytes", KV_TOKENS * bytes_per_token]
        flags += ["--enable-prompt-tokens-details", "--reasoning-parser", "qwen3"]
        model = CACHE / "models" / "SmolLM2-135M-Instruct"
        with vllm(tmp_path_factory.mktemp("vllm") / "log", model, *flags) as url:
            yield url

    def test_a_plain_sweep(self, url):
        check_plain_sweep(url, "vllm")

    def test_a_reasoning_parser_and_a_forced_end_token_hide_nothing_from_a_sweep(self, url):
        result = sweep(url, contexts=256, duration=8, extra_body=FORCED_END_TOKEN)
        check_sound(result)
        cell = only(result, "decode")
        assert cell["client_tokens"] == pytest.approx(cell["server_tokens"], rel=0.03, abs=2)

    def test_nor_from_a_run(self, url):
        result = run(url, requests=2, concurrency=2, max_tokens=30, extra_body=FORCED_END_TOKEN)
        check_sound(result)
        # Requests that run to their end leave no room for the timing of a sample.
        assert only(result)["client_tokens"] == only(result)["server_tokens"] == 60

    def test_without_the_cure_the_same_cell_is_not_valid(self, url):
        uncured = FORCED_END_TOKEN | {"return_token_ids": None}
        result = sweep(url, contexts=256, max_tokens=40, duration=4, extra_body=uncured)
        cell = only(result, "decode")
        assert cell["status"] != "valid"
        assert codes(cell) & {"queued", "no_tokens", "silent_streams"}
        check_analyse_agrees(result)

    def test_a_search(self, url):
        check_search(url)

    @pytest.mark.parametrize("endpoint", ["responses", "messages"])
    def test_the_other_apis(self, url, endpoint):
        check_other_api(url, endpoint)

    def test_users(self, url):
        check_users(url)

    def test_an_injection(self, url):
        check_injection(url)
