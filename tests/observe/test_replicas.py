"""Several servers at one address, and `--metrics`."""

import itertools
import json
import random
from pathlib import Path

import pytest
from llmload import LlmloadError
from llmload.observe.backends import QUICK_READS
from support import (
    PLAIN_ROUTES,
    TESTS,
    cells,
    cli,
    codes,
    discovered,
    free_port,
    only,
    run,
    stored_bytes,
    sweep,
)
from support.nginx import nginx

CAPTURES = TESTS / "captures"
VLLM_MODELS = {"data": [{"id": "m", "owned_by": "vllm", "max_model_len": 4096}]}
LLAMA_MODELS = CAPTURES / "llama.cpp-b9222" / "models.json"
KEY = "the-gateway-s-key"


def page(tokens=0, *more):
    lines = [
        "vllm:num_requests_running 0",
        f"vllm:generation_tokens_total {tokens}",
        'vllm:cache_config_info{block_size="16",kv_cache_size_tokens="4096"} 1',
    ]
    return "\n".join([*lines, *more]) + "\n"


def vllm(metrics):
    return PLAIN_ROUTES | {"/v1/models": VLLM_MODELS, "/metrics": metrics}


def in_turn(*answers):
    turns = itertools.cycle(answers)
    return lambda _: next(turns)


def paths(server):
    return {path for path, _, _ in server.seen}


def balanced(*replicas):
    """Routes that give each request, whatever its path, to the next replica."""
    turns = itertools.cycle(replicas)
    routes = {*replicas[0], "/version", "/workers", "/list_workers", "/metrics"}
    return {path: lambda _, path=path: next(turns).get(path, (404, "")) for path in routes}


@pytest.mark.parametrize(
    "pages",
    [
        [page(0, f"process_start_time_seconds {start}") for start in ("1.71e9", "1.72e9")],
        [page(0, f"vllm:generation_tokens_created {start}") for start in (100.5, 100.6, 100.7)],
        [page(tokens) for tokens in (5, 9)],
        [page(tokens) for tokens in range(8)],
    ],
    ids=["start times", "creation stamps", "counters", "eight in rising order"],
)
def test_one_replica_s_counters_and_capacity_are_not_used(fake, pages):
    server = discovered(fake(vllm(in_turn(*pages))).url)
    assert min(3, len(pages)) <= server.deployment.replicas <= len(pages)
    assert server.deployment.caches == server.deployment.replicas
    assert "--metrics URL" in server.deployment.why_no_counters
    assert server.capacity.tokens is None
    assert server.context_limit == 4096
    assert server.backends.read() is None
    assert server.process is None


@pytest.mark.parametrize("seed", range(3))
def test_a_balancer_may_pick_at_random(fake, seed):
    pick = random.Random(seed).choice
    assert discovered(fake(vllm(lambda _: page(pick([5, 9])))).url).deployment.replicas == 2


def test_a_gauge_that_is_named_like_a_counter_may_fall(fake):
    gauges = [page(0, "# TYPE free_total gauge", f"free_total {free}") for free in (1, 2)]
    assert discovered(fake(vllm(in_turn(*gauges))).url).deployment.replicas == 1


@pytest.mark.parametrize("stamp", ["process_start_time_seconds", "# "])
def test_restarts_are_not_replicas_and_no_count_spans_one(fake, stamp):
    fake_server = fake(vllm(page(900, f"{stamp} 1")))
    server = discovered(fake_server.url)
    epochs = [server.backends.read().epoch]
    for start, tokens in ((2, 50), (3, 0)):
        fake_server.routes["/metrics"] = page(tokens, f"{stamp} {start}")
        epochs.append(server.backends.read().epoch)
        server.backends.look(QUICK_READS)
    assert len(set(epochs)) == 3
    assert (server.deployment.replicas, server.deployment.why_no_counters) == (1, None)
    assert server.capacity.tokens == 4096


def test_a_replica_that_joins_later_is_seen_while_sampling(fake):
    fake_server = fake(vllm(page(900)))
    server = discovered(fake_server.url)
    fake_server.routes["/metrics"] = in_turn(page(0), page(900))
    assert server.backends.read() is None
    assert server.deployment.replicas == 2


def test_cells_skipped_before_a_replica_showed_are_measured_after_all(fake):
    server = fake(vllm(page(9)))

    def join(event):
        if event.kind == "cell":
            server.routes["/metrics"] = in_turn(page(0), page(9))

    result = sweep(server.url, contexts=128, concurrency="1,4", duration=0.2, progress=join)
    assert [cell["status"] != "over_capacity" for cell in cells(result, "decode")] == [True, True]
    assert result.info["capacity"]["tokens"] is None


def llama(marker, task):
    props = {"total_slots": 1, "default_generation_settings": {"n_ctx": 512}}
    return {
        "/v1/models": LLAMA_MODELS,
        "/props": props | {"media_marker": marker},
        "/slots": [{"id": 0, "is_processing": False, "id_task": task}],
        "/metrics": (501, ""),
    }


def test_fresh_llama_cpp_replicas_differ_in_their_marker(fake):
    server = discovered(fake(balanced(llama("a", -1), llama("b", -1))).url)
    assert server.deployment.replicas == 2
    assert server.capacity.slots is None


def test_older_ones_differ_after_a_request_though_a_sample_s_reads_keep_step(fake):
    first = llama("same", -1)
    server = discovered(fake(balanced(first, llama("same", -1))).url)
    assert (server.deployment.replicas, server.deployment.why_no_counters) == (1, None)
    first |= llama("same", 0)
    server.inspect_after_a_request()
    assert server.deployment.replicas == 2


def test_a_router_s_workers_are_named_and_never_called(fake):
    worker = fake(vllm(page()))
    listed = [
        {"url": worker.url, "model_id": "m"},
        {"url": "http://user:password@b.invalid:8000@1", "model_id": "m"},
        {"url": "http://c.invalid:8000", "model_id": "m", "is_healthy": False},
        {"url": "http://d.invalid:8000", "model_id": "other"},
    ]
    router = fake(vllm(page()) | {"/workers": {"workers": listed, "total": 4}})
    deployment = discovered(router.url).deployment
    assert deployment.replicas == 2
    assert deployment.why_no_counters.endswith(f"lists {worker.url}, http://b.invalid:8000.")
    assert not worker.seen


@pytest.mark.parametrize("status", [404, 500, 501])
def test_counters_that_break_say_how_and_may_come_back(fake, status):
    fake_server = fake(vllm(page()))
    server = discovered(fake_server.url)
    fake_server.routes["/metrics"] = (status, "")
    assert server.backends.read() is None
    assert server.deployment.why_no_counters is None
    server.backends.look(QUICK_READS)
    assert f"/metrics answers HTTP {status}. " in server.deployment.why_no_counters
    assert f"HTTP {status}" in discovered(fake_server.url).deployment.why_no_counters

    fake_server.routes["/metrics"] = page()
    assert server.backends.read().running == 0
    assert server.deployment.why_no_counters is None


def test_none_reads_none(fake):
    server = fake(vllm(page()))
    result = run(server.url, requests=1, metrics="none")
    assert "/metrics" not in paths(server)
    assert result.server.num_rows == 0
    assert "--metrics none" in discovered(server.url, metrics="none").deployment.why_no_counters


def test_each_named_replica_is_read_as_the_engine_that_it_is(fake):
    sglang_page = CAPTURES / "sglang-0.5.23" / "metrics.txt"
    first = fake(vllm(page(100)))
    second = fake({"/v1/models": (401, ""), "/metrics": sglang_page})
    server = discovered(fake(PLAIN_ROUTES).url, metrics=[first.url, f"{second.url}/metrics"])
    assert server.capacity.ranks == (4096, 8192)
    assert server.context_limit == 4096
    assert server.traits.gauges_lag
    assert (server.deployment.replicas, server.deployment.why_no_counters) == (2, None)
    counters = server.backends.read()
    assert (counters.running, counters.generated_tokens) == (5, 100 + 818)

    second.routes["/metrics"] = (500, "")
    assert [server.backends.read(), server.backends.read()] == [None, None]
    assert f"{second.url}/metrics answers HTTP 500" in server.deployment.why_no_counters


def test_an_idle_llama_cpp_adds_nothing_until_it_has_served_unseen(fake):
    busy = {"is_processing": True, "id_task": 4, "next_token": [{"n_decoded": 30}]}
    first = fake(llama("a", 0) | {"/slots": [busy]})
    second = fake(llama("b", 0))
    server = discovered(fake(PLAIN_ROUTES).url, metrics=[first.url, second.url])
    assert (server.capacity.tokens, server.capacity.slots) == (1024, 2)
    before = server.backends.read()
    assert (before.generated_tokens, server.backends.read().epoch) == (30, before.epoch)
    second.routes |= llama("b", 9)
    assert server.backends.read().epoch != before.epoch


def test_too_few_named_replicas_are_no_sum(fake):
    front = fake(vllm(in_turn(page(5), page(9))))
    server = discovered(front.url, metrics=fake(vllm(page())).url)
    assert "names 1 of at least 2 replicas" in server.deployment.why_no_counters
    assert server.capacity.tokens is None


def test_the_key_goes_only_to_the_server_s_own_host_and_only_if_asked_for(fake):
    def keys(server):
        return {headers["authorization"] for _, headers, _ in server.seen}

    def locked(key):
        def answer(content):
            return lambda _: content if server.seen[-1][1]["authorization"] == key else (401, "")

        server = fake({"/v1/models": answer(VLLM_MODELS), "/metrics": answer(page())})
        return server

    front = fake(PLAIN_ROUTES).url
    unlocked, same_host = fake(vllm(page())), locked(f"Bearer {KEY}")
    discovered(front, api_key=KEY, metrics=[unlocked.url, same_host.url])
    assert keys(unlocked) == {None}

    other_host = locked("Bearer its-own-key")
    by_name = f"localhost:{other_host.port}"
    with pytest.raises(LlmloadError, match=f"like http://KEY@{by_name}"):
        discovered(front, api_key=KEY, metrics=by_name)
    result = run(front, requests=1, api_key=KEY, metrics=f"its-own-key@{by_name}")
    assert keys(other_host) == {None, "Bearer its-own-key"}
    assert b"its-own-key" not in stored_bytes(result.path)


@pytest.mark.parametrize(
    ("urls", "words"),
    [
        (["ftp://127.0.0.1"], "A URL of --metrics cannot be read"),
        ([""], "it is empty"),
        (["none", "{good}"], "none cannot go with a URL"),
        (["{good},{good}"], "repeat the flag"),
        (["{good}", "localhost:{port}/metrics"], "are one server"),
        (["127.0.0.1:{closed}"], "--metrics: Cannot connect"),
        (["{plain}"], "/metrics answers HTTP 404"),
        (["{balancer}"], "Several server processes answer at"),
    ],
)
def test_a_wrong_address_is_refused(fake, urls, words):
    good = fake(vllm(page()))
    places = {
        "good": good.url,
        "port": good.port,
        "closed": free_port(),
        "plain": fake(PLAIN_ROUTES).url,
        "balancer": fake(vllm(in_turn(page(5), page(9)))).url,
    }
    with pytest.raises(LlmloadError, match=words):
        discovered(good.url, metrics=[url.format(**places) for url in urls])


@pytest.fixture
def two_behind_nginx(sim):
    replicas = [sim("--kv-tokens", 2048, "--context-limit", 2048) for _ in range(2)]
    with nginx(replicas) as port:
        yield f"http://127.0.0.1:{port}", replicas


def test_a_sweep_runs_what_only_the_replicas_together_hold(two_behind_nginx):
    url, _ = two_behind_nginx
    result = sweep(url, concurrency=4, max_tokens=256)
    assert only(result, "decode")["status"] != "over_capacity"
    for cell in cells(result):
        assert not codes(cell) & {"count_mismatch", "cache_warm", "foreign_load"}
    assert any("No replica's capacity is used" in note for note in result.info["notes"])
    assert "No replica's capacity is used" in cli("sweep", url, "--dry-run").stdout


def test_named_replicas_are_summed(two_behind_nginx):
    url, replicas = two_behind_nginx
    Path("both.toml").write_text(f"metrics = {json.dumps(replicas)}")
    result = run(url, config="both.toml", requests=6, concurrency=2)
    assert only(result)["server_tokens"] == only(result)["output_tokens"] == 60
    assert result.info["capacity"]["tokens"] == 4096
    assert result.info["settings"]["metrics"] == replicas
    flags = [word for replica in replicas for word in ("--metrics", replica)]
    assert "4,096 tokens" in cli("sweep", url, "--dry-run", *flags).stdout
