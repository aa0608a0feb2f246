"""llmload beside vllm-rs and a bare reader, on the bare server."""

from benches import clients
from benches.bare_server import UNPACED, Pace
from benches.clients import Client, Loop
from benches.options import Options
from benches.output import remark, result, result_of_rounds
from benches.rounds import Unit, middle, ratios, show, take_turns

OURS = "llmload"
OURS_ON_EPOLL = "llmload on epoll"
VLLM_RS = "vllm-rs"
READER = "bare reader"
_RIVALS: dict[str, Client] = {VLLM_RS: clients.vllm_rs, OURS: clients.ours}

SHORT_REQUESTS = Loop(streams=64, requests=40_000, prompt_tokens=32, reply_tokens=4)
LONG_PROMPTS = Loop(streams=64, requests=5000, prompt_tokens=32 * 1024, reply_tokens=4)
LONG_REPLIES = Loop(streams=64, requests=2000, prompt_tokens=64, reply_tokens=2000)
MANY_STREAMS = Loop(streams=1024, requests=1024, prompt_tokens=64, reply_tokens=500)
FIFTY_TOK_S = Pace(ttft_ms=100, step_ms=20)


def _race(options: Options, loop: Loop, unit: Unit, at_least: float) -> None:
    """Which is faster unpaced. A rate says nothing of a client that waits for the server."""
    turns = take_turns(options, _RIVALS, UNPACED, loop, unit)
    show(turns, unit)
    held_back = [
        name
        for name, own in turns.items()
        if middle(own, "server_busy") > middle(own, "client_busy")
    ]
    if held_back:
        names = " and ".join(held_back)
        remark(f"The server is the limit for {names}, so the target is on CPU a {unit}.")
    result_of_rounds(
        f"{unit}s a second, {OURS} / {VLLM_RS}",
        ratios(turns[OURS], turns[VLLM_RS], "rate"),
        "×",
        at_least=None if held_back else at_least,
    )
    result_of_rounds(
        f"CPU a {unit}, {VLLM_RS} / {OURS}",
        ratios(turns[VLLM_RS], turns[OURS], "cpu_us"),
        "×",
        at_least=at_least if held_back else None,
    )
    whole = ratios(turns[VLLM_RS], turns[OURS], "whole_cpu_s")
    result_of_rounds(f"whole-process CPU, {VLLM_RS} / {OURS}", whole, "×")


def requests(options: Options) -> None:
    """64 unpaced streams of requests with 32 tokens in and 4 out"""
    _race(options, SHORT_REQUESTS, "request", at_least=1.5)


def prompts(options: Options) -> None:
    """64 unpaced streams of requests with 32K tokens in and 4 out"""
    _race(options, LONG_PROMPTS, "request", at_least=1.5)


def unpaced(options: Options) -> None:
    """64 unpaced streams of 2,000-token replies"""
    _race(options, LONG_REPLIES, "token", at_least=10)


def paced(options: Options) -> None:
    """1,024 streams at 50 tok/s each, for 10 s"""
    field = {
        **_RIVALS,
        READER: clients.bare_reader(options.reader),
        OURS_ON_EPOLL: clients.ours_on_epoll,
    }
    if options.aiperf:
        field["AIPerf"] = clients.aiperf
    turns = take_turns(options, field, FIFTY_TOK_S, MANY_STREAMS, "token")
    show(turns, "token")
    targets = {
        (OURS, VLLM_RS): 0.6,
        (OURS, READER): 1.05,
        (OURS_ON_EPOLL, VLLM_RS): None,
        (OURS_ON_EPOLL, READER): 1.2,
    }
    for (over, under), at_most in targets.items():
        costs = ratios(turns[over], turns[under], "cpu_us")
        result_of_rounds(f"CPU a token, {over} / {under}", costs, "×", at_most=at_most)


def launch(options: Options) -> None:
    """From the launch to the first token of 1,024 streams, with the server's 0.1 s of TTFT"""
    # Replies need only last until every stream has begun.
    loop = MANY_STREAMS._replace(reply_tokens=25)
    turns = take_turns(options, _RIVALS, FIFTY_TOK_S, loop, "token")
    result(VLLM_RS, middle(turns[VLLM_RS], "first_token_s"), "s")
    result_of_rounds(OURS, [turn.first_token_s for turn in turns[OURS]], "s", at_most=0.8)
    waits = ratios(turns[OURS], turns[VLLM_RS], "first_token_s")
    result_of_rounds(f"{OURS} / {VLLM_RS}", waits, "×")
