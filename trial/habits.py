"""What a drawn deployment may do: legal habits, which leave it healthy, and faults."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any, get_args

from trial.draw import EACH_REPLICA, TOKENIZER, Command, Draw

_Change = Callable[[Draw, Random], None]
_SWEEP: tuple[Command, ...] = ("sweep",)
_ANY: tuple[Command, ...] = get_args(Command)
_GENERATING = tuple(command for command in _ANY if command != "embed")
_BARE_LOADS: tuple[Command, ...] = ("closed", "open", "search")
#: Room for a sweep's own contexts with their longest replies, and a context far past it.
_LIMIT = 8192
_TOO_LONG = 2 * _LIMIT
_SLIDING_WINDOW = 512


@dataclass(frozen=True)
class Habit:
    name: str
    changes: tuple[_Change, ...]
    #: What it settles. No two habits of a draw settle the same thing.
    settles: frozenset[str]
    commands: tuple[Command, ...]


def _habit(
    name: str, *changes: _Change, settles: str = "", only: tuple[Command, ...] = _GENERATING
) -> Habit:
    """With no changes, it is the simulator's fault of that name."""
    return Habit(name, changes or (_always(name),), frozenset([name, *settles.split()]), only)


def _always(name: str, *values: object) -> _Change:
    """On every request, with one of the values."""
    return lambda draw, random: draw.always.append(
        f"{name}={random.choice(values)}" if values else name
    )


def _at_times(name: str) -> _Change:
    """On some requests, once the first probes are past."""

    def change(draw: Draw, random: Random) -> None:
        draw.at_times.append(name)
        draw.flags |= {"fault-after": random.randint(4, 8), "fault-every": random.randint(2, 7)}

    return change


def _flag(name: str, *values: object) -> _Change:
    return lambda draw, random: draw.flags.update({name: random.choice(values)})


def _setting(name: str, *values: Any) -> _Change:
    return lambda draw, random: draw.settings.update({name: random.choice(values)})


def _in_a_sweep(change: _Change, otherwise: _Change | None = None) -> _Change:
    def either(draw: Draw, random: Random) -> None:
        if chosen := change if draw.command == "sweep" else otherwise:
            chosen(draw, random)

    return either


def _speculate(draw: Draw, random: Random) -> None:
    draw.flags |= {
        "tokens-per-step": random.randint(2, 4),
        "acceptance": round(random.uniform(0.6, 0.9), 2),
        "step-ms": round(draw.flags["step-ms"] * 1.5, 2),
    }


def _ask_too_much(draw: Draw, random: Random) -> None:
    if draw.command == "sweep":
        draw.flags["context-limit"] = _LIMIT
        draw.settings["contexts"].append(_TOO_LONG)


def _slide(draw: Draw, random: Random) -> None:
    """Every cell fits twice over in its windows, and the largest not by its whole contexts."""
    draw.always.append(f"sliding-window={_SLIDING_WINDOW}")
    draw.flags["kv-tokens"] = 2 * _SLIDING_WINDOW * max(draw.settings["concurrency"])


def _freeze(draw: Draw, random: Random) -> None:
    draw.always.append(f"freeze={random.choice([300, 1000, 2000])}")
    draw.flags["freeze-at-step"] = random.randint(100, 350)


def _replicas(*balances: str) -> tuple[_Change, ...]:
    return _flag("replicas", 2, 2, 3), _flag("balance", *balances)


_FALLING = (_speculate, _flag("acceptance-halves-at", 4, 8, 16))
_FINAL_USAGE = _always("final-usage")
_HIDDEN = _in_a_sweep(_always("hidden-reasoning", 30, 150, 400), _always("hidden-reasoning", 6, 12))
_IMAGES = (_setting("images", 1, 3), _setting("image_size", "64x64", "320x240"))
_NO_LIMIT = (_ask_too_much, _always("no-limit"))
_OTHER_WORDS = ("input token count exceeds the maximum", "Your request cannot be processed (E41)")

#: Those that hide the running count or the counters. They are drawn more often than the rest.
BLINDING = (
    _habit("final-usage", settles="count"),
    _habit(
        "no-usage-with-tokenizer",
        _always("no-usage"),
        _setting("tokenizer", TOKENIZER),
        settles="count tokenizer",
        only=_ANY,
    ),
    _habit("metrics-500", _always("metrics-status", 500), settles="metrics", only=_ANY),
    _habit("metrics-404", _always("metrics-status", 404), settles="metrics"),
    _habit("generic", settles="metrics limit", only=_ANY),
    _habit("plain-gateway", _always("generic"), _FINAL_USAGE, settles="count metrics limit"),
)

#: These have no running count either. A habit that needs one settles the API too.
APIS = (
    _habit("responses", _setting("endpoint", "responses"), settles="api"),
    _habit("messages", _setting("endpoint", "messages"), settles="api"),
)

LEGAL = (
    *BLINDING,
    *APIS,
    _habit(
        "messages-ended-by-the-model",
        _setting("endpoint", "messages"),
        _in_a_sweep(_always("natural-stop", 150, 300), _always("natural-stop", 12)),
        settles="api natural-stop length tokenizer engines",
        only=("sweep", "closed"),
    ),
    _habit("images", *_IMAGES, settles="pictures", only=_BARE_LOADS),
    _habit(
        "mix",
        _always("lora", "tuned"),
        _setting("mix", ["simulated-model=1", "tuned=1"], ["simulated-model=1", "tuned=4"]),
        settles="model",
        only=(*_BARE_LOADS, "users", "embed"),
    ),
    _habit("base64", _setting("extra_body", '{"encoding_format": "base64"}'), only=("embed",)),
    _habit("chunk-usage", settles="count api"),
    _habit("stream-interval", _always("stream-interval", 4, 10, 16), settles="count chunks api"),
    _habit(
        "stream-interval-uncounted",
        _always("stream-interval", 2, 4, 10),
        _FINAL_USAGE,
        settles="count chunks",
    ),
    _habit("speculation", _speculate, settles="drafts"),
    _habit("falling-acceptance", *_FALLING, settles="count drafts api"),
    _habit("reasoning-details", _always("reasoning-details", 10, 10**6), settles="thinking"),
    _habit(
        "no-empty-assistant",
        _always("no-empty-assistant"),
        _always("reasoning-content"),
        _setting("turns", 2),
        settles="thinking",
        only=("closed", "users"),
    ),
    _habit("no-tokenize", only=_ANY),
    _habit("generic-owner"),
    _habit("no-finish-reason"),
    _habit("usage-in-choice"),
    _habit("cache-hit-tokens"),
    _habit("pings"),
    _habit("early-role"),
    _habit("tokenizer", _setting("tokenizer", TOKENIZER)),
    _habit(
        "least-max-tokens",
        _always("least-max-tokens", 3, 16),
        only=("sweep", "closed", "users", "inject"),
    ),
    _habit("alias", _always("alias", "fast"), _setting("model", "fast"), settles="model"),
    _habit(
        "lora",
        _always("lora", "tuned"),
        _setting("model", "tuned"),
        _ask_too_much,
        settles="model limit",
    ),
    _habit(
        "too-long-words",
        *_NO_LIMIT,
        _always("too-long-words", *_OTHER_WORDS),
        settles="limit",
        only=_SWEEP,
    ),
    _habit("too-large", *_NO_LIMIT, _always("too-large"), settles="limit", only=_SWEEP),
    _habit("sliding-window", _slide, settles="engines", only=_SWEEP),
    _habit("replicas-by-request", *_replicas("request"), settles="engines length"),
    _habit("replicas-by-connection", *_replicas("connection"), settles="engines length"),
    _habit(
        "replicas-with-metrics",
        *_replicas("request", "connection"),
        _setting("metrics", EACH_REPLICA),
        settles="engines length metrics",
    ),
    _habit("ranks", _flag("ranks", 2, 2, 4), settles="engines length"),
)

#: With any of these a cell may be suspect. If it is valid, it must still be right.
FAULTS = (
    _habit("no-usage", settles="count tokenizer"),
    _habit("join", _always("join", 2, 3, 5), _FINAL_USAGE, settles="count chunks"),
    _habit("falling-acceptance-uncounted", *_FALLING, _FINAL_USAGE, settles="count drafts"),
    _habit("hidden-reasoning", _HIDDEN, settles="thinking"),
    _habit(
        "hidden-reasoning-in-large-chunks",
        _HIDDEN,
        _always("stream-interval", 2, 4),
        _FINAL_USAGE,
        settles="thinking count chunks",
    ),
    _habit("hidden-reasoning-told", _HIDDEN, _always("reasoning-tokens"), settles="thinking"),
    _habit("pauses", _always("pauses", 100, 300), only=_ANY),
    _habit("freeze", _freeze),
    _habit(
        "climb",
        _always("climb", 1500, 3000),
        _in_a_sweep(_setting("precision", "3%", "5%")),
        _in_a_sweep(_setting("duration", 6)),
    ),
    _habit(
        "replay",
        _always("replay", 0, 1, 3),
        _setting("max_tokens", 60, 150),
        settles="length",
        only=_SWEEP,
    ),
    _habit(
        "cap-max-tokens",
        _in_a_sweep(_always("cap-max-tokens", 64, 200), _always("cap-max-tokens", 6)),
    ),
    _habit(
        "natural-stop", _in_a_sweep(_always("natural-stop", 60, 200), _always("natural-stop", 8))
    ),
    _habit("looping", _always("looping"), _speculate, settles="drafts"),
    _habit("buffer", _always("buffer", 20, 50), settles="chunks"),
    _habit("drop", _at_times("drop=500"), settles="strikes", only=_ANY),
    _habit("lose-vector", _at_times("lose-vector"), settles="strikes", only=("embed",)),
    _habit(
        "ignore-images",
        *_IMAGES,
        _always("ignore-images"),
        settles="pictures tokenizer",
        only=_BARE_LOADS,
    ),
    _habit("silent", _at_times("silent=10"), settles="strikes"),
    _habit("stream-error", _at_times("stream-error=5"), settles="strikes"),
    _habit("foreign", _always("foreign", 1, 3), settles="engines"),
)
