"""A slow source of prompts, on a clock that only the making of jobs moves."""

from itertools import count
from types import SimpleNamespace

import pytest
from llmload.measure.core_load import CoreLoad
from llmload.measure.feeder import Feeder
from llmload.model.jobs import Job
from llmload.model.observation import Meter

SECOND = 10**9


class SlowLoad:
    """Stands for the core too: it takes every job at once."""

    def __init__(self, monkeypatch, job_s, gap_s=None, **load):
        self.now_ns = SECOND
        self.submitted = 0
        self.is_closed = False
        clock = SimpleNamespace(monotonic_ns=lambda: self.now_ns)
        monkeypatch.setattr("llmload.measure.timed_jobs.time", clock)
        load = CoreLoad(
            cell_id="c", timeout_ns=1, send_for_ns=30 * SECOND, scheduled=bool(gap_s), **load
        )
        self.feeder = Feeder(self, load, self.jobs(job_s, gap_s))
        self.feeder.top_up(Meter(), just_started=0)
        self.made_beforehand = self.submitted

    def jobs(self, job_s, gap_s):
        for number in count():
            self.now_ns += int(job_s * SECOND)
            yield Job([], int(number * gap_s * SECOND) if gap_s else None)

    def submit(self, *_):
        self.submitted += 1
        return 0

    def close(self):
        self.is_closed = True

    def seconds_until_closed(self):
        start_ns = self.now_ns
        while not self.is_closed:
            self.now_ns += SECOND // 40
            self.feeder.top_up(Meter(start_ns=start_ns, now_ns=self.now_ns), just_started=0)
        return (self.now_ns - start_ns) / SECOND


@pytest.mark.parametrize(("job_s", "jobs"), [(2, 6), (0.25, 10), (0.0001, 261)])
def test_only_cheap_jobs_are_made_far_ahead(monkeypatch, job_s, jobs):
    assert SlowLoad(monkeypatch, job_s, streams=4).made_beforehand == jobs


@pytest.mark.parametrize("load", [{"streams": 4}, {"streams": 100}, {"gap_s": 0.1}])
def test_no_job_is_made_once_the_time_is_up(monkeypatch, load):
    assert 30 <= SlowLoad(monkeypatch, job_s=2, **load).seconds_until_closed() <= 33.1


def test_the_fewest_requests_still_outlast_the_time(monkeypatch):
    load = SlowLoad(monkeypatch, job_s=2, gap_s=0.1, warmup_ns=SECOND, min_requests=50)
    load.seconds_until_closed()
    assert load.submitted == 10 + 50
