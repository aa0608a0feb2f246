"""Each adapter against its engine's replies: recorded, or written from the engine's documents."""

import json

import pytest
from llmload import LlmloadError
from llmload.analysis.capacity import shortfall
from llmload.observe.provenance import describe
from support import CHAT, PLAIN_ROUTES, TESTS, cells, column, discovered, only, requests, run, sweep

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
    sent = {(body["max_tokens"], "return_token_ids" in body) for body in server.bodies}
    assert {(1, False), (1024, True)} <= sent
    assert not {(1, True), (1024, False)} & sent


def vllm_that(ids):
    """`ids` is what becomes of `return_token_ids`: it `works`, is `ignored` or is `refused`."""

    def generate(body):
        if body.get("return_token_ids") and ids == "refused":
            return 400, {"error": {"message": "return_token_ids is not supported"}}
        chunks = []
        for count in (2, 4, 6):
            chunk = {"choices": [{"delta": {"content": "a b"}}]}
            if body.get("return_token_ids") and ids == "works":
                chunk["choices"][0]["token_ids"] = [7, 8]
            if body["stream_options"].get("continuous_usage_stats"):
                chunk["usage"] = {"completion_tokens": count}
            chunks.append(chunk)
        chunks.append({"choices": [{"delta": {}, "finish_reason": "length"}]})
        chunks.append({"choices": [], "usage": {"completion_tokens": 6}})
        return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"

    return {"/v1/models": VLLM / "models.json", CHAT: generate}


@pytest.mark.parametrize(
    ("ids", "extra_body", "has_running_usage"),
    [
        ("works", {}, False),
        ("works", {"return_token_ids": None}, True),
        ("ignored", {}, True),
        ("refused", {}, True),
    ],
)
def test_vllm_gets_a_running_usage_only_where_token_ids_fail(
    fake, ids, extra_body, has_running_usage
):
    server = fake(vllm_that(ids))
    result = run(server.url, requests=1, max_tokens=6, extra_body=extra_body)
    assert ("continuous_usage_stats" in server.bodies[-1]["stream_options"]) == has_running_usage
    (request,) = requests(result)
    assert (request["counted_by"], request["output_tokens"]) == ("running", 6)


def test_vllm_s_ids_count_a_prompt_before_any_usage_does(fake):
    chunks = [
        {"choices": [{"delta": {"role": "assistant"}}], "prompt_token_ids": [1, 20, 300]},
        {"choices": [{"delta": {"content": "a"}, "token_ids": [7], "finish_reason": "length"}]},
    ]
    stream = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
    result = run(fake(vllm_that("works") | {CHAT: stream}).url, requests=1)
    assert column(requests(result), "prompt_tokens") == [3]


def vllm_with_cache(fake, **labels):
    settings = {"block_size": 16, "num_gpu_blocks": 512, "sliding_window": None} | labels
    written = ",".join(f'{name}="{value}"' for name, value in settings.items())
    card = {"id": "m", "owned_by": "vllm", "max_model_len": 8192}
    page = f"vllm:cache_config_info{{{written}}} 1\n"
    return discovered(fake({"/v1/models": {"data": [card]}, "/metrics": page}).url)


@pytest.mark.parametrize(
    ("labels", "most_streams"),
    [
        ({}, 2),
        ({"kv_cache_size_tokens": 8192}, 2),
        ({"sliding_window": 512}, 64),
        ({"mamba_block_size": 16}, 8),
        ({"num_gpu_blocks": 3072, "kv_cache_size_tokens": 8192}, 8),
    ],
)
def test_cells_that_a_hybrid_model_may_hold_are_run(fake, labels, most_streams):
    capacity = vllm_with_cache(fake, **labels).capacity
    assert capacity.certain == (most_streams == 2)
    assert shortfall(capacity, 4000, most_streams, 96, shared=False) is None
    assert "KV tokens" in shortfall(capacity, 4000, most_streams + 1, 96, shared=False)


def test_each_data_parallel_rank_has_a_cache(fake):
    ranks = ['{engine="0"}', '{engine="1"}']
    values = {"num_requests_running": (1, 2), "generation_tokens_total": (10, 30)}
    lines = [
        f"vllm:{name}{rank} {value}"
        for name, pair in values.items()
        for rank, value in zip(ranks, pair, strict=True)
    ]
    server = discovered(fake(recorded(VLLM) | {"/metrics": "\n".join(lines)}).url)
    assert (server.deployment.replicas, server.deployment.caches) == (1, 2)
    counters = server.backends.read()
    assert (counters.running, counters.generated_tokens) == (3, 40)


def test_sglang_s_tensor_ranks_are_not_added_but_its_data_parallel_ranks_are(fake):
    page = "".join(
        f'sglang:num_running_reqs{{dp_rank="{rank}",tp_rank="{part}"}} {rank + 1}\n'
        for rank in range(2)
        for part in range(4)
    )
    info = {"dp_size": 2, "tp_size": 4, "max_total_num_tokens": 100}
    server = discovered(fake(recorded(SGLANG) | {"/metrics": page, "/server_info": info}).url)
    assert (server.deployment.caches, server.deployment.gpus) == (2, 8)
    assert server.backends.read().running == 3


@pytest.mark.parametrize(
    ("card", "engine", "limit"),
    [
        ({"owned_by": "vllm-frontend-rs", "max_model_len": 4096}, "vllm", 4096),
        ({"owned_by": "llama-swap", "meta": {"n_ctx": 4096}}, "llama-swap", 4096),
        ({"max_input_tokens": 4096, "max_output_tokens": 256}, None, 4096),
        ({"context_length": 8192, "top_provider": {"context_length": 4096}}, None, 4096),
        ({"max_tokens": 256}, None, None),
    ],
)
def test_a_model_s_entry_names_its_engine_and_limit(fake, card, engine, limit):
    routes = {"/v1/models": {"data": [{"id": "m"} | card]}}
    if engine:
        routes["/api/version"] = {"version": "230"}
    server = discovered(fake(routes).url)
    assert (server.engine.name, server.context_limit) == (engine, limit)


def test_a_lora_adapter_has_its_parent_s_limit(fake):
    base = {"id": "base", "root": "/models/base", "max_model_len": 4096}
    adapters = [{"id": "a", "parent": "base"}, {"id": "b", "parent": "/models/base"}]
    url = fake({"/v1/models": {"data": [*adapters, base]}}).url
    assert discovered(url, model="a").context_limit == 4096
    assert discovered(url, model="b").context_limit == 4096


@pytest.mark.parametrize("listing", [{"data": [{"id": "openai/*"}]}, {"data": []}, (404, "")])
def test_a_model_that_is_not_listed_is_tried(fake, listing):
    server = fake(PLAIN_ROUTES | {"/v1/models": listing})
    assert only(run(server.url, model="alias", requests=1))["completed_requests"] == 1
    assert server.bodies[-1]["model"] == "alias"


def test_an_engine_is_the_same_under_an_alias(fake):
    server = discovered(fake(recorded(VLLM)).url, model="alias")
    assert (server.engine.name, server.context_limit) == ("vllm", 4096)
    assert server.notes() == ["The server does not list 'alias'. It lists: smol."]


@pytest.mark.parametrize("status", [400, 403, 404])
def test_a_model_that_the_server_refuses_too_is_refused_with_the_list(fake, status):
    server = fake(PLAIN_ROUTES | {CHAT: (status, {"error": "no such thing"})})
    with pytest.raises(LlmloadError, match=r"no model 'typo'\. Give --model one of: m\."):
        run(server.url, model="typo", requests=1)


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


@pytest.mark.parametrize(
    ("command", "is_speculative"),
    [
        ("llama-server --spec-type ngram-mod", True),
        ("llama-server --spec-default", True),
        ("llama-server -hfd user/draft", True),
        ("LLAMA_ARG_SPEC_TYPE=draft-mtp llama-server", True),
        ("llama-server --spec-type none", False),
        ("llama-server --special", False),
    ],
)
def test_llama_cpp_s_launch_command_shows_speculation(fake, command, is_speculative):
    server = discovered(fake(llama_routes("props.json")).url, launch_command=command)
    assert server.traits.speculative == is_speculative


def test_so_do_its_slots(fake):
    routes = llama_routes("props.json") | {"/slots": [{"id": 0, "speculative": True}]}
    assert discovered(fake(routes).url).traits.speculative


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
