"""Which of a row's prompts go cold and which extend earlier ones, with times that are given."""

import numpy as np
import pytest
from llmload.analysis.interval import samples_for_margin
from llmload.experiments.plan import make_plan
from llmload.experiments.row import Held, Row
from llmload.experiments.time_left import TimeLeft
from llmload.model.cell import Finding, Place
from llmload.model.plan import Cached
from llmload.model.server import Capacity
from llmload.model.settings.sweep import SweepSettings

SHORTER, LONGER = 1000, 2000


def warmed(prompts, cold_s, *, held=8, parts_s=None, is_imprecise=False, **more):
    """A row whose shorter prompts and extensions each took half of `parts_s`."""
    half_s = (parts_s or cold_s) / 2
    row = Row(LONGER, LONGER, extendable=Held(SHORTER, (SHORTER,) * held, half_s), **more)
    while row.warmed < prompts:
        if cold := row.cold_due(prompts, is_imprecise=is_imprecise):
            row.add_cold(cold)
            row.cold_ttfts_s += [cold_s] * cold
        else:
            for _ in range(row.extending_traffic(prompts).count):
                row.add_extended(half_s)
    return row


def kinds(row):
    """C for a cold prompt, e for an extended one."""
    return "".join("C" if origin == row.context else "e" for origin in row.origins)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"cold_s": 5.1}, "Ceeeeeee"),
        ({"cold_s": 4.9}, "CCCeeeee"),
        ({"cold_s": 6, "held": 0}, "CCCCCCCC"),
        ({"cold_s": 6, "held": 4}, "CeeeCCCC"),
        ({"cold_s": 1, "is_sampled": False}, "Ceeeeeee"),
        ({"cold_s": 1, "is_imprecise": True}, "CCCCCCCC"),
        ({"cold_s": 1, "short_samples": 6}, "CCCCCCee"),
        ({"cold_s": 3.5, "short_samples": 100}, "CCCCeeee"),
        ({"cold_s": 6, "parts_s": 5.5}, "CeCCeeee"),
        ({"cold_s": 3, "parts_s": 1}, "CCCeCCCC"),
    ],
)
def test_a_row_sends_cold_only_the_samples_that_it_needs(given, expected):
    assert kinds(warmed(8, **given)) == expected


def test_a_held_up_sample_wants_company_even_when_no_stream_is_left():
    assert warmed(2, cold_s=6, parts_s=5).samples_due == 2
    assert warmed(2, cold_s=6).samples_due == 0


@pytest.mark.parametrize(("cached_tokens", "due"), [(0, 2), (SHORTER - 30, 0), (None, 0)])
def test_an_extension_that_missed_the_cache_is_a_whole_prompt_s_time(cached_tokens, due):
    row = Row(LONGER, LONGER, extendable=Held(SHORTER, (SHORTER,) * 8, 5), cold_ttfts_s=[15])
    row.add_extended(10, cached_tokens)
    assert row.samples_due == due


def test_a_bad_spell_that_met_the_first_extension_too_is_outvoted_by_the_others():
    row = Row(LONGER, LONGER, extendable=Held(SHORTER, (SHORTER,) * 8, 0.25), cold_ttfts_s=[5.5])
    doubts = []
    for extension_s in (5.25, 5.25, 0.25, 0.25, 0.25):
        row.add_extended(extension_s)
        doubts.append(row.samples_in_doubt)
    assert (doubts[0], doubts[-1]) == (0, 2)


def test_a_noisier_server_gets_more_samples():
    wobble = np.random.default_rng(0).normal(size=100)
    counts = [samples_for_margin(np.exp(wobble * spread), 0.02, 64) for spread in (0.001, 0.02, 1)]
    assert 3 == counts[0] < counts[1] < counts[2] == 64
    assert samples_for_margin(np.exp(wobble[:5]), 0.02, 64) is None


def decoded(streams, ttft_ms=10, code=None):
    cell = Place("decode", LONGER, streams).cell("valid")
    cell.ttft_ms = ttft_ms
    cell.findings = [Finding(code, "")] if code else []
    cell.window_start_ns, cell.window_end_ns = 10**9, 6 * 10**9
    return cell


@pytest.mark.parametrize(
    ("cold_s", "cells", "expected"),
    [
        (1, [decoded(1), decoded(8)], 4),
        (1, [decoded(1), decoded(2)], 2),
        (1, [], 0),
        (1, [decoded(1), decoded(8, code="cache_cold")], 0),
        (1, [decoded(1), decoded(8, code="preempted")], 0),
        (1, [decoded(1, ttft_ms=900), decoded(8)], 0),
        (0.05, [decoded(1), decoded(8)], 0),
    ],
)
def test_prompts_are_kept_only_if_the_cache_has_them_and_it_pays(cold_s, cells, expected):
    row = warmed(8, cold_s)
    for cell in cells:
        row.note(cell)
    assert row.worth_extending(4).origins == row.origins[:expected]


def plan(**given):
    settings = SweepSettings("localhost", **{"concurrency": "1,8"} | given)
    return make_plan(settings, None, Capacity())


@pytest.mark.parametrize(
    ("given", "tok_s", "tokens"),
    [
        ({}, 1000, 8 * 1000 + 3 * 2000 + 5 * 1000),
        ({}, 100, 8 * 1000 + 2000 + 7 * 1000),
        ({"prompts": "shared"}, 1000, 1000 + 2000),
        ({"prefill_contexts": 1500}, 1000, 8 * 1000 + 1500 + 2000 + 7 * 1000),
    ],
)
def test_the_plan_counts_only_what_is_computed(given, tok_s, tokens):
    made = plan(contexts="2000,1000", **given)
    warming_s = made.warming_s(made.runnable, lambda size: size / tok_s, Cached())
    assert warming_s == pytest.approx(tokens / tok_s)


@pytest.mark.parametrize(("code", "warming_s"), [(None, 12 + 7 * (12 - 4)), ("cache_cold", 8 * 12)])
def test_the_time_left_follows_the_windows_the_cache_and_the_slowing_of_prefill(code, warming_s):
    made = plan(contexts="1000,2000,4000")
    left = TimeLeft(made)
    # 1.5 ms a token and then 2 ms, so 3 ms in the last row.
    left.note_prefill(Row(SHORTER, SHORTER, cold_ttfts_s=[1.5]))
    row = warmed(8, cold_s=4)
    left.note_prefill(row)
    left.note_decode(decoded(8, code=code))
    last_row = [point for point in made.runnable if point.context == 4000]
    assert left.seconds(last_row, row) == pytest.approx(2 * 5.5 + warming_s)
