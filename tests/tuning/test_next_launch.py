"""The order of launches, on made-up grids. `make bench ARGS=tuning` has the rates."""

from collections import Counter
from itertools import pairwise
from statistics import fmean

import numpy as np
import pytest
from llmload.analysis.search import bracket, load_of
from llmload.experiments.next_load import Ladder
from llmload.experiments.tuning.next_launch import Schedule
from llmload.model.objectives import parse_objective
from support.searches import cell_with, climb
from support.tunings import results_of

from benches.tuning import GRID, additive, draws, scattered, tune_virtually


def order_of(truths, budget, noise=0.002):
    return tune_virtually(truths, np.random.default_rng(0), budget=budget, noise=noise).order


@pytest.mark.filterwarnings("error")
def test_one_configuration_under_a_budget_is_repeated():
    assert Schedule([{}], repeat=2).next_in_budget(results_of([]).grid, None) == 0
    assert order_of([1], budget=9) == [0, 0, 0]


@pytest.mark.parametrize("size", [2, 3, 4, 7])
def test_without_a_budget_all_are_launched_in_rounds_and_none_twice_in_a_row(size):
    order = order_of([1 / (1 + position) for position in range(size)], budget=None)
    rounds = [order[start : start + size] for start in range(0, len(order), size)]
    assert [sorted(one) for one in rounds] == [list(range(size))] * 3
    assert all(first != second for first, second in pairwise(order))


def test_a_failure_is_not_repeated():
    schedule = Schedule([{"n": "0"}, {"n": "1"}], repeat=2)
    assert schedule.next_in_full(results_of([None], [5]).grid) == 1
    assert schedule.next_in_full(results_of([None], [5, 5]).grid) is None
    assert schedule.next_in_budget(results_of([None], [None]).grid, None) is None


def test_under_a_budget_a_clear_loser_gets_no_repeat():
    assert Counter(order_of([0.7, 1, 0.998, 0.8], budget=100)) == {0: 1, 1: 3, 2: 3, 3: 1}


def test_a_clear_loser_gets_no_repeat_though_only_the_leader_shows_the_noise():
    randoms = map(np.random.default_rng, range(100))
    orders = [tune_virtually([0.7, 1, 0.8], random, budget=100).order for random in randoms]
    assert fmean(len(order) == 5 for order in orders) >= 0.95


def test_one_that_was_cut_comes_after_all_else():
    schedule, grid = Schedule(GRID[:3], repeat=2), results_of([], [5], []).grid
    grid[0].was_cut = True
    assert schedule.next_in_budget(grid, 100) == 2
    grid[2].launches, grid[2].status = 1, "failed"
    assert schedule.next_in_budget(grid, 100) == 1
    grid[1].launches = 2
    assert schedule.next_in_budget(grid, 100) == 0


def test_a_short_budget_sees_every_value():
    for outcome in draws(additive, 5, budget=16):
        seen = {pair for position in outcome.order for pair in GRID[position].items()}
        assert len(seen) == 4 + 3 + 3
        assert len(outcome.order) == 16


def test_a_short_budget_repeats_only_where_the_lead_is_close():
    assert max(Counter(order_of([1.0] * 36, budget=16)).values()) > 1
    assert max(Counter(order_of([0.8**n for n in range(36)], budget=16)).values()) == 1


def test_a_grid_of_36_takes_half_the_launches_and_names_a_good_one():
    outcomes = draws(scattered, 60, budget=108)
    assert max(len(outcome.order) for outcome in outcomes) <= 54
    assert fmean(outcome.is_right for outcome in outcomes) >= 0.95
    assert fmean(outcome.keeps_the_best for outcome in outcomes) >= 0.95


def test_equal_configurations_seldom_have_a_winner_beyond_the_noise():
    randoms = map(np.random.default_rng, range(200))
    rankings = [tune_virtually([1, 1, 1], random, budget=None).ranking for random in randoms]
    assert fmean(not any(row.tied for row in ranking) for ranking in rankings) <= 0.05


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize("near", [2, 55, 60, 66, 900])
def test_a_search_from_any_neighbour_s_answer_finds_its_own(near, whole):
    objective = parse_objective("ttft.p90<100ms")

    def search(near):
        ladder = Ladder(1, 1000, whole=whole, near=near)
        return climb(ladder, lambda load, _: cell_with(load, objective, 39.5 + load, whole=whole))

    cells = search(near)
    assert 57.5 <= bracket(cells)[0] < 60.5
    if near == 900:
        assert sum(load_of(cell) > 200 for cell in cells) == 1
    if near == 60:
        assert len(cells) == 2 < len(search(None))
