"""A server's URL, in any of the forms in which people paste it."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from llmload.base.errors import UsageError
from llmload.model.endpoints import endpoint_at

_SAFE_IN_URL = "/%:@!$&'()*+,;=?"


@dataclass(frozen=True)
class Address:
    tls: bool
    host: str
    port: int
    path: str
    query: str
    #: `user:password`.
    credentials: str | None

    @classmethod
    def parse(cls, url: str, what: str = "The URL") -> "Address":
        url = url.strip()
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            host = (parts.hostname or "").encode("idna").decode()
            port = parts.port
            if parts.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:%-]+", host):
                raise ValueError
        except ValueError:
            # The URL is not quoted back: it may hold a key.
            message = f"{what} cannot be read. Write it like http://localhost:8000."
            raise UsageError(message) from None

        credentials = None
        if "@" in parts.netloc:
            credentials = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
        tls = parts.scheme == "https"
        return cls(
            tls=tls,
            host=host,
            port=port or (443 if tls else 80),
            path=quote(parts.path.rstrip("/"), safe=_SAFE_IN_URL),
            query=quote(parts.query, safe=_SAFE_IN_URL),
            credentials=credentials,
        )

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_numeric(self) -> bool:
        """Whether the host is an IP address, not a name."""
        return ":" in self.host or self.host.replace(".", "").isdigit()

    @property
    def host_header(self) -> str:
        return self.authority.removesuffix(":443" if self.tls else ":80")

    @property
    def origin(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.host_header}"

    @property
    def api(self) -> str:
        """The path under which `/models` and `/chat/completions` lie."""
        endpoint = endpoint_at(self.path)
        base = self.path.removesuffix(endpoint.route if endpoint else "/models")
        named_a_route = base != self.path
        has_version = re.search(r"/v\d[^/]*(/openai)?$", base)
        return base if named_a_route or has_version else f"{base}/v1"

    @property
    def root(self) -> str:
        """The path under which an engine's own routes lie, such as `/metrics`."""
        return self.api.removesuffix("/v1")

    @property
    def shown(self) -> str:
        return self.origin + self.path

    def with_query(self, path: str) -> str:
        """Every request carries the URL's query, which may be the key."""
        if not self.query:
            return path
        separator = "&" if "?" in path else "?"
        return path + separator + self.query

    def secrets(self) -> list[str]:
        user, _, password = (self.credentials or "").partition(":")
        in_query = [value for name, value in parse_qsl(self.query) if "version" not in name.lower()]
        return [password or user, *in_query]
