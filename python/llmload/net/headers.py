"""The headers of every request, and which of their values are secrets."""

import os
import re
from base64 import b64encode
from collections.abc import Mapping

from llmload._core import VERSION
from llmload.base.errors import UsageError
from llmload.base.secrets import is_secret_name
from llmload.model.settings.common import CommonSettings
from llmload.net.address import Address

_FRAMING = ("content-length", "transfer-encoding")
#: SGLang's and vLLM's routers keep the requests that have one value of these with one replica.
REPLICA_KEYS = ("x-smg-routing-key", "x-session-id")
_LEGAL_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
#: Headers whose values name the server or the model, which the report shows anyway.
_ROUTING = re.compile(r"^host$|\bmodel(-name)?$", re.I)
#: Any header of the user's may be a key, but a shorter value is only taken for one by its name.
_LIKELY_KEY_LENGTH = 12


def basic(credentials: str) -> str:
    return "Basic " + b64encode(credentials.encode()).decode()


def key_for(settings: CommonSettings, address: Address) -> str:
    """Empty if there is none."""
    if settings.api_key is not None or address.credentials:
        return settings.api_key or ""
    variables = map(os.environ.get, ("LLMLOAD_API_KEY", *settings.api.key_variables))
    return next(filter(None, variables), "").strip()


def _key_headers(settings: CommonSettings, address: Address) -> dict[str, str]:
    key, api = key_for(settings, address), settings.api
    if key:
        return {"authorization": f"Bearer {key}"} | (
            {api.key_header: key} if api.key_header else {}
        )
    return {"authorization": basic(address.credentials)} if address.credentials else {}


def request_headers(settings: CommonSettings, address: Address) -> dict[str, str]:
    """By their names in lower case."""
    headers = {
        "host": address.host_header,
        "user-agent": f"llmload/{VERSION}",
        "accept": "*/*",
        "accept-encoding": "identity",
        "content-type": "application/json",
        **settings.api.headers,
        **_key_headers(settings, address),
    }
    for name, value in settings.headers.items():
        if name.lower() in _FRAMING:
            raise UsageError(f"--header: llmload sets {name} itself. Leave it out.")
        headers[name.lower()] = value
    for name, value in headers.items():
        if not (_LEGAL_NAME.fullmatch(name) and value.isprintable()):
            raise UsageError(
                "A header or the key holds a character that HTTP forbids. "
                "Check --header and --api-key."
            )
    return headers


def header_secrets(sent: Mapping[str, str], users_own: Mapping[str, str]) -> list[str]:
    values = [value for name, value in sent.items() if is_secret_name(name)]
    for name, value in users_own.items():
        if len(value) >= _LIKELY_KEY_LENGTH and not _ROUTING.search(name):
            values.append(value)
    without_scheme = [value.split()[-1] for value in values if value.strip()]
    return values + without_scheme
