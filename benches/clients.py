"""Has each client send the same closed loop to a bare server."""

import json
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import llmload

from benches import installs
from benches.bare_server import BareServer
from benches.harness import CLIENT_CORE, LLMLOAD, ONLY_EPOLL, Cost, flags, measure

#: vllm-rs takes over 0.1 s to make a random prompt of 32K tokens, before its load begins. Above
#: this size it is given a few prompts ready made, and sends them again and again.
_LONGEST_RANDOM_PROMPT = 1024
_READY_MADE_PROMPTS = 64
#: The bare server counts a word as a token. These are as long as llmload's, 5.4 bytes with the
#: space, so that both clients send as many bytes.
_TEXT = " Then the company changed every road. So they left the room."


class Loop(NamedTuple):
    streams: int
    requests: int
    prompt_tokens: int
    reply_tokens: int

    @property
    def tokens(self) -> int:
        return self.requests * self.reply_tokens


#: Takes a scratch folder too. It ends the benchmark unless it received the whole load.
Client = Callable[[BareServer, Loop, Path], Cost]


def _require_all(client: str, tokens: float, loop: Loop) -> None:
    if tokens != loop.tokens:
        sys.exit(f"{client} received {tokens:,} tokens of {loop.tokens:,}.")


def ours(
    server: BareServer,
    loop: Loop,
    out: Path,
    *more: object,
    cores: Collection[int] = (CLIENT_CORE,),
    environment: Mapping[str, str] | None = None,
) -> Cost:
    load = flags(
        concurrency=loop.streams,
        requests=loop.requests,
        prompt_tokens=loop.prompt_tokens,
        max_tokens=loop.reply_tokens,
        out=out,
    )
    command = [LLMLOAD, "run", server.url, *load, *more]
    cost = measure(*command, cores=cores, environment=environment, server_pids=server.pids)
    _require_all("llmload", llmload.load(out).cells["output_tokens"][0].as_py(), loop)
    return cost


def ours_on_epoll(server: BareServer, loop: Loop, out: Path) -> Cost:
    return ours(server, loop, out, environment=ONLY_EPOLL)


def bare_reader(program: Path) -> Client:
    def read(server: BareServer, loop: Loop, out: Path) -> Cost:
        assert loop.requests == loop.streams, "it sends one request on each stream"
        # It counts nothing, and ends only when every reply has.
        command = [program, server.port, loop.streams, loop.reply_tokens]
        return measure(*command, server_pids=server.pids)

    return read


def _vllm_rs_prompts(loop: Loop, out: Path) -> list[object]:
    if loop.prompt_tokens <= _LONGEST_RANDOM_PROMPT:
        sizes = flags(random_input_len=loop.prompt_tokens, random_output_len=loop.reply_tokens)
        return [*flags(dataset_name="random"), *sizes]
    text = _TEXT * (loop.prompt_tokens // _TEXT.count(" "))
    path = out / "prompts.jsonl"
    with path.open("w") as file:
        for number in range(_READY_MADE_PROMPTS):
            print(json.dumps({"prompt": f"{number}{text}"}), file=file)
    return flags(dataset_name="custom", dataset_path=path, custom_output_len=loop.reply_tokens)


def vllm_rs(server: BareServer, loop: Loop, out: Path) -> Cost:
    settings = flags(
        backend="openai-chat",
        base_url=server.url,
        endpoint="/v1/chat/completions",
        model=server.model(),
        tokenizer=installs.tokenizer(),
        ignore_eos=True,
        num_prompts=loop.requests,
        max_concurrency=loop.streams,
        disable_tqdm=True,
        ready_check_timeout_sec=0,
        save_result=True,
        result_dir=out,
        result_filename="result.json",
    )
    command = [installs.vllm_rs(), "bench", "serve", *settings, *_vllm_rs_prompts(loop, out)]
    cost = measure(*command, server_pids=server.pids)
    saved = json.loads((out / "result.json").read_text())
    _require_all("vllm-rs", saved["total_output_tokens"], loop)
    return cost


def aiperf(server: BareServer, loop: Loop, out: Path) -> Cost:
    settings = flags(
        url=server.url,
        model=server.model(),
        tokenizer=installs.tokenizer(),
        streaming=True,
        endpoint_type="chat",
        concurrency=loop.streams,
        request_count=loop.requests,
        isl=loop.prompt_tokens,
        osl=loop.reply_tokens,
        use_server_token_count=True,
        no_gpu_telemetry=True,
        no_server_metrics=True,
        ui_type="none",
        artifact_dir=out,
    )
    cost = measure(installs.aiperf(), "profile", *settings, server_pids=server.pids)
    saved = json.loads((out / "profile_export_aiperf.json").read_text())
    _require_all("AIPerf", round(saved["total_osl"]["avg"]), loop)
    return cost
