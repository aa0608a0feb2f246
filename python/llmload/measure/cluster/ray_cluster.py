"""Joins a Ray cluster, and puts a worker on its nodes. Nothing else imports Ray."""

import atexit
import logging
import os
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from llmload.base.errors import LlmloadError, UsageError
from llmload.base.threads import begun
from llmload.base.units import show_count
from llmload.measure.cluster.identity import Identity, identity_reader
from llmload.measure.cluster.machines import LONG_PATIENCE_S, Machine, Workers, call_all
from llmload.measure.cluster.relay import Relay
from llmload.measure.cluster.worker import Worker
from llmload.model.settings import kinds

# Read at its import. Ray would answer a SIGTERM with a dump of its native stack.
os.environ.setdefault("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1")

try:
    import ray
    from ray._raylet import getproctitle, setproctitle
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ImportError:
    raise UsageError(
        "--ray needs Ray 2.52 or later, at the cluster's version. "
        "Install it with: pip install 'llmload[ray]'"
    ) from None

_CONNECT_S = 5.0
_JOIN_S = 30.0
#: For a node to start a process. Ray lists a dead node as alive for up to about as long.
_START_S = 30.0
#: If the cluster's head is gone, leaving would take minutes.
_LEAVE_S = 3.0
_HEAD = "node:__internal_head__"
_CAUSE_CHARS = 300
_TOKEN_ADVICE = "Set RAY_AUTH_MODE=token, and RAY_AUTH_TOKEN to the cluster's token."
_ADDRESS_ADVICE = (
    "On one of its nodes, give auto or its head's HOST:6379; elsewhere, ray://HOST:10001. "
    "Ray and Python must have the cluster's versions."
)

Node = dict[str, Any]


def _first_sentence(error: BaseException) -> str:
    sentence = " ".join(str(error).split()).partition(". ")[0]
    return sentence[:_CAUSE_CHARS].rstrip(".") or type(error).__name__


def _require_a_listener(address: str) -> None:
    """Ray itself would go on trying for minutes."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_S).close()
    except (OSError, OverflowError) as error:
        raise LlmloadError(
            f"No Ray cluster answers at {address}: {getattr(error, 'strerror', None) or error}. "
            "llmload starts none, so check the address, and that `ray status` works."
        ) from None


@contextmanager
def _without_our_command_line() -> Iterator[None]:
    """Ray shows its clients' command lines in its logs and dashboard, and ours may hold a key."""
    title = getproctitle()
    setproctitle("llmload")
    try:
        yield
    finally:
        setproctitle(title)


def _within(seconds: float, work: Callable[[], object]) -> "Future[object]":
    """For calls of Ray's that may never return. On a thread, Ray also leaves our signals alone."""
    (outcome,) = begun(lambda call: call(), [work], most=1)
    wait([outcome], seconds)
    return outcome


def _resolved(address: str) -> str:
    """Ray takes `auto` for RAY_ADDRESS where that is set, even if it says to start a cluster."""
    if address != "auto" or not os.environ.get("RAY_ADDRESS"):
        return address
    try:
        return str(kinds.CLUSTER.read(os.environ["RAY_ADDRESS"]))
    except ValueError as error:
        raise UsageError(f"--ray auto goes by RAY_ADDRESS. Unset that, or {error}.") from None


def _join(address: str) -> None:
    if address != "auto":
        _require_a_listener(address)
    quietly = {"log_to_driver": False, "logging_level": logging.CRITICAL}
    joining = _within(_JOIN_S, partial(ray.init, address, **quietly))
    cause = f"no answer in {_JOIN_S:g} s"
    if joining.done():
        error = joining.exception()
        if error is None:
            return
        cause = _first_sentence(error)
    advice = _TOKEN_ADVICE if "auth" in cause.lower() else _ADDRESS_ADVICE
    raise LlmloadError(f"Cannot join the Ray cluster at {address} ({cause}). {advice}")


@contextmanager
def _connection(address: str) -> Iterator[None]:
    """A program that has joined a cluster itself keeps its connection."""
    if ray.is_initialized():
        yield
        return
    with _without_our_command_line():
        _join(_resolved(address))
        try:
            yield
        finally:
            if not _within(_LEAVE_S, ray.shutdown).done():
                # Ray would wait for the same thing again, and keep the process from ending.
                atexit.unregister(ray.shutdown)


def _fitness(node: Node) -> tuple[object, ...]:
    """Best first: a node with GPUs may be one under test, and the head has Ray's own work."""
    has = node["Resources"]
    return bool(has.get("GPU")), -has.get("CPU", 0), _HEAD in has, node["NodeManagerAddress"]


def _on(node: Node) -> dict[str, Any]:
    """A worker reserves no CPU, so that it starts where the servers have reserved them all."""
    placing = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    return {"num_cpus": 0, "scheduling_strategy": placing, "enable_task_events": False}


def _identities(nodes: list[Node]) -> list[Identity | None]:
    """None for a node that does not answer."""
    read = ray.remote(identity_reader())
    asked = [read.options(max_retries=0, **_on(node)).remote().future() for node in nodes]
    answered, _ = wait(asked, _START_S)
    return [
        Identity(*one.result()) if one in answered and not one.exception() else None
        for one in asked
    ]


def _choose(wanted: int | None) -> list[tuple[Node, Identity]]:
    """A node that does not answer gives way to a spare one. With no number, it is left out."""
    unasked = sorted((node for node in ray.nodes() if node["Alive"]), key=_fitness)
    count = wanted or len(unasked)
    chosen: list[tuple[Node, Identity]] = []
    silent: list[str] = []
    while missing := count - len(chosen):
        if chosen and not wanted:
            break
        if missing > len(unasked):
            usable = len(chosen) + len(unasked)
            without = f" ({', '.join(silent)} did not start a process)" if silent else ""
            raise UsageError(
                f"{show_count(count, 'machine')} are wanted, and the cluster has "
                f"{show_count(usable, 'node')} alive{without}. Lower --machines, or add nodes."
            )
        asked, unasked = unasked[:missing], unasked[missing:]
        for node, identity in zip(asked, _identities(asked), strict=True):
            if identity:
                chosen.append((node, identity))
            else:
                silent.append(node["NodeManagerAddress"])
    return chosen


def _refuse_other_releases(chosen: list[tuple[Node, Identity]], own: Identity) -> None:
    for node, identity in chosen:
        if identity.release != own.release:
            raise UsageError(
                f"The node {node['NodeManagerAddress']} has {identity.release}, and this is "
                f"{own.release}. Install the same version in the Python of Ray on every node."
            )


def _require_connection() -> None:
    """A thread may outlast ours, and without one any call of Ray's would start a cluster."""
    if not ray.is_initialized():
        raise ConnectionError


def _ask(actor: Any, method: str, *arguments: object) -> "Future[Any]":
    try:
        _require_connection()
        asked: Future[Any] = actor.answer.remote(method, *arguments).future()
    except Exception as error:  # From outside the cluster, a lost connection is raised here.
        asked = Future()
        asked.set_exception(error)
    return asked


def _dismiss(actors: list[Any]) -> None:
    wait([_ask(actor, "close") for actor in actors], _LEAVE_S / 2)
    for actor in actors:
        with suppress(Exception):
            _require_connection()
            ray.kill(actor)


@contextmanager
def workers_on(address: str, wanted: int | None) -> Iterator[Workers]:
    """With no number, on every node. Ray ends them too if this process dies."""
    own = Identity(*identity_reader()())
    with ExitStack() as held:
        held.enter_context(_connection(address))
        chosen = _choose(wanted)
        _refuse_other_releases(chosen, own)
        remote = ray.remote(Worker)
        actors = [remote.options(**_on(node)).remote() for node, _ in chosen]
        held.callback(_within, _LEAVE_S, partial(_dismiss, actors))
        machines = [
            Machine(index, node["NodeManagerAddress"], partial(_ask, actor))
            for index, ((node, _), actor) in enumerate(zip(chosen, actors, strict=True))
        ]
        if ray.util.client.ray.is_connected():
            relays = [held.enter_context(closing(Relay(one.ask))) for one in machines]
            machines = [
                replace(one, ask=relays[one.index].ask, through=address) for one in machines
            ]
        call_all(machines, "now_ns", patience_s=LONG_PATIENCE_S)
        elsewhere = [one for one in machines if chosen[one.index][1].host != own.host]
        yield Workers(machines, elsewhere, ray.put)
