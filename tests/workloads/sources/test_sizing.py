from itertools import count
from types import SimpleNamespace

import pytest
from llmload.workloads.sources.sizing import WatchedSizing


@pytest.mark.parametrize(("seconds_each", "notes"), [(0.01, 0), (1, 1)])
def test_slow_sizing_is_named_as_a_cause(monkeypatch, seconds_each, notes):
    clock = SimpleNamespace(monotonic=count(0, seconds_each).__next__)
    monkeypatch.setattr("llmload.workloads.sources.sizing.time", clock)
    source = WatchedSizing(SimpleNamespace(jobs=lambda _: iter("abc"), notes=lambda _: []))
    assert list(source.jobs()) == ["a", "b", "c"]
    assert len(source.notes(3)) == notes
