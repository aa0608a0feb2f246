"""Which loads a search tries on made-up servers, and how sure and how quick that makes it."""

import math
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from llmload.analysis.search import bracket, load_of
from llmload.experiments.next_load import Ladder
from llmload.model.objectives import Objective
from support.searches import TOP, NoisyServer, bisect, cell_with, climb

LIMIT_MS = 100
OBJECTIVE = Objective("itl", "p50", LIMIT_MS)
#: A latency in limits, by the load as a share of the one at which it breaks.
SHAPES = {
    "straight": lambda share: 0.2 + 0.8 * share,
    "nearly flat": lambda share: share**0.02,
    "steep": lambda share: share**6,
    "a cliff": lambda share: 0.1 if share < 1 else 50,
    "a ledge": lambda share: 0.99 if share < 1 else 3,
    "a low step": lambda share: 0.1 if share < 1 else 1.01,
    "falls, then leaps": lambda share: 0.9 - 0.8 * share if share < 1 else 1 + 2 / share,
}
#: More loads than bisection tries.
MOST_EXTRA_LOADS = 4


def searched(latency_ms, start=1, top=TOP, *, whole=True):
    ladder = Ladder(start, top, whole=whole)
    return climb(ladder, lambda load, _: cell_with(load, OBJECTIVE, latency_ms(load), whole=whole))


def breaking_at(edge, shape):
    return lambda load: LIMIT_MS * SHAPES[shape](load / edge)


def test_a_straight_line_takes_four_loads():
    cells = searched(lambda streams: (10 + streams) / 32.5 * LIMIT_MS)
    assert [*map(load_of, cells)] == [1, 8, 22, 23]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("start", [1, 20])
def test_it_finds_the_edge_in_few_more_loads_than_bisection(shape, start):
    for truth in [*range(40), *range(40, TOP, 37), TOP]:
        cells = searched(breaking_at(truth + 0.5, shape), start)
        assert bracket(cells) == (truth or None, truth + 1 if truth < TOP else None)
        _, loads = bisect(truth.__ge__, start)
        assert len(cells) <= loads + MOST_EXTRA_LOADS


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("edge", [1.3, 7, 37.5, 640])
def test_a_rate_is_narrowed_to_a_twentieth(shape, edge):
    cells = searched(breaking_at(edge, shape), start=10, whole=False)
    best, failing = bracket(cells)
    assert best < edge <= failing <= 1.05 * best
    bisections = math.ceil(math.log2(1 / 0.05))
    assert len(cells) <= 2 + abs(math.log2(edge / 10)) + bisections + MOST_EXTRA_LOADS


def test_a_rate_is_sought_no_lower_than_an_eighth_of_the_first():
    assert bracket(searched(breaking_at(1.2, "straight"), start=10, whole=False)) == (None, 1.25)


@pytest.mark.parametrize("whole", [True, False])
def test_latencies_at_random_still_end_in_a_pass_beside_a_failure(whole):
    for seed in range(100):
        random = Random(seed)
        cells = searched(lambda _, random=random: random.uniform(1, 1.5 * LIMIT_MS), whole=whole)
        loads = [*map(load_of, cells)]
        assert len(set(loads)) == len(loads) <= 2 * math.log2(TOP) + MOST_EXTRA_LOADS
        best, failing = bracket(cells)
        if best and failing:
            assert failing <= (best + 1 if whole else 1.05 * best)


def test_the_answer_never_rests_on_a_load_that_ended_early():
    early = []

    def measure(load, may_pass_early):
        cell = cell_with(load, OBJECTIVE, breaking_at(1.5, "a cliff")(load))
        cell.ended_early = "pass" if may_pass_early and load == 1 else None
        early.append(cell.ended_early)
        return cell

    last = climb(Ladder(1, TOP, whole=True), measure)[-1]
    assert (early[0], load_of(last), last.ended_early) == ("pass", 1, None)


def test_a_bad_spell_that_failed_a_load_by_evidence_does_not_lower_the_answer():
    spoilt = [4]

    def measure(load, _):
        if load not in spoilt:
            return cell_with(load, OBJECTIVE, breaking_at(6.5, "a cliff")(load))
        spoilt.remove(load)
        cell = cell_with(load, OBJECTIVE, 2 * LIMIT_MS)
        cell.ended_early = "likely_fail"
        return cell

    assert bracket(climb(Ladder(4, TOP, whole=True), measure)) == (6, 7)


def a_step_for_each_stream(streams):
    return 10 + streams


NOISY_SERVERS = {
    "a median": NoisyServer(Objective("itl", "p50", 32.5), a_step_for_each_stream, 0.05, 0.05),
    "a tail": NoisyServer(Objective("ttft", "p90", 32.5), a_step_for_each_stream, 0.1, 0.2),
    "a drift, and a long duration": NoisyServer(
        Objective("itl", "p50", 20.5), a_step_for_each_stream, 0.2, 0.02, drift=0.7, duration_s=20
    ),
}


@pytest.mark.parametrize("name", NOISY_SERVERS)
def test_it_is_as_sure_as_bisection_with_full_steps_and_quicker(name):
    servers = [replace(NOISY_SERVERS[name], seed=seed) for seed in range(100)]
    ours = np.array([server.search() for server in servers])
    plain = np.array([server.search_by_bisection() for server in servers])
    our_miss, plain_miss = (abs(found[:, 0] - servers[0].truth) for found in (ours, plain))
    # The noise is enough to mislead a search.
    assert plain_miss.mean() > 0.5
    assert our_miss.mean() <= plain_miss.mean()
    assert ours[:, 1].sum() < 0.8 * plain[:, 1].sum()
