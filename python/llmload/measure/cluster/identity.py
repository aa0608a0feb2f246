"""Which llmload a node has, and which host it is."""

from collections.abc import Callable
from typing import NamedTuple


class Identity(NamedTuple):
    #: Both are None if llmload is not installed there.
    version: str | None
    #: Of its Python source, as builds of one version may differ.
    digest: str | None
    #: The same only for processes to which `localhost` is the same.
    host: str

    @property
    def release(self) -> str:
        return f"llmload {self.version} (source {self.digest})" if self.version else "no llmload"


def identity_reader() -> Callable[[], tuple[str | None, str | None, str]]:
    """A nested function is sent as its code, so it runs whatever llmload a node has, or none."""

    def read() -> tuple[str | None, str | None, str]:
        import hashlib
        import importlib.metadata
        import importlib.util
        import socket
        from pathlib import Path

        network = Path("/proc/self/ns/net")
        host = socket.gethostname()
        if network.exists():
            host = f"{Path('/proc/sys/kernel/random/boot_id').read_text()} {network.readlink()}"
        found = importlib.util.find_spec("llmload")
        if not (found and found.origin):
            return None, None, host
        package = Path(found.origin).parent
        digest = hashlib.sha256()
        for path in sorted(package.rglob("*.py"), key=Path.as_posix):
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
        versions = (one.version for one in importlib.metadata.distributions(name="llmload"))
        return next(versions, "of unknown version"), digest.hexdigest()[:8], host

    return read
