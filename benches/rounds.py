"""Has clients take turns, and measures each between the server's first and last token.

A shared host moves a client's cost by a quarter within a minute, so ratios are taken within a
round.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median
from typing import Literal

from benches.bare_server import Pace, bare_server
from benches.clients import Client, Loop
from benches.harness import scratch
from benches.options import Options
from benches.output import remark

#: What a rate or a cost is counted in.
Unit = Literal["request", "token"]


@dataclass(frozen=True)
class Turn:
    """One client's part of a round."""

    #: Units a second.
    rate: float
    #: For each unit.
    cpu_us: float
    #: Each one's share of its core.
    client_busy: float
    server_busy: float
    #: From the client's launch.
    first_token_s: float
    #: With its start-up, its analysis and its reports.
    whole_cpu_s: float
    peak_mb: float


def take_turn(options: Options, client: Client, pace: Pace, loop: Loop, unit: Unit) -> Turn:
    with bare_server(options.server, pace) as server, scratch() as out:
        cost = client(server, loop, out)
        truth = server.truth()
    count = truth.requests if unit == "request" else truth.tokens
    seconds = truth.last_at - truth.first_at
    client_s, server_s = cost.cpu_between(truth.first_at, truth.last_at)
    return Turn(
        rate=count / seconds,
        cpu_us=client_s / count * 1e6,
        client_busy=client_s / seconds,
        server_busy=server_s / seconds,
        first_token_s=truth.first_at - cost.started_ns / 1e9,
        whole_cpu_s=cost.cpu_s,
        peak_mb=cost.peak_mb,
    )


def take_turns(
    options: Options, clients: Mapping[str, Client], pace: Pace, loop: Loop, unit: Unit
) -> dict[str, list[Turn]]:
    turns: dict[str, list[Turn]] = {name: [] for name in clients}
    order = list(clients)
    for _ in range(options.rounds):
        for name in order:
            turns[name].append(take_turn(options, clients[name], pace, loop, unit))
        # So that a drift of the machine's speed favours none.
        order.reverse()
    return turns


def middle(turns: list[Turn], figure: str) -> float:
    return float(median(getattr(turn, figure) for turn in turns))


def ratios(over: list[Turn], under: list[Turn], figure: str) -> list[float]:
    return [getattr(a, figure) / getattr(b, figure) for a, b in zip(over, under, strict=True)]


def show(turns: Mapping[str, list[Turn]], unit: Unit) -> None:
    """Each client's medians."""
    for name, own in turns.items():
        rate = f"{middle(own, 'rate'):>11,.0f} {unit}s/s"
        cpu = f"{middle(own, 'cpu_us'):>9.3f} µs a {unit}"
        busy = f"{middle(own, 'client_busy'):>4.0%} busy, server {middle(own, 'server_busy'):>4.0%}"
        remark(f"{name:<17}{rate}{cpu}{middle(own, 'peak_mb'):>7,.0f} MB  {busy}")
