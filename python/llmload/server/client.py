"""Calls to one server. They use the core's connections, so TLS and proxy settings cover every call."""

import json
import os
import re
from base64 import b64encode
from dataclasses import dataclass
from typing import Any

from llmload import _core
from llmload.errors import LlmloadError, ServerUnreachable, UsageError
from llmload.safety import Secrets, is_secret_name, secret_values
from llmload.server.address import Address
from llmload.settings import Common

CALL_TIMEOUT_S = 30.0
#: Headers whose values name the server or the model, which the report shows anyway.
_ROUTING = re.compile(r"^host$|\bmodel(-name)?$", re.I)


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


def _basic(credentials: str) -> str:
    return "Basic " + b64encode(credentials.encode()).decode()


def _headers(settings: Common, address: Address) -> dict[str, str]:
    headers = {
        "host": address.host_header,
        "user-agent": f"llmload/{_core.VERSION}",
        "accept": "*/*",
        "accept-encoding": "identity",
        "content-type": "application/json",
    }
    if framing := [name for name in settings.headers if name.lower() in ("content-length", "transfer-encoding")]:
        raise UsageError(f"--header: llmload sets {framing[0]} itself. Leave it out.")
    key = settings.api_key
    if key is None and not address.credentials:
        key = (os.environ.get("LLMLOAD_API_KEY") or os.environ.get("OPENAI_API_KEY") or "").strip()
    if key:
        headers["authorization"] = f"Bearer {key}"
    elif address.credentials:
        headers["authorization"] = _basic(address.credentials)
    for name, value in (headers := headers | {name.lower(): value for name, value in settings.headers.items()}).items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not value.isprintable():
            raise UsageError("A header or the key holds a character that HTTP forbids. Check --header and --api-key.")
    return headers


def _proxy(url: str | None) -> tuple[Address | None, dict[str, Any] | None]:
    if url is None:
        return None, None
    proxy = Address.parse(url, "--proxy")
    if proxy.tls:
        raise UsageError("--proxy must be an http:// URL; it can still carry requests to an https:// server.")
    headers = f"Proxy-Authorization: {_basic(proxy.credentials)}\r\n" if proxy.credentials else ""
    return proxy, {"host": proxy.host, "port": proxy.port, "headers": headers}


class Client:
    def __init__(self, settings: Common) -> None:
        self.address = Address.parse(settings.url)
        self._stated_timeout_s = settings.timeout
        self.proxy, proxy_spec = _proxy(settings.proxy)
        headers = _headers(settings, self.address)
        self._sends_key = "authorization" in headers
        # Any header of the user's may be a key, but a short one is only taken for one by its name.
        private = [value for name, value in headers.items() if is_secret_name(name)]
        private += [value for name, value in settings.headers.items() if len(value) >= 12 and not _ROUTING.search(name)]
        self.secrets = Secrets(
            [
                *private,
                *(value.split()[-1] for value in private if value),
                *self.address.secrets(),
                *(self.proxy.secrets() if self.proxy else []),
                *secret_values(settings.extra_body),
            ]
        )
        try:
            spec = {
                "host": self.address.host,
                "port": self.address.port,
                "authority": self.address.authority,
                "tls": self.address.tls,
                "headers": "".join(f"{name.title()}: {value}\r\n" for name, value in headers.items()),
                "ca_pem": settings.ca_cert.read_text(errors="replace") if settings.ca_cert else None,
                "insecure": settings.insecure,
                "proxy": proxy_spec,
                "secrets": self.secrets.values,
            }
            self.core = _core.Client(json.dumps(spec))
        except (OSError, _core.TransportError) as error:
            raise UsageError(
                f"--ca-cert {settings.ca_cert} cannot be used: {error.args[1]}. Give a PEM file."
            ) from None

    def target(self, path: str) -> str:
        return f"{path}{'&' if '?' in path else '?'}{self.address.query}" if self.address.query else path

    def call(self, path: str, body: Any = None, timeout_s: float | None = None) -> Answer:
        """`timeout_s` suits this kind of call. The user's --timeout may shorten it, and replaces the default."""
        timeout_s = min(filter(None, (timeout_s, self._stated_timeout_s)), default=CALL_TIMEOUT_S)
        payload = None if body is None else json.dumps(body)
        try:
            return Answer(*self.core.fetch(self.target(path), payload, timeout_s))
        except _core.TransportError as error:
            raise self.unreachable(path, *error.args) from None

    def ask(self, route: str, body: Any = None, timeout_s: float | None = None) -> dict[str, Any]:
        """One of an engine's own routes, which it may lack: the JSON object that it answers, or an empty one."""
        try:
            reply = self.call(self.address.root + route, body, timeout_s).json()
        except ServerUnreachable:
            return {}
        return reply if isinstance(reply, dict) else {}

    def unreachable(self, path: str, kind: str, detail: str) -> ServerUnreachable:
        url = self.address.origin + path
        advice = "Check that the server is running, and its address and port."
        if kind == "certificate":
            cause = f"The certificate of {self.address.origin} is not trusted; it may be self-signed ({detail})."
            advice = "Give it or its CA with --ca-cert, or skip the check with --insecure."
        elif kind == "connect":
            cause = f"Cannot connect to {self.proxy.origin if self.proxy else self.address.origin}: {detail}."
            if not self.proxy and any(name.lower() in ("http_proxy", "https_proxy") for name in os.environ):
                advice += " Proxy variables are ignored; use --proxy."
        else:
            cause = f"{url}: {detail}."
            advice = (
                "Check the server, or raise --timeout." if kind == "timeout" else "Check the URL, and http or https."
            )
        return ServerUnreachable(kind, self.secrets.scrub(f"{cause} {advice}"))

    def refused_key(self, status: int) -> LlmloadError:
        cause = "refused the key" if self._sends_key else "wants a key"
        return LlmloadError(
            f"{self.address.origin} {cause} (HTTP {status}). Give the right one with --api-key or LLMLOAD_API_KEY."
        )
