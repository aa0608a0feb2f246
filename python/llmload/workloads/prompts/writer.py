"""Writes prompts of a chosen size in the server's own tokens."""

import math
import os
from collections.abc import Callable, Sequence
from functools import cache
from hashlib import blake2b
from typing import NamedTuple

from llmload.workloads.prompts import words
from llmload.workloads.prompts.text import TextSource

#: Gives the tokens of a whole prompt, or None if it cannot.
TokenCounter = Callable[[str], int | None]
_TAG_UNITS = 6
_MOST_COUNTS = 16
_ENDLESS = 2**62
#: Padding is " a" again and again, cut anywhere.
_CHARS_PER_PADDING_TOKEN = 2


class Prompt(NamedTuple):
    text: str
    tokens: int


class Block(NamedTuple):
    """A stretch of a prompt. Blocks of one name have one text, so a cache can share them."""

    name: str
    size: int


def _solve(size_at: Callable[[int], int], target: int, guess: int, slope: float, least: int) -> int:
    """The x at which a rising `size_at` meets `target`; else the best one under it, or `least`."""
    under = least - 1
    over = None
    for _ in range(_MOST_COUNTS):
        missing = target - size_at(guess)
        if missing == 0:
            return guess
        correction = math.floor(missing / slope)
        if missing > 0:
            under = guess
            guess += max(1, correction)
        else:
            over = guess
            guess += correction
        if over == under + 1:
            break
        if over is not None and not under < guess < over:
            guess = (under + over) // 2
    return max(under, least)


class PromptWriter:
    """A prompt is a row of blocks in a frame. A block starts with a tag that is new in each run."""

    def __init__(self, text: TextSource, seed: int) -> None:
        self._text = text
        self._seed = str(seed).encode()
        self._nonce = os.urandom(16)
        #: Counts a whole prompt without sending it, if anything can.
        self.counter: TokenCounter | None = None
        #: The tokens of a prompt with no units: the frame and the chat template.
        self.overhead = words.ENDING_UNITS + 1
        self.tokens_per_unit = 1.0
        self.calibrated = False

    @property
    def _needs_no_counting(self) -> bool:
        return self.calibrated and self._text.uniform and self.tokens_per_unit == 1

    @property
    def is_exact(self) -> bool:
        """Whether a prompt's size is known before it is sent."""
        return self.counter is not None or self._needs_no_counting

    @property
    def _smallest(self) -> int:
        return self.overhead + round(_TAG_UNITS * self.tokens_per_unit)

    def calibrate(self, count: TokenCounter, most_units: int) -> None:
        """Learns sizes from two prompts that no real one repeats."""
        more_units = min(self._text.sample_units, most_units)
        small = count(self._compose([Block("calibration", _ENDLESS)], _TAG_UNITS))
        if not small:
            return
        large = count(self._compose([Block("calibration 2", _ENDLESS)], _TAG_UNITS + more_units))
        if large and large > small:
            self.tokens_per_unit = (large - small) / more_units
            self.overhead = small - round(_TAG_UNITS * self.tokens_per_unit)
            self.calibrated = True

    def block_text(self, name: str, units: int) -> str:
        digest = blake2b(name.encode(), digest_size=2 * _TAG_UNITS, key=self._nonce).digest()
        picks = memoryview(digest).cast("H")[: max(units, 0)]
        tag = "".join([f" {words.NOUNS[pick % len(words.NOUNS)]}" for pick in picks])
        key = blake2b(name.encode(), digest_size=8, key=self._seed).digest()
        return tag + self._text.passage(int.from_bytes(key, "little"), units - _TAG_UNITS)

    def _compose(self, blocks: Sequence[Block], units: int, padding_chars: int = 0) -> str:
        """`blocks` are sized in units."""
        pieces = [words.OPENING]
        for name, size in blocks:
            if units > 0:
                pieces.append(self.block_text(name, min(size, units)))
                units -= size
        padding = (" a" * padding_chars)[:padding_chars]
        return "".join([*pieces, padding, words.ENDING])

    def write(
        self, name: str, tokens: int, shared: Sequence[Block] = (), *, check: bool = False
    ) -> Prompt:
        """`shared` blocks, sized in tokens, come before the prompt's own.

        With `check`, the size is counted even where it should be exact. A size too small for the
        tag and the ending gives the smallest real prompt.
        """
        blocks = [Block(block.name, round(block.size / self.tokens_per_unit)) for block in shared]
        blocks.append(Block(name, _ENDLESS))
        units = max(_TAG_UNITS, round((tokens - self.overhead) / self.tokens_per_unit))
        if self.counter is None or (self._needs_no_counting and not check):
            return Prompt(self._compose(blocks, units), max(tokens, self._smallest))
        return self._fit(blocks, tokens, units, self.counter)

    def _fit(self, blocks: list[Block], tokens: int, guess: int, count: TokenCounter) -> Prompt:
        @cache
        def size_at(units: int, padding_chars: int) -> int:
            return count(self._compose(blocks, units, padding_chars)) or max(tokens, self._smallest)

        units = _solve(lambda x: size_at(x, 0), tokens, guess, self.tokens_per_unit, _TAG_UNITS)
        missing = tokens - size_at(units, 0)
        padding_chars = 0
        if missing > 0:
            guess = _CHARS_PER_PADDING_TOKEN * missing
            slope = 1 / _CHARS_PER_PADDING_TOKEN
            padding_chars = _solve(lambda x: size_at(units, x), tokens, guess, slope, 0)
        return Prompt(self._compose(blocks, units, padding_chars), size_at(units, padding_chars))

    def write_any_size(self, name: str, tokens: int, shared: Sequence[Block]) -> Prompt:
        """As `write`, but a very short prompt has no ending, and as much of a tag as fits."""
        if tokens >= self._smallest:
            return self.write(name, tokens, shared)
        frame = self.overhead - round(words.ENDING_UNITS * self.tokens_per_unit)
        units = max(1, round((tokens - frame) / self.tokens_per_unit))
        text = words.OPENING + self.block_text(name, units)
        return Prompt(text, frame + round(units * self.tokens_per_unit))
