"""Text files, however they were saved."""

import bz2
import gzip
import lzma
import os
import subprocess
import sys
from pathlib import Path

import pytest
from llmload.base.errors import UsageError
from llmload.base.textfiles import SAMPLE_BYTES, open_text

COMPRESSORS = [gzip.compress, bz2.compress, lzma.compress]


def read(content, name="file"):
    path = Path(name)
    path.write_bytes(content)
    with open_text(path, "--corpus") as file:
        return file.read()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_change_nothing(encoding, line_end):
    text = "café “à” 5 €\nnaïve\n"
    assert read(text.replace("\n", line_end).encode(encoding)) == text


@pytest.mark.parametrize(
    "text",
    [
        "",
        "é",
        "Ã©Ã¨ â€™ Â£",
        "😀🎉" * 50,
        "\x01\x02\x1b[0m\x7f é",
        "}{)(*&^%$#@!§±" * 300,
        "# coding: cp1252\né",
        "+/v8 é",
        "aБcΔe日ع" * 99,
    ],
)
def test_valid_utf8_wins_however_odd_it_looks(text):
    assert read(text.encode()) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("characters", ["é", "ع", "日", "😀", "Ø\u0700😀日é"])
def test_the_sample_may_end_anywhere_in_a_character(encoding, characters):
    mark = "" if encoding == "utf-8" else "\ufeff"
    for shift in range(len(characters.encode(encoding))):
        text = "a" * shift + characters * (SAMPLE_BYTES // len(characters))
        assert read((mark + text).encode(encoding)) == text


def test_a_nul_does_not_make_utf16_binary():
    assert read("a\0b".encode("utf-16")) == "a\0b"


def test_utf8_may_follow_a_sample_of_ascii():
    text = "a" * 2 * SAMPLE_BYTES + "é日"
    assert read(text.encode()) == text


@pytest.mark.parametrize("compress", [*COMPRESSORS, bytes])
@pytest.mark.parametrize("name", ["file", "file.gz", "file.xz", "-"])
def test_compression_is_known_by_content_whatever_the_name(compress, name):
    text = "é\n" * SAMPLE_BYTES
    assert read(compress(text.encode("utf-16")), name) == text


def test_gzip_files_may_be_joined_and_padded():
    assert read(gzip.compress(b"a") + gzip.compress(b"b") + bytes(512)) == "ab"


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_damage_is_named(compress):
    whole = compress(b"a line\n" * 99)
    for damaged in (whole[:-12], whole[:12] + b"\xff" * 40):
        with pytest.raises(UsageError, match="damaged gzip or other compressed file"):
            read(damaged)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"PK\x03\x04\0\0", "not a text file"),
        (bytes(range(256)), "not a text file"),
        ("text".encode("utf-32"), "not a text file"),
        (b"a" * SAMPLE_BYTES + b"caf\xe9 ", "mixes text encodings"),
        ("é and é".encode()[:-1], "mixes text encodings"),
    ],
    ids=["zip", "every byte", "UTF-32", "late Windows-1252", "cut UTF-8"],
)
def test_what_is_not_text_is_refused(content, words):
    with pytest.raises(UsageError, match=f"--corpus file .*{words}"):
        read(content)


@pytest.mark.parametrize("name", ["missing", "."])
def test_a_wrong_path_is_refused(name):
    with pytest.raises(UsageError, match="cannot be read"), open_text(Path(name), "--corpus"):
        pass


def test_a_pipe_is_refused():
    reading, writing = os.pipe()
    pipe = Path(f"/dev/fd/{reading}")
    with (
        os.fdopen(reading),
        os.fdopen(writing, "w"),
        pytest.raises(UsageError, match="is a pipe"),
        open_text(pipe, "--corpus"),
    ):
        pass


def test_the_libraries_load_only_when_a_file_is_opened():
    code = "import sys, llmload.base.textfiles; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"xopen", "charset_normalizer"}.isdisjoint(modules)
