import json
import re
from pathlib import Path

import pytest
from llmload.prompts.text import Corpus, Prose
from llmload.prompts.writer import PromptWriter
from support import PLAIN_ROUTES, cells, reply, session, sweep

TOKENIZERS = {
    "words": lambda text: 13 + len(text.split()),
    "four characters": lambda text: 7 + len(text) // 4,
    "bytes": lambda text: 30 + len(text.encode()),
    "short pieces": lambda text: 5 + len(re.findall(r" ?\w{1,3}|\S", text)),
}


@pytest.mark.parametrize("name", TOKENIZERS)
@pytest.mark.parametrize("own_text", [False, True])
def test_sizes_are_exact_where_they_can_be_counted(name, own_text):
    Path("corpus.txt").write_text("Größere Städte wachsen, während 小さな町 schrumpfen; niemand weiß 42 warum.\n" * 30)
    writer = PromptWriter(Corpus(Path("corpus.txt")) if own_text else Prose(0), 0)
    writer.count = count = TOKENIZERS[name]
    writer.calibrate(count, 10_000)
    for size in (300, 301, 1000, 8192, 131_072):
        prompt = writer.write(str(size), size, check=True)
        assert (count(prompt.text), prompt.tokens, "Städte" in prompt.text) == (size, size, own_text)


@pytest.mark.parametrize("name", ["words", "four characters", "short pieces"])
def test_calibration_alone_is_within_the_tolerance(name):
    writer = PromptWriter(Prose(0), 0)
    writer.calibrate(TOKENIZERS[name], 10_000)
    for size in (200, 1000, 8192, 131_072):
        assert TOKENIZERS[name](writer.write(str(size), size).text) == pytest.approx(size, rel=0.01, abs=16)


def test_the_seed_sets_the_text_and_the_tag_is_always_new():
    first, again, other = (PromptWriter(Prose(seed), seed).write("a", 500).text.split() for seed in (1, 1, 2))
    assert first[:7] != again[:7]
    assert first[7:] == again[7:] != other[7:]
    assert "long story" in " ".join(first[-20:])


def test_a_local_tokenizer_counts_for_a_server_that_cannot(fake):
    model = {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"}
    Path("tokenizer.json").write_text(
        json.dumps({"version": "1.0", "model": model, "pre_tokenizer": {"type": "WhitespaceSplit"}})
    )
    count = TOKENIZERS["words"]
    server = fake(
        PLAIN_ROUTES
        | {"/v1/chat/completions": lambda body: reply("a", prompt_tokens=count(body["messages"][0]["content"]))}
    )
    ready = session(server.url, tokenizer=".")
    ready.prepare()
    assert len(server.bodies) == 2  # The throwaway, and one to learn the tokens in a chunk.
    assert count(ready.prompts.write("a", 5000, check=True).text) == 5000


def test_a_corpus_is_what_a_sweep_sends(sim):
    Path("corpus.txt").write_bytes(
        ("Zwölf Boxkämpfer jagen Viktor quer über den großen Deich.\r\n" * 9).encode("cp1252")
    )
    assert cells(sweep(sim(), corpus="corpus.txt"), "prefill")[0]["prompt_tokens"] == 512
