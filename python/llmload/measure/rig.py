"""A server, with what it takes to send it requests."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from msgspec import structs

from llmload.base import limits
from llmload.base.units import show_duration
from llmload.measure.sender import Sender, Terms, may_use_ring, own_files
from llmload.model.events import Doing, Listener, Remark, ignore
from llmload.model.observation import Calibration, Conditions, Meter
from llmload.model.settings.common import CommonSettings
from llmload.net.address import Address
from llmload.observe.engines.base import Engine
from llmload.observe.monitor import Monitor
from llmload.observe.readiness import wait_until_ready
from llmload.observe.server import Server, discover
from llmload.protocols.adapters import ADAPTERS
from llmload.workloads.mix import Makers
from llmload.workloads.prompts.writer import PromptWriter, TokenCounter
from llmload.workloads.requests import RequestMaker

if TYPE_CHECKING:
    from llmload.measure.cluster.fleet import Fleet


@dataclass
class Rig:
    server: Server
    monitor: Monitor
    makers: Makers
    #: From `--tokenizer`.
    local_counter: TokenCounter | None
    #: Whether loads read through io_uring, where the system allows it.
    may_use_ring: bool = True
    #: Until this monotonic time, `--wait` holds for a server that refuses requests as busy.
    patient_until: float = 0.0
    calibration: Calibration = field(default_factory=Calibration)
    next_request_id: int = 0
    #: The machines of `--ray`, inside `with_its_machines`.
    fleet: "Fleet | None" = None

    @property
    def maker(self) -> RequestMaker:
        """That of the one model, or of the first of a mix."""
        return self.makers.first

    @property
    def conditions(self) -> Conditions:
        gpus = self.server.gpus
        image_costs = {
            maker.api.shown_model: maker.tokens_an_image
            for maker in self.makers.all
            if maker.tokens_an_image is not None
        }
        return Conditions(
            engine=self.server.traits,
            calibration=structs.replace(self.calibration, tokens_an_image=image_costs),
            gpus_are_the_servers=gpus is None or gpus.are_the_servers,
            deployment=self.server.deployment,
        )

    def note_end_of_load(self, meter: Meter) -> None:
        if meter.completed < meter.started:
            self.monitor.note_requests_cut()

    def timeout_s(self, prompt_tokens: int) -> float:
        return self.sender.terms.timeout_s(prompt_tokens)

    @property
    def sender(self) -> Sender:
        """For the next cell."""
        settings = self.server.settings
        terms = Terms(
            stated_timeout_s=settings.timeout,
            workers=settings.workers,
            slots=self.server.capacity.slots,
            tokens_per_chunk=self.calibration.tokens_per_chunk or 1.0,
            first_request_id=self.next_request_id,
        )
        return Sender(
            self.server.clients, self.makers, self.local_counter, self.may_use_ring, terms
        )

    def aimed_at(self, front: Engine) -> "Rig":
        """For probes of one of the servers."""
        return replace(self, server=replace(self.server, fronts=[front]))

    @contextmanager
    def with_its_machines(self, listen: Listener) -> Iterator[None]:
        if not self.server.settings.cluster:
            yield
            return
        listen(Doing("joining the Ray cluster"))
        from llmload.measure.cluster.fleet import joined

        with joined(self.server, listen) as self.fleet:
            yield

    def most_streams(self) -> int:
        """That the open-file limits have room for."""
        if self.fleet:
            return self.fleet.most_streams
        return limits.most_streams(self.server.settings.workers)

    def require_room_for(self, streams: int) -> None:
        if self.fleet:
            self.fleet.require_room_for(streams)
        else:
            require_room_here(self.server.settings, streams)


def require_room_here(settings: CommonSettings, streams: int) -> None:
    """It needs no server, so it can come first. With `--ray`, the machines are asked later."""
    if not settings.cluster:
        limits.allow_open_files(streams, settings.workers)


def _wait_for_server(settings: CommonSettings, patience_s: float, listen: Listener) -> None:
    has_said = False

    def say_once(why: str) -> None:
        nonlocal has_said
        if not has_said:
            listen(Remark(f"Waiting up to {show_duration(patience_s)} for the server. {why}"))
        has_said = True

    wait_until_ready(settings, patience_s, say_once)


def _finding(settings: CommonSettings) -> str:
    if settings.target:
        return "finding the servers"
    return f"finding the server at {Address.parse(settings.urls[0]).authority}"


def set_up(settings: CommonSettings, listen: Listener = ignore) -> Rig:
    """It sends no load. The user's own files are read first, as their faults need no server."""
    if settings.tokenizer or settings.corpus:
        listen(Doing("loading the tokenizer" if settings.tokenizer else "reading the corpus"))
    text, counter = own_files(settings)
    has_ring = may_use_ring()
    limits.allow_open_files()
    patient_until = time.monotonic() + (settings.wait or 0)
    if settings.wait:
        listen(Doing("waiting for the server to be ready"))
        _wait_for_server(settings, settings.wait, listen)
    listen(Doing(_finding(settings)))
    server = discover(settings)

    def maker_for(model: str) -> RequestMaker:
        api = ADAPTERS[settings.api.name](model, server.optional_fields, settings.extra_body)
        return RequestMaker(api, PromptWriter(text, settings.seed))

    mix = settings.mixed_models or {server.engine.facts.model: 1.0}
    makers = Makers([maker_for(model) for model in mix], list(mix.values()))
    return Rig(server, Monitor(server), makers, counter, has_ring, patient_until)
