"""How often records are moved."""

from llmload.measure.recorder import _next_wait_s
from llmload.model.observation import Meter

EARLIER = Meter(now_ns=1_000_000_000, tokens=1000)


def test_a_slow_load_is_looked_at_ever_less_often():
    assert _next_wait_s(0.2, EARLIER, Meter(now_ns=1_200_000_000, tokens=2000)) == 0.4


def test_a_fast_load_is_looked_at_sooner():
    assert _next_wait_s(0.2, EARLIER, Meter(now_ns=1_200_000_000, tokens=2_000_000)) < 0.2


def test_no_new_report_is_no_sign_of_a_fast_load():
    assert _next_wait_s(0.2, EARLIER, EARLIER) == 0.2
