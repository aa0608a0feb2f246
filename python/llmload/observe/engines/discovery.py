"""Finds out which model a server has, and which engine it is."""

from llmload.base.errors import LlmloadError, UsageError
from llmload.base.jsonvalue import JsonObject, as_objects, dig
from llmload.model.info import EngineInfo
from llmload.model.server import EngineTraits
from llmload.net.client import Answer, Client
from llmload.observe.engines.base import Engine, stated_limit
from llmload.observe.engines.dynamo import Dynamo
from llmload.observe.engines.launch import Launch
from llmload.observe.engines.llamacpp import LlamaCpp
from llmload.observe.engines.llamaswap import LlamaSwap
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
    LlamaSwap,
    LmStudio,
    Ollama,
    Dynamo,
)
_MOST_LISTED = 20


def ask_for_models(client: Client) -> tuple[str, Answer]:
    """The URL of the server's list, and what came from it."""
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
    return url, answer


def find_model(url: str, answer: Answer, model: str | None) -> tuple[JsonObject, str | None]:
    """The model's entry in the server's list; and the names there, if it is not among them."""
    cards = listed_models(answer)
    if not cards:
        if model:
            return {"id": model}, None
        raise _no_models(url, answer)
    names = ", ".join(card["id"][:100] for card in cards[:_MOST_LISTED])
    if len(cards) > _MOST_LISTED:
        names += ", ..."
    if model is None and len(cards) > 1:
        raise UsageError(f"The server has {len(cards)} models: {names}. Choose one with --model.")
    model = model or cards[0]["id"]
    for card in cards:
        aliases = card["aliases"] if isinstance(card.get("aliases"), list) else []
        if card["id"] in (model, f"{model}:latest") or model in aliases:
            return _with_parents_limit(card, cards), None
    return _unlisted(model, cards), names


def listed_models(answer: Answer) -> list[JsonObject]:
    listed = as_objects(dig(answer.json(), "data"))
    return [card for card in listed if isinstance(card.get("id"), str)]


def _no_models(url: str, answer: Answer) -> LlmloadError:
    problem = f"answered HTTP {answer.status}"
    if answer.status >= 500 or answer.status == 429:
        return LlmloadError(f"{url} {problem}. Wait until the server is ready, and try again.")
    if answer.status == 200:
        is_page = answer.body.lstrip().startswith(b"<")
        problem = "answered with an HTML page" if is_page else "lists no model"
    return LlmloadError(f"{url} {problem}. Check the URL, or name the model with --model.")


def _with_parents_limit(card: JsonObject, cards: list[JsonObject]) -> JsonObject:
    """A LoRA adapter has the limit of the model that it is laid over."""
    parent = card.get("parent")
    if not parent or stated_limit(card):
        return card
    limits = [stated_limit(one) for one in cards if parent in (one["id"], one.get("root"))]
    return card | {"max_model_len": next(filter(None, limits), None)}


def _unlisted(model: str, cards: list[JsonObject]) -> JsonObject:
    """An engine runs one model, whatever it is called. A gateway's entries say nothing of it."""
    first = cards[0]
    adapter = _adapter_named_in(first)
    if adapter and adapter.runs_the_model_itself and len(cards) == 1:
        return first | {"id": model}
    has_one_owner = all(card.get("owned_by") == first.get("owned_by") for card in cards)
    return {"id": model, "owned_by": first.get("owned_by") if has_one_owner else None}


def _adapter_named_in(card: JsonObject) -> type[Engine] | None:
    return next((one for one in _ADAPTERS if card.get("owned_by") in one.owners), None)


def is_one_engine(cards: list[JsonObject]) -> bool:
    """Whether a list is of one model, or of an engine's model and its adapters."""
    adapter = _adapter_named_in(cards[0]) if cards else None
    return len(cards) == 1 or (adapter is not None and adapter.runs_the_model_itself)


def find_engine(client: Client, card: JsonObject, launch: Launch, *, reads_metrics: bool) -> Engine:
    # Dynamo is known only by its /metrics.
    candidates = [one for one in _ADAPTERS if reads_metrics or one is not Dynamo]
    adapter = next((one for one in candidates if one.recognises(client, card)), Engine)
    engine = adapter(client, card, launch, reads_metrics=reads_metrics)
    engine.inspect()
    return engine


def adapter_behind(card: JsonObject, page: bytes) -> type[Engine]:
    """For an address of `--metrics`, whose model list may be closed to us."""
    by_page = (
        one for one in _ADAPTERS if one.series_prefix and b"\n" + one.series_prefix in b"\n" + page
    )
    return _adapter_named_in(card) or next(by_page, Engine)


def traits_of(engine: EngineInfo) -> EngineTraits:
    """What every server of that engine is known to do. `--meta` may have changed its name."""
    for adapter in _ADAPTERS:
        has_repository = adapter.repository is not None and adapter.repository == engine.repository
        if has_repository or adapter.name == engine.name:
            return adapter.traits
    return Engine.traits
