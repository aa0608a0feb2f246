import json
import re
from pathlib import Path

import pytest
from llmload.measure.calibration import calibrate
from llmload.measure.rig import set_up
from llmload.model.events import ignore
from llmload.model.settings.common import CommonSettings
from llmload.workloads.prompts.text import Corpus, Prose
from llmload.workloads.prompts.writer import PromptWriter
from support import CHAT, PLAIN_ROUTES, only, reply, sweep

TOKENIZERS = {
    "words": lambda text: 13 + len(text.split()),
    "four characters": lambda text: 7 + len(text) // 4,
    "bytes": lambda text: 30 + len(text.encode()),
    "short pieces": lambda text: 5 + len(re.findall(r" ?\w{1,3}|\S", text)),
}


@pytest.mark.parametrize("name", TOKENIZERS)
@pytest.mark.parametrize("own_text", [False, True])
def test_sizes_are_exact_where_they_can_be_counted(name, own_text):
    line = "Größere Städte wachsen, während 小さな町 schrumpfen; niemand weiß 42 warum.\n"
    Path("corpus.txt").write_text(line * 30)
    count = TOKENIZERS[name]
    writer = PromptWriter(Corpus(Path("corpus.txt")) if own_text else Prose(0), 0)
    writer.counter = count
    writer.calibrate(count, count(writer.smallest_text()), 10_000)
    for size in (300, 301, 1000, 8192, 131_072):
        prompt = writer.write(str(size), size, check=True)
        assert count(prompt.text) == prompt.tokens == size
        assert ("Städte" in prompt.text) == own_text


@pytest.mark.parametrize("name", ["words", "four characters", "short pieces"])
def test_calibration_alone_is_within_the_tolerance(name):
    count = TOKENIZERS[name]
    writer = PromptWriter(Prose(0), 0)
    writer.calibrate(count, count(writer.smallest_text()), 10_000)
    for size in (200, 1000, 8192, 131_072):
        assert count(writer.write(str(size), size).text) == pytest.approx(size, rel=0.01, abs=16)


def test_the_seed_sets_the_text_and_the_tag_is_always_new():
    def words(seed):
        return PromptWriter(Prose(seed), seed).write("a", 500).text.split()

    tag_ends = 7
    first, again, other = map(words, (1, 1, 2))
    assert first[:tag_ends] != again[:tag_ends]
    assert first[tag_ends:] == again[tag_ends:] != other[tag_ends:]
    assert "long story" in " ".join(first[-20:])


def test_a_local_tokenizer_counts_for_a_server_that_cannot(fake):
    model = {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"}
    by_words = {"version": "1.0", "model": model, "pre_tokenizer": {"type": "WhitespaceSplit"}}
    Path("tokenizer.json").write_text(json.dumps(by_words))
    count = TOKENIZERS["words"]

    def generate(body):
        return reply("a", prompt_tokens=count(body["messages"][0]["content"]))

    server = fake(PLAIN_ROUTES | {CHAT: generate})
    rig = set_up(CommonSettings(server.url, tokenizer="."))
    calibrate(rig, ignore)
    # Every probe is the throwaway prompt: none is sent to learn a prompt's size.
    assert len({body["messages"][0]["content"] for body in server.bodies}) == 1
    assert count(rig.maker.prompts.write("a", 5000, check=True).text) == 5000


def test_a_corpus_is_what_a_sweep_sends(sim):
    line = "Zwölf Boxkämpfer jagen Viktor quer über den großen Deich.\r\n"
    Path("corpus.txt").write_bytes((line * 9).encode("cp1252"))
    assert only(sweep(sim(), corpus="corpus.txt"), "prefill")["prompt_tokens"] == 512
