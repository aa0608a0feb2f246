"""The servers of one load."""

import socket
from collections.abc import Sequence

from llmload.base.errors import UsageError
from llmload.model.settings.common import CommonSettings
from llmload.net.address import Address
from llmload.net.client import Client
from llmload.net.headers import header_secrets, request_headers


def first_repeat(addresses: Sequence[Address]) -> tuple[Address, Address] | None:
    """Two that lead to one server, by whatever names."""
    known: dict[tuple[str, int, str], Address] = {}
    for address in addresses if len(addresses) > 1 else []:
        places = [(name, address.port, address.root) for name in _names_of(address.host)]
        if earlier := next(filter(None, map(known.get, places)), None):
            return earlier, address
        known |= dict.fromkeys(places, address)
    return None


def _names_of(host: str) -> set[str]:
    try:
        return {host, *(str(info[4][0]) for info in socket.getaddrinfo(host, None))}
    except OSError:
        return {host}


def clients_for(settings: CommonSettings) -> list[Client]:
    """One for each server. Each knows the secrets of them all."""
    if not settings.target:
        return [Client(settings)]
    addresses = [
        Address.parse(url, "The URL" if url == settings.url else "A URL of --target")
        for url in settings.urls
    ]
    if repeat := first_repeat(addresses):
        raise UsageError(
            f"--target: {repeat[0].shown} and {repeat[1].shown} are one server, whose capacity "
            "would be added twice. Name each server once."
        )
    secrets = {
        secret
        for one in addresses
        for secret in [*one.secrets(), *header_secrets(request_headers(settings, one), {})]
    }
    return [Client(settings, one, others=list(secrets), is_named=True) for one in addresses]
