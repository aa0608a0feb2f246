"""The outcomes of made-up cells and searches, and how often the gate is right."""

import numpy as np
import pytest
from llmload.analysis.comparison.figures import figures_of
from llmload.analysis.comparison.gate import Gate, Side, compare_runs
from llmload.model.cell import Finding, Place, Rate
from llmload.model.info import CapacityInfo, EngineInfo, Hardware, ModelInfo, RunInfo, SearchResult
from support.observations import (
    closed_loop,
    decode,
    open_loop,
    record,
    records_of,
    replies,
    simulated_arrivals_ms,
)

NO_RECORDS = records_of([])
ONE_STREAM = Place("decode", 8192, 1)


def side(name, figures, search=None, kv_tokens=None, **settings):
    info = RunInfo(
        hardware=Hardware(),
        engine=EngineInfo(),
        model=ModelInfo(),
        capacity=CapacityInfo(tokens=kv_tokens),
        settings=settings,
        search=search,
    )
    return Side(name, info, figures)


def compared(before, after, *, strict=False):
    return compare_runs(side("A", before), side("B", after), Gate(0.05, strict))


def change(before, after):
    (only,) = compared([before], [after]).cells
    return only


def made_up(tok_s=100, margin=0.005, *, place=ONE_STREAM, codes=(), **columns):
    cell = place.cell(columns.pop("status", "valid"))
    cell.findings = [Finding(code, "") for code in codes]
    if tok_s:
        cell.set_total(Rate.within(tok_s, margin))
    for name, value in ({"failed_requests": 0, "itl_ms": 20} | columns).items():
        setattr(cell, name, value)
    return figures_of(cell, NO_RECORDS)


@pytest.mark.parametrize(
    ("tok_s", "margin", "outcome", "gate"),
    [
        (97, 0.005, "same", "passed"),
        (95.5, 0.005, "inconclusive", "passed"),
        (94, 0.005, "worse", "failed"),
        (106, 0.005, "better", "passed"),
        (100, 0.37, "inconclusive", "inconclusive"),
        (80, 0.37, "inconclusive", "inconclusive"),
        (50, 0.37, "worse", "failed"),
    ],
)
def test_a_speed_is_the_same_only_if_its_whole_interval_is(tok_s, margin, outcome, gate):
    runs = [made_up()], [made_up(tok_s, margin)]
    assert compared(*runs).cells[0].outcome == outcome
    assert compared(*runs).outcome == gate
    assert bool(compared(*runs, strict=True).failures) == (outcome in ("worse", "inconclusive"))


def test_a_load_is_compared_while_all_of_it_was_on():
    def with_steady(total):
        cell = Place("load", concurrency=8).cell("valid")
        cell.set_total(Rate.within(total, 0.005))
        cell.set_steady(Rate.within(395, 0.005))
        return figures_of(cell, NO_RECORDS)

    found = change(with_steady(350), with_steady(312))
    assert (found.speed.metric, found.outcome) == ("steady_tok_s", "same")


@pytest.mark.parametrize(
    ("before_ms", "after_ms", "outcome"),
    [
        (2, 20, "worse"),
        (500, 5000, "worse"),
        (500, 1000, "worse"),
        (500, 50, "better"),
        (2, 9, "same"),
        (25, 45, "same"),
        (500, 600, "same"),
    ],
)
def test_a_single_ttft_decides_only_if_it_is_far_off(before_ms, after_ms, outcome):
    assert change(made_up(ttft_ms=before_ms), made_up(ttft_ms=after_ms)).outcome == outcome


def test_a_failure_names_every_figure_that_got_worse():
    assert compared([made_up(ttft_ms=50)], [made_up(90, ttft_ms=500)]).failures == [
        "8K × 1 is 10.0% slower in B, and has a TTFT of 500.0 ms in B, against 50.0 ms."
    ]


def with_ttfts(ttfts_ms):
    each = iter(ttfts_ms)
    sent_ms = 10_000 * np.arange(len(ttfts_ms))
    rows = replies(sent_ms, ttft_ms=lambda _: next(each), tokens=2)
    cell = closed_loop(rows, 1)
    cell.status = "valid"
    cell.set_total(Rate.within(100, 0.005))
    cell.steady_tok_s = None
    return figures_of(cell, records_of(rows))


@pytest.mark.parametrize(
    ("spread", "factor", "outcome"),
    [(0.02, 1.1, "worse"), (0.5, 1.1, "same"), (1.5, 1.4, "inconclusive"), (1.5, 10, "worse")],
)
def test_a_load_s_ttft_is_judged_as_finely_as_its_records_allow(spread, factor, outcome):
    ttfts_ms = 200 * np.random.default_rng(1).lognormal(0, spread, 60)
    assert change(with_ttfts(ttfts_ms), with_ttfts(ttfts_ms * factor)).outcome == outcome


def test_a_minority_that_waits_far_longer_is_a_loss():
    ttfts_ms = 50 * np.random.default_rng(1).lognormal(0, 0.2, 60)
    stuck = np.where(np.arange(60) % 4, ttfts_ms, 3000)
    found = change(with_ttfts(ttfts_ms), with_ttfts(stuck))
    assert (found.outcome, found.ttft.metric) == ("worse", "ttft_p90_ms")
    assert "TTFT p90 of 3,000.0 ms" in found.reason
    hiccup = np.where(np.arange(60) > 2, ttfts_ms, 3000)
    assert change(with_ttfts(ttfts_ms), with_ttfts(hiccup)).outcome == "same"


def test_the_interval_of_a_ttft_allows_for_a_queue_that_comes_and_goes():
    random = np.random.default_rng(2)
    held = 0
    for _ in range(40):
        slow_wobble = np.repeat(random.normal(0, 0.3, 12), 5)
        ttft = with_ttfts(200 * np.exp(slow_wobble + random.normal(0, 0.05, 60))).ttft
        held += -ttft.under <= np.log(200 / ttft.value) <= ttft.over
    assert held >= 36


@pytest.mark.parametrize(
    ("after_ms", "margin", "outcome"),
    [(1.4, 0.1, None), (10, 0.1, "worse"), (1, 3, "inconclusive")],
)
def test_a_prefill_too_short_to_judge_leaves_no_doubt(after_ms, margin, outcome):
    def prefill(ttft_ms):
        return made_up(512e3 / ttft_ms, margin, place=Place("prefill", 512, 1), ttft_ms=ttft_ms)

    assert change(prefill(1), prefill(after_ms)).outcome == outcome


def suspect(*codes, **more):
    return made_up(status="suspect", codes=codes, **more)


def with_errors(failed, tok_s=100):
    counts = {"failed_requests": failed, "completed_requests": 199 - failed}
    return suspect("request_errors", tok_s=tok_s, **counts) if failed else made_up(**counts)


@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [
        (made_up(), suspect("imprecise", tok_s=50), "inconclusive"),
        (made_up(), suspect("client_lag", "unsteady"), "inconclusive"),
        (suspect("imprecise"), suspect("client_lag"), "inconclusive"),
        (made_up(), suspect("throttled", "imprecise", suspect_for=["imprecise"]), "inconclusive"),
        (made_up(), suspect("unsteady", suspect_for=["unsteady"]), "worse"),
        (made_up(), suspect("throttled", "imprecise"), "worse"),
        (made_up(), suspect("imprecise", "preempted"), "worse"),
        (suspect("imprecise"), made_up(None, status="failed"), "worse"),
        (made_up(None, status="over_capacity"), made_up(), "better"),
        (made_up(None, status="too_long"), made_up(None, status="too_long"), None),
        (with_errors(0), with_errors(40), "worse"),
        (with_errors(4), with_errors(40), "worse"),
        (with_errors(4), with_errors(6), "inconclusive"),
        (with_errors(40), with_errors(0), "better"),
    ],
)
def test_a_cell_that_is_not_valid_in_both_goes_by_its_status_and_errors(before, after, outcome):
    assert change(before, after).outcome == outcome


def test_like_errors_in_both_runs_are_inconclusive_and_hide_no_loss():
    runs = [with_errors(20)], [with_errors(20)]
    found = compared(*runs)
    assert (found.failures, found.outcome) == ([], "inconclusive")
    assert compared(*runs, strict=True).failures == [
        "Inconclusive: 8K × 1 has 10.0% errors in B, against 10.0%, "
        "and with errors in both its speed is in doubt."
    ]
    slower = compared([with_errors(20)], [with_errors(20, tok_s=50)])
    assert slower.failures == ["8K × 1 is 50.0% slower in B."]


def test_a_run_that_is_only_imprecise_does_not_fail_the_gate():
    found = compared([suspect("imprecise")], [suspect("imprecise")])
    assert (found.failures, found.outcome) == ([], "inconclusive")


def eight_a_second(ttft_ms, gap_ms):
    rows = replies(range(0, 10_000, 125), lambda _: ttft_ms, lambda _: gap_ms, tokens=100)
    return figures_of(open_loop(rows, rate=8), records_of(rows))


@pytest.mark.parametrize(
    ("ttft_ms", "gap_ms", "metric", "outcome"),
    [
        (1010, 20, "per_request_tok_s", "same"),
        (1000, 22, "per_request_tok_s", "worse"),
        (9000, 20, "end_to_end_tok_s", "worse"),
    ],
)
def test_an_open_loop_regresses_by_its_decoding_or_by_its_queue(ttft_ms, gap_ms, metric, outcome):
    found = change(eight_a_second(1000, 20), eight_a_second(ttft_ms, gap_ms))
    assert (found.speed.metric, found.outcome) == (metric, outcome)


def test_the_same_traffic_is_compared_request_by_request():
    def bursty(seed, factor=1):
        busy = np.repeat(np.random.default_rng(seed).lognormal(0, 0.3, 10), 8)
        rows = replies(range(0, 10_000, 125), gap_ms=lambda sent: 20 * factor * busy[sent // 125])
        rows = [row | {"conversation": number} for number, row in enumerate(rows)]
        cell = open_loop(rows, rate=8)
        cell.status = "valid"
        return figures_of(cell, records_of(rows))

    assert change(bursty(0), bursty(0)).outcome == "same"
    assert change(bursty(0), bursty(0, factor=1.1)).outcome == "worse"
    assert {change(bursty(0), bursty(seed)).outcome for seed in range(1, 6)} == {"inconclusive"}


def test_the_luck_of_a_drain_fails_no_run_that_has_only_a_total():
    def ending_with(last_tokens):
        rows = replies([0, 2000] * 8 + [4000] * 7, tokens=100) + replies([4000], tokens=last_tokens)
        rows = [row | {"conversation": number} for number, row in enumerate(rows)]
        cell = closed_loop(rows, 8)
        cell.status = "valid"
        cell.set_total(Rate.within(cell.total_tok_s, 0.005))
        cell.steady_tok_s = None
        return figures_of(cell, records_of(rows))

    found = change(ending_with(100), ending_with(170))
    assert found.speed.size < -0.1
    assert found.outcome == "inconclusive"


def noisy(seed, step_ms):
    times_ms = simulated_arrivals_ms(
        1, 3500, step_ms=step_ms, noise=0.05, noise_correlation=0.9, seed=seed
    )
    return figures_of(decode([record(0, times_ms)], 1, window_ms=(1000, 31_000)), NO_RECORDS)


@pytest.mark.parametrize(
    ("ttft_ms", "slower", "outcome"),
    [(6000, 1.002, "same"), (6000, 1.07, "worse"), (4000, 1.002, "inconclusive")],
)
def test_a_lone_prefill_sample_can_be_judged_if_it_is_long(ttft_ms, slower, outcome):
    def prefill(ms):
        return made_up(65_536e3 / ms, None, place=Place("prefill", 65_536, 1), ttft_ms=ms)

    assert change(prefill(ttft_ms), prefill(ttft_ms * slower)).outcome == outcome


def test_an_unchanged_noisy_simulator_passes_and_one_a_tenth_slower_fails():
    baseline = noisy(0, step_ms=10)
    for seed in range(1, 21):
        assert change(baseline, noisy(seed, step_ms=10)).outcome != "worse"
        assert change(baseline, noisy(seed, step_ms=11)).outcome == "worse"


#: The 5 prefills and 28 decode cells that the default simulator holds.
MATRIX = [
    Place("decode" if streams else "prefill", 8192 * 2**row, streams or 1)
    for row, columns in enumerate([8, 7, 5, 4, 4])
    for streams in [0, *(2**column for column in range(columns))]
]
DRAWS = 200


def fitted(total, at_context, mean_context=9000, margin=0.02, **more):
    """The rate at its labelled context has twice the total's margin."""
    _, low, high = Rate.within(at_context, 2 * margin)
    more |= {"total_tok_s_at_context_low": low, "total_tok_s_at_context_high": high}
    return made_up(
        total, margin, total_tok_s_at_context=at_context, mean_context=mean_context, **more
    )


def drawn_matrix(random, margin, slowed=(), *, has_fits=False):
    """Each speed errs as its margin says. A start's TTFT errs by 15%, a step and a hiccup."""
    figures = []
    for place in MATRIX:
        time = (1.1 if place in slowed else 1) * random.lognormal(0, margin / 1.96)
        ttft_ms = place.context / 20 * time
        if place.phase == "decode":
            start_ms = 5 * place.concurrency * random.lognormal(0, 0.15)
            ttft_ms = start_ms + random.uniform(0, min(20, start_ms)) + random.exponential(2)
        columns = {"margin": margin, "place": place, "ttft_ms": ttft_ms}
        if has_fits and place.phase == "decode":
            at_context = 105 / time * random.lognormal(0, 3**0.5 * margin / 1.96)
            figures.append(fitted(100 / time, at_context, place.context + 1500 / time, **columns))
        else:
            figures.append(made_up(100 / time, **columns))
    return figures


def drawn_comparisons(margin, slowed, *, strict=False, has_fits=False):
    random = np.random.default_rng(0)
    for _ in range(DRAWS):
        places = [MATRIX[index] for index in random.permutation(len(MATRIX))[:slowed]]
        runs = (drawn_matrix(random, margin, slow, has_fits=has_fits) for slow in ((), places))
        yield compared(*runs, strict=strict)


@pytest.mark.parametrize(
    ("margin", "slowed", "strict", "outcome"),
    [
        (0.02, 0, False, "passed"),
        (0.02, 1, False, "failed"),
        (0.02, 33, False, "failed"),
        (0.05, 33, False, "failed"),
        (0.01, 0, True, "passed"),
        (0.1, 0, False, "inconclusive"),
    ],
)
def test_the_gate_is_right_19_times_in_20_on_a_whole_matrix(margin, slowed, strict, outcome):
    found = drawn_comparisons(margin, slowed, strict=strict)
    assert sum(one.outcome == outcome for one in found) >= 0.95 * DRAWS


@pytest.mark.parametrize("slowed", [0, 1, 33])
def test_it_exits_rightly_as_often_where_rates_at_context_are_twice_as_noisy(slowed):
    found = drawn_comparisons(0.0199, slowed, has_fits=True)
    assert sum(bool(one.failures) == bool(slowed) for one in found) >= 0.95 * DRAWS


@pytest.mark.parametrize(
    ("margin", "tok_s", "changed", "outcome"),
    [
        (0.033, 92.8, 33, "failed"),
        (0.05, 90, 33, "failed"),
        (0.1, 82, 33, "failed"),
        (0.033, 92.8, 8, "failed"),
        (0.033, 92.8, 1, "inconclusive"),
        (0.37, 80, 33, "inconclusive"),
    ],
)
def test_the_more_cells_show_a_loss_the_less_each_must_show(margin, tok_s, changed, outcome):
    before = [made_up(100, margin, place=place) for place in MATRIX]
    after = [made_up(tok_s, margin, place=place) for place in MATRIX[:changed]] + before[changed:]
    assert compared(before, after).outcome == outcome


def test_gains_are_no_evidence_of_a_loss():
    before = [made_up(100, 0.033, place=place) for place in MATRIX]
    after = [made_up(92.8 if place == MATRIX[0] else 120, 0.033, place=place) for place in MATRIX]
    assert compared(before, after).outcome == "inconclusive"


@pytest.mark.parametrize(
    ("after", "metric", "outcome"),
    [
        (fitted(100, 102), "total_tok_s", "same"),
        (fitted(90, 101), "total_tok_s", "worse"),
        (fitted(90, 101, mean_context=8500), "total_tok_s", "worse"),
        (fitted(90, 101, mean_context=12_000), "total_tok_s_at_context", "inconclusive"),
        (fitted(100, 101, mean_context=8500), "total_tok_s_at_context", "inconclusive"),
        (fitted(100, 85), "total_tok_s_at_context", "worse"),
    ],
)
def test_the_total_speaks_only_where_context_cannot_explain_it(after, metric, outcome):
    found = change(fitted(100, 105), after)
    assert (found.speed.metric, found.outcome) == (metric, outcome)


def search(best, first_failing, limited_by="objective", by="concurrency", steps=(), **more):
    result = SearchResult(
        by=by, best=best, first_failing=first_failing, limited_by=limited_by, answer="Ended."
    )
    figures = [made_up(tok_s, place=Place("load", concurrency=load)) for load, tok_s in steps]
    return side("B", figures, result, **more)


@pytest.mark.parametrize(
    ("after", "outcome", "gate"),
    [
        (search(12, 13, steps=[(1, 50), (12, 100), (16, 10)]), "better", "passed"),
        (search(8, 9, steps=[(1, 100), (9, 10), (16, 10)]), "same", "passed"),
        (search(8, 9, steps=[(1, 50)]), "same", "failed"),
        (search(7, 8), "inconclusive", "inconclusive"),
        (search(6, 7), "worse", "failed"),
        (search(None, 1), "worse", "failed"),
        (search(4, 5, "client"), "inconclusive", "inconclusive"),
        (search(4, None, "bound", kv_tokens=9000, max=4), "inconclusive", "inconclusive"),
        (search(4, None, "bound", kv_tokens=9000), "worse", "failed"),
        (side("B", [], SearchResult(by="concurrency")), "worse", "failed"),
    ],
)
def test_a_search_is_judged_by_its_answer(after, outcome, gate):
    before = search(8, 9, steps=[(1, 100), (8, 100), (9, 100), (16, 100)])
    found = compare_runs(before, after, Gate(0.05))
    assert (found.answer.best.outcome, found.outcome) == (outcome, gate)


@pytest.mark.parametrize(
    ("best", "first_failing", "outcome"),
    [(10, 10.5, "same"), (9.5, 10, "inconclusive"), (9, 9.25, "worse"), (11, 11.5, "better")],
)
def test_a_rate_must_move_by_more_than_its_resolution(best, first_failing, outcome):
    runs = search(10, 10.5, by="rate"), search(best, first_failing, by="rate")
    assert compare_runs(*runs, Gate(0.05)).answer.best.outcome == outcome
