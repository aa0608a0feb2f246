"""llmload beside vllm-rs and a bare reader, on the same server in the same run."""

import json
import os
import subprocess
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple

import llmload

from benches.harness import Cost, closed_loop, flags, measure, result, scratch, server

CACHE = Path(os.environ.get("LLMLOAD_CACHE", Path.home() / ".cache" / "llmload-engines")) / "peers"
TOKENIZER = "openai-community/gpt2"
#: A shared host moves a client's cost by a quarter within a minute, so ratios are taken within
#: each of many rounds.
ROUNDS = 7


class Loop(NamedTuple):
    streams: int
    requests: int
    reply_tokens: int


class Round(NamedTuple):
    """One client's turn."""

    cost: Cost
    tokens: int
    #: How long its load lasted.
    seconds: float

    @property
    def tok_s(self) -> float:
        return self.tokens / self.seconds

    @property
    def cpu_us(self) -> float:
        return self.cost.cpu_s / self.tokens * 1e6


#: Takes the URL, a scratch folder and a closed loop.
Peer = Callable[[str, Path, Loop], Round]


def _llmload(url: str, out: Path, loop: Loop) -> Round:
    cost = closed_loop(url, out, *loop)
    cell = llmload.load(out).cells.to_pylist()[0]
    return Round(cost, cell["output_tokens"], cell["measured_s"])


def _bare(url: str, out: Path, loop: Loop) -> Round:
    program = Path(os.environ.get("CARGO_TARGET_DIR", "target")) / "release" / "bare-reader"
    cost = measure(program, url.rpartition(":")[2], *loop)
    # It counts nothing, and ends only when every reply has.
    return Round(cost, loop.requests * loop.reply_tokens, cost.wall_s)


def _tokenizer() -> Path:
    from huggingface_hub import snapshot_download

    folder = CACHE / "gpt2"
    if not folder.exists():
        files = ["tokenizer*.json", "config.json"]
        snapshot_download(TOKENIZER, local_dir=folder, allow_patterns=files)
    return folder


def _installed_vllm_rs() -> Path:
    program = CACHE / "vllm-rs"
    if not program.exists():
        with scratch() as folder:
            download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
            subprocess.run([*download, "vllm==0.33.0", "-d", folder], check=True)
            wheel = zipfile.ZipFile(next(folder.glob("*.whl")))
            CACHE.mkdir(parents=True, exist_ok=True)
            program.write_bytes(wheel.read("vllm/vllm-rs"))
            program.chmod(0o755)
    return program


def _vllm_rs(url: str, out: Path, loop: Loop) -> Round:
    settings = flags(
        backend="openai-chat",
        base_url=url,
        endpoint="/v1/chat/completions",
        model="simulated-model",
        tokenizer=_tokenizer(),
        dataset_name="random",
        ignore_eos=True,
        random_input_len=64,
        random_output_len=loop.reply_tokens,
        num_prompts=loop.requests,
        max_concurrency=loop.streams,
        disable_tqdm=True,
        ready_check_timeout_sec=0,
        save_result=True,
        result_dir=out,
        result_filename="result.json",
    )
    cost = measure(_installed_vllm_rs(), "bench", "serve", *settings)
    saved = json.loads((out / "result.json").read_text())
    return Round(cost, saved["total_output_tokens"], saved["duration"])


def _installed_aiperf() -> Path:
    program = CACHE / "aiperf" / "bin" / "aiperf"
    if not program.exists():
        subprocess.run([sys.executable, "-m", "venv", CACHE / "aiperf"], check=True)
        pip = program.with_name("pip")
        subprocess.run([pip, "install", "--quiet", "aiperf==0.13.0"], check=True)
    return program


def _aiperf(url: str, out: Path, loop: Loop) -> Round:
    settings = flags(
        url=url,
        model="simulated-model",
        tokenizer=_tokenizer(),
        streaming=True,
        endpoint_type="chat",
        concurrency=loop.streams,
        request_count=loop.requests,
        isl=64,
        osl=loop.reply_tokens,
        use_server_token_count=True,
        no_gpu_telemetry=True,
        no_server_metrics=True,
        ui_type="none",
        artifact_dir=out,
    )
    cost = measure(_installed_aiperf(), "profile", *settings)
    saved = json.loads((out / "profile_export_aiperf.json").read_text())
    return Round(cost, round(saved["total_osl"]["avg"]), saved["benchmark_duration"]["avg"])


def _side_by_side(peers: dict[str, Peer], pace_ms: int, loop: Loop) -> dict[str, list[Round]]:
    rounds: dict[str, list[Round]] = {name: [] for name in peers}
    for _ in range(ROUNDS):
        for name, peer in peers.items():
            with server("--pace", pace_ms) as url, scratch() as out:
                rounds[name].append(peer(url, out, loop))
    for name, own in rounds.items():
        tok_s = median(one.tok_s for one in own)
        cpu_us = median(one.cpu_us for one in own)
        memory_mb = median(one.cost.peak_mb for one in own)
        print(f"  {name:<12}{tok_s:>12,.0f} tok/s{cpu_us:>8.2f} µs a token{memory_mb:>7,.0f} MB")
    fewest_tokens = min(one.tokens for one in rounds["llmload"])
    lost = loop.requests * loop.reply_tokens - fewest_tokens
    result("tokens that llmload lost", lost, at_most=0)
    return rounds


def _ratio(what: str, figure: str, over: list[Round], under: list[Round], **target: float) -> None:
    ratios = [getattr(a, figure) / getattr(b, figure) for a, b in zip(over, under, strict=True)]
    result(f"{what} ({min(ratios):.2f} to {max(ratios):.2f})", median(ratios), "×", **target)


PEERS: dict[str, Peer] = {"bare reader": _bare, "vllm-rs": _vllm_rs, "llmload": _llmload}


def include_aiperf() -> None:
    PEERS["AIPerf"] = _aiperf


def paced() -> None:
    """1,024 streams at 50 tok/s each, for 20 s"""
    rounds = _side_by_side(PEERS, 20, Loop(streams=1024, requests=1024, reply_tokens=1000))
    ours = rounds["llmload"]
    _ratio("CPU a token, llmload / vllm-rs", "cpu_us", ours, rounds["vllm-rs"], at_most=0.8)
    _ratio("CPU a token, llmload / bare reader", "cpu_us", ours, rounds["bare reader"], at_most=1.3)


def unpaced() -> None:
    """64 unpaced streams of 2,000-token requests, 8 million tokens"""
    peers = {name: peer for name, peer in PEERS.items() if name != "AIPerf"}
    rounds = _side_by_side(peers, 0, Loop(streams=64, requests=4000, reply_tokens=2000))
    ours = rounds["llmload"]
    _ratio("tokens a second, llmload / vllm-rs", "tok_s", ours, rounds["vllm-rs"], at_least=3)
    _ratio("the same by whole-process CPU", "cpu_us", rounds["vllm-rs"], ours, at_least=3)
