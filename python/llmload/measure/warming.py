"""Puts a population's histories in the server's cache. These requests belong to no cell."""

import time
from collections.abc import Callable, Iterable

from llmload.measure.core_load import CoreLoad
from llmload.measure.drive import Drive
from llmload.measure.sender import Sender
from llmload.model.jobs import Job
from llmload.model.observation import Warming
from llmload.model.records import Batch
from llmload.model.share import Share
from llmload.model.spec import Spec

#: As many go to each server at once as hold about this many tokens: enough to keep it busy, and few
#: enough that they are cached in their order.
_TOKENS_AT_ONCE = 128 * 1024
_FEWEST_AT_ONCE = 2
_MOST_AT_ONCE = 32
#: It gives up after this many failures, if they are most of its requests.
_HOPELESS_FAILURES = 8


def warm(
    spec: Spec, share: Share, sender: Sender, jobs: Iterable[Job], show: Callable[[int], None]
) -> Warming:
    """`show` gets the number that have ended. Every job is taken, whether or not it is sent."""
    longest_prompt = spec.lane.longest_prompt
    by_size = min(max(_TOKENS_AT_ONCE // max(longest_prompt, 1), _FEWEST_AT_ONCE), _MOST_AT_ONCE)
    at_once = by_size * len(sender.clients)
    at_once = min(at_once, spec.place.concurrency or 1, sender.terms.slots or at_once)
    streams = max(share.count_below(at_once), 1)
    timeout_ns = int(sender.terms.timeout_s(max(at_once, share.machines) * longest_prompt) * 1e9)
    load = CoreLoad(cell_id="warming", timeout_ns=timeout_ns, streams=streams, connections=streams)
    jobs = iter(jobs)
    began = time.monotonic()
    with Drive(sender.clients, load, jobs, feeding="arriving_users") as drive:
        while not drive.has_ended:
            meter = drive.tick()
            show(meter.ended)
            if meter.failed >= _HOPELESS_FAILURES and meter.failed > meter.completed:
                drive.stop_sending()
    unsent = sum(1 for _ in jobs) + drive.meter.queued_jobs
    batches = [Batch(arrow) for arrow in drive.take_records()]
    return Warming(
        requests=drive.meter.started + unsent,
        failed=drive.meter.failed + unsent,
        prompt_tokens=sum(int(batch.prompt_sizes.sum()) for batch in batches),
        seconds=time.monotonic() - began,
        first_error=next((error for batch in batches for error in batch.texts("error")), None),
    )
