"""A server's URL, in any of the forms in which people paste it."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from llmload.errors import UsageError


@dataclass(frozen=True)
class Address:
    tls: bool
    host: str
    port: int
    path: str
    query: str
    credentials: str | None

    @classmethod
    def parse(cls, url: str, what: str = "The URL") -> "Address":
        url = url.strip()
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port
            if parts.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:%-]+", host):
                raise ValueError
        except ValueError:
            # The URL is not quoted back: it may hold a key.
            raise UsageError(f"{what} cannot be read. Write it like http://localhost:8000.") from None
        tls = parts.scheme == "https"
        credentials = (
            f"{unquote(parts.username or '')}:{unquote(parts.password or '')}" if "@" in parts.netloc else None
        )
        path, query = (quote(part, safe="/%:@!$&'()*+,;=?") for part in (parts.path.rstrip("/"), parts.query))
        return cls(tls, host, port or (443 if tls else 80), path, query, credentials)

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def host_header(self) -> str:
        return self.authority.removesuffix(":443" if self.tls else ":80")

    @property
    def origin(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.host_header}"

    @property
    def api(self) -> str:
        """The path under which `/models` and `/chat/completions` lie."""
        base = re.sub(r"/(chat/completions|completions|models)$", "", self.path)
        return base if base != self.path or re.search(r"/v\d[^/]*(/openai)?$", base) else f"{base}/v1"

    @property
    def root(self) -> str:
        """The path under which an engine's own routes lie, such as `/metrics`."""
        return self.api.removesuffix("/v1")

    @property
    def names_completions(self) -> bool:
        return self.path.endswith("/completions") and not self.path.endswith("/chat/completions")

    @property
    def shown(self) -> str:
        return self.origin + self.path

    def secrets(self) -> list[str]:
        user, _, password = (self.credentials or "").partition(":")
        return [password or user, *(value for name, value in parse_qsl(self.query) if "version" not in name.lower())]
