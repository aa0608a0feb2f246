"""The kinds of value that a setting can have. Each reads text, or a value from Python or TOML."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from llmload.base import limits, units
from llmload.base.jsonvalue import JsonObject
from llmload.model.inputs import ImageSize, as_shown, parse_mix
from llmload.model.lengths import Length, Pause
from llmload.model.objectives import AnyObjective, parse_objective

NO_URL = "none"
_CLUSTER = re.compile(r"(ray://)?([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}")
_TRUE = ("true", "yes", "on", "1")
_FALSE = ("false", "no", "off", "0", "")
_OURS_TO_SET = {"messages", "prompt", "stream", "max_tokens", "max_completion_tokens", "n"}
_JSON_EXAMPLE = """'{"temperature": 0}'"""
#: Nobody means a margin this wide, so a bare fraction from here up may be a percentage.
_DOUBTFUL_FRACTION = 0.1
#: No chat template leaves room for a prompt under this size.
_SMALLEST_LIKELY_CONTEXT = 64


def _no_doubt(value: Any) -> str | None:
    return None


def _as_written(value: Any, folder: Path) -> Any:
    return value


def _as_it_is(value: Any) -> Any:
    return value


def _number_if_fixed(value: Length | Pause | None) -> object:
    return value.first if value is not None and value.kind == "fixed" else value


@dataclass(frozen=True)
class Kind:
    #: Raises ValueError, with a cause and an example.
    read: Callable[[Any], Any]
    metavar: str = ""
    #: Why a value that can be read may not be the one that was meant.
    doubt: Callable[[Any], str | None] = _no_doubt
    #: What a value means when it stands in a config file in that folder.
    from_file: Callable[[Any, Path], Any] = _as_written
    #: What run.json keeps of a value, if that is not its text.
    to_stored: Callable[[Any], Any] = _as_it_is
    is_switch: bool = False
    is_repeatable: bool = False
    #: What a shell offers for it: these words, or the names of files or of directories.
    choices: tuple[str, ...] = ()
    path_type: Literal["file", "dir"] | None = None


def wrong_type(value: object, wanted: str) -> ValueError:
    # The value is not quoted back: it may be a key.
    kinds = {bool: "true or false", int: "a number", float: "a number", dict: "a table"}
    given = kinds.get(type(value), f"a {type(value).__name__}")
    return ValueError(f"it takes {wanted}, not {given}")


def _read_text(value: object) -> str:
    if isinstance(value, bool | list | tuple | set | Mapping):
        raise wrong_type(value, "text")
    return str(value)


def _quoted(value: object, folder: Path) -> str:
    """As a number, the model 3.10 would become 3.1."""
    if not isinstance(value, str):
        raise wrong_type(value, "text in quotes")
    return value


def text(metavar: str) -> Kind:
    return Kind(_read_text, metavar, from_file=_quoted)


def _read_label(value: object) -> str | None:
    label = " ".join(_read_text(value).split())
    if len(label) > limits.MAX_LABEL_CHARS:
        raise ValueError(f"it passes the limit of {limits.MAX_LABEL_CHARS} characters; shorten it")
    return label or None


def _read_path(value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise wrong_type(value, "a path")
    if "\0" in str(value):
        raise ValueError("a path cannot hold a null character")
    # Unlike Path.expanduser, this leaves `~nobody` as it is.
    return Path(os.path.expanduser(value))  # noqa: PTH111


def _beside_file(value: object, folder: Path) -> Path:
    return folder / _read_path(value)


def path(metavar: str) -> Kind:
    return Kind(_read_path, metavar, from_file=_beside_file, path_type="file")


def directory(metavar: str) -> Kind:
    return replace(path(metavar), path_type="dir")


def _name_or_beside_file(value: object, folder: Path) -> str:
    name = _quoted(value, folder)
    local = _beside_file(name, folder)
    is_path = local.exists() or name.startswith(".") or name.endswith(".json")
    return str(local.absolute()) if is_path else name


def _read_switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in _TRUE + _FALSE:
        raise ValueError(f"cannot read {str(value)!r}; write true or false")
    return word in _TRUE


def _read_progress(value: object) -> object:
    return value if callable(value) else _read_switch(value)


def one_of(*choices: str) -> Kind:
    def read(value: object) -> str:
        word = str(value).lower()
        if word not in choices:
            raise ValueError(f"{value!r} is not a choice; use {' or '.join(choices)}")
        return word

    return Kind(read, "|".join(choices), choices=choices)


def count(least: int = 1, most: int = limits.MAX_TOKENS) -> Kind:
    return Kind(partial(units.size, least=least, most=most), "N")


def time(least: float = 1e-6, most: float = limits.MAX_SECONDS) -> Kind:
    return Kind(partial(units.seconds, least=least, most=most), "TIME")


def number(metavar: str, most: float = limits.MAX_RATE) -> Kind:
    return Kind(partial(units.positive, most=most), metavar)


def _read_price(value: object) -> float:
    return units.positive(str(value).lstrip("$"))


def _read_share_above_zero(value: object) -> float:
    fraction = units.share(value)
    if not fraction:
        raise ValueError("it must be above 0, like 1%")
    return fraction


def _doubt_share(value: object) -> str | None:
    fraction = units.share(value)
    was_read_as_fraction = "%" not in str(value) and units.share(f"{value}%") != fraction
    if not was_read_as_fraction or fraction < _DOUBTFUL_FRACTION:
        return None
    return f"{value} is read as {fraction * 100:g}%. If you meant {fraction:g}%, write that"


def _items(value: object) -> list[object]:
    if isinstance(value, Mapping):
        raise wrong_type(value, "a list")
    if not isinstance(value, str):
        return list(value) if isinstance(value, Iterable) else [value]
    with_thousands = re.search(r"\b\d{1,3},0\d\d\b", value)
    if with_thousands:
        number = with_thousands[0]
        raise ValueError(f"commas separate the values of a list; write {number} without one")
    with_units_attached = re.sub(r"(?<=\d)\s+(?=[a-zA-Z]\b)", "", value)
    return list(re.split(r"[,;\s]+", with_units_attached))


def _may_be_one_number(thousands: int, rest: int, smallest_likely: int) -> bool:
    """32,768 and 1,500 may. 64,128 and 100,500 are lists."""
    is_whole_k = (thousands * 1000 + rest) % units.K == 0
    is_a_few_and_a_half = thousands < 10 and rest == 500
    return is_whole_k or is_a_few_and_a_half or thousands < smallest_likely


def list_of(item: Kind, *, smallest_likely: int = 0) -> Kind:
    """Sorted, with no value twice."""

    def read(value: object) -> list[Any]:
        values = {item.read(one) for one in _items(value) if one != ""}
        if not values:
            raise ValueError("the list is empty; write it like 1,2,4")
        return sorted(values)

    def doubt(value: object) -> str | None:
        words = re.split(r"[,;]", value) if isinstance(value, str) else []
        for left, right in pairwise(words):
            if not re.fullmatch(r"[1-9]\d{0,2},\d{3}", f"{left.strip()},{right.rstrip()}"):
                continue
            if _may_be_one_number(int(left), int(right), smallest_likely):
                return (
                    f"{int(left)},{int(right)} is read as two values, {int(left)} and "
                    f"{int(right)}. If you meant {int(left)}{int(right)}, write it with no comma"
                )
        return None

    return Kind(read, "LIST", doubt)


def _texts(value: object, example: str) -> list[str]:
    """The values of a flag that may be repeated."""
    if isinstance(value, str):
        return [value]
    if isinstance(value, Mapping) or not isinstance(value, Iterable):
        raise wrong_type(value, f"text like {example}, or a list of such")
    return [_read_text(item) for item in value]


def _read_urls(value: object) -> list[str]:
    """The URLs; none at all for `none`."""
    urls = [url.strip() for url in _texts(value, "http://host:8001")]
    if [url.lower() for url in urls] == [NO_URL]:
        return []
    if not urls or not all(urls):
        raise ValueError(f"it is empty; give a URL, or {NO_URL}")
    if NO_URL in map(str.lower, urls):
        raise ValueError(f"{NO_URL} cannot go with a URL; give one or the other")
    return _one_url_each(urls)


def _read_targets(value: object) -> list[str]:
    urls = [url.strip() for url in _texts(value, "http://host:8001")]
    if not all(urls):
        raise ValueError("it is empty; give a URL")
    if len(urls) > limits.MAX_TARGETS:
        raise ValueError(
            f"it takes at most {limits.MAX_TARGETS} servers; put a balancer before some"
        )
    return _one_url_each(urls)


def _read_cluster(value: object) -> str:
    address = _read_text(value).strip()
    if address.lower() in ("auto", NO_URL):
        return address.lower()
    if not _CLUSTER.fullmatch(address):
        # Ray itself would take `local` as an order to start a cluster.
        raise ValueError(
            "give a cluster that is running: auto, HOST:6379, or from outside it ray://HOST:10001"
        )
    return address


def _one_url_each(urls: list[str]) -> list[str]:
    if any(re.search(r"[,\s]", url.partition("?")[0].rpartition("@")[2]) for url in urls):
        raise ValueError("it takes one URL; repeat the flag for each")
    return urls


def _flat_table(value: object, folder: Path) -> object:
    for item in value.values() if isinstance(value, dict) else []:
        if isinstance(item, list | dict):
            raise wrong_type(item, "text for each name")
    return value


def pairs(separators: str, example: str) -> Kind:
    def read(value: object) -> dict[str, str]:
        if isinstance(value, Mapping):
            return {str(key): str(item) for key, item in value.items()}
        found = {}
        for pair in _texts(value, example):
            key, *item = re.split(f"[{separators}]", pair, maxsplit=1)
            if not (item and key.strip()):
                # The value is not quoted back: it may be a key.
                raise ValueError(f"write each one like {example}")
            found[key.strip()] = item[0].strip()
        return found

    return Kind(read, example, from_file=_flat_table, is_repeatable=True)


def _read_objectives(value: object) -> list[AnyObjective]:
    texts = [part for one in _texts(value, "'ttft.p99<2s'") for part in one.split(",")]
    return list(dict.fromkeys(map(parse_objective, texts)))


def _read_body_fields(value: object) -> JsonObject:
    try:
        parsed = json.loads(value) if isinstance(value, str) else value
        fields = json.loads(json.dumps(parsed, allow_nan=False))
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"it is not JSON ({error}); write it like {_JSON_EXAMPLE}") from None
    if not isinstance(fields, dict):
        raise ValueError(f"it must be a JSON object, like {_JSON_EXAMPLE}")
    taken = sorted(fields.keys() & _OURS_TO_SET)
    if taken:
        raise ValueError(
            f"llmload sets {taken[0]!r} itself; leave it out (the output length is --max-tokens)"
        )
    return fields


SWITCH = Kind(_read_switch, is_switch=True)
PROGRESS = Kind(_read_progress)
KEY = replace(text("KEY"), read=lambda key: _read_text(key).strip())
LABEL = replace(text("NAME"), read=_read_label)
NAME_OR_PATH = replace(text("NAME|PATH"), from_file=_name_or_beside_file, path_type="file")
STREAMS = count(most=limits.MAX_STREAMS * limits.MAX_MACHINES)
CONTEXTS = list_of(count(least=0), smallest_likely=_SMALLEST_LIKELY_CONTEXT)
SIZES = list_of(count(), smallest_likely=_SMALLEST_LIKELY_CONTEXT)
NAMES = replace(list_of(text("NAME")), doubt=_no_doubt)
URLS_OR_NONE = Kind(_read_urls, f"URL|{NO_URL}", is_repeatable=True)
TARGETS = Kind(_read_targets, "URL", is_repeatable=True)
CLUSTER = Kind(_read_cluster, "ADDRESS", from_file=_quoted, choices=("auto", NO_URL))
LENGTH = Kind(Length.parse, "LENGTH")
TURN_LENGTH = replace(LENGTH, to_stored=_number_if_fixed)
TURNS = Kind(Length.parse_turns, "N", to_stored=_number_if_fixed)
PAUSE = Kind(Pause.parse, "TIME", to_stored=_number_if_fixed)
PRICE = Kind(_read_price, "PRICE")
SHARE = Kind(units.share, "PERCENT", _doubt_share)
SHARE_ABOVE_ZERO = replace(SHARE, read=_read_share_above_zero)
OBJECTIVES = Kind(_read_objectives, "OBJECTIVE", is_repeatable=True)
IMAGE_SIZE = Kind(ImageSize.parse, "WxH")
MIX = Kind(parse_mix, "MODEL=WEIGHT", to_stored=as_shown, is_repeatable=True)
BODY_FIELDS = Kind(_read_body_fields, "JSON")
