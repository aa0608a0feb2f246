"""Embeddings, images and mixes of models, on real llama.cpp and vLLM."""

import llmload
import pytest
from support import MEASURED, cells, codes, column, only, requests, run
from support.engines import CACHE, GGUF, KEY, LLAMA_SERVER, llama_cpp, serving, vllm

pytestmark = [pytest.mark.engines, pytest.mark.timeout(900)]
EMBEDDER = CACHE / "models" / "all-MiniLM-L6-v2"
SEER = CACHE / "models" / "SmolVLM-256M-Instruct"
#: In place of the model's seventeen tiles, which take vLLM half a minute on two cores.
ONE_TILE = '{"do_image_splitting": false}'


@pytest.fixture(autouse=True)
def key(monkeypatch, own_folder_and_no_keys):
    monkeypatch.setenv("LLMLOAD_API_KEY", KEY)


def check_embeddings(url):
    load = {"batch_size": 4, "prompt_tokens": "8-120", "requests": 8, "concurrency": 2}
    result = llmload.run(f"{url}/v1/embeddings", progress=False, **load)
    cell = only(result)
    assert cell["status"] in MEASURED
    assert not codes(cell) & {"request_errors", "foreign_load", "estimated_tokens"}
    assert (cell["dimensions"], cell["completed_requests"]) == (384, 8)
    rows = requests(result)
    assert column(rows, "prompt_tokens") == column(rows, "intended_prompt_tokens")
    assert cells(llmload.analyse(result.path)) == cells(result)
    with pytest.raises(llmload.LlmloadError, match=r"It has /v1/embeddings\."):
        run(url, requests=1)


def check_images(url, **models):
    """Every API must find the same cost, and a text of the size that was meant."""
    costs = set()
    for endpoint in ("chat", "responses", "messages"):
        load = {"images": 1, "image_size": "128x96", "max_tokens": 2, "requests": 2}
        # A small limit keeps short the probe that shows how the server counts.
        result = run(url, endpoint=endpoint, prompt_tokens=48, context_limit=160, **load, **models)
        cell = only(result)
        meant = [48 + cell["image_tokens"]] * 2
        assert column(requests(result), "prompt_tokens") == pytest.approx(meant, abs=2)
        assert not codes(cell) & {"request_errors", "images_ignored"}
        costs.add(cell["image_tokens"])
    assert len(costs) == 1
    return cell


def test_llama_cpp_s_embeddings(tmp_path):
    with llama_cpp(tmp_path / "log", "--embeddings", model=f"{EMBEDDER}.gguf") as url:
        check_embeddings(url)


def test_vllm_s_embeddings(tmp_path):
    flags = ["--runner", "pooling", "--kv-cache-memory-bytes", 100_000_000]
    with vllm(tmp_path / "log", EMBEDDER, *flags) as url:
        check_embeddings(url)


def test_llama_cpp_s_images(tmp_path):
    flags = ["--mmproj", f"{SEER}-mmproj.gguf", "-c", 1024]
    with llama_cpp(tmp_path / "log", *flags, model=f"{SEER}.gguf") as url:
        check_images(url)


def test_vllm_s_images_for_a_mix_of_two_names(tmp_path):
    flags = ["--served-model-name", "one", "two", "--mm-processor-kwargs", ONE_TILE]
    flags += ["--max-model-len", 512, "--kv-cache-memory-bytes", 100_000_000]
    flags += ["--limit-mm-per-prompt", '{"image": 1}', "--skip-mm-profiling"]
    with vllm(tmp_path / "log", SEER, *flags, name="one") as url:
        assert column(check_images(url, mix=["one", "two"])["models"], "requests") == [1, 1]


def test_a_mix_of_two_models_behind_llama_cpp_s_router(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "chat.gguf").symlink_to(GGUF)
    (tmp_path / "models" / "seer.gguf").symlink_to(f"{SEER}.gguf")
    command = [LLAMA_SERVER, "--models-dir", tmp_path / "models", "-c", 1024, "-t", 1, "--metrics"]
    with serving(command, tmp_path / "log", model="chat") as url:
        result = run(url, mix={"chat": 1, "seer": 1}, requests=6, concurrency=2, max_tokens=4)
    cell = only(result)
    # Their templates differ by some twenty tokens.
    assert column(requests(result), "prompt_tokens") == [100] * 6
    assert column(cell["models"], "requests") == pytest.approx([3, 3], abs=1)
    assert not codes(cell) & {"request_errors", "count_mismatch", "foreign_load"}
