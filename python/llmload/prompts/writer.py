"""Writes prompts of a chosen size in the server's own tokens."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import blake2b

from llmload.prompts import words
from llmload.prompts.text import Text

Count = Callable[[str], int | None]
TAG_UNITS = 6
_MOST_COUNTS = 16


@dataclass(frozen=True)
class Prompt:
    text: str
    tokens: int


def _solve(size_at: Callable[[int], int], target: int, guess: int, slope: float, least: int) -> int:
    """The x at which a rising `size_at` meets `target`, else the best one under it, else `least`."""
    under, over = least - 1, None
    for _ in range(_MOST_COUNTS):
        miss = target - size_at(guess)
        if miss == 0:
            return guess
        under, over = (guess, over) if miss > 0 else (under, guess)
        if over == under + 1:
            break
        guess += max(1, math.floor(miss / slope)) if miss > 0 else math.floor(miss / slope)
        if over is not None and not under < guess < over:
            guess = (under + over) // 2
    return max(under, least)


class PromptWriter:
    """A prompt is a row of blocks in a frame. A block has a name, and starts with a tag that is new in every run."""

    def __init__(self, text: Text, seed: int) -> None:
        self._text = text
        self._seed = str(seed).encode()
        self._nonce = os.urandom(16)
        #: Counts a whole prompt without sending it, if anything can.
        self.count: Count | None = None
        #: The tokens of a prompt with no units: the frame and the chat template.
        self.overhead = words.ENDING_UNITS + 1
        self.tokens_per_unit = 1.0
        self.calibrated = False

    @property
    def is_exact(self) -> bool:
        """Whether sizes are right with no counting, as they are where each unit is one token."""
        return self.calibrated and self._text.uniform and self.tokens_per_unit == 1

    @property
    def smallest(self) -> int:
        return self.overhead + round(TAG_UNITS * self.tokens_per_unit)

    def calibrate(self, measure: Count, most_units: int) -> None:
        """Learns sizes from two prompts that no real one repeats."""
        units = min(self._text.sample_units, most_units)
        small = measure(self._compose([("calibration", TAG_UNITS)], TAG_UNITS))
        large = small and measure(self._compose([("calibration 2", TAG_UNITS + units)], TAG_UNITS + units))
        if small and large and large > small:
            self.tokens_per_unit = (large - small) / units
            self.overhead = small - round(TAG_UNITS * self.tokens_per_unit)
            self.calibrated = True

    def block(self, name: str, units: int) -> str:
        tag = blake2b(name.encode(), digest_size=2 * TAG_UNITS, key=self._nonce).digest()
        picks = memoryview(tag).cast("H")[: max(units, 0)]
        key = int.from_bytes(blake2b(name.encode(), digest_size=8, key=self._seed).digest(), "little")
        nouns = words.NOUNS
        return "".join([f" {nouns[pick % len(nouns)]}" for pick in picks]) + self._text.passage(key, units - TAG_UNITS)

    def write_short(self, name: str, tokens: int) -> Prompt:
        """For a size under `smallest`: with no ending, and as much of a tag as fits."""
        frame = self.overhead - round(words.ENDING_UNITS * self.tokens_per_unit)
        units = max(1, round((tokens - frame) / self.tokens_per_unit))
        return Prompt(words.OPENING + self.block(name, units), frame + round(units * self.tokens_per_unit))

    def _compose(self, blocks: Sequence[tuple[str, int]], units: int, padding: int = 0) -> str:
        pieces = [words.OPENING]
        for name, size in blocks:
            if units > 0:
                pieces.append(self.block(name, min(size, units)))
                units -= size
        return "".join([*pieces, (" a" * padding)[:padding], words.ENDING])

    def write(self, name: str, tokens: int, shared: Sequence[tuple[str, int]] = (), *, check: bool = False) -> Prompt:
        """`shared` gives the names and token sizes of the blocks that come before the prompt's own.
        With `check`, the size is counted even where it should be exact."""
        blocks = [(block, round(size / self.tokens_per_unit)) for block, size in shared] + [(name, 2**62)]
        units = max(TAG_UNITS, round((tokens - self.overhead) / self.tokens_per_unit))
        if self.count is None or (self.is_exact and not check):
            return Prompt(self._compose(blocks, units), max(tokens, self.smallest))
        count, sizes = self.count, dict[tuple[int, int], int]()

        def size_at(units: int, padding: int = 0) -> int:
            if (units, padding) not in sizes:
                sizes[units, padding] = count(self._compose(blocks, units, padding)) or max(tokens, self.smallest)
            return sizes[units, padding]

        units = _solve(size_at, tokens, units, self.tokens_per_unit, TAG_UNITS)
        missing = tokens - size_at(units)
        padding = _solve(lambda chars: size_at(units, chars), tokens, 2 * missing, 0.5, 0) if missing > 0 else 0
        return Prompt(self._compose(blocks, units, padding), size_at(units, padding))
