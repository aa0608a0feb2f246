"""What the other APIs and inputs cost the client."""

import base64
import json
import time
from functools import partial
from pathlib import Path
from statistics import median

import llmload
import numpy as np
from llmload._core import Album
from llmload.experiments.simulator import simulator

from benches import clients
from benches.bare_server import UNPACED, BareServer, Pace
from benches.clients import Client, Loop
from benches.harness import LLMLOAD, SERVER_CORE, Cost, flags, measure, pinned, scratch
from benches.options import Options
from benches.output import remark, result, result_of_rounds
from benches.peers import FIFTY_TOK_S, LONG_REPLIES, MANY_STREAMS
from benches.rounds import ratios, show, take_turns

_CHAT = "chat"
_OTHER_ENDPOINTS = ("responses", "messages")
_BATCH_SIZE = 128
_DIMENSIONS = 4096
#: As the simulator writes it, with its comma.
_NUMBER = "-0.01234567891806364,"


def _at_endpoint(endpoint: str, server: BareServer, loop: Loop, out: Path) -> Cost:
    return clients.ours(server, loop, out, "--endpoint", endpoint)


def _beside_chat(options: Options, pace: Pace, loop: Loop) -> None:
    field: dict[str, Client] = {
        endpoint: partial(_at_endpoint, endpoint) for endpoint in (_CHAT, *_OTHER_ENDPOINTS)
    }
    turns = take_turns(options, field, pace, loop, "token")
    show(turns, "token")
    for endpoint in _OTHER_ENDPOINTS:
        costs = ratios(turns[endpoint], turns[_CHAT], "cpu_us")
        result_of_rounds(f"CPU a token, {endpoint} / {_CHAT}", costs, "×", at_most=1.15)


def apis(options: Options) -> None:
    """Responses and Messages beside chat, under the loads of `paced` and `unpaced`"""
    remark("Paced:")
    _beside_chat(options, FIFTY_TOK_S, MANY_STREAMS)
    remark("Unpaced:")
    _beside_chat(options, UNPACED, LONG_REPLIES)


def _on_the_simulator(sim_flags: list[object], **load: object) -> tuple[llmload.Run, float, float]:
    """The run, and the share of a core that the client and the server used in its window."""
    with scratch() as out, pinned(SERVER_CORE), simulator(*sim_flags) as server:
        command = [LLMLOAD, "run", server.url, *flags(**load, out=out)]
        cost = measure(*command, server_pids=[server.pid])
        run = llmload.load(out)
        _ = run.requests
    start_s, end_s = (run.cells[f"window_{edge}_ns"][0].as_py() / 1e9 for edge in ("start", "end"))
    client_s, server_s = cost.cpu_between(start_s, end_s)
    return run, client_s / (end_s - start_s), server_s / (end_s - start_s)


def _json_parsing_s(vectors: int) -> float:
    body = "[" + ",".join([f"[{(_NUMBER * _DIMENSIONS)[:-1]}]"] * vectors) + "]"
    began = time.process_time()
    json.loads(body)
    return time.process_time() - began


def embeddings(options: Options) -> None:
    """8 unpaced streams of embeddings, with 128 vectors of 4,096 numbers in a reply: 11 MB"""
    reply_gb = _BATCH_SIZE * _DIMENSIONS * len(_NUMBER) / 1e9
    load = {"concurrency": 8, "duration": 5, "prompt_tokens": 32, "batch_size": _BATCH_SIZE}
    speeds, beside_server, beside_json = [], [], []
    for _ in range(options.rounds):
        sim_flags = flags(pace=0, dimensions=_DIMENSIONS)
        run, client, server = _on_the_simulator(sim_flags, endpoint="embeddings", **load)
        reply_s = client / run.cells["request_rate"][0].as_py()
        speeds.append(reply_gb / reply_s)
        beside_server.append(client / server)
        beside_json.append(_json_parsing_s(_BATCH_SIZE) / reply_s)
    result_of_rounds("replies read in a second of CPU", speeds, "GB")
    result_of_rounds(
        "CPU, llmload / the simulator, which only copies", beside_server, "×", at_most=1
    )
    result_of_rounds("CPU a reply, Python's json.loads alone / llmload", beside_json, "×")


def images(options: Options) -> None:
    """An open loop of 100 requests a second for 10 s, each with a new 1,024 x 1,024 JPEG"""
    album = Album(1024, 1024, 0)
    sizes = [len(base64.b64decode(album.image(key, True).base64(key))) for key in range(1000)]
    result("the smallest of 1,000 images", min(sizes) / 1024, "KB", at_least=150)
    load = {"rate": 100, "arrivals": "constant", "duration": 10, "prompt_tokens": 128}
    rates, lags, shares = [], [], []
    for _ in range(options.rounds):
        run, client, _server = _on_the_simulator(flags(pace=10), images=1, max_tokens=8, **load)
        lags_ns = run.requests["sent_ns"].to_numpy() - run.requests["due_ns"].to_numpy()
        lags.append(float(np.quantile(lags_ns, 0.99)) / 1e6)
        rates.append(run.cells["achieved_rate"][0].as_py())
        shares.append(100 * client)
    result("achieved rate", median(rates), "req/s", at_least=99.9)
    result_of_rounds("send lag (sent - due), p99", lags, "ms", at_most=1)
    result_of_rounds("share of the client's core", shares, "%")
