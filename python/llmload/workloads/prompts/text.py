"""Sources of text, measured in units: a word with the space before it, or a punctuation mark."""

import json
import re
from array import array
from itertools import cycle, islice
from pathlib import Path
from random import Random
from typing import NamedTuple, Protocol

from llmload._core import Block as CoreBlock
from llmload._core import Prose as CoreProse
from llmload.base import limits
from llmload.base.errors import UsageError
from llmload.base.textfiles import open_text
from llmload.workloads.prompts import words

#: The length of the tag that starts a block.
TAG_UNITS = 6
_TAG_WORDS = [f" {noun}" for noun in words.NOUNS]
_SENTENCES = words.SENTENCES * 7
_DECKS = {"N": words.NOUNS, "V": words.VERBS, "A": words.ADJECTIVES, "P": words.PREPOSITIONS}
#: Text with no spaces, as in Chinese, is cut into short runs.
_CORPUS_UNIT = re.compile(r"\s*(?:[!-~]{1,24}|\S{1,4})")
_SHORTEST_CORPUS_UNITS = 20


class Wanted(NamedTuple):
    """A block of text: a tag, then a passage. The core's `Prose.block` takes these in this order.

    With the same keys, a shorter block is the start of a longer one.
    """

    tag_key: int
    passage_key: int
    units: int
    #: It has this many texts, which conversations take in turn. With none, each has its own.
    variants: int | None
    #: Whether it lacks the space before its first word.
    is_trimmed: bool


class TextSource(Protocol):
    #: The length of a passage that stands for the whole.
    sample_units: int
    #: Whether every such passage has the same words.
    uniform: bool
    #: Whether a block can have more than one text.
    has_variants: bool

    def block(self, wanted: Wanted) -> str | CoreBlock: ...


def _units_of(sentence: str) -> list[str]:
    return [word if word in _DECKS or word in ".," else f" {word}" for word in sentence.split()]


class Prose:
    """Sentences of common words, which the core holds and writes into each request.

    Every paragraph has the same words in another order, so the token count of one gives that of
    them all, whatever the tokenizer.
    """

    uniform = True
    has_variants = True

    def __init__(self, seed: int) -> None:
        places = " ".join(_SENTENCES).split()
        self.sample_units = len(places)
        vocabulary = {
            "sentences": [_units_of(sentence) for sentence in _SENTENCES],
            "hands": {
                kind: [f" {word}" for word in islice(cycle(deck), places.count(kind))]
                for kind, deck in _DECKS.items()
            },
            "tag_words": _TAG_WORDS,
            "tag_units": TAG_UNITS,
        }
        self._prose = CoreProse(json.dumps(vocabulary), seed % 2**64)

    def block(self, wanted: Wanted) -> CoreBlock:
        return self._prose.block(*wanted)


class Corpus:
    """The user's own text, from a place that the key chooses, and round again if it runs out."""

    uniform = False
    has_variants = False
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

    def block(self, wanted: Wanted) -> str:
        tag = Random(wanted.tag_key).choices(_TAG_WORDS, k=min(wanted.units, TAG_UNITS))
        text = "".join(tag) + self._passage(wanted.passage_key, wanted.units - TAG_UNITS)
        return text.lstrip() if wanted.is_trimmed else text

    def _passage(self, key: int, units: int) -> str:
        pieces = []
        start = key % self._units
        while units > 0:
            end = min(start + units, self._units)
            pieces.append(self._text[self._ends[start] : self._ends[end]])
            units -= end - start
            start = 0
        return "".join(pieces)
