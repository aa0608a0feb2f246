from llmload.experiments.plan import make_plan
from llmload.model.server import Capacity
from llmload.model.settings.sweep import SweepSettings

K = 1024


def plan(limit, capacity=None, **given):
    return make_plan(SweepSettings("localhost", **given), limit, capacity or Capacity())


def skipped(made):
    return {(point.context, point.streams): point.skipped for point in made.points if point.skipped}


def test_the_reference_server_gets_the_reference_grid():
    made = plan(262_144, Capacity((1_676_832,), block=16))
    assert made.contexts == [8 * K, 16 * K, 32 * K, 64 * K, 128 * K, 251 * K]
    assert made.prefill_contexts == [*made.contexts, 256 * K]
    assert made.concurrency == [1, 2, 4, 8, 16, 32, 64, 128]
    first_skipped = {16 * K: 128, 32 * K: 64, 64 * K: 32, 128 * K: 16, 251 * K: 8}
    expected = {
        (context, streams): "over_capacity"
        for context, first in first_skipped.items()
        for streams in made.concurrency
        if streams >= first
    }
    assert skipped(made) == expected
    assert len(expected) == 15
    assert made.prompt_tokens(256 * K) == 262_112


def test_defaults_scale_to_a_small_model_and_say_so():
    made = plan(4096)
    assert made.max_tokens == 1024
    assert made.contexts == [512, 1024, 2048, 2944]
    assert made.prefill_contexts[-1] == 4096
    assert "4,096" in made.notes[0]


def test_unknown_limit_and_capacity_skip_nothing():
    made = plan(None)
    assert made.contexts[-1] == made.prefill_contexts[-1] == 128 * K
    assert skipped(made) == {}


def test_contexts_set_both_phases_unless_prefill_has_its_own():
    assert plan(None, contexts="1k,2k").prefill_contexts == [K, 2 * K]
    assert plan(None, contexts="1k", prefill_contexts="4k").prefill_contexts == [4 * K]


def test_a_context_past_the_limit_is_too_long():
    made = plan(4096, contexts="4000,5000", concurrency=1)
    assert [point.skipped for point in made.points] == [None, "too_long", "too_long", "too_long"]
