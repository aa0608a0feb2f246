"""A server, or several taken as one, as far as that can be known without sending load."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from llmload.base.errors import LlmloadError, ServerUnreachable, UsageError
from llmload.base.jsonvalue import JsonObject
from llmload.base.threads import at_once
from llmload.model.server import Capacity, Deployment, EngineTraits, OptionalFields
from llmload.model.settings.common import CommonSettings
from llmload.net.client import Client
from llmload.net.servers import clients_for
from llmload.observe.backends import THOROUGH_READS, Backends, Front
from llmload.observe.engines.base import Engine, stated_limit
from llmload.observe.engines.discovery import ask_for_models, find_engine, find_model
from llmload.observe.engines.launch import Launch
from llmload.observe.gpus.discovery import GpuSource, find_gpus
from llmload.observe.named_replicas import addresses_of, find_replica
from llmload.observe.process import ServerProcess, find_process
from llmload.observe.routers import listed_workers


@dataclass(frozen=True)
class MixedModel:
    name: str
    context_limit: int | None
    #: The names that the server lists, if this is none of them.
    other_models: str | None


@dataclass(frozen=True)
class Server:
    """What the user has stated stands above what the engine says."""

    settings: CommonSettings
    #: What answers at each address, which may be a gateway.
    fronts: list[Engine]
    backends: Backends
    #: The process of each of the backends' engines; None where it is not on this machine.
    processes: list[ServerProcess | None]
    #: The names that the server lists, if `--model` is none of them.
    other_models: str | None
    #: Those of `--mix`.
    mixed: list[MixedModel]

    @property
    def engine(self) -> Engine:
        """The first, which the report describes."""
        return self.fronts[0]

    @property
    def client(self) -> Client:
        return self.engine.client

    @property
    def clients(self) -> list[Client]:
        return [front.client for front in self.fronts]

    @property
    def optional_fields(self) -> OptionalFields:
        """Servers of different engines get those that no engine has to itself."""
        are_alike = all(type(front) is type(self.engine) for front in self.fronts)
        return self.engine.optional_fields if are_alike else OptionalFields()

    def trouble(self, patience_s: float = 5) -> ServerUnreachable | None:
        """Why a server does not answer, if one does not. One that is only slow comes last."""
        troubles = at_once(lambda client: client.trouble(patience_s), self.clients)
        return min(filter(None, troubles), key=lambda one: one.kind == "timeout", default=None)

    @cached_property
    def gpus(self) -> GpuSource | None:
        return find_gpus(self.settings, list(filter(None, self.processes)))

    @property
    def process(self) -> ServerProcess | None:
        """A process that hides replicas is a balancer, not the server."""
        is_balancer = not self.settings.metrics and self.backends.replicas > len(self.fronts)
        return None if is_balancer else self.processes[0]

    @property
    def model_engine(self) -> Engine:
        """The engine that runs the model, as far as it is known."""
        return self.backends.engines[0] if self.settings.metrics else self.engine

    @property
    def context_limit(self) -> int | None:
        limits = [engine.facts.context_limit for engine in [*self.fronts, *self.backends.engines]]
        limits += [model.context_limit for model in self.mixed]
        return self.settings.context_limit or min(filter(None, limits), default=None)

    @property
    def capacity(self) -> Capacity:
        found = self.backends.capacity
        stated = self.settings.kv_tokens
        if stated is None:
            return found
        exact = replace(found, certain=True, may_hold_more=False, window=None)
        return replace(exact, ranks=(stated,), source="--kv-tokens")

    @property
    def traits(self) -> EngineTraits:
        return self.backends.traits

    @property
    def deployment(self) -> Deployment:
        backends = self.backends
        # Replicas can share a GPU, which shows only where all of theirs are known.
        knows_every_gpu = self.settings.gpus or (backends.are_whole and all(self.processes))
        return Deployment(
            replicas=backends.replicas,
            caches=backends.caches,
            why_no_counters=backends.why_no_counters,
            gpus=self.model_engine.gpus if knows_every_gpu else backends.gpus,
            has_unread_gpus=self._has_unread_gpus(),
            targets=tuple(client.name for client in self.clients if client.name),
        )

    def _has_unread_gpus(self) -> bool:
        if self.gpus is None:
            return False
        if self.model_engine.facts.machines > self.gpus.machines:
            return True
        are_by_process = not (self.settings.gpus or self.settings.gpu_metrics)
        has_every_process = all(self.processes) and len(self.processes) == self.backends.replicas
        return are_by_process and not has_every_process

    def inspect_after_a_request(self) -> None:
        """A request loads a model that is loaded on demand, and tells fresh replicas apart."""
        at_once(lambda front: front.inspect_loaded(), self.fronts)
        self.backends.look(THOROUGH_READS)

    @contextmanager
    def trying_the_model(self, model: str) -> Iterator[None]:
        """For its first request: if that is refused, an unlisted name is the likely cause."""
        in_the_mix = {one.name: one.other_models for one in self.mixed}
        other_models = in_the_mix.get(model, self.other_models)
        try:
            yield
        except ServerUnreachable:
            raise
        except LlmloadError as error:
            if other_models:
                flag = "--mix" if self.mixed else "--model"
                cause = f"The server has no model {model!r}. Give {flag} one of: {other_models}."
            elif self.mixed:
                cause = f"The model {model!r} of --mix cannot be used."
            else:
                raise
            raise LlmloadError(self.client.secrets.scrub(f"{cause} {error}")) from None

    def notes_on_the_mix(self) -> list[str]:
        unlisted = [model for model in self.mixed if model.other_models]
        if not unlisted:
            return []
        names = ", ".join(repr(model.name) for model in unlisted)
        return [
            f"The server does not list {names} of --mix, and answered all the same. If it ignores "
            f"the name, those figures are of another model. It lists: {unlisted[0].other_models}."
        ]

    def notes(self) -> list[str]:
        notes = []
        if self.other_models and not self.mixed:
            model = self.engine.facts.model
            notes.append(f"The server does not list {model!r}. It lists: {self.other_models}.")
        releases = {_release_of(front) for front in self.fronts}
        if len(releases) > 1:
            listed = ", ".join(sorted(releases))
            notes.append(f"The servers differ ({listed}). The report describes the first.")
        if self.backends.engines and not self.backends.are_whole:
            notes.append(f"No replica's capacity is used. {self.backends.why_no_counters}")
        elif self.backends.has_given_up:
            notes.append(str(self.backends.why_no_counters))
        return notes


def _release_of(engine: Engine) -> str:
    return " ".join(filter(None, [engine.name or "an unknown engine", engine.facts.version]))


def _find_front(
    settings: CommonSettings, client: Client, card: JsonObject
) -> tuple[Front, ServerProcess | None]:
    process = None if client.proxy else find_process(client.address)
    launch = Launch.of(process, settings.launch_command)
    engine = find_engine(client, card, launch, reads_metrics=settings.metrics != [])
    return Front(engine, listed_workers(client, card["id"])), process


def _card_of_a_peer(client: Client, model: str, *, is_listed_by_the_first: bool) -> JsonObject:
    """An engine may answer to any name, so a list without the model is the only sign of a slip."""
    url, listing = ask_for_models(client)
    card, other_models = find_model(url, listing, model)
    if other_models and is_listed_by_the_first:
        raise UsageError(
            f"--target {client.address.shown} serves {other_models}, and the first server {model}. "
            "Serve one model under one name on them all, or measure them apart."
        )
    return card


def discover(settings: CommonSettings) -> Server:
    client, *peers = clients_for(settings)
    addresses = addresses_of(settings.metrics or [])
    try:
        url, listing = ask_for_models(client)
        found = {name: find_model(url, listing, name) for name in settings.mixed_models}
        mixed = [
            MixedModel(name, stated_limit(own), others) for name, (own, others) in found.items()
        ]
        # The report describes one model. A listed one says most of the server.
        likeliest = min(found, key=lambda name: bool(found[name][1]), default=None)
        card, other_models = find_model(url, listing, settings.model or likeliest)

        def find_peer(peer: Client) -> tuple[Front, ServerProcess | None]:
            own = _card_of_a_peer(peer, card["id"], is_listed_by_the_first=not other_models)
            return _find_front(settings, peer, own)

        found_fronts = [_find_front(settings, client, card), *at_once(find_peer, peers)]
        fronts = [front for front, _ in found_fronts]
        replicas = [find_replica(address, settings, client, card["id"]) for address in addresses]
        named = None if settings.metrics is None else [replica for replica, _ in replicas]
        backends = Backends(fronts, named, len(mixed))
    except LlmloadError as error:
        error.args = (client.secrets.scrub(str(error)),)
        raise
    processes = [own for _, own in replicas] or [own for _, own in found_fronts]
    server = Server(
        settings, [front.engine for front in fronts], backends, processes, other_models, mixed
    )
    if settings.gpus or settings.gpu_metrics:
        # A mistake in these is told before any request. Other GPUs can wait until they are read.
        _ = server.gpus
    return server
