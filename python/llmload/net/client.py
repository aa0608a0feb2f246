"""Calls to one server. They use the core's connections, so TLS and proxy settings cover all."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from llmload._core import Client as CoreClient
from llmload._core import CoreError, TransportError
from llmload.base.errors import KeyRefused, ServerUnreachable, UsageError
from llmload.base.jsonvalue import JsonObject
from llmload.base.secrets import Secrets, secret_values
from llmload.model.settings.common import CommonSettings
from llmload.net.address import Address
from llmload.net.headers import REPLICA_KEYS, basic, header_secrets, request_headers

_CALL_TIMEOUT_S = 30.0
#: rustls's words for the certificates that no --ca-cert can make it accept, and ours.
_CERTIFICATE_FLAWS = {
    "UnsupportedCertVersion": "it is of version 1, which has no subjectAltName",
    "not valid for any names": "it has only a common name, and no subjectAltName",
}


@dataclass(frozen=True)
class Answer:
    status: int
    location: str | None
    body: bytes
    sent_ns: int
    received_ns: int

    def json(self) -> Any:
        """The body of a 200, or None if there is no such JSON."""
        try:
            return json.loads(self.body) if self.status == 200 else None
        except (ValueError, RecursionError):
            return None


def _read_proxy(url: str | None) -> Address | None:
    if url is None:
        return None
    proxy = Address.parse(url, "--proxy")
    if proxy.tls:
        raise UsageError(
            "--proxy must be an http:// URL; it can still carry requests to an https:// server."
        )
    return proxy


def _certificate_flaw(detail: str) -> str | None:
    return next((flaw for sign, flaw in _CERTIFICATE_FLAWS.items() if sign in detail), None)


class Client:
    def __init__(
        self,
        settings: CommonSettings,
        address: Address | None = None,
        *,
        others: Sequence[str] = (),
        is_named: bool = False,
    ) -> None:
        """`others` are more secrets to blank. Records name a server that `is_named`."""
        self.address = address or Address.parse(settings.urls[0])
        self.name = self.address.shown if is_named else None
        self.proxy = _read_proxy(settings.proxy)
        self._stated_timeout_s = settings.timeout
        self._headers = request_headers(settings, self.address)
        self.secrets = Secrets(
            [
                *header_secrets(self._headers, settings.headers),
                *self.address.secrets(),
                *(self.proxy.secrets() if self.proxy else []),
                *secret_values(settings.extra_body),
                *settings.more_secrets,
                *others,
            ]
        )
        try:
            self.core = CoreClient(json.dumps(self._core_target(settings)))
        except (OSError, TransportError) as error:
            message = f"--ca-cert {settings.ca_cert} cannot be used: {error.args[1]}."
            raise UsageError(f"{message} Give a PEM file.") from None

    def _core_target(self, settings: CommonSettings) -> dict[str, object]:
        proxy = None
        if self.proxy:
            credentials = self.proxy.credentials
            login = f"Proxy-Authorization: {basic(credentials)}\r\n" if credentials else ""
            proxy = {"host": self.proxy.host, "port": self.proxy.port, "headers": login}
        lines = [f"{name.title()}: {value}\r\n" for name, value in self._headers.items()]
        return {
            "name": self.name,
            "host": self.address.host,
            "port": self.address.port,
            "authority": self.address.authority,
            "tls": self.address.tls,
            "before_route": self.address.api,
            "after_route": self.address.with_query(""),
            "headers": "".join(lines),
            "routing_headers": [name.title() for name in REPLICA_KEYS if name not in self._headers],
            "ca_pem": settings.ca_cert.read_text("utf-8", "replace") if settings.ca_cert else None,
            "insecure": settings.insecure,
            "proxy": proxy,
            "secrets": self.secrets.values,
        }

    def call(self, path: str, body: object = None, timeout_s: float | None = None) -> Answer:
        """`timeout_s` suits this kind of call. The user's --timeout may shorten it."""
        limits_s = [limit for limit in (timeout_s, self._stated_timeout_s) if limit]
        timeout_s = min(limits_s, default=_CALL_TIMEOUT_S)
        payload = None if body is None else json.dumps(body)
        try:
            return Answer(*self.core.fetch(self.address.with_query(path), payload, timeout_s))
        except TransportError as error:
            raise self.unreachable(path, *error.args) from None
        except CoreError as error:
            raise self.unreachable(path, "client", f"llmload's core failed ({error})") from None

    def ask(self, route: str, timeout_s: float | None = None) -> JsonObject:
        """The JSON object at one of an engine's own routes; empty if it lacks the route."""
        try:
            reply = self.call(self.address.root + route, timeout_s=timeout_s).json()
        except ServerUnreachable:
            return {}
        return reply if isinstance(reply, dict) else {}

    def trouble(self, patience_s: float = 5) -> ServerUnreachable | None:
        """Why the server does not answer at all, if it does not."""
        try:
            self.call(self.address.api + "/models", timeout_s=patience_s)
        except ServerUnreachable as error:
            return error
        return None

    def unreachable(self, path: str, kind: str, detail: str) -> ServerUnreachable:
        origin = self.address.origin
        cause = f"{origin}{path}: {detail}."
        advice = "Check the URL, and http or https."
        if kind == "timeout":
            advice = "Check the server, or raise --timeout."
        elif kind == "certificate" and (flaw := _certificate_flaw(detail)):
            cause = f"The certificate of {origin} cannot be checked: {flaw}."
            name_type = "IP" if self.address.is_numeric else "DNS"
            advice = (
                f"Make it again with `openssl req -x509 -addext subjectAltName={name_type}:"
                f"{self.address.host} ...`, or skip the check with --insecure."
            )
        elif kind == "certificate":
            cause = f"The certificate of {origin} is not trusted; it may be self-signed ({detail})."
            advice = "Give it or its CA with --ca-cert, or skip the check with --insecure."
        elif kind == "connect":
            cause = f"Cannot connect to {(self.proxy or self.address).origin}: {detail}."
            advice = "Check that the server is running, and its address and port."
            has_variable = any(name.lower() in ("http_proxy", "https_proxy") for name in os.environ)
            if has_variable and not self.proxy:
                advice += " Proxy variables are ignored; use --proxy."
        return ServerUnreachable(kind, self.secrets.scrub(cause), advice)

    def refused_key(self, status: int) -> KeyRefused:
        cause = "refused the key" if "authorization" in self._headers else "wants a key"
        return KeyRefused(
            f"{self.address.origin} {cause} (HTTP {status}). "
            "Give the right one with --api-key or LLMLOAD_API_KEY."
        )
