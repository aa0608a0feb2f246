import pytest
from llmload.base import units


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [("30", 30), ("30s", 30), ("2m", 120), ("500ms", 0.5), ("1m30s", 90), (0.5, 0.5)],
)
def test_times_are_read_as_people_type_them(typed, seconds):
    assert units.seconds(typed) == seconds


@pytest.mark.parametrize(
    ("typed", "share"), [("1%", 0.01), ("0.5%", 0.005), ("5", 0.05), (0.05, 0.05)]
)
def test_shares_are_read_as_people_type_them(typed, share):
    assert units.share(typed) == share


def test_a_size_may_have_commas():
    assert units.size("1,676,832") == 1_676_832
