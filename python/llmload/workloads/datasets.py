"""ShareGPT, OpenAI batch, plain JSONL and CSV files of prompts."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from llmload.workloads.rows import Row, plain_name, read_rows

Message = dict[str, Any]
_PROMPT_NAMES = ("prompt", "prompts", "prompttext", "question", "instruction", "input", "text")
_LENGTH_NAMES = ("outputtokens", "maxtokens", "outputlength", "outputlen")
_ROLES = {"human": "user", "user": "user", "system": "system", "developer": "system"}
# What a tool said belongs to the reply, which the server's own will replace.
_ROLES |= dict.fromkeys(
    "assistant gpt chatgpt bing bard model bot tool function functioncall observation".split(), "assistant"
)
_REQUEST_FIELDS = ("tools", "tool_choice", "response_format")
_OURS_TO_SET = ("model", "stream", "stream_options", "max_tokens", "max_completion_tokens", "n", "best_of")
_EXPECTED = (
    "A dataset is ShareGPT JSON, OpenAI batch JSONL, JSONL with `prompt` or `messages`, or CSV with a prompt column. "
    "For a file of times and sizes, use --trace."
)


@dataclass(frozen=True)
class Example:
    #: The messages that each turn adds. The server's replies go between them. Empty if there is nothing to send.
    turns: list[list[Message]] = field(default_factory=list)
    #: Or a whole request.
    body: dict[str, Any] | None = None
    #: A length to force, and one only to stop at.
    output_tokens: int | None = None
    cap: int | None = None
    #: Fields that shape the prompt or the reply, for each turn's request.
    fields: dict[str, Any] = field(default_factory=dict)


class Dataset:
    def __init__(self, path: Path, turns: int) -> None:
        self.path, self._turns = path, turns
        self.format: str | None = None

    def __iter__(self) -> Iterator[Example]:
        rows = read_rows(self.path, "--dataset", lambda names: not set(names).isdisjoint(_PROMPT_NAMES), _EXPECTED)
        return map(self._example, rows)

    def _example(self, row: Row) -> Example:
        values = row.values
        if "body" in values:
            self.format = "OpenAI batch"
            return _batch_example(row)
        asked = row.first(_LENGTH_NAMES)
        if (length := None if asked is None else row.count(asked, "the output length")) == 0:
            raise row.error("the output length is 0")
        if "conversations" in values or "conversation" in values:
            self.format = "ShareGPT"
            return Example(
                self._user_turns(_messages(row, row.first(("conversations", "conversation")) or [])),
                output_tokens=length,
            )
        self.format = "plain"
        if values.get("messages") is not None:
            messages = _messages(row, values["messages"], keep=self._turns == 1)
            # A training example ends with the answer, which is the server's to give.
            while messages and messages[-1]["role"] == "assistant":
                messages.pop()
            turns = self._user_turns(messages) if self._turns > 1 else [messages] if messages else []
            fields = {name: values[plain_name(name)] for name in _REQUEST_FIELDS if values.get(plain_name(name))}
            return Example(turns, output_tokens=length, fields=fields)
        if not (name := next((name for name in _PROMPT_NAMES if name in values), None)):
            raise row.error("this row has no prompt", _EXPECTED.rstrip("."))
        if not isinstance(prompt := values[name], str | None):
            raise row.error("the prompt is not text")
        return Example(
            [[{"role": "user", "content": prompt}]] if prompt and prompt.strip() else [], output_tokens=length
        )

    def _user_turns(self, messages: list[Message]) -> list[list[Message]]:
        turns: list[list[Message]] = [[]]
        for message in messages:
            asked = bool(turns[-1]) and turns[-1][-1]["role"] == "user"
            if message["role"] == "assistant":
                turns += [[]] * asked
            elif message["content"] and asked and isinstance(message["content"], str):
                # Many chat templates refuse two user messages in a row.
                turns[-1][-1] = {"role": "user", "content": f"{turns[-1][-1]['content']}\n\n{message['content']}"}
            elif message["content"]:
                turns[-1] = [*turns[-1], message]
        return [turn for turn in turns if turn and turn[-1]["role"] == "user"][: self._turns]


def _messages(row: Row, items: Any, *, keep: bool = False) -> list[Message]:
    """With `keep`, well-formed messages stay as they are, tool calls and all."""
    if not isinstance(items, list):
        raise row.error("its messages are not a list")
    messages = []
    for item in items:
        named = {plain_name(name): value for name, value in item.items()} if isinstance(item, dict) else {}
        role, content = named.get("from", named.get("role")), named.get("value", named.get("content"))
        if not isinstance(role, str) or not (isinstance(content, str | list) or "toolcalls" in named):
            raise row.error("a message lacks `from` and `value`, or `role` and `content`")
        if (known := _ROLES.get(plain_name(role))) is None:
            raise row.error(f"a message is from {role[:40]!r}, which is no known role", "Use user, assistant or system")
        as_is = keep and item.get("role") in (known, "developer", "tool", "function")
        messages.append(item if as_is else {"role": known, "content": content})
    return messages


def _batch_example(row: Row) -> Example:
    body, url = row.values["body"], str(row.values.get("url") or "completions")
    if not url.rstrip("/").endswith("completions"):
        raise row.error(f"it calls {url[:60]}, and only chat and completions can be streamed")
    if not isinstance(body, dict) or not (body.get("messages") or body.get("prompt")):
        raise row.error("its body has neither messages nor a prompt")
    asked = body.get("max_completion_tokens") or body.get("max_tokens")
    own = {name: value for name, value in body.items() if name not in _OURS_TO_SET}
    return Example(body=own, cap=asked and row.count(asked, "max_tokens"))
