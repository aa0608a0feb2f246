"""The values of `--image-size` and `--mix`. Each reader raises ValueError, with an example."""

import re
from collections.abc import Iterable, Mapping

from msgspec import Struct

from llmload.base import limits, units
from llmload.base.shell import with_home_variable

_MIX_EXAMPLE = "--mix base=3 --mix adapter=1"


class ImageSize(Struct, frozen=True):
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"

    @classmethod
    def parse(cls, value: object) -> "ImageSize":
        text = "x".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
        sides = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:[xX×*]\s*([0-9]{1,9})\s*)?", text)
        if not sides:
            raise ValueError(f"cannot read {text[:40]!r}; write it in pixels, like 1024x768")
        size = cls(int(sides[1]), int(sides[2] or sides[1]))
        least, most = limits.MIN_IMAGE_SIDE, limits.MAX_IMAGE_SIDE
        if not all(least <= side <= most for side in (size.width, size.height)):
            raise ValueError(f"each side must be from {least} to {most} pixels")
        return size


DEFAULT_IMAGE_SIZE = ImageSize(1024, 1024)


class Images(Struct, frozen=True):
    """Those that are generated for each conversation. They replace any of a dataset's own."""

    count: int
    size: ImageSize


def _named_weights(text: object) -> list[tuple[str, object]]:
    """A name may hold `=` and a comma, so the weight is what follows the last `=`."""
    if not isinstance(text, str):
        raise ValueError(f"each must be a name and a weight, as in {_MIX_EXAMPLE}")
    parts = text.split(",")
    if not all("=" in part for part in parts):
        parts = [text]
    pairs = (part.rpartition("=") for part in parts)
    return [(name, weight) if equals else (weight, 1) for name, equals, weight in pairs]


def parse_mix(value: object) -> dict[str, float]:
    """Each model's weight, by its name."""
    if isinstance(value, Mapping):
        pairs = [(str(name), weight) for name, weight in value.items()]
    else:
        texts = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        pairs = [pair for text in texts for pair in _named_weights(text)]
    mix: dict[str, float] = {}
    for written, weight in pairs:
        name = written.strip()
        if not name:
            raise ValueError(f"a model has no name; write it like {_MIX_EXAMPLE}")
        if isinstance(weight, Mapping):
            raise ValueError(f"the name that starts {name!r} has a dot; put it in quotes")
        if name in mix:
            raise ValueError(f"it has {name!r} twice; give each model once")
        try:
            mix[name] = units.positive(str(weight).strip().removesuffix("%"))
        except ValueError:
            raise ValueError(
                f"the weight of {name!r} must be a number above 0, as in {_MIX_EXAMPLE}"
            ) from None
    if not 0 < len(mix) <= limits.MAX_MIXED_MODELS:
        raise ValueError(f"it takes 1 to {limits.MAX_MIXED_MODELS} models, as in {_MIX_EXAMPLE}")
    return mix


def as_shown(mix: Mapping[str, float] | None) -> dict[str, float] | None:
    """A model's name may be a path in the user's home."""
    return {with_home_variable(name): weight for name, weight in mix.items()} if mix else None
