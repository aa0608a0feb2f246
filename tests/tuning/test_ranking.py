"""The ranking of made-up figures, and of stored runs."""

import math

import llmload
import pytest
from llmload.analysis.student import t_beyond
from llmload.analysis.tuning.effects import effects
from llmload.analysis.tuning.readings import Part, Reading, read
from llmload.model.cell import Place
from llmload.model.goals import Goal
from llmload.store.run import cells_of, info_of
from support import TESTS
from support.tunings import TOK_S, ranking_of, results_of

SILENT = frozenset({"silent_streams"})
LAGGING = frozenset({"client_lag"})


def summary(ranking):
    return [(row.configuration, "tied" if row.tied else row.status) for row in ranking]


@pytest.mark.parametrize(
    ("tail", "degrees", "printed"),
    [
        (0.025, 1, 12.706),
        (0.025, 2, 4.303),
        (0.025, 9, 2.262),
        (0.001, 30, 3.385),
        (0.05, 120, 1.658),
    ],
)
def test_student_s_t_is_that_of_the_tables(tail, degrees, printed):
    assert t_beyond(tail, degrees) == pytest.approx(printed, abs=5e-4)


def test_the_interval_is_that_of_the_noise_between_launches():
    (row,) = ranking_of([100 / 1.05, 100, 105])
    reach = 4.303 * math.log(1.05) / math.sqrt(3)
    assert row.figure == pytest.approx(100)
    assert row.interval == pytest.approx((100 / math.exp(reach), 100 * math.exp(reach)), rel=1e-4)


def test_the_same_lead_is_real_when_launches_agree_and_a_tie_when_they_do_not():
    assert summary(ranking_of([96, 96, 96], [100, 100, 100])) == [(1, "valid"), (0, "valid")]
    assert summary(ranking_of([92, 96, 100], [104, 100, 96])) == [(1, "valid"), (0, "tied")]
    assert summary(ranking_of([99.8] * 3, [100] * 3)) == [(1, "valid"), (0, "tied")]


def test_one_noisy_configuration_keeps_its_own_noise():
    quiet = [[50, 50, 50]] * 8
    assert summary(ranking_of([100] * 3, [80, 90, 100], *quiet))[1] == (1, "tied")


def test_a_single_launch_is_known_no_better_than_its_own_cells():
    assert summary(ranking_of([100], [85]))[1] == (1, "valid")
    assert summary(ranking_of([100], [Part(85, margin=0.19)]))[1] == (1, "tied")


@pytest.mark.parametrize(
    ("launches", "status"),
    [
        ([Part(200, SILENT)] * 3, "suspect"),
        ([Part(200, LAGGING)], "suspect"),
        ([200, Part(200, SILENT)], "suspect"),
        ([200, 200, None], "failed"),
        ([200, Part(200, miss="It missed.")], "missed"),
        ([Part(0, miss="No load passed.")], "missed"),
        ([], "not_run"),
    ],
)
def test_only_a_valid_configuration_wins(launches, status):
    ranking = ranking_of(launches, [100, 100])
    assert summary(ranking) == [(1, "valid"), (0, status)]
    assert [row.rank for row in ranking] == [1, None]
    assert ranking_of(launches)[0].rank is None


@pytest.mark.parametrize("suspect", [[Part(500, SILENT)], [Part(500, LAGGING)] * 2])
def test_a_rare_suspect_launch_is_left_out_of_the_figure(suspect):
    _, second = ranking_of([90, 90, *suspect], [100, 100])
    assert (second.status, second.figure, second.counted) == ("valid", pytest.approx(90), 2)


def test_skipping_the_slow_cells_gains_nothing():
    whole, small, other = {"8K": 100, "64K": 25}, {"8K": 90}, {"1K": 999}
    ranking = ranking_of([whole], [small], [other])
    assert summary(ranking) == [(0, "valid"), (1, "partial"), (2, "partial")]
    assert [row.figure for row in ranking] == [pytest.approx(50), pytest.approx(45), None]


def test_one_that_is_clearly_faster_at_fewer_cells_wins_on_those_and_they_are_named():
    first, second = ranking_of([{"8K": 100, "64K": 25}], [{"8K": 120}])
    assert (first.figure, first.lacks, second.figure) == (120, ["64K"], 100)


def test_of_equal_answers_the_faster_wins():
    slow, fast = (Reading({"cell": Part(9)}, pace=pace) for pace in (1, 2))
    assert summary(ranking_of([slow] * 3, [fast] * 2)) == [(1, "valid"), (0, "tied")]


@pytest.mark.parametrize("small", [[{"8K": 20}], [{"8K": 500}, None], [{"8K": Part(500, SILENT)}]])
def test_a_configuration_that_cannot_win_does_not_change_who_does(small):
    ranking = ranking_of([{"8K": 100, "64K": 50}], [{"8K": 105, "64K": 10}], small)
    assert [row.configuration for row in ranking] == [0, 1, 2]


def test_a_run_that_lacks_the_figure_leaves_the_others_their_cells():
    suspect, lacking = ranking_of([{}], [Part(5, SILENT)])
    assert (suspect.status, suspect.figure, lacking.status) == ("suspect", 5, "failed")


def test_a_doubt_counts_also_in_a_cell_that_the_others_lack():
    ranking = ranking_of([{"8K": 200, "64K": Part(10, SILENT)}], [{"8K": 100}])
    assert summary(ranking) == [(1, "valid"), (0, "suspect")]


def test_the_effect_on_searches_that_found_no_limit_is_unknown():
    bounded = [Reading({"cell": Part(9)}, slack=math.inf)] * 2
    results = results_of(bounded, bounded)
    _, effect = effects([{"n": "0"}, {"n": "1"}], results.grid, results.noise, TOK_S)
    assert effect.interval == (None, None)


def test_a_latency_is_minimised():
    best, worst = ranking_of([20, 20], [10, 10], goal=Goal("ttft_ms", is_minimised=True))
    assert (best.figure, worst.figure, worst.tied) == (10, 20, False)
    assert best.interval[0] < 10 < best.interval[1]


@pytest.mark.parametrize(
    ("first_failing", "is_tied"), [(101, False), (106, True), (math.inf, True)]
)
def test_a_search_ties_where_its_untried_loads_reach_the_leader(first_failing, is_tied):
    rival = Reading({"cell": Part(100)}, slack=math.log((first_failing - 1) / 100))
    assert ranking_of([104] * 3, [rival] * 3)[1].tied == is_tied


def test_an_effect_is_of_pairs_so_a_failure_does_not_flatter_a_value():
    values = [{"size": size, "flag": flag} for size in "sl" for flag in ("off", "on")]
    results = results_of([100], [90], [10], [None])
    found = {one.value: one for one in effects(values, results.grid, results.noise, TOK_S)}
    assert (found["on"].change, found["on"].pairs, found["on"].failed) == (
        pytest.approx(-0.1),
        1,
        1,
    )
    assert found["l"].change == pytest.approx(-0.9)
    assert found["off"].change is None


def test_the_frontier_has_the_valid_points_that_none_beats_at_their_context():
    def reading(*points, doubts=frozenset()):
        cells = []
        for context, streams, each in points:
            cell = Place("decode", context, streams).cell("valid")
            cell.per_request_tok_s, cell.total_tok_s = each, each * streams
            cells.append(cell)
        return Reading({"cell": Part(1, doubts)}, cells=cells)

    ranking = ranking_of(
        [reading((8, 1, 100), (8, 8, 30), (64, 1, 20))],
        [reading((8, 1, 90), (8, 8, 40))],
        [reading((8, 8, 500), doubts=SILENT)],
    )
    on_it = [
        (row.configuration, one.cell) for row in ranking for one in row.points if one.on_frontier
    ]
    assert on_it == [(0, "8 × 1"), (0, "64 × 1"), (1, "8 × 8")]


def stored(name, figure):
    run = llmload.load(TESTS / "fixtures" / name)
    return run, read(info_of(run), cells_of(run), Goal(figure))


def test_a_sweep_s_figure_is_the_geometric_mean_of_its_cells():
    run, reading = stored("format-2/sweep", "tok_s")
    rates = [rate for rate in run.cells["total_tok_s"].to_pylist() if rate]
    assert reading.figure(reading.parts) == pytest.approx(math.prod(rates) ** (1 / len(rates)))
    of_decode = stored("format-2/sweep", "decode_tok_s")[1].parts
    assert of_decode.keys() == {label for label in reading.parts if "×" in label}


def test_a_search_s_figure_is_its_answer_and_a_faulty_run_has_its_doubts():
    run, reading = stored("pinned/search", "answer")
    assert reading.parts["answer"].value == run.info["search"]["best"]
    _, silent = stored("pinned/silent", "tok_s")
    assert "silent_streams" in silent.doubts
