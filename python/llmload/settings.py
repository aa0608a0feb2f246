"""What the user asked for. The command line and the Python API are both read here."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from llmload import limits, units
from llmload.errors import UsageError

S = TypeVar("S", bound="Common")
DEFAULT_URL = "http://localhost:8000"


def flag(name: str) -> str:
    return {"url": "URL", "headers": "--header"}.get(name, "--" + name.replace("_", "-"))


def setting(read: Callable[[Any], Any], default: Any = None) -> Any:
    return field(default_factory=lambda: default, metadata={"read": read})


def read_flag(name: str, read: Callable[[Any], Any], value: Any) -> Any:
    try:
        return read(value)
    except (ValueError, TypeError) as error:
        raise UsageError(f"{flag(name)}: {error}.") from None


def one_of(*choices: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        if str(value).lower() not in choices:
            raise ValueError(f"{value!r} is not a choice; use {' or '.join(choices)}")
        return str(value).lower()

    return read


def path(value: Any) -> Path:
    return Path(value).expanduser()


def _pairs(value: Any, separator: str, example: str) -> dict[str, str]:
    if isinstance(value, Mapping):
        return {str(key): str(item) for key, item in value.items()}
    parts = [re.split(separator, item, maxsplit=1) for item in ([value] if isinstance(value, str) else value)]
    if any(len(pair) < 2 or not pair[0].strip() for pair in parts):
        # The value is not quoted back: it may be a key.
        raise ValueError(f"write each one like {example}")
    return {key.strip(): item.strip() for key, item in parts}


def _json_object(value: Any) -> dict[str, Any]:
    try:
        parsed = json.loads(value if isinstance(value, str) else json.dumps(value))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"""it is not JSON ({error}); write it like '{{"temperature": 0}}'""") from None
    if not isinstance(parsed, dict):
        raise ValueError("""it must be a JSON object, like '{"temperature": 0}'""")
    if taken := sorted(parsed.keys() & {"messages", "prompt", "stream", "max_tokens", "max_completion_tokens", "n"}):
        raise ValueError(f"llmload sets {taken[0]!r} itself; leave it out (the output length is --max-tokens)")
    return parsed


stream_count = partial(units.size, most=limits.MAX_STREAMS)
size_or_zero = partial(units.size, least=0)


@dataclass(frozen=True)
class Common:
    """The settings of every command that sends load."""

    url: str = setting(str, DEFAULT_URL)
    out: Path | None = setting(path)
    model: str | None = setting(str)
    endpoint: str | None = setting(one_of("chat", "completions"))
    api_key: str | None = setting(lambda key: str(key).strip())
    headers: Mapping[str, str] = setting(partial(_pairs, separator="[:=]", example="'Name: value'"), {})
    extra_body: Mapping[str, Any] = setting(_json_object, {})
    timeout: float | None = setting(units.seconds)
    ca_cert: Path | None = setting(path)
    insecure: bool = setting(bool, False)
    proxy: str | None = setting(str)
    seed: int = setting(partial(size_or_zero, most=2**53), 0)
    corpus: Path | None = setting(path)
    tokenizer: str | None = setting(str)
    meta: Mapping[str, str] = setting(partial(_pairs, separator="=", example="KEY=VALUE"), {})
    launch_command: str | None = setting(str)
    context_limit: int | None = setting(partial(units.size, least=128))
    kv_tokens: int | None = setting(partial(units.size, most=2**40))
    workers: int | None = setting(partial(units.size, most=limits.MAX_WORKERS))
    gpu_metrics: str | None = setting(str)
    gpus: list[str] | None = setting(units.list_of(str))
    price_per_hour: float | None = setting(lambda price: units.positive(str(price).lstrip("$")))

    @classmethod
    def read(cls: type[S], given: Mapping[str, Any]) -> S:
        """Reads text or values. None stands for a setting that was not given."""
        readers = {item.name: item.metadata["read"] for item in fields(cls)}
        return cls(**{name: read_flag(name, readers[name], value) for name, value in stated(given).items()})

    def storable(self) -> dict[str, Any]:
        """As run.json keeps them: with none of the settings that can hold a key."""
        private = {"url", "out", "api_key", "headers", "proxy", "gpu_metrics", "launch_command", "meta"}
        values = {item.name: getattr(self, item.name) for item in fields(self) if item.name not in private}
        return {name: _plain(value) for name, value in values.items()}


def stated(given: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in given.items()
        if value is not None and not (isinstance(value, tuple) and not value)
    }


def _plain(value: Any) -> Any:
    if isinstance(value, Path):
        value = value.absolute()
        return str("~" / value.relative_to(Path.home()) if value.is_relative_to(Path.home()) else value)
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, str | int | float | dict) else str(value)


def _precision(value: Any) -> float:
    if not (fraction := units.share(value)):
        raise ValueError("it must be above 0, like 1%")
    return fraction


@dataclass(frozen=True)
class SweepSettings(Common):
    contexts: list[int] | None = setting(units.list_of(size_or_zero))
    prefill_contexts: list[int] | None = setting(units.list_of(size_or_zero))
    concurrency: list[int] = setting(units.list_of(stream_count), [1, 2, 4, 8, 16, 32, 64, 128])
    max_tokens: int | None = setting(units.size)
    duration: float = setting(units.seconds, 30.0)
    prompts: str = setting(one_of("distinct", "shared"), "distinct")
    precision: float | None = setting(_precision)
