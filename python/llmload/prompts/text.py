"""Sources of text, measured in units: a word with the space before it, or a mark of punctuation."""

import random
import re
from array import array
from itertools import accumulate, chain, cycle, islice
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np

from llmload import limits
from llmload.errors import UsageError
from llmload.prompts import words
from llmload.textfiles import open_text

T = TypeVar("T")
# Enough that a prompt of 256K tokens rarely holds one twice.
_PARAGRAPHS = 1024
_SENTENCES = words.SENTENCES * 7
_DECKS = {"N": words.NOUNS, "V": words.VERBS, "A": words.ADJECTIVES, "P": words.PREPOSITIONS}
_SHORTEST_CORPUS_UNITS = 20


class Text(Protocol):
    #: The length of a passage that stands for the whole.
    sample_units: int
    #: Whether every such passage has the same words.
    uniform: bool

    def passage(self, key: int, units: int) -> str:
        """For one key, a shorter passage is the start of a longer one."""


def _shuffled(items: list[T], source: random.Random) -> list[T]:
    """Several times as fast as `random.shuffle`."""
    order = np.frombuffer(source.randbytes(4 * len(items)), "<u4").argsort(kind="stable")
    return [items[index] for index in order.tolist()]


class Prose:
    """Sentences of common words. Every paragraph has the same words in another order, so the
    token count of one gives that of them all, whatever the tokenizer."""

    uniform = True

    def __init__(self, seed: int) -> None:
        self._seed = seed
        slots = " ".join(_SENTENCES).split()
        self.sample_units = len(slots)
        self._hands = {
            kind: [f" {word}" for word, _ in zip(cycle(deck), range(slots.count(kind)))]
            for kind, deck in _DECKS.items()
        }
        self._sentences = [[s if s in _DECKS or s in ".," else f" {s}" for s in text.split()] for text in _SENTENCES]
        self._paragraphs: dict[int, tuple[str, array[int]]] = {}

    def _opening(self, number: int, units: int) -> str:
        """The first `units` of a paragraph. Short prompts do not pay for the rest of it."""
        if number not in self._paragraphs or len(self._paragraphs[number][1]) <= units:
            source = random.Random(self._seed * _PARAGRAPHS + number)
            hands = {kind: _shuffled(hand, source) for kind, hand in self._hands.items()}
            slots = islice(chain.from_iterable(_shuffled(self._sentences, source)), 2 * units)
            written = [hands[slot].pop() if slot in hands else slot for slot in slots]
            self._paragraphs[number] = "".join(written), array("H", accumulate(map(len, written), initial=0))
        paragraph, ends = self._paragraphs[number]
        return paragraph[: ends[units]]

    def passage(self, key: int, units: int) -> str:
        pieces = []
        while units > 0:
            key = (key * 6364136223846793005 + 1442695040888963407) % 2**64
            pieces.append(self._opening((key >> 40) % _PARAGRAPHS, min(units, self.sample_units)))
            units -= self.sample_units
        return "".join(pieces)


class Corpus:
    """The user's own text, read from a place that the key chooses, and round again if it runs out."""

    uniform = False
    sample_units = 8192

    def __init__(self, path: Path) -> None:
        with open_text(path, "--corpus") as file:
            self._text = " " + file.read(limits.CORPUS_CHARS).strip()
        # Text with no spaces, as in Chinese, is cut into short runs.
        self._ends = array("I", [0, *(unit.end() for unit in re.finditer(r"\s*(?:[!-~]{1,24}|\S{1,4})", self._text))])
        self._units = len(self._ends) - 1
        if self._units < _SHORTEST_CORPUS_UNITS:
            raise UsageError(f"--corpus {path} holds almost no text. Give a file of plain text, a page or more.")

    def passage(self, key: int, units: int) -> str:
        pieces, start = [], key % self._units
        while units > 0:
            end = min(start + units, self._units)
            pieces.append(self._text[self._ends[start] : self._ends[end]])
            units, start = units - (end - start), 0
        return "".join(pieces)
