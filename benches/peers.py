"""llmload beside vllm-rs and a bare reader, on the same server in the same run."""

import json
import os
import subprocess
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from statistics import median

import llmload

from benches.harness import Cost, closed_loop, measure, result, scratch, server

CACHE = Path(os.environ.get("LLMLOAD_CACHE", Path.home() / ".cache" / "llmload-engines")) / "peers"
TOKENIZER = "openai-community/gpt2"
#: A shared host moves a client's cost by a quarter within a minute, so ratios are taken within each of many rounds.
ROUNDS = 7
#: Takes the URL, a scratch folder, and the streams, requests and tokens of a closed loop.
#: Gives its cost, the tokens that it received and the seconds that its load lasted.
Peer = Callable[[str, Path, int, int, int], tuple[Cost, int, float]]
Rounds = list[dict[str, float]]


def _llmload(url: str, out: Path, streams: int, requests: int, tokens: int) -> tuple[Cost, int, float]:
    cost = closed_loop(url, out, streams, requests, tokens)
    cell = llmload.load(out).cells.to_pylist()[0]
    return cost, cell["output_tokens"], cell["measured_s"]


def _bare(url: str, out: Path, streams: int, requests: int, tokens: int) -> tuple[Cost, int, float]:
    program = Path(os.environ.get("CARGO_TARGET_DIR", "target")) / "release" / "bare-reader"
    cost = measure(program, url.rpartition(":")[2], streams, requests, tokens)
    # It counts nothing, and ends only when every reply has.
    return cost, requests * tokens, cost.wall_s


def _tokenizer() -> str:
    from huggingface_hub import snapshot_download

    if not (folder := CACHE / "gpt2").exists():
        snapshot_download(TOKENIZER, local_dir=folder, allow_patterns=["tokenizer*.json", "config.json"])
    return str(folder)


def _vllm_rs(url: str, out: Path, streams: int, requests: int, tokens: int) -> tuple[Cost, int, float]:
    if not (program := CACHE / "vllm-rs").exists():
        with scratch() as folder:
            download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "vllm==0.33.0", "-d", folder]
            subprocess.run(download, check=True)
            CACHE.mkdir(parents=True, exist_ok=True)
            program.write_bytes(zipfile.ZipFile(next(folder.glob("*.whl"))).read("vllm/vllm-rs"))
            program.chmod(0o755)
    cost = measure(
        *(
            program,
            "bench",
            "serve",
            "--backend",
            "openai-chat",
            "--base-url",
            url,
            "--endpoint",
            "/v1/chat/completions",
        ),
        *("--model", "simulated-model", "--tokenizer", _tokenizer(), "--dataset-name", "random", "--ignore-eos"),
        *("--random-input-len", 64, "--random-output-len", tokens, "--num-prompts", requests),
        *("--max-concurrency", streams, "--disable-tqdm", "--ready-check-timeout-sec", 0),
        *("--save-result", "--result-dir", out, "--result-filename", "result.json"),
    )
    saved = json.loads((out / "result.json").read_text())
    return cost, saved["total_output_tokens"], saved["duration"]


def _aiperf(url: str, out: Path, streams: int, requests: int, tokens: int) -> tuple[Cost, int, float]:
    if not (program := CACHE / "aiperf" / "bin" / "aiperf").exists():
        subprocess.run([sys.executable, "-m", "venv", CACHE / "aiperf"], check=True)
        subprocess.run([program.with_name("pip"), "install", "--quiet", "aiperf==0.13.0"], check=True)
    cost = measure(
        *(program, "profile", "--url", url, "--model", "simulated-model", "--tokenizer", _tokenizer(), "--streaming"),
        *(
            "--endpoint-type",
            "chat",
            "--concurrency",
            streams,
            "--request-count",
            requests,
            "--isl",
            64,
            "--osl",
            tokens,
        ),
        *(
            "--use-server-token-count",
            "--no-gpu-telemetry",
            "--no-server-metrics",
            "--ui-type",
            "none",
            "--artifact-dir",
            out,
        ),
    )
    saved = json.loads((out / "profile_export_aiperf.json").read_text())
    return cost, round(saved["total_osl"]["avg"]), saved["benchmark_duration"]["avg"]


def _side_by_side(peers: dict[str, Peer], pace_ms: int, *loop: int) -> dict[str, Rounds]:
    rounds: dict[str, Rounds] = {name: [] for name in peers}
    for _ in range(ROUNDS):
        for name, peer in peers.items():
            with server("--pace", pace_ms) as url, scratch() as out:
                cost, tokens, seconds = peer(url, out, *loop)
            lost = loop[1] * loop[2] - tokens
            rounds[name].append(
                {"tok/s": tokens / seconds, "µs": cost.cpu_s / tokens * 1e6, "MB": cost.peak_mb, "lost": lost}
            )
    medians = {name: {key: median(one[key] for one in runs) for key in runs[0]} for name, runs in rounds.items()}
    for name, figures in medians.items():
        print(f"  {name:<12}{figures['tok/s']:>12,.0f} tok/s{figures['µs']:>8.2f} µs a token{figures['MB']:>7,.0f} MB")
    result("tokens that llmload lost", max(one["lost"] for one in rounds["llmload"]), at_most=0)
    return rounds


def _ratio(what: str, figure: str, over: Rounds, under: Rounds, **target: float) -> None:
    ratios = [a[figure] / b[figure] for a, b in zip(over, under, strict=True)]
    result(f"{what} ({min(ratios):.2f} to {max(ratios):.2f})", median(ratios), "×", **target)


PEERS: dict[str, Peer] = {"bare reader": _bare, "vllm-rs": _vllm_rs, "llmload": _llmload}


def include_aiperf() -> None:
    PEERS["AIPerf"] = _aiperf


def paced() -> None:
    """1,024 streams at 50 tok/s each, for 20 s"""
    got = _side_by_side(PEERS, 20, 1024, 1024, 1000)
    _ratio("CPU a token, llmload / vllm-rs", "µs", got["llmload"], got["vllm-rs"], at_most=0.8)
    _ratio("CPU a token, llmload / bare reader", "µs", got["llmload"], got["bare reader"], at_most=1.3)


def unpaced() -> None:
    """64 unpaced streams of 2,000-token requests, 8 million tokens"""
    got = _side_by_side({name: peer for name, peer in PEERS.items() if name != "AIPerf"}, 0, 64, 4000, 2000)
    _ratio("tokens a second, llmload / vllm-rs", "tok/s", got["llmload"], got["vllm-rs"], at_least=3)
    _ratio("the same by whole-process CPU", "µs", got["vllm-rs"], got["llmload"], at_least=3)
