"""Makes each draw from its seed and its index alone."""

import math
from collections.abc import Sequence
from random import Random

from trial.draw import Command, Draw
from trial.habits import APIS, BLINDING, FAULTS, LEGAL, Habit

#: Of every nine draws, five have a fault.
_CYCLE = 9
_WEIGHTS: dict[Command, int] = {
    "sweep": 11,
    "closed": 5,
    "open": 3,
    "search": 1,
    "users": 3,
    "inject": 2,
    "embed": 2,
}
_OTHER_API_SHARE = 0.35
_BLINDED_SHARE = 0.45
_SECOND_FAULT_SHARE = 0.2
_MOST_OTHER_HABITS = 3
#: The most spread in the mean of n steps, times the root of n. It keeps ±20% far off.
_MOST_LASTING_NOISE = 0.2
#: A sweep's prefill step lasts about as long as a decode step, so that noise drifts alike in both.
_PREFILL_STEP_S = 0.012


def make_draw(seed: int, index: int, *, short: bool = False) -> Draw:
    """A `short` draw has fewer and shorter cells, for a set that is stored."""
    random = Random(f"{seed}/{index}")
    rounds, place = divmod(index, _CYCLE)
    has_fault = place % 2 == 0
    # Each draw leads with the next habit of its kind, so that every one has its turn.
    kind = FAULTS if has_fault else LEGAL
    in_a_cycle = (_CYCLE + has_fault) // 2
    leading = kind[(seed + rounds * in_a_cycle + place // 2) % len(kind)]
    (command,) = random.choices(leading.commands, [_WEIGHTS[one] for one in leading.commands])

    draw = Draw(seed=seed, index=index, short=short, command=command)
    _set_speeds(draw, random)
    _SET_COMMAND[command](draw, random)
    for habit in _company_of(leading, command, random):
        (draw.faults if habit in FAULTS else draw.habits).append(habit.name)
        for change in habit.changes:
            change(draw, random)
    return draw


def _company_of(leading: Habit, command: Command, random: Random) -> list[Habit]:
    chosen = [leading]

    def add_one(habits: Sequence[Habit]) -> None:
        settled = frozenset().union(*(habit.settles for habit in chosen))
        free = [one for one in habits if command in one.commands and not one.settles & settled]
        if free:
            chosen.append(random.choice(free))

    if leading in FAULTS and random.random() < _SECOND_FAULT_SHARE:
        add_one(FAULTS)
    if random.random() < _OTHER_API_SHARE:
        add_one(APIS)
    if random.random() < _BLINDED_SHARE:
        add_one(BLINDING)
    for _ in range(random.randint(0, _MOST_OTHER_HABITS)):
        add_one(LEGAL)
    return chosen


def _set_speeds(draw: Draw, random: Random) -> None:
    correlation = random.choice([0, 0, 0.5, 0.8, 0.9, 0.95])
    most_noise = _MOST_LASTING_NOISE * math.sqrt((1 - correlation) / (1 + correlation))
    speeds = {
        "step-ms": random.uniform(5, 14),
        "step-ms-per-seq": random.uniform(0, 0.2),
        "step-ms-per-ktoken": random.choice([0, random.uniform(0, 0.2), random.uniform(0.2, 1.5)]),
        "first-token-ms": random.choice([0, 0, random.uniform(1, 10)]),
        "noise": random.uniform(0.25, 1) * most_noise,
        "noise-correlation": correlation,
    }
    draw.flags = {name: round(value, 3) for name, value in speeds.items()}
    draw.flags["seed"] = random.randrange(2**32)
    if draw.command == "sweep":
        prefill_tok_s = random.randint(5_000, 12_000)
        draw.flags["batch-tokens"] = round(prefill_tok_s * _PREFILL_STEP_S)
    else:
        prefill_tok_s = random.randint(40_000, 80_000)
    draw.flags["prefill-tok-s"] = prefill_tok_s


def _duration_s(draw: Draw, random: Random) -> int:
    return random.choice([2, 3] if draw.short else [2, 3, 3, 4, 4, 6])


def _set_sweep(draw: Draw, random: Random) -> None:
    # A prefill has a sample for each stream, and needs four for an interval well within ±20%.
    grids = [[4]] if draw.short else [[4], [8], [1, 4], [1, 6], [2, 8]]
    draw.settings = {
        "contexts": [random.choice([1024, 1024, 1500, 2048])],
        "concurrency": random.choice(grids),
        "duration": _duration_s(draw, random),
    }
    if random.random() < 0.4:
        draw.settings["max_tokens"] = random.randint(250, 600)
    if not draw.short and random.random() < 0.15:
        draw.settings |= {"precision": random.choice(["1%", "2%", "5%"]), "duration": 6}


def _set_closed(draw: Draw, random: Random) -> None:
    draw.settings = {
        "concurrency": random.choice([1, 2, 4] if draw.short else [1, 2, 4, 8, 12]),
        "prompt_tokens": random.choice([128, 256, "100-400"]),
        "max_tokens": random.choice([16, 32, 48, "16-64", "30-90"]),
        "duration": max(3, _duration_s(draw, random)),
    }
    if random.random() < 0.25:
        draw.settings["warmup"] = 1


def _set_open(draw: Draw, random: Random) -> None:
    """Every engine that is drawn keeps up with these."""
    draw.settings = {"prompt_tokens": 96}
    if draw.short or random.random() < 0.6:
        rate = random.randint(10, 15 if draw.short else 30)
        duration_s = max(3, _duration_s(draw, random))
        draw.settings |= {"arrivals": "constant", "rate": rate, "duration": duration_s}
        draw.settings["max_tokens"] = random.choice([16, 24, 32])
    else:
        # Random arrivals are noise too: it takes some 700 to keep ±20% far off.
        draw.settings |= {"arrivals": "poisson", "rate": random.randint(110, 130), "duration": 6}
        draw.settings["max_tokens"] = 8


def _set_search(draw: Draw, random: Random) -> None:
    reply_tokens = 20
    limit_ms = reply_tokens * draw.flags["step-ms"] * random.uniform(1.1, 2)
    draw.settings = {
        "slo": f"latency.p50<{limit_ms:.0f}ms",
        "prompt_tokens": 128,
        "max_tokens": reply_tokens,
        "start": 2,
        "max": 3 if draw.short else 6,
        "duration": 2,
    }


def _set_users(draw: Draw, random: Random) -> None:
    draw.settings = {
        "concurrency": random.choice([6, 9] if draw.short else [6, 9, 16, 25]),
        "turns": random.randint(4, 30),
        "prompt_tokens": 128,
        "turn_tokens": random.choice([40, "20-60"]),
        "max_tokens": random.choice([24, "12-36"]),
        "duration": max(3, _duration_s(draw, random)),
    }
    if pause := random.choice([None, "300ms", "100ms-1s", "lognormal:400ms,400ms"]):
        draw.settings["think_time"] = pause


def _set_inject(draw: Draw, random: Random) -> None:
    draw.flags["prefill-tok-s"] //= 4
    draw.flags["batch-tokens"] = random.choice([256, 1024, 16384])
    draw.settings = {
        "inject": random.choice([2048, 4096]),
        "concurrency": random.choice([1, 2] if draw.short else [1, 2, 4, 8]),
        "prompt_tokens": 128,
        "duration": 1 if draw.short else 2,
    }


def _set_embed(draw: Draw, random: Random) -> None:
    draw.flags["dimensions"] = random.choice([384, 1024])
    # A step then lasts about as long as one of decode, so that noise drifts alike.
    draw.flags["batch-tokens"] = round(draw.flags["prefill-tok-s"] * _PREFILL_STEP_S)
    draw.settings = {
        "endpoint": "embeddings",
        "concurrency": random.choice([1, 2, 4] if draw.short else [1, 2, 4, 8]),
        "batch_size": random.choice([4, 8, 16]),
        "prompt_tokens": random.choice([128, 256, "100-400"]),
        "duration": max(3, _duration_s(draw, random)),
    }


_SET_COMMAND = {
    "sweep": _set_sweep,
    "closed": _set_closed,
    "open": _set_open,
    "search": _set_search,
    "users": _set_users,
    "inject": _set_inject,
    "embed": _set_embed,
}
