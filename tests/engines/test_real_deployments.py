"""Real gateways and balancers in front of llama.cpp, and Ollama. The engines count for us."""

import json
import re
import subprocess
import urllib.request

import llmload
import pytest
from support import (
    MEASURED,
    accepts,
    cells,
    codes,
    discovered,
    free_port,
    only,
    requests,
    run,
    sweep,
)
from support.engines import CACHE, GGUF, KEY, background, llama_cpp, serving
from support.nginx import nginx

pytestmark = [pytest.mark.engines, pytest.mark.timeout(900)]
SLOT_TOKENS = 512
LOAD = {"requests": 4, "concurrency": 2, "prompt_tokens": 64, "max_tokens": 12}
#: What one replica's counters, taken for the whole, would blame on a healthy server.
FALSE_BLAME = {"count_mismatch", "cache_warm", "foreign_load", "request_errors", "prompt_size"}


@pytest.fixture(autouse=True)
def key(monkeypatch, own_folder_and_no_keys):
    monkeypatch.setenv("LLMLOAD_API_KEY", KEY)


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    """One slot each, so that two streams fit only the two together."""
    folder = tmp_path_factory.mktemp("replicas")
    flags = ["--alias", "smol", "-c", SLOT_TOKENS, "-np", 1, "--cache-ram", 0]
    with (
        llama_cpp(folder / "first", *flags, threads=1) as first,
        llama_cpp(folder / "second", *flags, threads=1) as second,
    ):
        yield [first, second]


def generated(url):
    """By the engine's own counter, read with none of llmload's code."""
    with urllib.request.urlopen(f"{url}/metrics") as page:
        return int(re.search(rb"^llamacpp:tokens_predicted_total (\d+)", page.read(), re.M)[1])


def counted_by(engines, measure, url, **settings):
    """Gives the result, and the tokens that the engines made for it."""
    before = []

    def after_the_probes(event):
        if event.kind == "began":
            before.extend(map(generated, engines))

    result = measure(url, progress=after_the_probes, **settings)
    return result, sum(map(generated, engines)) - sum(before)


def check_a_run_s_total(url, engines, **settings):
    result, made = counted_by(engines, run, url, **LOAD, **settings)
    cell = only(result)
    assert cell["output_tokens"] == made == LOAD["requests"] * LOAD["max_tokens"]
    assert not codes(cell) & FALSE_BLAME
    return result


def test_two_engines_are_one_load_with_target(replicas):
    first, second = replicas
    result = check_a_run_s_total(first, replicas, target=second)
    assert result.info["capacity"]["slots"] == 2
    assert all(one["requests"] for one in only(result)["targets"])


def decode_cell(url, engines, **settings):
    small = {"contexts": 64, "concurrency": 2, "max_tokens": 400, "duration": 4}
    result, made = counted_by(engines, sweep, url, **small | settings)
    # llama.cpp leaves out a reply that was cut, unless it ended while the cut was on its way.
    whole = [row["output_tokens"] for row in requests(result) if row["outcome"] == "completed"]
    cut = [row["max_tokens"] for row in requests(result) if row["outcome"] != "completed"]
    assert not engines or sum(whole) <= made <= sum(whole) + sum(cut)
    for cell in cells(result):
        assert cell["status"] in MEASURED
        assert not codes(cell) & FALSE_BLAME
    assert cells(llmload.analyse(result.path)) == cells(llmload.load(result.path))
    return only(result, "decode")


def check_replicas_unnamed(url, replicas, **settings):
    result = check_a_run_s_total(url, replicas, **settings)
    assert result.info["capacity"]["tokens"] is None
    assert result.info["launch_command"] is None
    assert discovered(url).deployment.replicas == 2
    assert decode_cell(url, replicas, **settings)["server_tokens"] is None


def check_named(url, engines, **settings):
    result = check_a_run_s_total(url, engines, metrics=engines)
    assert result.info["capacity"]["tokens"] == SLOT_TOKENS * len(engines)
    assert result.info["engine"]["name"] == "llama.cpp"
    assert "llama-server" in result.info["launch_command"]
    # With no `count_mismatch`, these agree as far as the times of the samples allow.
    cell = decode_cell(url, engines, metrics=engines, **settings)
    assert cell["server_tokens"] is not None


class TestNginx:
    @pytest.fixture
    def url(self, replicas):
        with nginx(replicas, policy="least_conn;") as port:
            yield f"http://127.0.0.1:{port}"

    def test_unnamed(self, url, replicas):
        check_replicas_unnamed(url, replicas)

    def test_named(self, url, replicas):
        check_named(url, replicas)


def test_sglang_s_router(replicas, tmp_path):
    command = [CACHE / "router" / "bin" / "python", "-m", "sglang_router.launch_router"]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    command += ["--policy", "round_robin", "--worker-urls", *replicas]

    def has_both(server):
        return server.deployment.replicas == 2

    with serving(command, tmp_path / "log", is_ready=has_both) as url:
        for replica in replicas:
            assert replica in discovered(url).deployment.why_no_counters
        # The router tells no limit, and without one the probes are long.
        check_replicas_unnamed(url, replicas, context_limit=SLOT_TOKENS)
        check_named(url, replicas)


def test_litellm(replicas, tmp_path):
    engine = replicas[0]
    model = {
        "model_name": "smol",
        "litellm_params": {"model": "openai/smol", "api_base": f"{engine}/v1", "api_key": "none"},
        "model_info": {"max_input_tokens": SLOT_TOKENS},
    }
    (tmp_path / "config.yaml").write_text(json.dumps({"model_list": [model]}))
    command = [CACHE / "litellm" / "bin" / "litellm", "--config", tmp_path / "config.yaml"]
    environment = {"LITELLM_MASTER_KEY": KEY, "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    with serving(command, tmp_path / "log", environment, is_ready=bool) as url:
        result = check_a_run_s_total(url, [engine])
        assert result.info["model"]["context_limit"] == SLOT_TOKENS
        assert result.info["launch_command"] is None
        decode_cell(url, [engine], concurrency=1, max_tokens=24)
        check_named(url, [engine], concurrency=1, max_tokens=200)


def test_ollama(tmp_path):
    """It has no counters. Its own API counts the same greedy reply, in a field of its own."""
    ollama = CACHE / "ollama" / "bin" / "ollama"
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    environment = {"HOME": str(tmp_path), "OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1"}
    modelfile = tmp_path / "Modelfile"
    modelfile.write_text(f"FROM {GGUF}\nPARAMETER num_thread 1\nPARAMETER num_ctx {SLOT_TOKENS}\n")
    messages = [{"role": "user", "content": "Count from 1 to 100: 1, 2, 3, 4,"}]
    (tmp_path / "prompt.jsonl").write_text(json.dumps({"messages": messages}))
    greedy = {"temperature": 0}
    asked = {"model": "smol", "messages": messages, "options": greedy | {"num_predict": 12}}

    with background([ollama, "serve"], tmp_path / "log", lambda: accepts(port), environment):
        create = [ollama, "create", "smol", "-f", modelfile]
        subprocess.run(create, env=environment, check=True, capture_output=True)
        result = run(url, dataset="prompt.jsonl", cache="keep", max_tokens=12, extra_body=greedy)
        with urllib.request.urlopen(f"{url}/api/chat", json.dumps(asked).encode()) as lines:
            own = json.loads(lines.readlines()[-1])
        decode_cell(url, [], concurrency=1, max_tokens=24)

    (request,) = requests(result)
    assert request["output_tokens"] == own["eval_count"]
    assert request["prompt_tokens"] == own["prompt_eval_count"]
    assert result.info["engine"]["name"] == "ollama"
    assert result.info["model"]["context_limit"] == SLOT_TOKENS
