"""A row's images. They become parts of its messages; a file is read only when its row is sent."""

import base64
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import blake2b
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from llmload.base import limits
from llmload.base.errors import UsageError
from llmload.base.jsonvalue import JsonObject
from llmload.protocols.chat_form import (
    count_images,
    image_part,
    image_url_of,
    is_image,
    parts_of,
    text_part,
)
from llmload.workloads.files.fields import Fields, nested
from llmload.workloads.files.row import Place

_COLUMN = re.compile(r"(image|img)(s|urls?|paths?|files?|filenames?|\d)?|decodedimage")
#: How the files begin that the engines take.
_SIGNATURES = {
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/png": re.compile(rb"\x89PNG"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    "image/bmp": re.compile(rb"BM....\0\0\0\0", re.DOTALL),
}
_SIGNATURE_BYTES = 12
_FILE_NAME = re.compile(r"\.(jpe?g|png|gif|webp|bmp|tiff?|heic|avif)$", re.IGNORECASE)
#: The server fetches these itself.
_URL_OPENINGS = ("data:", "http://", "https://", "file://")
#: Training sets mark an image's place in the text so. An engine would look for one more image.
_PLACEHOLDER = re.compile(r"<image(?:[ _]\d{1,2})?>\n?")
#: Beside the dataset's file, or in a folder of this name there.
_FOLDERS = ("", "images")
_QUOTED_PATH_CHARS = 200
_WITHOUT_IMAGES = "or give --images 0 to send the text alone"


class ImageFolder(NamedTuple):
    """That of a dataset's file."""

    path: Path
    #: If given, it gets each file that is found, by the name that its row gives it.
    found: dict[str, Path] | None = None


def sent_name(name: str) -> str:
    """Where an image lies, beside a copy of its dataset on another machine."""
    digest = blake2b(name.encode(errors="surrogatepass"), digest_size=16).hexdigest()
    return f".sent-images/{digest}"


def media_type(opening: bytes) -> str | None:
    return next((name for name, sign in _SIGNATURES.items() if sign.match(opening)), None)


def data_url(image: bytes) -> str:
    return f"data:{media_type(image)};base64,{base64.b64encode(image).decode()}"


def _media_type_of_base64(text: str) -> str | None:
    try:
        return media_type(base64.b64decode(text[: _SIGNATURE_BYTES * 4 // 3], validate=True))
    except ValueError:
        return None


def _file_named(name: str, folder: ImageFolder, place: Place) -> Path:
    written = os.path.expanduser(name)  # noqa: PTH111
    # A name that came through macOS may have its accents composed otherwise than the file's.
    accented = (unicodedata.normalize(form, written) for form in ("NFC", "NFD"))
    spellings = (written, name.replace("\\", "/"), *accented)
    as_named = (folder.path / inner / own for own in spellings for inner in _FOLDERS)
    paths = chain([folder.path / sent_name(name)], as_named)
    shown = repr(name[-_QUOTED_PATH_CHARS:])
    try:
        path = next(filter(Path.is_file, paths), None)
        if path is None:
            remedy = f"Put it beside the dataset, or write its whole path, {_WITHOUT_IMAGES}"
            raise place.error(f"there is no image {shown}", remedy)
        with path.open("rb") as file:
            opening = file.read(_SIGNATURE_BYTES)
        size = path.stat().st_size
    except OSError as error:
        cause = f"the image {shown} cannot be read ({error.strerror})"
        raise place.error(cause, f"Fix that, {_WITHOUT_IMAGES}") from None
    if not media_type(opening):
        cause = f"{shown} is not a JPEG, PNG, GIF, WebP or BMP image"
        raise place.error(cause, f"Convert it, {_WITHOUT_IMAGES}")
    if size > limits.MAX_ROW_BYTES:
        raise place.error(f"{shown} passes the limit of {limits.MAX_ROW_BYTES >> 20} MiB")
    if folder.found is not None:
        folder.found[name] = path
    return path


def _source(value: object, folder: ImageFolder, place: Place) -> str | Path | None:
    """A URL or a file. None for what is no image, such as the name of a container's."""
    if isinstance(value, dict):
        given = (value.get(name) for name in ("bytes", "url", "src", "path"))
        value = next(filter(None, given), None)
    if not isinstance(value, str):
        return None
    text = value.strip()
    if text.startswith(_URL_OPENINGS):
        return text
    if kind := _media_type_of_base64(text):
        return f"data:{kind};base64,{''.join(text.split())}"
    return _file_named(text, folder, place) if _FILE_NAME.search(text) else None


def _columns(fields: Fields) -> list[str]:
    """One that holds the image itself comes before one that may only name it."""
    names = [name for name in fields.row.values if _COLUMN.fullmatch(name)]
    return sorted(names, key=lambda name: name != "decodedimage")


def _sources_in_columns(fields: Fields, folder: ImageFolder) -> list[str | Path]:
    sources: list[str | Path] = []
    for name in _columns(fields):
        value = nested(fields.peek(name))
        values = value if isinstance(value, list) else [] if value is None else [value]
        found = [_source(one, folder, fields.row.place) for one in values]
        # `image_path` beside `image` is often its name, and `image_2` is another image.
        is_another = not sources or name[-1].isdigit()
        if all(found) and is_another:
            fields.used.add(name)
            sources += filter(None, found)
        if sources and not name[-1].isdigit():
            break
    return sources


def _sources_of_an_image_folder(fields: Fields, folder: ImageFolder) -> list[str | Path]:
    """A dataset of texts may have a `file_name` too, so it counts only if that image is there."""
    with suppress(UsageError):
        source = _source(fields.peek("filename"), folder, fields.row.place)
        if isinstance(source, Path):
            fields.used.add("filename")
            return [source]
    return []


def _own_source(part: JsonObject, folder: ImageFolder, place: Place) -> str | Path | None:
    """Of a part in any API's form, or in that of a training set."""
    source = part.get("source")
    if isinstance(source, dict):
        return _source(source.get("data") or source, folder, place)
    own = part.get("image")
    # Qwen's training sets name a file of the user's so. In an `image_url`, it is the server's.
    own = own.removeprefix("file://") if isinstance(own, str) else own
    return _source(image_url_of(part) or own or part, folder, place)


def _resolved(
    message: JsonObject, unplaced: Iterator[str | Path], folder: ImageFolder, place: Place
) -> JsonObject:
    """An image's part that names none takes the next of the row's."""
    if not count_images([message]):
        return message
    parts = []
    for part in parts_of(message):
        if not is_image(part):
            parts.append(part)
        elif source := _own_source(part, folder, place) or next(unplaced, None):
            is_well_formed = part.get("type") == "image_url" and image_url_of(part) == source
            has_object = isinstance(part.get("image_url"), dict)
            parts.append(part if is_well_formed and has_object else image_part(source))
        elif image_url_of(part):
            # The server may know what it means.
            parts.append(part)
        else:
            raise place.error("a message has a place for an image, and the row has none")
    return message | {"content": parts}


def _without_placeholders(message: JsonObject) -> JsonObject:
    content = message.get("content")
    if isinstance(content, str):
        return message | {"content": _PLACEHOLDER.sub("", content).strip()}
    parts = [
        text_part(_PLACEHOLDER.sub("", part["text"])) if isinstance(part.get("text"), str) else part
        for part in parts_of(message)
    ]
    return message | {"content": parts} if parts else message


def with_row_images(
    turns: list[list[JsonObject]], fields: Fields, folder: ImageFolder
) -> list[list[JsonObject]]:
    """The images of the row's columns that no part stands for end its first user's message."""
    sources = _sources_in_columns(fields, folder) or _sources_of_an_image_folder(fields, folder)
    if not (sources or any(map(count_images, turns))):
        return turns
    unplaced = iter(sources)
    place = fields.row.place
    turns = [[_resolved(one, unplaced, folder, place) for one in turn] for turn in turns]
    if not sources:
        return turns
    turns = [list(map(_without_placeholders, turn)) for turn in turns]
    opening = turns[0]
    first = next((at for at, one in enumerate(opening) if one["role"] == "user"), len(opening) - 1)
    content = [*parts_of(opening[first]), *map(image_part, unplaced)]
    opening[first] = opening[first] | {"content": content}
    return turns


def with_files_read(messages: Iterable[JsonObject]) -> list[JsonObject]:
    def read(part: JsonObject) -> JsonObject:
        path = image_url_of(part)
        if not isinstance(path, Path):
            return part
        try:
            return image_part(data_url(path.read_bytes()))
        except OSError as error:
            raise UsageError(f"--dataset: cannot read {path}: {error.strerror}.") from None

    return [
        one | {"content": list(map(read, parts_of(one)))} if count_images([one]) else one
        for one in messages
    ]
