"""Whether a launch that was ended has left its server running."""

import time

from llmload.launch import ports
from llmload.launch.messages import News
from llmload.net.address import Address

#: A container's port may close a moment after its stop command returns.
_PORT_CLOSING_S = 15.0
_POLL_S = 0.05


def _stays_open(address: Address) -> bool:
    deadline = time.monotonic() + _PORT_CLOSING_S
    while ports.accepts(address.host, address.port):
        if time.monotonic() >= deadline:
            return True
        time.sleep(_POLL_S)
    return False


def sure_leftover(news: News, address: Address | None) -> str | None:
    """`address` is None if what answers there is known to be someone else's."""
    if news.survivors:
        listed = ", ".join(map(str, news.survivors))
        return f"The server's processes {listed} could not be ended. End them, and give --stop."
    if address and _stays_open(address):
        problem = f", and --stop {news.stop_problem}" if news.stop_problem else ""
        return (
            f"A server still answers at {address.authority} after it was stopped{problem}. "
            "End it, and check --stop."
        )
    return None


def may_be_elsewhere(news: News, *, has_stop: bool) -> str | None:
    """For a server that never opened its port, so that a closed one proves nothing."""
    if not news.status_before_stop and news.stop_problem:
        return f"--stop {news.stop_problem}, so the server may still be starting."
    if news.left_nothing and not has_stop:
        return (
            "the command ended well and left no process. If it had something else start the "
            "server, such as Docker, that may still run: end it, and give --stop."
        )
    return None
