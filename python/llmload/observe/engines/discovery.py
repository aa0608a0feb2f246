"""Finds out which model a server has, and which engine it is."""

from llmload.base.errors import LlmloadError, UsageError
from llmload.base.jsonvalue import JsonObject, as_objects, dig
from llmload.model.info import EngineInfo
from llmload.model.server import EngineTraits
from llmload.net.client import Answer, Client
from llmload.observe.engines.base import Engine
from llmload.observe.engines.dynamo import Dynamo
from llmload.observe.engines.llamacpp import LlamaCpp
from llmload.observe.engines.lmstudio import LmStudio
from llmload.observe.engines.ollama import Ollama
from llmload.observe.engines.sglang import Sglang
from llmload.observe.engines.tensorrt import TensorRtLlm
from llmload.observe.engines.vllm import Simulator, Vllm

#: Those that the model list names come first; the rest each cost a call.
_ADAPTERS: tuple[type[Engine], ...] = (
    Vllm,
    Sglang,
    LlamaCpp,
    Simulator,
    TensorRtLlm,
    LmStudio,
    Ollama,
    Dynamo,
)
_MOST_LISTED = 20


def find_model(client: Client, model: str | None) -> JsonObject:
    """The model's entry in the server's list."""
    path = client.address.api + "/models"
    url = client.address.origin + path
    answer = client.call(path)
    if answer.status in (401, 403):
        raise client.refused_key(answer.status)
    if answer.location and 300 <= answer.status < 400:
        elsewhere = answer.location.partition("?")[0][:200]
        raise LlmloadError(
            f"{url} redirects to {elsewhere}. Redirects are not followed: give the final URL."
        )
    listed = as_objects(dig(answer.json(), "data"))
    cards = [card for card in listed if isinstance(card.get("id"), str)]
    if cards:
        return _choose(cards, model)
    if model:
        return {"id": model}
    raise _no_models(url, answer)


def _no_models(url: str, answer: Answer) -> LlmloadError:
    problem = f"answered HTTP {answer.status}"
    if answer.status >= 500 or answer.status == 429:
        return LlmloadError(f"{url} {problem}. Wait until the server is ready, and try again.")
    if answer.status == 200:
        is_page = answer.body.lstrip().startswith(b"<")
        problem = "answered with an HTML page" if is_page else "lists no model"
    return LlmloadError(f"{url} {problem}. Check the URL, or name the model with --model.")


def _choose(cards: list[JsonObject], model: str | None) -> JsonObject:
    names = ", ".join(card["id"][:100] for card in cards[:_MOST_LISTED])
    if len(cards) > _MOST_LISTED:
        names += ", ..."
    if model is None and len(cards) > 1:
        raise UsageError(f"The server has {len(cards)} models: {names}. Choose one with --model.")
    if model is None:
        return cards[0]
    for card in cards:
        aliases = card["aliases"] if isinstance(card.get("aliases"), list) else []
        if card["id"] in (model, f"{model}:latest") or model in aliases:
            return card
    raise LlmloadError(f"The server has no model {model!r}. Give --model one of: {names}.")


def find_engine(client: Client, card: JsonObject, argv: list[str]) -> Engine:
    adapter = next((one for one in _ADAPTERS if one.recognises(client, card)), Engine)
    engine = adapter(client, card, argv)
    engine.inspect()
    return engine


def traits_of(engine: EngineInfo) -> EngineTraits:
    """What every server of that engine is known to do. `--meta` may have changed its name."""
    for adapter in _ADAPTERS:
        has_repository = adapter.repository is not None and adapter.repository == engine.repository
        if has_repository or adapter.name == engine.name:
            return adapter.traits
    return Engine.traits
