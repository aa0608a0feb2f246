"""`--wait`: whether a server that is starting can take requests yet."""

import time
from collections.abc import Callable

from llmload.base.errors import NotReady, ServerUnreachable
from llmload.base.units import show_duration
from llmload.model.settings.common import CommonSettings
from llmload.net.address import Address
from llmload.net.client import Client
from llmload.net.servers import clients_for
from llmload.observe.engines.discovery import is_one_engine, listed_models
from llmload.observe.named_replicas import addresses_of

_PAUSE_S = 0.1
#: One try's time. A server may take connections long before it reads them.
_LONGEST_TRY_S = 10.0
_SHORTEST_TRY_S = 1.0
#: An engine that is loading answers 503, and a gateway that has none behind it yet the others.
_NOT_YET = (502, 503, 504)


def _why_not_ready(client: Client, *, needs_a_model: bool, timeout_s: float) -> str | None:
    """None also for a fault that no wait would mend, such as a wrong key: discovery tells that."""
    address = client.address
    try:
        listing = client.call(f"{address.api}/models", timeout_s=timeout_s)
    except ServerUnreachable as error:
        return None if error.kind == "certificate" else error.cause
    cards = listed_models(listing)
    if listing.status >= 500 or listing.status == 429:
        return f"{address.origin}{address.api}/models answers HTTP {listing.status}."
    if needs_a_model and not cards and listing.json() is not None:
        return f"{address.origin} lists no model."
    # SGLang lists its model while it warms up. A gateway's /health may call all that is behind it.
    if not is_one_engine(cards):
        return None
    try:
        health = client.call(f"{address.root}/health", timeout_s=timeout_s)
    except ServerUnreachable as error:
        return error.cause if error.kind in ("timeout", "connect") else None
    if health.status in _NOT_YET:
        return f"{address.origin}{address.root}/health answers HTTP {health.status}."
    return None


def _keyless_client(settings: CommonSettings, address: Address) -> Client:
    own = CommonSettings(
        api_key="", ca_cert=settings.ca_cert, insecure=settings.insecure, proxy=settings.proxy
    )
    return Client(own, address)


def wait_until_ready(
    settings: CommonSettings, patience_s: float, after_a_miss: Callable[[str], None]
) -> None:
    """Of each server, and of each replica of `--metrics`. `after_a_miss` gets each try's cause."""
    deadline = time.monotonic() + patience_s
    fronts = clients_for(settings)
    replicas = [_keyless_client(settings, one) for one in addresses_of(settings.metrics or [])]
    is_model_named = bool(settings.model or settings.mixed_models)
    for client in (*fronts, *replicas):
        while why := _why_not_ready(
            client,
            needs_a_model=client in fronts and not is_model_named,
            timeout_s=min(max(deadline - time.monotonic(), _SHORTEST_TRY_S), _LONGEST_TRY_S),
        ):
            after_a_miss(why)
            if time.monotonic() >= deadline:
                raise NotReady(show_duration(patience_s), why)
            time.sleep(_PAUSE_S)
