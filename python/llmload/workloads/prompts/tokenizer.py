"""Counts tokens on this machine, for a server that cannot."""

from pathlib import Path
from typing import Any

from llmload.base.errors import UsageError
from llmload.workloads.prompts.writer import TokenCounter


def _load(name: str) -> Any:
    """`name` is a tokenizer.json, a folder that holds one, or a model on the Hugging Face hub."""
    from tokenizers import Tokenizer

    try:
        path = Path(name).expanduser()
        if path.is_dir():
            tokenizer = Tokenizer.from_file(str(path / "tokenizer.json"))
        elif path.exists() or name.startswith(("/", ".", "~")) or name.endswith(".json"):
            tokenizer = Tokenizer.from_file(str(path))
        else:
            tokenizer = Tokenizer.from_pretrained(name)
    except Exception as error:  # The library raises nothing narrower.
        cause = str(error).partition("\n")[0][:200]
        raise UsageError(
            f"--tokenizer {name} cannot be loaded ({cause}). "
            "Give a tokenizer.json, its folder, or a Hugging Face model."
        ) from None
    return tokenizer


def tokenizer_file(name: str) -> bytes:
    """A tokenizer.json, for a machine that has neither the file nor the hub."""
    return str(_load(name).to_str()).encode()


def local_counter(name: str) -> TokenCounter:
    tokenizer = _load(name)
    if hasattr(tokenizer, "compile"):
        tokenizer.truncation = None
        tokenizer.padding = None
        tokenizer = tokenizer.compile()
    else:  # Before version 1, which an engine in the same environment may require.
        tokenizer.no_truncation()
        tokenizer.no_padding()
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))
