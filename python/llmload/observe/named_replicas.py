"""The engines that `--metrics` names, each at its own address."""

from dataclasses import replace

from llmload.base.errors import LlmloadError, UsageError
from llmload.base.jsonvalue import JsonObject
from llmload.base.secrets import REDACTED
from llmload.model.settings.common import CommonSettings
from llmload.model.settings.kinds import NO_URL
from llmload.net.address import Address
from llmload.net.client import Client
from llmload.net.servers import first_repeat
from llmload.observe.engines.base import COUNTER_TIMEOUT_S, Engine
from llmload.observe.engines.discovery import adapter_behind, listed_models
from llmload.observe.engines.launch import Launch
from llmload.observe.process import ServerProcess, find_process

_KEY_REFUSED = (401, 403)


def addresses_of(urls: list[str]) -> list[Address]:
    """Read before any server is called, so that a slip is told at once."""
    parsed = (Address.parse(url, "A URL of --metrics") for url in urls)
    addresses = [replace(one, path=one.path.removesuffix("/metrics")) for one in parsed]
    if repeat := first_repeat(addresses):
        raise UsageError(
            f"--metrics: {repeat[0].shown} and {repeat[1].shown} are one server, whose "
            "counters would be added twice. Name each replica once."
        )
    return addresses


def as_stored(urls: list[str]) -> list[str]:
    """For run.json. A URL that may hold a key is not kept, so `--resume` needs it again."""
    if not urls:
        return [NO_URL]
    addresses = map(Address.parse, urls)
    return [REDACTED if one.credentials or one.query else one.shown for one in addresses]


def find_replica(
    address: Address, settings: CommonSettings, front: Client, model: str
) -> tuple[Engine, ServerProcess | None]:
    try:
        client = _connect(address, settings, front)
        process = None if client.proxy else find_process(address)
        engine = _engine_at(client, model, Launch.of(process, settings.launch_command))
    except LlmloadError as error:
        raise LlmloadError(f"--metrics: {error}") from None
    return engine, process


def _connect(address: Address, settings: CommonSettings, front: Client) -> Client:
    """The server's key and headers go only to its own host, and only if they are asked for."""

    def client_with(key: str | None, headers: dict[str, str], login: str | None) -> Client:
        own = CommonSettings(
            endpoint=settings.api.name,
            api_key=key,
            headers=headers,
            timeout=settings.timeout,
            ca_cert=settings.ca_cert,
            insecure=settings.insecure,
            proxy=settings.proxy,
        )
        return Client(own, replace(address, credentials=login))

    if address.credentials:
        user, _, password = address.credentials.partition(":")
        if user and password:
            return client_with("", {}, address.credentials)
        return client_with(user or password, {}, None)
    keyless = client_with("", {}, None)
    is_as_safe = address.host == front.address.host and address.tls >= front.address.tls
    if is_as_safe and keyless.call(address.api + "/models").status in _KEY_REFUSED:
        return client_with(settings.api_key, settings.headers, front.address.credentials)
    page = keyless.call(address.root + "/metrics", timeout_s=COUNTER_TIMEOUT_S)
    if is_as_safe and page.status in _KEY_REFUSED:
        return client_with(settings.api_key, settings.headers, front.address.credentials)
    return keyless


def _engine_at(client: Client, model: str, launch: Launch) -> Engine:
    address = client.address
    page = client.call(address.root + "/metrics", timeout_s=COUNTER_TIMEOUT_S)
    if page.status in _KEY_REFUSED:
        raise LlmloadError(
            f"{address.shown} wants a key of its own (HTTP {page.status}). "
            f"Put it in the URL, like {address.shown.replace('://', '://KEY@', 1)}."
        )
    cards = listed_models(client.call(address.api + "/models"))
    # A gateway may know the model by another name than its engine does.
    own = [card for card in cards if card["id"] == model] or cards
    card: JsonObject = own[0] if own else {"id": model}
    engine = adapter_behind(card, page.body)(client, card, launch)
    engine.inspect()
    if engine.read_counters() is None:
        problem = "has no counters of vLLM, SGLang, llama.cpp or Dynamo"
        if page.status != 200:
            problem = f"answers HTTP {page.status}"
        raise LlmloadError(
            f"{address.shown}/metrics {problem}. "
            "Give an engine's own address, and start the engine with its metrics on."
        )
    return engine
