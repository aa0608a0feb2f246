"""Finds out which model a server has, and which engine it is."""

from typing import Any

from llmload.engines.base import Engine, dig, objects
from llmload.engines.llamacpp import LlamaCpp
from llmload.engines.others import Dynamo, LmStudio, Ollama, TensorRtLlm
from llmload.engines.sglang import Sglang
from llmload.engines.vllm import Simulator, Vllm
from llmload.errors import LlmloadError, UsageError
from llmload.server.client import Client

# Those that the model list names come first; the rest each cost a call.
_ADAPTERS = (Vllm, Sglang, LlamaCpp, Simulator, TensorRtLlm, LmStudio, Ollama, Dynamo, Engine)
_MOST_LISTED = 20


def list_models(client: Client, model: str | None) -> list[dict[str, Any]]:
    path = client.address.api + "/models"
    answer, url = client.call(path), client.address.origin + path
    if answer.status in (401, 403):
        raise client.refused_key(answer.status)
    if answer.location and 300 <= answer.status < 400:
        elsewhere = answer.location.partition("?")[0][:200]
        raise LlmloadError(f"{url} redirects to {elsewhere}. Redirects are not followed: give the final URL.")
    cards = [card for card in objects(dig(answer.json(), "data")) if isinstance(card.get("id"), str)]
    if cards or model:
        return cards
    if answer.status >= 500 or answer.status == 429:
        raise LlmloadError(f"{url} answered HTTP {answer.status}. Wait until the server is ready, and try again.")
    what = "lists no model" if answer.status == 200 else f"answered HTTP {answer.status}"
    if answer.status == 200 and answer.body.lstrip().startswith(b"<"):
        what = "answered with an HTML page"
    raise LlmloadError(f"{url} {what}. Check the URL, or name the model with --model.")


def _choose(cards: list[dict[str, Any]], model: str | None) -> dict[str, Any]:
    listed = ", ".join(card["id"][:100] for card in cards[:_MOST_LISTED]) + (", ..." if cards[_MOST_LISTED:] else "")
    if model is None:
        if len(cards) > 1:
            raise UsageError(f"The server has {len(cards)} models: {listed}. Choose one with --model.")
        return cards[0]
    for card in cards:
        aliases = card["aliases"] if isinstance(card.get("aliases"), list) else []
        if card["id"] in (model, f"{model}:latest") or model in aliases:
            return card
    if cards:
        raise LlmloadError(f"The server has no model {model!r}. Give --model one of: {listed}.")
    return {"id": model}


def discover(client: Client, cards: list[dict[str, Any]], model: str | None, argv: list[str]) -> Engine:
    card = _choose(cards, model)
    adapter = next(adapter for adapter in _ADAPTERS if adapter.recognises(client, card))
    engine = adapter(client, card["id"], card, argv)
    engine.inspect()
    return engine
