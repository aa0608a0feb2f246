"""Each adapter against its engine's replies: recorded from real servers, or written from the engine's documents."""

import json

import pytest
from llmload import LlmloadError
from support import PLAIN_ROUTES, TESTS, cells, reply, run, session, sweep

VLLM, LLAMA, SGLANG = (TESTS / "captures" / name for name in ("vllm-0.32.0", "llama.cpp-b9222", "sglang-0.5.23"))
CHAT = {"model": "smol", "messages": [{"role": "user", "content": "Hello"}]}


def recorded(folder, **routes):
    common = {"/v1/models": "models.json", "/metrics": "metrics.txt", "/v1/chat/completions": "chat-stream.sse"}
    return {
        route: folder / name for route, name in (common | {f"/{key}": name for key, name in routes.items()}).items()
    }


def llama_routes(props="props.json"):
    return recorded(
        LLAMA, props=props, slots="slots.json", tokenize="tokenize.json", **{"apply-template": "apply-template.json"}
    )


def test_vllm(fake):
    engine = session(fake(recorded(VLLM, version="version.json", tokenize="tokenize-chat.json")).url).engine
    assert (engine.facts.name, engine.facts.version, engine.facts.context_limit) == ("vllm", "0.32.0", 4096)
    assert (engine.capacity.tokens, engine.capacity.block, engine.count_tokens(CHAT)) == (8192, 128, 38)
    counters = engine.read_counters()
    assert (counters.running, counters.waiting, counters.generated_tokens) == (7, 3, 1461)


@pytest.mark.parametrize(
    ("labels", "ranks"), [('kv_cache_size_tokens="700"', (700, 700)), ('kv_cache_size_tokens="None"', (800, 800))]
)
def test_vllm_s_ranks_are_summed_but_its_repeated_block_count_is_not(fake, labels, ranks):
    lines = "".join(
        f'vllm:cache_config_info{{engine="{n}",block_size="16",num_gpu_blocks="100",{labels}}} 1\n' for n in range(2)
    )
    assert session(fake(recorded(VLLM) | {"/metrics": lines}).url).engine.capacity.ranks == ranks


def test_the_report_s_engine_facts_come_from_vllm_s_version_and_model(fake):
    card = {"id": "mistral", "owned_by": "vllm", "root": "mistralai/Mistral-Small-4-119B-2603-NVFP4"}
    server = fake({"/v1/models": {"data": [card]}, "/version": {"version": "0.26.1rc1.dev638+g52be12cfa"}})
    info = session(server.url, launch_command="vllm serve x --revision main --max-num-seqs 128").describe()
    assert (info["engine"]["commit"], info["engine"]["quantization"]) == ("52be12cfa", "NVFP4")
    assert (info["model"]["title"], info["model"]["revision"]) == ("Mistral-Small-4-119B-2603-NVFP4", "main")
    assert info["capacity"]["slots"] == 128


def test_vllm_s_cure_for_silence_stays_out_of_prefill(fake):
    server = fake(recorded(VLLM) | {"/metrics": ""})
    sweep(server.url, concurrency=1, duration=0.2)
    assert {(body["max_tokens"], "return_token_ids" in body) for body in server.bodies[1:]} == {
        (1, False),
        (1024, True),
    }


def test_sglang(fake):
    info = json.loads((SGLANG / "server_info.json").read_text()) | {"api_key": "leaked-by-the-server"}
    server = fake(recorded(SGLANG, tokenize="tokenize-chat.json") | {"/get_server_info": info})
    engine = session(server.url).engine
    assert (engine.facts.version, engine.facts.context_limit, engine.capacity.tokens, engine.capacity.slots) == (
        "0.5.23",
        4096,
        8192,
        16,
    )
    counters = engine.read_counters()
    assert (counters.running, counters.waiting, counters.generated_tokens) == (5, 2, 818)
    server.routes.pop("/metrics")
    assert "leaked" not in (run(server.url, requests=1).path / "run.json").read_text()
    assert (server.bodies[-1]["skip_special_tokens"], "return_token_ids" in server.bodies[-1]) == (False, False)


def test_llama_cpp(fake):
    server = fake(llama_routes())
    engine = session(server.url).engine
    assert (engine.facts.commit, engine.facts.context_limit, engine.capacity.slots) == ("3c585b3", 2048, 4)
    assert engine.count_tokens(CHAT) == 4
    assert server.seen[-1][2]["content"].startswith("<|im_start|>system")
    first, second = engine.read_counters(), engine.read_counters()
    assert (first.running, first.waiting, first.epoch == second.epoch) == (4, 2, True)
    slots = json.loads((LLAMA / "slots.json").read_text())
    assert first.generated_tokens == sum(slot["next_token"][0]["n_decoded"] for slot in slots)
    server.routes["/slots"] = [slots[0] | {"id_task": 9999}, *slots[1:]]
    assert engine.read_counters().epoch != first.epoch


@pytest.mark.parametrize(
    ("command", "tokens", "certain"),
    [
        ("llama-server -c 8192 -np 4", 8192, True),
        ("llama-server -c 2048", 2048, True),
        ("llama-server --ctx-size 2048 -np 4 --kv-unified", 2048, True),
        ("llama-server -kvu", 2048, True),
        ("llama-server", 8192, False),
    ],
)
def test_llama_cpp_s_pool_comes_from_its_launch_command(fake, command, tokens, certain):
    capacity = session(fake(llama_routes("props-kv-unified.json")).url, launch_command=command).engine.capacity
    assert (capacity.tokens, capacity.certain) == (tokens, certain)


def test_llama_cpp_s_overflow_is_over_capacity(fake):
    def generate(body):
        return LLAMA / ("error-kv-full-stream-tail.sse" if body["max_tokens"] > 100 else "chat-stream.sse")

    server = fake(
        recorded(LLAMA, props="props-kv-unified.json") | {"/v1/chat/completions": generate, "/metrics": (501, "")}
    )
    result = sweep(server.url, contexts="1k,1400", concurrency="2,4", launch_command="llama-server")
    assert [cell["status"] for cell in cells(result, "decode")] == ["over_capacity"] * 4


def test_ollama_tells_its_limit_once_the_model_is_loaded(fake):
    loaded = [{"name": "m", "context_length": 4096, "details": {"quantization_level": "Q4_K_M"}}]
    server = fake(PLAIN_ROUTES | {"/api/version": {"version": "0.20.1"}})
    server.routes["/api/ps"] = lambda _: {"models": loaded if server.bodies else []}
    info = run(server.url, requests=1).info
    assert (info["engine"]["name"], info["engine"]["quantization"], info["model"]["context_limit"]) == (
        "ollama",
        "Q4_K_M",
        4096,
    )
    assert "ignore_eos" not in server.bodies[-1]


def test_lm_studio(fake):
    instance = {"id": "m", "config": {"context_length": 8192, "parallel": 4}}
    model = {"key": "k", "max_context_length": 131072, "quantization": {"name": "Q8_0"}, "loaded_instances": [instance]}
    engine = session(fake(PLAIN_ROUTES | {"/api/v1/models": {"models": [model]}}).url).engine
    assert (engine.facts.name, engine.facts.context_limit, engine.capacity.slots) == ("lm-studio", 8192, 4)


def test_tensorrt_llm(fake):
    stats = [{"kvCacheStats": {"maxNumBlocks": 100, "tokensPerBlock": 32}}]
    engine = session(
        fake({"/v1/models": {"data": [{"id": "m", "owned_by": "tensorrt_llm"}]}, "/metrics": stats}).url
    ).engine
    assert (engine.facts.name, engine.facts.context_limit, engine.capacity.tokens) == ("tensorrt-llm", None, 3200)


def test_dynamo_s_one_worker_is_not_taken_for_its_capacity(fake):
    lines = (
        'dynamo_frontend_model_context_length{model="m"} 32768\ndynamo_frontend_model_total_kv_blocks{model="m"} 9\n'
    )
    engine = session(fake(PLAIN_ROUTES | {"/metrics": lines}).url).engine
    assert (engine.facts.name, engine.facts.context_limit, engine.capacity.tokens) == ("dynamo", 32768, None)


@pytest.mark.parametrize("names_it", [True, False])
@pytest.mark.parametrize("field", ["ignore_eos", "continuous_usage_stats", "stream_options", "max_tokens"])
def test_a_refused_field_is_dropped_once_and_the_others_kept(fake, field, names_it):
    def generate(body):
        refused = field in body or field in body.get("stream_options", {})
        return (
            (400, {"message": f"Unsupported parameter(s): {field}" if names_it else "Bad request"})
            if refused
            else reply("a")
        )

    server = fake(PLAIN_ROUTES | {"/v1/chat/completions": generate})
    result = run(server.url, requests=3)
    instead = "have max_completion_tokens" if field == "max_tokens" else "go without"
    assert result.info["notes"] == [f"The server refuses {field}, so requests {instead}."]
    assert cells(result)[0]["completed_requests"] == 3
    assert server.bodies[-1].get("max_completion_tokens") == (10 if field == "max_tokens" else None)


def test_the_user_s_own_field_is_never_dropped(sim):
    with pytest.raises(LlmloadError, match=r"top_q.*--extra-body"):
        run(sim(faults=["reject-field=top_q"]), extra_body={"top_q": 1})
