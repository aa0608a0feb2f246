"""The machines of a run: joined before any request, and left however it ends."""

import ipaddress
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

from llmload.base.errors import UsageError
from llmload.base.units import show_count
from llmload.measure.cluster import files
from llmload.measure.cluster.machines import LONG_PATIENCE_S, Machine, Workers, call_all
from llmload.measure.cluster.messages import Access, Model, Outfit
from llmload.measure.cluster.slices import Slices
from llmload.measure.prepared import PreparedLoad, ShowPreparation
from llmload.measure.sender import Sender
from llmload.model.events import Listener, Remark
from llmload.model.settings.common import THIN_ABOVE_TOK_S
from llmload.model.spec import Spec
from llmload.net.headers import key_for
from llmload.observe.server import Server


def _access(server: Server) -> Access:
    settings = server.settings
    keys = [key_for(settings, client.address) for client in server.clients]
    return Access(
        url=settings.url,
        targets=settings.target,
        # One object for each different key, which then crosses once.
        keys=[keys[keys.index(key)] for key in keys],
        headers=settings.headers,
        more_secrets=server.client.secrets.values,
        endpoint=settings.api.name,
        timeout_s=settings.timeout,
        insecure=settings.insecure,
        proxy=settings.proxy,
        workers=settings.workers,
    )


def _outfit(server: Server, sender: Sender) -> Outfit:
    makers = sender.makers
    return Outfit(
        seed=server.settings.seed,
        models=[
            Model(
                api=maker.api,
                weight=weight,
                prompts=maker.prompts.learnt(),
                tokens_an_image=maker.tokens_an_image,
            )
            for maker, weight in zip(makers.all, makers.weights, strict=True)
        ],
        engine=type(server.engine),
        card=server.engine.card,
        sends_false_counts=[client.core.sends_false_counts for client in sender.clients],
    )


class Fleet:
    def __init__(self, workers: Workers, server: Server) -> None:
        self._machines = workers.machines
        self._server = server
        self._is_equipped = False
        settings = server.settings
        self._call_all("expect", files.originals(settings))
        for parcel in files.parcels(settings):
            self._call_all("receive", workers.put(parcel))
        self._rooms: list[int] = self._call_all("reach_servers", _access(server))

    def _call_all(self, method: str, argument: object) -> list[int]:
        # A machine that is already lost is not given the long patience.
        call_all(self._machines, "now_ns")
        return call_all(self._machines, method, argument, patience_s=LONG_PATIENCE_S)

    @property
    def nodes(self) -> list[str]:
        return [machine.node for machine in self._machines]

    @property
    def most_streams(self) -> int:
        """Streams are dealt evenly, so the smallest machine sets it."""
        return min(self._rooms) * len(self._rooms)

    def require_room_for(self, streams: int) -> None:
        if streams > self.most_streams:
            smallest = self._machines[self._rooms.index(min(self._rooms))]
            raise UsageError(
                f"{streams:,} streams do not fit on {show_count(len(self._rooms), 'machine')}: "
                f"{smallest.name} has room for {min(self._rooms):,}. Give more --machines, or "
                "raise `ulimit -n` where its node is started."
            )

    def _equip(self, sender: Sender) -> None:
        """Only at the first cell have the probes shown how to write requests."""
        if not self._is_equipped:
            self._call_all("equip", _outfit(self._server, sender))
            self._is_equipped = True

    @contextmanager
    def prepared(self, spec: Spec, sender: Sender, show: ShowPreparation) -> Iterator[PreparedLoad]:
        thin_above = self._server.settings.thin_above or THIN_ABOVE_TOK_S
        equip = partial(self._equip, sender)
        with closing(Slices(self._machines, spec, sender.terms, thin_above, equip)) as load:
            load.wait_until_prepared(show)
            yield load


def _means_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def _refuse_local_addresses(server: Server, elsewhere: Sequence[Machine]) -> None:
    """Such a node might well find a server there, and its tokens would pass for this one's."""
    for client in server.clients if elsewhere else []:
        address = client.proxy or client.address
        if _means_this_machine(address.host):
            raise UsageError(
                f"{address.origin} is another address on {elsewhere[0].name} than it is here. "
                "Give the server's address in the cluster's network."
            )


@contextmanager
def joined(server: Server, listen: Listener) -> Iterator[Fleet]:
    from llmload.measure.cluster.ray_cluster import workers_on

    settings = server.settings
    assert settings.cluster
    listen(Remark(f"Joining the Ray cluster at {settings.cluster}."))
    with workers_on(settings.cluster, settings.machines) as workers:
        _refuse_local_addresses(server, workers.elsewhere)
        fleet = Fleet(workers, server)
        listen(Remark(f"Sending from {show_count(len(fleet.nodes), 'machine')}."))
        yield fleet
