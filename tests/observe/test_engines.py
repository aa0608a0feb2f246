"""Each adapter against its engine's replies: recorded, or written from the engine's documents."""

import json

import pytest
from llmload.observe.provenance import describe
from support import CHAT, PLAIN_ROUTES, TESTS, cells, column, discovered, run, sweep

VLLM = TESTS / "captures" / "vllm-0.32.0"
LLAMA = TESTS / "captures" / "llama.cpp-b9222"
SGLANG = TESTS / "captures" / "sglang-0.5.23"
HELLO = {"model": "smol", "messages": [{"role": "user", "content": "Hello"}]}


def recorded(folder, own_routes=None):
    common = {"/v1/models": "models.json", "/metrics": "metrics.txt", CHAT: "chat-stream.sse"}
    return {route: folder / name for route, name in (common | (own_routes or {})).items()}


def llama_routes(props):
    own = {
        "/props": props,
        "/slots": "slots.json",
        "/tokenize": "tokenize.json",
        "/apply-template": "apply-template.json",
    }
    return recorded(LLAMA, own)


def test_vllm(fake):
    routes = recorded(VLLM, {"/version": "version.json", "/tokenize": "tokenize-chat.json"})
    engine = discovered(fake(routes).url).engine
    assert engine.name == "vllm"
    assert engine.facts.version == "0.32.0"
    assert engine.facts.context_limit == 4096
    assert engine.capacity.tokens == 8192
    assert engine.capacity.block == 128
    assert engine.count_tokens(HELLO) == 38
    counters = engine.read_counters()
    assert counters.running == 7
    assert counters.waiting == 3
    assert counters.generated_tokens == 1461


@pytest.mark.parametrize(("stated", "ranks"), [("700", (700, 700)), ("None", (800, 800))])
def test_vllm_s_ranks_are_summed_but_its_repeated_block_count_is_not(fake, stated, ranks):
    labels = f'block_size="16",num_gpu_blocks="100",kv_cache_size_tokens="{stated}"'
    page = "".join(f'vllm:cache_config_info{{engine="{rank}",{labels}}} 1\n' for rank in range(2))
    assert discovered(fake(recorded(VLLM) | {"/metrics": page}).url).capacity.ranks == ranks


def test_the_report_s_engine_facts_come_from_vllm_s_version_and_model(fake):
    card = {
        "id": "mistral",
        "owned_by": "vllm",
        "root": "mistralai/Mistral-Small-4-119B-2603-NVFP4",
    }
    server = fake(
        {"/v1/models": {"data": [card]}, "/version": {"version": "0.26.1rc1.dev638+g52be12cfa"}}
    )
    command = "vllm serve x --revision main --max-num-seqs 128"
    info = describe(discovered(server.url, launch_command=command), "sweep", "chat")
    assert info.engine.commit == "52be12cfa"
    assert info.engine.quantization == "NVFP4"
    assert info.model.title == "Mistral-Small-4-119B-2603-NVFP4"
    assert info.model.revision == "main"
    assert info.capacity.slots == 128


def test_vllm_s_cure_for_silence_stays_out_of_prefill(fake):
    server = fake(recorded(VLLM) | {"/metrics": ""})
    sweep(server.url, concurrency=1, duration=0.2)
    sent = {(body["max_tokens"], "return_token_ids" in body) for body in server.bodies[1:]}
    assert sent == {(1, False), (1024, True)}


def test_sglang(fake):
    info = json.loads((SGLANG / "server_info.json").read_text())
    info["api_key"] = "leaked-by-the-server"
    server = fake(
        recorded(SGLANG, {"/tokenize": "tokenize-chat.json"}) | {"/get_server_info": info}
    )
    engine = discovered(server.url).engine
    assert engine.facts.version == "0.5.23"
    assert engine.facts.context_limit == 4096
    assert engine.capacity.tokens == 8192
    assert engine.capacity.slots == 16
    counters = engine.read_counters()
    assert counters.running == 5
    assert counters.waiting == 2
    assert counters.generated_tokens == 818

    server.routes.pop("/metrics")
    assert "leaked" not in (run(server.url, requests=1).path / "run.json").read_text()
    assert server.bodies[-1]["skip_special_tokens"] is False
    assert "return_token_ids" not in server.bodies[-1]


def test_llama_cpp(fake):
    server = fake(llama_routes("props.json"))
    engine = discovered(server.url).engine
    assert engine.facts.commit == "3c585b3"
    assert engine.facts.context_limit == 2048
    assert engine.capacity.slots == 4
    assert engine.count_tokens(HELLO) == 4
    _, _, counted = server.seen[-1]
    assert counted["content"].startswith("<|im_start|>system")

    slots = json.loads((LLAMA / "slots.json").read_text())
    first = engine.read_counters()
    assert first.running == 4
    assert first.waiting == 2
    assert first.generated_tokens == sum(slot["next_token"][0]["n_decoded"] for slot in slots)
    assert engine.read_counters().epoch == first.epoch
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
    server = fake(llama_routes("props-kv-unified.json"))
    capacity = discovered(server.url, launch_command=command).capacity
    assert capacity.tokens == tokens
    assert capacity.certain == certain


def test_llama_cpp_s_overflow_is_over_capacity(fake):
    def generate(body):
        is_long = body["max_tokens"] > 100
        return LLAMA / ("error-kv-full-stream-tail.sse" if is_long else "chat-stream.sse")

    routes = recorded(LLAMA, {"/props": "props-kv-unified.json"})
    server = fake(routes | {CHAT: generate, "/metrics": (501, "")})
    result = sweep(server.url, contexts="1k,1400", concurrency="2,4", launch_command="llama-server")
    assert column(cells(result, "decode"), "status") == ["over_capacity"] * 4


def test_ollama_tells_its_limit_once_the_model_is_loaded(fake):
    loaded = [{"name": "m", "context_length": 4096, "details": {"quantization_level": "Q4_K_M"}}]
    server = fake(PLAIN_ROUTES | {"/api/version": {"version": "0.20.1"}})
    server.routes["/api/ps"] = lambda _: {"models": loaded if server.bodies else []}
    info = run(server.url, requests=1).info
    assert info["engine"]["name"] == "ollama"
    assert info["engine"]["quantization"] == "Q4_K_M"
    assert info["model"]["context_limit"] == 4096
    assert "ignore_eos" not in server.bodies[-1]


def test_lm_studio(fake):
    instance = {"id": "m", "config": {"context_length": 8192, "parallel": 4}}
    model = {
        "key": "k",
        "max_context_length": 131072,
        "quantization": {"name": "Q8_0"},
        "loaded_instances": [instance],
    }
    engine = discovered(fake(PLAIN_ROUTES | {"/api/v1/models": {"models": [model]}}).url).engine
    assert engine.name == "lm-studio"
    assert engine.facts.context_limit == 8192
    assert engine.capacity.slots == 4


def test_tensorrt_llm(fake):
    models = {"data": [{"id": "m", "owned_by": "tensorrt_llm"}]}
    stats = [{"kvCacheStats": {"maxNumBlocks": 100, "tokensPerBlock": 32}}]
    engine = discovered(fake({"/v1/models": models, "/metrics": stats}).url).engine
    assert engine.name == "tensorrt-llm"
    assert engine.facts.context_limit is None
    assert engine.capacity.tokens == 3200


def test_dynamo_s_one_worker_is_not_taken_for_its_capacity(fake):
    page = (
        'dynamo_frontend_model_context_length{model="m"} 32768\n'
        'dynamo_frontend_model_total_kv_blocks{model="m"} 9\n'
    )
    engine = discovered(fake(PLAIN_ROUTES | {"/metrics": page}).url).engine
    assert engine.name == "dynamo"
    assert engine.facts.context_limit == 32768
    assert engine.capacity.tokens is None
