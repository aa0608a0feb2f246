"""Counts tokens on this machine, for a server that cannot."""

from pathlib import Path

from llmload.errors import UsageError
from llmload.prompts.writer import Count


def local_counter(name: str) -> Count:
    """`name` is a tokenizer.json, a folder that holds one, or a model on the Hugging Face hub."""
    from tokenizers import Tokenizer

    path = Path(name).expanduser()
    try:
        if path.exists() or name.startswith(("/", ".", "~")) or name.endswith(".json"):
            tokenizer = Tokenizer.from_file(str(path / "tokenizer.json" if path.is_dir() else path))
        else:
            tokenizer = Tokenizer.from_pretrained(name)
    except Exception as error:  # The library raises nothing narrower.
        cause = str(error).partition("\n")[0][:200]
        raise UsageError(
            f"--tokenizer {name} cannot be loaded ({cause}). "
            "Give a tokenizer.json, its folder, or a Hugging Face model."
        ) from None
    if hasattr(tokenizer, "compile"):
        tokenizer.truncation = tokenizer.padding = None
        tokenizer = tokenizer.compile()
    else:  # Before version 1, which an engine in the same environment may require.
        tokenizer.no_truncation()
        tokenizer.no_padding()
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))
