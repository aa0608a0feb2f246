"""What runs on each node. It knows nothing of Ray, which only carries the calls to `answer`."""

from dataclasses import replace

from msgspec import structs

from llmload._core import now_ns
from llmload.base import limits
from llmload.base.errors import ClientFault, LlmloadError, UsageError
from llmload.base.threads import at_once
from llmload.measure.cluster import files
from llmload.measure.cluster.inbox import Inbox
from llmload.measure.cluster.messages import BUG, Access, Assignment, Model, Outfit, Report, Trouble
from llmload.measure.cluster.task import Task
from llmload.measure.prepared import Aftermath
from llmload.measure.sender import Sender, may_use_ring, own_files, prompt_counter
from llmload.model.settings.common import CommonSettings
from llmload.model.spec import AgentTraffic, DatasetTraffic, EmbeddingTraffic, TraceTraffic, Traffic
from llmload.net.address import Address
from llmload.net.client import Client
from llmload.observe.engines.launch import Launch
from llmload.workloads.mix import Makers
from llmload.workloads.prompts.writer import PromptWriter, TokenCounter
from llmload.workloads.requests import RequestMaker


def _with_path(traffic: Traffic | None, path: str) -> Traffic | None:
    if isinstance(traffic, DatasetTraffic | TraceTraffic | AgentTraffic):
        return structs.replace(traffic, path=path)
    if isinstance(traffic, EmbeddingTraffic) and isinstance(traffic.texts, DatasetTraffic):
        return structs.replace(traffic, texts=structs.replace(traffic.texts, path=path))
    return traffic


class Worker:
    """Its methods are called one at a time, and in the order in which they stand here."""

    def __init__(self) -> None:
        self._inbox = Inbox()
        self._clients: list[Client] = []
        self._makers: Makers | None = None
        self._local_counter: TokenCounter | None = None
        self._task: Task | None = None
        #: Of an order whose answer nobody waits for. The next report has it.
        self._unheard: Trouble | None = None

    def answer(self, method: str, *arguments: object) -> object:
        try:
            return getattr(self, method)(*arguments)
        except Exception as error:
            self._unheard = self._as_trouble(error)
            return self._unheard

    def _as_trouble(self, error: Exception) -> Trouble:
        message = self._inbox.in_the_users_terms(str(error))
        if self._clients:
            message = self._clients[0].secrets.scrub(message)
        if isinstance(error, UsageError):
            return Trouble("usage", message)
        if isinstance(error, LlmloadError):
            return Trouble("fault" if isinstance(error, ClientFault) else "error", message)
        return Trouble("fault", f"{type(error).__name__}: {message}. {BUG}")

    # Once for a run.

    def expect(self, originals: dict[str, files.Original]) -> None:
        self._inbox.originals = originals

    def receive(self, parcel: files.Parcel) -> None:
        self._inbox.receive(parcel)

    def reach_servers(self, access: Access) -> int:
        """Returns how many streams this machine can hold."""
        settings = CommonSettings(
            access.url,
            target=access.targets,
            endpoint=access.endpoint,
            headers=access.headers,
            timeout=access.timeout_s,
            ca_cert=self._inbox.path_in(files.CA_CERT),
            insecure=access.insecure,
            proxy=access.proxy,
        )
        self._clients = [
            Client(
                replace(settings, api_key=key),
                Address.parse(url),
                others=access.more_secrets,
                is_named=bool(access.targets),
            )
            for url, key in zip(settings.urls, access.keys, strict=True)
        ]
        for trouble in filter(None, at_once(Client.trouble, self._clients)):
            raise LlmloadError(f"{trouble.cause} Give an address that every node can reach.")
        may_use_ring()
        return limits.most_streams(access.workers)

    def equip(self, outfit: Outfit) -> None:
        corpus, tokenizer = map(self._inbox.path_in, (files.CORPUS, files.TOKENIZER))
        text, self._local_counter = own_files(
            CommonSettings(seed=outfit.seed, corpus=corpus, tokenizer=tokenizer)
        )
        engine = outfit.engine(self._clients[0], outfit.card, Launch())

        def maker_for(model: Model) -> RequestMaker:
            maker = RequestMaker(model.api, PromptWriter(text, outfit.seed))
            maker.prompts.adopt(
                model.prompts, self._local_counter or prompt_counter(engine, model.api)
            )
            maker.tokens_an_image = model.tokens_an_image
            return maker

        weights = [model.weight for model in outfit.models]
        self._makers = Makers(list(map(maker_for, outfit.models)), weights)
        for client, sends_false_counts in zip(
            self._clients, outfit.sends_false_counts, strict=True
        ):
            if sends_false_counts:
                client.core.note_false_counts()

    # For each cell.

    def now_ns(self) -> int:
        return now_ns()

    def prepare(self, assignment: Assignment) -> None:
        assert self._makers
        spec = assignment.spec
        traffic = _with_path(spec.lane.traffic, str(self._inbox.path_in(files.WORKLOAD)))
        spec = structs.replace(spec, lane=structs.replace(spec.lane, traffic=traffic))
        sender = Sender(
            self._clients, self._makers, self._local_counter, may_use_ring(), assignment.terms
        )
        self._task = Task(structs.replace(assignment, spec=spec), sender, self._as_trouble)

    @property
    def _current(self) -> Task:
        assert self._task
        return self._task

    def report(self, room_bytes: int) -> Report | Trouble:
        return self._unheard or self._current.report(room_bytes)

    def connect(self) -> None:
        self._current.connect()

    def start_at(self, ns: int) -> None:
        self._current.start_at(ns)

    def thin(self) -> None:
        self._current.outbox.is_thinning = True

    def inject(self) -> None:
        if drive := self._current.drive:
            drive.inject()

    def waive_min_requests(self) -> None:
        if drive := self._current.drive:
            drive.waive_min_requests()

    def stop_sending(self) -> None:
        if drive := self._current.drive:
            drive.stop_sending()

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()

    def aftermath(self, conversations: int) -> Aftermath:
        return self._current.aftermath(conversations)

    # At the end.

    def close(self) -> None:
        self.cancel()
        self._inbox.close()
