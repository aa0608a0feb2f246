"""A server, as far as it can be known without sending it load."""

from dataclasses import dataclass

from msgspec.structs import replace

from llmload.base.errors import LlmloadError
from llmload.base.shell import split_command
from llmload.model.server import Capacity, EngineTraits
from llmload.model.settings.common import CommonSettings
from llmload.net.client import Client
from llmload.observe.engines.base import Engine
from llmload.observe.engines.discovery import find_engine, find_model
from llmload.observe.gpus.discovery import GpuSource, find_gpus
from llmload.observe.process import ServerProcess, find_process


@dataclass(frozen=True)
class Server:
    """What the user has stated stands above what the engine says."""

    settings: CommonSettings
    client: Client
    engine: Engine
    process: ServerProcess | None
    gpus: GpuSource | None

    @property
    def context_limit(self) -> int | None:
        return self.settings.context_limit or self.engine.facts.context_limit

    @property
    def capacity(self) -> Capacity:
        stated = self.settings.kv_tokens
        if stated is None:
            return self.engine.capacity
        return replace(self.engine.capacity, ranks=(stated,), source="--kv-tokens", certain=True)

    @property
    def traits(self) -> EngineTraits:
        return replace(self.engine.traits, speculative=self.engine.facts.speculative)


def discover(settings: CommonSettings) -> Server:
    client = Client(settings)
    try:
        card = find_model(client, settings.model)
        process = None if client.proxy else find_process(client.address)
        argv = process.argv if process else []
        if settings.launch_command:
            argv = split_command(settings.launch_command)
        engine = find_engine(client, card, argv)
    except LlmloadError as error:
        error.args = (client.secrets.scrub(str(error)),)
        raise
    return Server(settings, client, engine, process, find_gpus(settings, process))
