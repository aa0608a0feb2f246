"""ShareGPT, OpenAI batch, plain JSONL and CSV files of prompts."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from llmload.base.jsonvalue import JsonObject
from llmload.workloads.files.messages import read_messages, user_turns
from llmload.workloads.files.padding import Padding
from llmload.workloads.files.row import Row, plain_name
from llmload.workloads.files.rows import FileKind, read_rows

_PROMPT_NAMES = ("prompt", "prompts", "prompttext", "question", "instruction", "input", "text")
_CONVERSATION_NAMES = ("conversations", "conversation")
_LENGTH_NAMES = ("outputtokens", "maxtokens", "outputlength", "outputlen")
_REQUEST_FIELDS = ("tools", "tool_choice", "response_format")
_OURS_TO_SET = frozenset(
    ("model", "stream", "stream_options", "max_tokens", "max_completion_tokens", "n", "best_of")
)
_QUOTED_URL_CHARS = 60


@dataclass(frozen=True)
class Example:
    #: The messages that each turn adds. The server's replies go between them.
    #: Empty if there is nothing to send.
    turns: list[list[JsonObject]] = field(default_factory=list)
    #: Or a whole request.
    body: JsonObject | None = None
    #: A length to force.
    output_tokens: int | None = None
    #: A length only to stop at.
    cap: int | None = None
    #: Fields that shape the prompt or the reply, for each turn's request.
    fields: JsonObject = field(default_factory=dict)


def _read_batch(row: Row, most_turns: int) -> Example | None:
    if "body" not in row.values:
        return None
    url = str(row.values.get("url") or "completions")
    if not url.rstrip("/").endswith("completions"):
        raise row.place.error(
            f"it calls {url[:_QUOTED_URL_CHARS]}, and only chat and completions can be streamed"
        )
    body = row.values["body"]
    if not isinstance(body, dict) or not (body.get("messages") or body.get("prompt")):
        raise row.place.error("its body has neither messages nor a prompt")
    asked = body.get("max_completion_tokens") or body.get("max_tokens")
    cap = row.count(asked, "max_tokens") if asked else None
    kept = {name: value for name, value in body.items() if name not in _OURS_TO_SET}
    return Example(body=kept, cap=cap)


def _read_sharegpt(row: Row, most_turns: int) -> Example | None:
    if row.values.keys().isdisjoint(_CONVERSATION_NAMES):
        return None
    output_tokens = _output_tokens(row)
    messages = read_messages(row.place, row.first(_CONVERSATION_NAMES) or [])
    return Example(user_turns(messages, most_turns), output_tokens=output_tokens)


def _read_chat(row: Row, most_turns: int) -> Example | None:
    if row.values.get("messages") is None:
        return None
    output_tokens = _output_tokens(row)
    is_one_request = most_turns == 1
    messages = read_messages(row.place, row.values["messages"], keep=is_one_request)
    # A training example ends with the answer, which is the server's to give.
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    turns = [messages] if is_one_request and messages else user_turns(messages, most_turns)
    return Example(turns, output_tokens=output_tokens, fields=_request_fields(row))


def _read_prompt(row: Row, most_turns: int) -> Example | None:
    name = _prompt_name(row.values)
    if name is None:
        return None
    output_tokens = _output_tokens(row)
    prompt = row.values[name]
    if prompt is not None and not isinstance(prompt, str):
        raise row.place.error("the prompt is not text")
    if not prompt or prompt.isspace():
        return Example(output_tokens=output_tokens)
    return Example([[{"role": "user", "content": prompt}]], output_tokens=output_tokens)


#: Each format's name and reader. A reader gives None for another format's row; the first wins.
_FORMATS: list[tuple[str, Callable[[Row, int], Example | None]]] = [
    ("OpenAI batch", _read_batch),
    ("ShareGPT", _read_sharegpt),
    ("plain", _read_chat),
    ("plain", _read_prompt),
]


def _output_tokens(row: Row) -> int | None:
    asked = row.first(_LENGTH_NAMES)
    if asked is None:
        return None
    output_tokens = row.count(asked, "the output length")
    if output_tokens == 0:
        raise row.place.error("the output length is 0")
    return output_tokens


def _request_fields(row: Row) -> JsonObject:
    values = {name: row.values.get(plain_name(name)) for name in _REQUEST_FIELDS}
    return {name: value for name, value in values.items() if value}


def _prompt_name(names: Collection[str]) -> str | None:
    for name in _PROMPT_NAMES:
        if name in names:
            return name
    return None


_DATASET = FileKind(
    flag="--dataset",
    is_header=lambda names: _prompt_name(names) is not None,
    expected=(
        "A dataset is ShareGPT JSON, OpenAI batch JSONL, JSONL with `prompt` or `messages`, "
        "or CSV with a prompt column. For a file of times and sizes, use --trace"
    ),
)


class Dataset:
    def __init__(self, path: Path, turns: int) -> None:
        self.path = path
        #: Known once a row has been read.
        self.format: str | None = None
        self._most_turns = turns

    def __iter__(self) -> Iterator[Example]:
        padding = Padding(_DATASET.source(self.path))
        for row in read_rows(self.path, _DATASET, padding):
            example = self._example(row)
            if example.turns or example.body:
                padding.add_data_row()
            else:
                padding.add_empty_row(row)
            yield example

    def _example(self, row: Row) -> Example:
        for name, read in _FORMATS:
            example = read(row, self._most_turns)
            if example is not None:
                self.format = name
                return example
        raise row.place.error("this row has no prompt", _DATASET.expected)
