import pytest
from llmload import units
from llmload.engines.base import Capacity
from llmload.errors import UsageError
from llmload.matrix.plan import make_plan, shortfall
from llmload.settings import SweepSettings

K = 1024
REFERENCE = Capacity((1_676_832,), block=16)


def plan(limit, capacity=Capacity(), **given):  # noqa: B008
    return make_plan(SweepSettings.read(given), limit, capacity)


def skipped(made):
    return {(point.context, point.concurrency): point.skipped for point in made.points if point.skipped}


def test_the_reference_server_gets_the_reference_grid():
    made = plan(262_144, REFERENCE)
    assert made.contexts == [8 * K, 16 * K, 32 * K, 64 * K, 128 * K, 251 * K]
    assert made.prefill_contexts == [*made.contexts, 256 * K]
    assert made.concurrency == [1, 2, 4, 8, 16, 32, 64, 128]
    first_skipped = {16 * K: 128, 32 * K: 64, 64 * K: 32, 128 * K: 16, 251 * K: 8}
    expected = {
        (size, n): "over_capacity" for size, first in first_skipped.items() for n in made.concurrency if n >= first
    }
    assert skipped(made) == expected
    assert len(expected) == 15
    assert made.prompt_tokens(256 * K) == 262_112


def test_defaults_scale_to_a_small_model_and_say_so():
    made = plan(4096)
    assert (made.max_tokens, made.contexts, made.prefill_contexts[-1]) == (1024, [512, 1024, 2048, 2944], 4096)
    assert "4,096" in made.notes[0]


def test_unknown_limit_and_capacity_skip_nothing():
    made = plan(None)
    assert (made.contexts[-1], made.prefill_contexts[-1], skipped(made)) == (128 * K, 128 * K, {})


def test_contexts_set_both_phases_unless_prefill_has_its_own():
    assert plan(None, contexts="1k,2k").prefill_contexts == [K, 2 * K]
    assert plan(None, contexts="1k", prefill_contexts="4k").prefill_contexts == [4 * K]


def test_a_context_past_the_limit_is_too_long():
    made = plan(4096, contexts="4000,5000", concurrency=1)
    assert [point.skipped for point in made.points] == [None, "too_long", "too_long", "too_long"]


@pytest.mark.parametrize(
    ("capacity", "shared", "most"),
    [
        (Capacity((10_000,)), False, 9),
        (Capacity((10_000,), block=1000), False, 5),
        (Capacity((2000, 2000, 2000)), False, 3),
        (Capacity((10_000,), slots=4), False, 4),
        (Capacity((10_000,)), True, 90),
        (Capacity((10_000,), shares_prefix=False), True, 9),
    ],
)
def test_capacity_counts_blocks_ranks_slots_and_shared_prompts(capacity, shared, most):
    assert shortfall(capacity, 1000, most, 100, shared) is None
    assert shortfall(capacity, 1000, most + 1, 100, shared)


def test_lists_and_units_are_read_as_people_type_them():
    assert SweepSettings.read({"contexts": "8k,16K, 32768 1.5 k,1m"}).contexts == [1536, 8192, 16384, 32768, K * K]
    assert [units.seconds(text) for text in ("30", "30s", "2m", "500ms", "1m30s", 0.5)] == [30, 30, 120, 0.5, 90, 0.5]
    assert [units.share(text) for text in ("1%", "0.5%", "5", 0.05)] == [0.01, 0.005, 0.05, 0.05]
    assert units.size("1,676,832") == 1_676_832


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("contexts", text) for text in ("8q", "-1", "", "1.5", "32,000", "99m")),
        *(("duration", text) for text in ("0", "nan", "soon", "1e99")),
        ("concurrency", "0"),
        ("concurrency", "1m"),
        ("precision", "0%"),
        ("extra_body", "[1]"),
        ("extra_body", '{"stream": false}'),
        ("meta", ["gpu"]),
    ],
)
def test_a_bad_value_names_its_flag(name, value):
    with pytest.raises(UsageError, match=f"^--{name.replace('_', '-')}: "):
        SweepSettings.read({name: value})
