"""The workers that a router lists. They are named to the user, and never called."""

from contextlib import suppress

from llmload.base.errors import ServerUnreachable, UsageError
from llmload.base.jsonvalue import JsonObject, as_text
from llmload.net.address import Address
from llmload.net.client import Client
from llmload.observe.engines.base import GUESS_TIMEOUT_S

#: Those of SGLang's and vLLM's routers, new and old.
_ROUTES = ("/workers", "/list_workers")


def listed_workers(client: Client, model: str) -> list[str]:
    """The addresses of the workers that serve the model; empty if this is no such router."""
    with suppress(ServerUnreachable):
        for route in _ROUTES:
            listing = client.call(client.address.root + route, timeout_s=GUESS_TIMEOUT_S).json()
            workers = _workers_in(listing)
            if workers:
                own = [worker for worker in workers if worker.get("model_id") == model] or workers
                return list(dict.fromkeys(filter(None, map(_address_of, own))))
    return []


def _workers_in(listing: object) -> list[JsonObject]:
    """A list of addresses or of objects with one, alone or under any key."""
    for listed in listing.values() if isinstance(listing, dict) else [listing]:
        entries = listed if isinstance(listed, list) else []
        workers = [entry if isinstance(entry, dict) else {"url": entry} for entry in entries]
        serving = [one for one in workers if _address_of(one) and one.get("is_healthy", True)]
        if serving:
            return serving
    return []


def _address_of(worker: JsonObject) -> str | None:
    url = as_text(worker.get("url")) or ""
    if "://" not in url:
        return None
    # A router lists each data-parallel rank as URL@RANK.
    before_rank, _, rank = url.rpartition("@")
    url = before_rank if rank.isdigit() else url
    try:
        return Address.parse(url.replace("grpc://", "http://")).shown
    except UsageError:
        return None
