"""Whether more load costs only that much more CPU, and each added worker carries its share."""

import llmload

from benches import clients
from benches.bare_server import UNPACED, Pace, bare_server
from benches.clients import Loop
from benches.harness import CORES, flags, scratch
from benches.options import Options
from benches.output import remark, result_of_rounds
from benches.peers import LONG_REPLIES, SHORT_REQUESTS
from benches.rounds import Turn, ratios, show, take_turn

FIVE_TOK_S = Pace(ttft_ms=100, step_ms=200)
FEW_STREAMS = Loop(streams=1000, requests=1000, prompt_tokens=64, reply_tokens=50)
TEN_TIMES_THE_STREAMS = FEW_STREAMS._replace(streams=10_000, requests=10_000)
WORKER_COUNTS = (1, 2, 4, 8)
#: A worker's own, and one for a server process.
CORES_A_WORKER = 2


def tenfold(options: Options) -> None:
    """10,000 streams against 1,000, at 5 tok/s each, for 10 s"""
    few: list[Turn] = []
    many: list[Turn] = []
    for _ in range(options.rounds):
        few.append(take_turn(options, clients.ours, FIVE_TOK_S, FEW_STREAMS, "token"))
        many.append(take_turn(options, clients.ours, FIVE_TOK_S, TEN_TIMES_THE_STREAMS, "token"))
    show({"1,000 streams": few, "10,000 streams": many}, "token")
    costs = ratios(many, few, "cpu_us")
    result_of_rounds("CPU a token, at ten times the load", costs, "×", at_most=1.2)
    result_of_rounds("whole-process CPU", ratios(many, few, "whole_cpu_s"), "×", at_most=12)


def _request_rate(options: Options, each: Loop, count: int, servers_each: int) -> float:
    """Of `count` workers on as many cores, with the load of `each` for every one of them."""
    loop = each._replace(streams=count * each.streams, requests=count * each.requests)
    server_cores = CORES[-count * servers_each :]
    with bare_server(options.server, UNPACED, server_cores) as server, scratch() as out:
        clients.ours(server, loop, out, *flags(workers=count), cores=CORES[:count])
        # No one server process knows the whole load, so the time is llmload's own.
        return float(loop.requests / llmload.load(out).cells["measured_s"][0].as_py())


def workers(options: Options) -> None:
    """Unpaced throughput at 1, 2, 4 and 8 workers, each with a core and 64 streams"""
    counts = [count for count in WORKER_COUNTS if count * CORES_A_WORKER <= len(CORES)]
    if len(counts) < len(WORKER_COUNTS):
        first = WORKER_COUNTS[max(len(counts), 1)]
        need = f"they and their servers need {first * CORES_A_WORKER} cores"
        remark(f"Skipped from {first} workers up: {need}, and there are {len(CORES)}.")
    if len(counts) <= 1:
        return
    # The servers grow with the workers, so that they favour no count.
    servers_each = len(CORES) // counts[-1] - 1
    for unit, each in (("requests", SHORT_REQUESTS), ("tokens", LONG_REPLIES)):
        rounds = [
            {count: _request_rate(options, each, count, servers_each) for count in counts}
            for _ in range(options.rounds)
        ]
        for count in counts[1:]:
            shares = [rates[count] / (count * rates[1]) for rates in rounds]
            what = f"{unit} a second, {count} workers / linear"
            result_of_rounds(what, shares, "×", at_least=0.8)
