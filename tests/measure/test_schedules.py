"""When a load's requests are sent, and which of them count."""

from itertools import count
from threading import Barrier, Event

import numpy as np
import pytest
from support import CHAT, PLAIN_ROUTES, cells, codes, column, only, reply, requests, run

#: No probe asks for this many.
REPLY_TOKENS = 10


def server_that_waits(fake, before_answering):
    def generate(body):
        if body["max_tokens"] == REPLY_TOKENS:
            before_answering()
        return reply("a", "b")

    return fake(PLAIN_ROUTES | {CHAT: generate})


@pytest.mark.parametrize("seed", range(3))
def test_a_short_random_schedule_has_the_rate_that_it_is_named_for(sim, seed):
    result = run(sim(), rate=100, warmup=0.2, duration=0.5, seed=seed)
    assert only(result)["completed_requests"] == 50
    assert len(requests(result)) == 70


def test_a_freed_stream_refills_while_a_slow_reply_goes_on(fake):
    arrivals = count(1)
    last_has_come = Event()

    def hold_the_first_until_the_last():
        number = next(arrivals)
        if number == 20:
            last_has_come.set()
        if number == 1:
            last_has_come.wait(60)

    server = server_that_waits(fake, hold_the_first_until_the_last)
    rows = requests(run(server.url, concurrency=4, requests=20, max_tokens=REPLY_TOKENS))
    assert column(rows, "outcome") == ["completed"] * 20
    assert max(column(rows[:4], "first_token_ns")) > max(column(rows, "start_ns"))


def test_an_open_loop_does_not_wait_for_the_server(fake):
    all_have_come = Barrier(20, timeout=60)
    server = server_that_waits(fake, all_have_come.wait)
    rows = requests(
        run(server.url, rate=50, arrivals="constant", requests=20, max_tokens=REPLY_TOKENS)
    )
    assert column(rows, "outcome") == ["completed"] * 20
    assert np.diff(column(rows, "due_ns")).tolist() == [20_000_000] * 19
    assert min(row["sent_ns"] - row["due_ns"] for row in rows) >= 0


def test_a_cap_shows_in_latency_from_the_due_time_and_in_the_rate(sim):
    url = sim("--first-token-ms", 200)
    cell = only(run(url, rate=50, arrivals="constant", max_in_flight=2, requests=10, max_tokens=1))
    assert cell["achieved_rate"] < 12 < cell["offered_rate"]
    assert cell["latency_from_due_max_ms"] >= 820
    assert "rate_not_reached" in codes(cell)


def test_a_list_is_a_curve_and_the_warm_up_is_left_out(sim):
    result = run(sim(), rate="20,40", arrivals="constant", warmup=0.5, duration=0.5)
    assert column(cells(result), "rate") == [20, 40]
    assert column(cells(result), "completed_requests") == [10, 20]
    assert column(requests(result), "outcome") == ["completed"] * 60


def test_a_closed_loop_measures_requests_though_those_of_the_warm_up_outlast_it(sim):
    cell = only(run(sim(), concurrency=2, warmup=0.1, duration=0.1, max_tokens=100))
    assert cell["completed_requests"] == 2
