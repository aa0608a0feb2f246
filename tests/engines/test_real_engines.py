"""Real llama.cpp and vLLM on the CPU, as `install.sh` sets them up. They run one at a time."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import llmload
import pytest
from support import accepts, cells, cli, codes, faults_in, free_port, only, requests, run, session, sweep, wait_for

pytestmark = pytest.mark.engines
CACHE = Path(os.environ.get("LLMLOAD_CACHE", Path.home() / ".cache" / "llmload-engines"))
KEY = "engine-test-key"
END_TOKEN = "2"
# True of a small model on two shared cores, and no reason for doubt.
HARMLESS = {"cache_cold", "looping_output"}


@contextmanager
def serving(command, log, environment=None):
    port = free_port()
    words = [*map(str, command), "--host", "127.0.0.1", "--port", str(port), "--api-key", KEY]
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with (
        log.open("w") as output,
        subprocess.Popen(words, stdout=output, stderr=output, env=inherited | (environment or {})) as process,
    ):

        def is_ready():
            assert process.poll() is None, log.read_text()[-3000:]
            try:
                return accepts(port) and session(f"127.0.0.1:{port}", api_key=KEY).engine.facts.version
            except llmload.LlmloadError:
                return False

        try:
            wait_for(is_ready, 600)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def llama_cpp(log, *flags):
    model = CACHE / "models" / "smol-q8_0.gguf"
    return serving([CACHE / "llama" / "bin" / "llama-server", "-m", model, "-t", 2, "--metrics", *flags], log)


@pytest.fixture(autouse=True)
def key(monkeypatch, own_folder_and_no_keys):
    monkeypatch.setenv("LLMLOAD_API_KEY", KEY)


def check_plain_sweep(url, engine, kv_tokens):
    done = cli("sweep", url, "--duration", 3, "--out", "run")
    print(done.stdout)
    assert (done.returncode, "Over capacity" in done.stdout, "--api-key <redacted>" in done.stdout) == (0, True, True)
    result = llmload.load("run")
    assert (result.info["engine"]["name"], result.info["capacity"]["tokens"]) == (engine, kv_tokens)
    assert all(faults_in(cell) <= HARMLESS for cell in cells(result))
    assert all(row["prompt_tokens"] == row["intended_prompt_tokens"] for row in requests(result))
    measured = [cell for cell in cells(result, "decode") if cell["status"] != "over_capacity"]
    assert len(measured) >= 6
    ours, theirs = (sum(cell[name] or 0 for cell in measured) for name in ("client_tokens", "server_tokens"))
    assert ours == pytest.approx(theirs, rel=0.03)
    assert theirs > 0
    assert KEY.encode() not in b"".join(path.read_bytes() for path in Path("run").rglob("*") if path.is_file())


class TestLlamaCpp:
    @pytest.fixture(scope="class")
    @classmethod
    def url(cls, tmp_path_factory):
        with llama_cpp(tmp_path_factory.mktemp("llama") / "log", "-c", 4096, "-np", 4) as url:
            yield url

    def test_a_plain_sweep(self, url):
        check_plain_sweep(url, "llama.cpp", 4096)
        assert cli("compare", "run", "run", "--out", "change.html").returncode == 0

    def test_a_dataset_with_turns(self, url):
        talk = [
            {"from": who, "value": text}
            for who, text in [("human", "Name a colour."), ("gpt", "Red"), ("human", "Another?")]
        ]
        Path("talks.json").write_text(json.dumps([{"conversations": talk}] * 3))
        assert only(run(url, dataset="talks.json", max_tokens=12, concurrency=2))["completed_requests"] == 3
        cell = only(run(url, dataset="talks.json", turns=2, max_tokens=12))
        first, second = cell["turns"]
        assert (cell["completed_requests"], faults_in(cell)) == (6, set())
        assert second["prompt_tokens"] > first["prompt_tokens"] + 10

    def test_a_search(self, url):
        load = ["--prompt-tokens", 64, "--max-tokens", 4, "--duration", 1, "--max", 2]
        assert cli("search", url, "--slo", "latency.p50<1m", *load, "--out", "run").returncode == 0
        assert llmload.load("run").info["search"]["best"] == 2


def test_llama_cpp_s_shared_pool_overflows_into_over_capacity(tmp_path):
    with llama_cpp(tmp_path / "log", "-c", 512, "-np", 4, "--kv-unified") as url:
        assert session(url).engine.capacity.tokens == 512
        # As for a remote server, whose flags we cannot see.
        result = sweep(url, contexts=240, concurrency="1,4", duration=5, launch_command="llama-server")
    fits, overflows = cells(result, "decode")
    assert (faults_in(fits) <= HARMLESS, overflows["status"]) == (True, "over_capacity")


class TestVllm:
    @pytest.fixture(scope="class")
    @classmethod
    def url(cls, tmp_path_factory):
        command = [CACHE / "vllm" / "bin" / "python", "-P", "-m", "vllm.entrypoints.launchers.api_server.entry"]
        command += ["--model", CACHE / "models" / "SmolLM2-135M-Instruct", "--dtype", "float32", "--enforce-eager"]
        # A token takes 46,080 bytes.
        command += ["--max-model-len", 2048, "--kv-cache-memory-bytes", 4096 * 46_080, "--max-num-seqs", 16]
        command += ["--enable-prompt-tokens-details", "--reasoning-parser", "qwen3"]
        environment = {
            "LD_PRELOAD": str(CACHE / "vllm" / "lib" / "libiomp5.so"),
            "VLLM_CPU_OMP_THREADS_BIND": "nobind",
            "OMP_NUM_THREADS": "2",
            "VLLM_NO_USAGE_STATS": "1",
            "VLLM_HOST_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        with serving(command, tmp_path_factory.mktemp("vllm") / "log", environment) as url:
            yield url

    def test_a_plain_sweep(self, url):
        check_plain_sweep(url, "vllm", 4096)

    def test_a_reasoning_parser_and_a_forced_end_token_hide_nothing(self, url):
        forced = {"logit_bias": {END_TOKEN: 100}}
        cell = only(sweep(url, contexts=256, duration=8, extra_body=forced), "decode")
        assert faults_in(cell) <= HARMLESS
        assert cell["client_tokens"] == pytest.approx(cell["server_tokens"], rel=0.03, abs=2)
        # Requests that run to their end leave no room for the timing of a sample.
        cell = only(run(url, requests=2, concurrency=2, max_tokens=30, extra_body=forced))
        assert (cell["client_tokens"], cell["server_tokens"]) == (60, 60)

    def test_without_the_cure_the_same_cell_is_not_valid(self, url):
        uncured = {"logit_bias": {END_TOKEN: 100}, "return_token_ids": None}
        cell = only(sweep(url, contexts=256, max_tokens=40, duration=4, extra_body=uncured), "decode")
        assert cell["status"] != "valid"
        assert codes(cell) & {"queued", "no_tokens", "silent_streams"}
