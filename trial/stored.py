"""A set of kept draws as one small file, which a test judges again with no server."""

import io
import lzma
import re
import tarfile
from pathlib import Path

from trial.running import CASE_FILE

STORED_SET = Path(__file__).parent.parent / "tests" / "trial" / "draws.tar.xz"
STORED_DRAWS = 60
#: An absolute path in JSON text, up to its last name. A URL's slashes follow a word or a colon.
_FOLDERS = re.compile(rb"(?<=[\s\"'=])(?:/[^\s/\"'\\]+){2,}/")


def draw_folders(root: Path) -> list[Path]:
    return sorted(case.parent for case in root.glob(f"*/{CASE_FILE}"))


def pack(root: Path, archive: Path) -> None:
    """It leaves out the reports, and this machine's folders and user names."""
    files = [path for path in root.rglob("*") if path.is_file() and path.stem != "report"]
    # Files of one kind compress best side by side.
    files.sort(key=lambda path: (path.relative_to(root).parts[1:], path))
    with (
        lzma.open(archive, "wb", preset=9 | lzma.PRESET_EXTREME) as compressed,
        tarfile.open(fileobj=compressed, mode="w") as tar,
    ):
        for path in files:
            content = path.read_bytes()
            if path.suffix == ".json":
                content = _FOLDERS.sub(b"", content)
            member = tarfile.TarInfo(path.relative_to(root).as_posix())
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


def unpack(archive: Path, root: Path) -> None:
    with tarfile.open(archive) as tar:
        tar.extractall(root, filter="data")
