"""Sources of text, measured in units: a word with the space before it, or a punctuation mark."""

import re
from array import array
from itertools import accumulate, chain, cycle, islice
from pathlib import Path
from random import Random
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from llmload.base import limits
from llmload.base.errors import UsageError
from llmload.base.textfiles import open_text
from llmload.workloads.prompts import words

T = TypeVar("T")
#: Enough that a prompt of 256K tokens rarely holds one twice.
_PARAGRAPHS = 1024
_SENTENCES = words.SENTENCES * 7
_DECKS = {"N": words.NOUNS, "V": words.VERBS, "A": words.ADJECTIVES, "P": words.PREPOSITIONS}
#: Text with no spaces, as in Chinese, is cut into short runs.
_CORPUS_UNIT = re.compile(r"\s*(?:[!-~]{1,24}|\S{1,4})")
_SHORTEST_CORPUS_UNITS = 20


class TextSource(Protocol):
    #: The length of a passage that stands for the whole.
    sample_units: int
    #: Whether every such passage has the same words.
    uniform: bool

    def passage(self, key: int, units: int) -> str:
        """For one key, a shorter passage is the start of a longer one."""


class _Paragraph(NamedTuple):
    text: str
    #: Where the text ends after each number of units.
    ends: "array[int]"


def _shuffled(items: list[T], random: Random) -> list[T]:
    """Several times as fast as `random.shuffle`."""
    order = np.frombuffer(random.randbytes(4 * len(items)), "<u4").argsort(kind="stable")
    return [items[index] for index in order.tolist()]


def _next_key(key: int) -> int:
    """A linear congruential generator, whose high bits are the good ones."""
    return (key * 6364136223846793005 + 1442695040888963407) % 2**64


def _units_of(sentence: str) -> list[str]:
    return [word if word in _DECKS or word in ".," else f" {word}" for word in sentence.split()]


class Prose:
    """Sentences of common words.

    Every paragraph has the same words in another order, so the token count of one gives that of
    them all, whatever the tokenizer.
    """

    uniform = True

    def __init__(self, seed: int) -> None:
        self._seed = seed
        slots = " ".join(_SENTENCES).split()
        self.sample_units = len(slots)
        self._hands = {
            kind: [f" {word}" for word in islice(cycle(deck), slots.count(kind))]
            for kind, deck in _DECKS.items()
        }
        self._sentences = [_units_of(sentence) for sentence in _SENTENCES]
        self._paragraphs: dict[int, _Paragraph] = {}

    def _write(self, number: int, units: int) -> _Paragraph:
        random = Random(self._seed * _PARAGRAPHS + number)
        hands = {kind: _shuffled(hand, random) for kind, hand in self._hands.items()}
        slots = chain.from_iterable(_shuffled(self._sentences, random))
        written = [hands[slot].pop() if slot in hands else slot for slot in islice(slots, units)]
        return _Paragraph("".join(written), array("H", accumulate(map(len, written), initial=0)))

    def _opening(self, number: int, units: int) -> str:
        """The first `units` of a paragraph. Short prompts do not pay for the rest of it."""
        paragraph = self._paragraphs.get(number)
        if paragraph is None or len(paragraph.ends) <= units:
            paragraph = self._write(number, 2 * units)
            self._paragraphs[number] = paragraph
        return paragraph.text[: paragraph.ends[units]]

    def passage(self, key: int, units: int) -> str:
        pieces = []
        while units > 0:
            key = _next_key(key)
            pieces.append(self._opening((key >> 40) % _PARAGRAPHS, min(units, self.sample_units)))
            units -= self.sample_units
        return "".join(pieces)


class Corpus:
    """The user's own text, from a place that the key chooses, and round again if it runs out."""

    uniform = False
    sample_units = 8192

    def __init__(self, path: Path) -> None:
        with open_text(path, "--corpus") as file:
            self._text = " " + file.read(limits.CORPUS_CHARS).strip()
        self._ends = array("I", [0, *(unit.end() for unit in _CORPUS_UNIT.finditer(self._text))])
        self._units = len(self._ends) - 1
        if self._units < _SHORTEST_CORPUS_UNITS:
            raise UsageError(
                f"--corpus {path} holds almost no text. Give a file of plain text, a page or more."
            )

    def passage(self, key: int, units: int) -> str:
        pieces = []
        start = key % self._units
        while units > 0:
            end = min(start + units, self._units)
            pieces.append(self._text[self._ends[start] : self._ends[end]])
            units -= end - start
            start = 0
        return "".join(pieces)
