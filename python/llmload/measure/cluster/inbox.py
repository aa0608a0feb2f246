"""A worker's copies of the user's files."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from llmload.base.errors import LlmloadError
from llmload.measure.cluster.files import Original, Parcel

_PREFIX = "llmload-worker-"
_LOCK = "lock"


def _remove_those_of_killed_workers() -> None:
    for lock in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_LOCK}"):
        # A folder that is in use, or is another user's, cannot be locked.
        with suppress(OSError), FileLock(lock, timeout=0):
            shutil.rmtree(lock.parent)


class Inbox:
    """A private folder. It goes with this object, or when the process ends."""

    def __init__(self) -> None:
        _remove_those_of_killed_workers()
        self._folder = tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True)
        self._root = Path(self._folder.name)
        self._lock = FileLock(self._root / _LOCK)
        self._lock.acquire()
        #: By their folders here.
        self.originals: dict[str, Original] = {}

    def receive(self, parcel: Parcel) -> None:
        for name, piece in parcel:
            path = self._root / name
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("ab") as file:
                    file.write(piece)
            except OSError as error:
                raise LlmloadError(
                    f"cannot keep a copy of {path.name} in {self._root.parent}: {error.strerror}. "
                    "Free some space there, or start that node with another TMPDIR."
                ) from None

    def path_in(self, folder: str) -> Path | None:
        original = self.originals.get(folder)
        return self._root / folder / original.name if original else None

    def in_the_users_terms(self, message: str) -> str:
        for folder, original in self.originals.items():
            message = message.replace(str(self._root / folder), original.parent)
        return message

    def close(self) -> None:
        self._lock.release()
        self._folder.cleanup()
