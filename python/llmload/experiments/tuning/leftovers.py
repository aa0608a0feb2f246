"""Whether a launch that was ended has left its server running."""

import time

from llmload.experiments.tuning.watching import Watch
from llmload.launch.messages import News

#: A container's port may close a moment after its stop command returns.
_PORT_CLOSING_S = 15.0
_POLL_S = 0.05
_IF_OURS = "If the command has Docker or the like start its server, end that, and give --stop."


def _stays_open(watch: Watch) -> bool:
    deadline = time.monotonic() + _PORT_CLOSING_S
    while watch.accepts():
        if time.monotonic() >= deadline:
            return True
        time.sleep(_POLL_S)
    return False


def sure_leftover(news: News, watch: Watch) -> str | None:
    if news.survivors:
        listed = ", ".join(map(str, news.survivors))
        return f"The server's processes {listed} could not be ended. End them, and give --stop."
    if not watch.has_met_a_stranger and _stays_open(watch):
        problem = f", and --stop {news.stop_problem}" if news.stop_problem else ""
        return (
            f"A server still answers at {watch.address.authority} after it was stopped{problem}. "
            "End it, and check --stop."
        )
    return None


def possible_leftover(news: News, watch: Watch) -> str | None:
    """The end of a sentence. A closed port proves nothing of a server that never opened it."""
    if watch.has_met_a_stranger:
        return f"a server that is not llmload's child answered, and was left running. {_IF_OURS}"
    if watch.has_listened:
        return None
    if news.stop_problem and not news.status_before_stop:
        return f"--stop {news.stop_problem}, so the server may still be starting."
    if news.left_nothing and not watch.has_stop:
        return f"the command ended well and left no process. {_IF_OURS}"
    return None
