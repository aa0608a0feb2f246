"""The files that the user has named, on their way to the workers."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from llmload.base.errors import UsageError
from llmload.model.settings.common import CommonSettings
from llmload.model.settings.load import LoadSettings
from llmload.workloads.files.agent_traces import trace_files
from llmload.workloads.files.datasets import Dataset
from llmload.workloads.files.images import sent_name
from llmload.workloads.prompts.tokenizer import tokenizer_file
from llmload.workloads.sources.dataset_rows import most_turns

#: Each is a folder of a worker's, with one file in it; or for `WORKLOAD`, one folder.
WORKLOAD, CORPUS, TOKENIZER, CA_CERT = "workload", "corpus", "tokenizer", "ca-cert"
#: Pieces of files, each with its file's name in a worker's folder. They are added to its end.
Parcel = list[tuple[str, bytes]]
_PARCEL_BYTES = 8 << 20
_TOKENIZER_FILE = "tokenizer.json"
#: A dataset is read to its end for the images that it names only if these first rows name any.
_ROWS_TO_NAME_AN_IMAGE = 20_000


class Original(NamedTuple):
    """Where a file lies on the user's machine, for messages."""

    name: str
    parent: str


def _images_of(settings: LoadSettings, path: Path) -> dict[str, Path]:
    """By the names that the rows give them."""
    found: dict[str, Path] = {}
    reads_images = settings.images is None
    turns = most_turns(settings.turn_count)
    rows = iter(Dataset(path, turns, settings.api, reads_images=reads_images, image_files=found))
    try:
        for _ in islice(rows, _ROWS_TO_NAME_AN_IMAGE):
            pass
        for _ in rows if found else ():
            pass
    except UsageError:
        # As on one machine, a bad row stops only a load that gets so far.
        pass
    return found


def _named_paths(settings: CommonSettings) -> dict[str, Path]:
    paths = {CORPUS: settings.corpus, CA_CERT: settings.ca_cert}
    if isinstance(settings, LoadSettings):
        paths[WORKLOAD] = settings.dataset or settings.trace
    # A folder may be named `.`, and a file must keep the ending that it was named with.
    return {own: one.resolve() if one.is_dir() else one for own, one in paths.items() if one}


def originals(settings: CommonSettings) -> dict[str, Original]:
    """By their folders on a worker."""
    paths = _named_paths(settings)
    named = {own: Original(path.name, str(path.parent)) for own, path in paths.items()}
    return named | ({TOKENIZER: Original(_TOKENIZER_FILE, ".")} if settings.tokenizer else {})


def _files(settings: CommonSettings) -> Iterator[tuple[PurePosixPath, Path]]:
    for folder, path in _named_paths(settings).items():
        own = PurePosixPath(folder, path.name)
        if path.is_dir():
            yield from ((own / file.name, file) for file in trace_files(path))
        else:
            yield own, path
    if isinstance(settings, LoadSettings) and settings.dataset:
        for name, file in _images_of(settings, settings.dataset).items():
            yield PurePosixPath(WORKLOAD, sent_name(name)), file


def _pieces(settings: CommonSettings) -> Iterator[tuple[str, bytes]]:
    if settings.tokenizer:
        yield f"{TOKENIZER}/{_TOKENIZER_FILE}", tokenizer_file(settings.tokenizer)
    for name, path in _files(settings):
        try:
            with path.open("rb") as file:
                yield str(name), file.read(_PARCEL_BYTES)
                while piece := file.read(_PARCEL_BYTES):
                    yield str(name), piece
        except OSError as error:
            raise UsageError(
                f"{path} cannot be read for the machines of --ray: {error.strerror}. Check it."
            ) from None


def parcels(settings: CommonSettings) -> Iterator[Parcel]:
    """One at a time, so that a file of any size needs little memory."""
    parcel: Parcel = []
    size = 0
    for name, piece in _pieces(settings):
        parcel.append((name, piece))
        size += len(piece)
        if size >= _PARCEL_BYTES:
            yield parcel
            parcel, size = [], 0
    if parcel:
        yield parcel
