"""Tells a route that the server lacks from a model that it lacks, and names the routes it has."""

from llmload.base.errors import LlmloadError, ServerUnreachable
from llmload.measure.probe import Probe
from llmload.model.endpoints import ENDPOINTS, Endpoint
from llmload.net.client import Client
from llmload.protocols.errors import cannot_generate

#: llama.cpp answers 501 at a route that it was not started for.
_NO_ROUTE = (404, 405, 501)
NO_ROUTE_ERRORS = tuple(f"http_{status}" for status in _NO_ROUTE)
_PATIENCE_S = 10.0


def _has_route(client: Client, endpoint: Endpoint, model: str) -> bool:
    """A body with no prompt generates nothing, and only a route that is there finds fault in it."""
    try:
        answer = client.call(client.address.api + endpoint.route, {"model": model}, _PATIENCE_S)
    except ServerUnreachable:
        return False
    return answer.status not in _NO_ROUTE and not answer.location


def missing_route(client: Client, probe: Probe, asked: Endpoint, model: str) -> LlmloadError | None:
    """None unless the server has other routes, and not this one."""
    only_embeds = cannot_generate(probe.error or "")
    if not (only_embeds or probe.error_kind in NO_ROUTE_ERRORS):
        return None
    possible = [one for one in ENDPOINTS.values() if not (only_embeds and one.generates)]
    present = [one for one in possible if _has_route(client, one, model)]
    if asked in present or not present:
        return None
    base = client.address.api
    routes = ", ".join(base + one.route for one in present)
    names = " or ".join(one.name for one in present)
    return LlmloadError(
        f"{client.address.origin} does not serve {base}{asked.route} ({probe.error}). "
        f"It has {routes}. Give --endpoint {names}."
    )
