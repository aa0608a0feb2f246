"""Writes prompts of a chosen size in the server's own tokens."""

import math
import os
from collections.abc import Callable, Sequence
from functools import cache
from hashlib import blake2b
from typing import NamedTuple

from llmload._core import Block as CoreBlock
from llmload.model.jobs import ENDLESS, Piece
from llmload.workloads.prompts import words
from llmload.workloads.prompts.text import TAG_UNITS, TextSource, Wanted

#: Gives the tokens of a whole prompt, or None if it cannot.
TokenCounter = Callable[[str], int | None]
_MOST_COUNTS = 16
#: Padding is " a" again and again, cut anywhere.
_CHARS_PER_PADDING_TOKEN = 2


class Prompt(NamedTuple):
    pieces: Sequence[Piece]
    tokens: int

    @property
    def text(self) -> str:
        return _text_of(self.pieces)

    def with_shuffled_ending(self) -> "Prompt":
        """For one from `PromptWriter.write`."""
        return Prompt([*self.pieces[:-1], *words.SHUFFLED_ENDING], self.tokens)


class Block(NamedTuple):
    """A stretch of a prompt. Blocks of one name have one text, so a cache can share them."""

    name: str
    size: int = ENDLESS
    #: Conversations take this many texts in turn. With none, each has its own. See `can_vary`.
    variants: int | None = 1


class Learnt(NamedTuple):
    """What a writer must know to write the same prompts as another."""

    nonce: bytes
    overhead: int
    tokens_per_unit: float
    calibrated: bool
    #: What `count_with` was given. None if nothing counts prompts.
    uncounted: int | None


def _text_of(pieces: Sequence[Piece]) -> str:
    """As the first conversation would send them."""
    texts = (one.text(0) if isinstance(one, CoreBlock) else str(one) for one in pieces)
    return "".join(texts)


def _key(name: str, secret: bytes) -> int:
    return int.from_bytes(blake2b(name.encode(), digest_size=8, key=secret).digest(), "little")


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
        self._uncounted: int | None = None

    def count_with(self, count_unsent: TokenCounter, uncounted: int) -> TokenCounter:
        """Sets `counter`. A prompt has `uncounted` tokens more than `count_unsent` finds."""

        def count(text: str) -> int | None:
            size = count_unsent(text)
            return size + uncounted if size else None

        self._uncounted = uncounted
        self.counter = count
        return count

    def learnt(self) -> Learnt:
        return Learnt(
            self._nonce, self.overhead, self.tokens_per_unit, self.calibrated, self._uncounted
        )

    def adopt(self, learnt: Learnt, count_unsent: TokenCounter) -> None:
        self._nonce, self.overhead, self.tokens_per_unit, self.calibrated, uncounted = learnt
        if uncounted is not None:
            self.count_with(count_unsent, uncounted)

    @property
    def _needs_no_counting(self) -> bool:
        return self.calibrated and self._text.uniform and self.tokens_per_unit == 1

    @property
    def is_exact(self) -> bool:
        """Whether a prompt's size is known before it is sent."""
        return self.counter is not None or self._needs_no_counting

    @property
    def can_vary(self) -> bool:
        """Whether a block may have many texts: the core can write them, and none needs counting."""
        return self._text.has_variants and (self.counter is None or self._needs_no_counting)

    @property
    def smallest(self) -> int:
        """The tokens of a prompt that is a tag alone in the frame."""
        return self.overhead + round(TAG_UNITS * self.tokens_per_unit)

    @property
    def bare_overhead(self) -> int:
        """That of a prompt that has no ending."""
        return self.overhead - round(words.ENDING_UNITS * self.tokens_per_unit)

    def smallest_text(self) -> str:
        """A prompt that no real one repeats, of a tag alone in the frame."""
        return _text_of(self._compose([Block("smallest")], TAG_UNITS))

    def calibrate(self, count: TokenCounter, small: int, most_units: int) -> None:
        """Learns sizes from one more prompt. `small` is the size of `smallest_text`."""
        more_units = min(self._text.sample_units, most_units)
        large = count(_text_of(self._compose([Block("calibration")], TAG_UNITS + more_units)))
        if large and large > small:
            self.tokens_per_unit = (large - small) / more_units
            self.overhead = small - round(TAG_UNITS * self.tokens_per_unit)
            self.calibrated = True

    def fresh_key(self, name: str) -> int:
        """The same for one name within a run, and in no other run."""
        return _key(name, self._nonce)

    def piece(self, block: Block, units: int, *, is_trimmed: bool = False) -> Piece:
        keys = self.fresh_key(block.name), _key(block.name, self._seed)
        return self._text.block(Wanted(*keys, units, block.variants, is_trimmed))

    def _compose(self, blocks: Sequence[Block], units: int, padding_chars: int = 0) -> list[Piece]:
        """`blocks` are sized in units."""
        pieces: list[Piece] = [words.OPENING]
        for block in blocks:
            if units > 0:
                pieces.append(self.piece(block, min(block.size, units)))
                units -= block.size
        padding = (" a" * padding_chars)[:padding_chars]
        return [*pieces, padding, words.ENDING]

    def write(
        self,
        name: str,
        tokens: int,
        shared: Sequence[Block] = (),
        *,
        variants: int | None = 1,
        check: bool = False,
    ) -> Prompt:
        """`shared` blocks, sized in tokens, come before the prompt's own, which has `variants`.

        With `check`, the size is counted even where it should be exact. A size too small for the
        tag and the ending gives the smallest real prompt.
        """
        blocks = [
            Block(block.name, round(block.size / self.tokens_per_unit), block.variants)
            for block in shared
        ]
        blocks.append(Block(name, variants=variants))
        units = max(TAG_UNITS, round((tokens - self.overhead) / self.tokens_per_unit))
        if self.counter is None or (self._needs_no_counting and not check):
            return Prompt(self._compose(blocks, units), max(tokens, self.smallest))
        return self._fit(blocks, tokens, units, self.counter)

    def _fit(self, blocks: list[Block], tokens: int, guess: int, count: TokenCounter) -> Prompt:
        @cache
        def size_at(units: int, padding_chars: int) -> int:
            text = _text_of(self._compose(blocks, units, padding_chars))
            return count(text) or max(tokens, self.smallest)

        units = _solve(lambda x: size_at(x, 0), tokens, guess, self.tokens_per_unit, TAG_UNITS)
        missing = tokens - size_at(units, 0)
        padding_chars = 0
        if missing > 0:
            guess = _CHARS_PER_PADDING_TOKEN * missing
            slope = 1 / _CHARS_PER_PADDING_TOKEN
            padding_chars = _solve(lambda x: size_at(units, x), tokens, guess, slope, 0)
        return Prompt(self._compose(blocks, units, padding_chars), size_at(units, padding_chars))

    def write_any_size(self, whole: Block, shared: Sequence[Block]) -> Prompt:
        """As `write`, but a very short prompt has no ending, and as much of a tag as fits."""
        if whole.size >= self.smallest:
            return self.write(whole.name, whole.size, shared, variants=whole.variants)
        frame = self.bare_overhead
        units = max(1, round((whole.size - frame) / self.tokens_per_unit))
        pieces = [words.OPENING, self.piece(whole, units)]
        return Prompt(pieces, frame + round(units * self.tokens_per_unit))

    def write_later_turn(self, block: Block) -> Prompt:
        """It has no frame, and is not counted."""
        units = max(1, round(block.size / self.tokens_per_unit))
        return Prompt([self.piece(block, units, is_trimmed=True)], block.size)
