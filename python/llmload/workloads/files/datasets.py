"""A dataset's rows, each read by the first format that knows it."""

import re
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from llmload.base.jsonvalue import JsonObject, dig
from llmload.model.endpoints import (
    CHAT,
    COMPLETIONS,
    EMBEDDINGS,
    MESSAGES,
    RESPONSES,
    Endpoint,
    endpoint_at,
)
from llmload.protocols.chat_form import user_says
from llmload.protocols.embeddings import batch_fields
from llmload.workloads.files.anthropic_form import chat_function
from llmload.workloads.files.fields import Fields, Omission, nested
from llmload.workloads.files.images import ImageFolder, with_row_images
from llmload.workloads.files.messages import (
    is_message,
    read_history,
    read_messages,
    read_turns,
    user_turns,
)
from llmload.workloads.files.padding import Padding
from llmload.workloads.files.prompt_parts import PROMPT_NAMES, as_text, user_message
from llmload.workloads.files.reply_lengths import reply_length
from llmload.workloads.files.row import Row, by_plain_name, plain_name
from llmload.workloads.files.rows import FileKind, read_rows

_CONVERSATION_NAMES = ("conversations", "conversation")
_SYSTEM_NAMES = ("system", "systemprompt", "systemmessage", "systeminstruction", "sysprompt")
_HISTORY_NAMES = ("history", "chathistory", "conversationhistory")
_HEADINGS = frozenset((*PROMPT_NAMES, *_CONVERSATION_NAMES, "messages", "turns"))
#: Under one of these, a single object may hold all of a file's rows.
_WRAPPER_NAMES = ("prompts", "data", "rows", "examples", "instances", "questions")
_ROW_HEADINGS = _HEADINGS.difference(_WRAPPER_NAMES)
#: A text to embed may also go by one of these.
_PASSAGE_NAMES = (
    *("sentence", "sentence1", "passage", "document", "chunk"),
    *("content", "pagecontent", "context"),
)
#: A saved request for embeddings has its texts under one of these.
_BATCH_NAMES = ("input", "inputs", "texts")
_LENGTH_FIELDS = ("max_completion_tokens", "max_tokens", "max_output_tokens")
_OURS_TO_SET = frozenset(("model", "stream", "stream_options", *_LENGTH_FIELDS, "n", "best_of"))
#: Any other prompt that looks like a list is meant as it is written.
_MESSAGES_AS_TEXT = re.compile(r"""\[\s*\{\s*["'](?:role|content)["']\s*:""")
_QUOTED_URL_CHARS = 60
#: Rows may each have fields of their own.
_MOST_NAMED_FIELDS = 40


@dataclass(frozen=True)
class Example:
    #: The messages that each turn adds. The server's replies go between them.
    #: Empty if there is nothing to send.
    turns: list[list[JsonObject]] = field(default_factory=list)
    #: Or a whole request.
    body: JsonObject | None = None
    written_for: Endpoint = CHAT
    #: A length to force.
    output_tokens: int | None = None
    #: A length only to stop at.
    cap: int | None = None
    #: Fields that shape the prompt or the reply, for each turn's request.
    fields: JsonObject = field(default_factory=dict)


def _endpoint_of(body: JsonObject, stated: Endpoint) -> Endpoint:
    """Between chat and completions, a file's `url` is less sure than its body."""
    if stated not in (CHAT, COMPLETIONS):
        return stated
    return CHAT if body.get("messages") else COMPLETIONS


def _read_anthropic_batch(fields: Fields) -> Example | None:
    return _read_batch(fields, "params", MESSAGES) if "customid" in fields.row.values else None


def _read_batch(fields: Fields, name: str = "body", usual: Endpoint = CHAT) -> Example | None:
    row = fields.row
    if name not in row.values:
        return None
    body = nested(fields.peek(name))
    if not isinstance(body, dict) and fields.present(_HEADINGS):
        return None
    fields.used.add(name)
    url = str(fields.take(["url"]) or usual.route)
    stated = endpoint_at(f"/{url}")
    if stated is None:
        raise row.place.error(f"it calls {url[:_QUOTED_URL_CHARS]}, which llmload does not speak")
    prompt_names = ("input",) if stated in (RESPONSES, EMBEDDINGS) else ("messages", "prompt")
    if not isinstance(body, dict) or not any(map(body.get, prompt_names)):
        has_none = "no input" if "input" in prompt_names else "neither messages nor a prompt"
        raise row.place.error(f"its body has {has_none}")
    asked = next(filter(None, map(body.get, _LENGTH_FIELDS)), None)
    cap = row.count(asked, "max_tokens") if asked else None
    for choices in ("n", "best_of"):
        if body.get(choices) not in (None, 1):
            fields.leave_inside("a body", choices)
    kept = {name: value for name, value in body.items() if name not in _OURS_TO_SET}
    return Example(body=kept, written_for=_endpoint_of(body, stated), cap=cap)


def _read_sharegpt(fields: Fields) -> Example | None:
    items = _take_list(fields, _CONVERSATION_NAMES)
    if items is None:
        return None
    are_texts = all(isinstance(item, str) for item in items)
    messages = read_history(fields, items) if are_texts else read_messages(fields, items)
    return _example(fields, user_turns(fields, messages))


def _read_chat(fields: Fields) -> Example | None:
    items = _take_list(fields, ("messages",))
    return None if items is None else _chat(fields, items)


def _read_turns(fields: Fields) -> Example | None:
    if "turns" not in fields.row.values:
        return None
    if not fields.present(PROMPT_NAMES):
        items = _take_list(fields, ("turns",))
        return None if items is None else _example(fields, read_turns(fields, items))
    # Beside a prompt, a column of this name may only count them, or hold something else.
    listed = nested(fields.peek("turns"))
    turns = []
    if isinstance(listed, list):
        with fields.if_readable():
            turns = read_turns(fields, listed)
    if not turns:
        return None
    fields.used.add("turns")
    return _example(fields, turns)


def _read_prompt(fields: Fields) -> Example | None:
    names = fields.present(PROMPT_NAMES)
    if not names:
        return None
    for name in names:
        value = items = fields.peek(name)
        if isinstance(items, str) and _MESSAGES_AS_TEXT.match(items):
            items = nested(items)
        if isinstance(items, list) and items and is_message(items[0]):
            with fields.if_readable() if isinstance(value, str) else nullcontext():
                fields.used.add(name)
                return _chat(fields, items)
        if isinstance(value, list) and isinstance(value[0], str) and name == names[0]:
            fields.used.add(name)
            return _example(fields, read_turns(fields, value))
    text = user_message(fields)
    if not text:
        fields.take(_HISTORY_NAMES)
        return _example(fields, [])
    return _example(fields, [_after_its_history(fields, text)])


def _after_its_history(fields: Fields, text: str) -> list[JsonObject]:
    earlier: list[JsonObject] = []
    if fields.present(_HISTORY_NAMES):
        with fields.if_readable():
            history = nested(fields.take(_HISTORY_NAMES)) or []
            if isinstance(history, list):
                earlier = read_history(fields, history)
            else:
                text = f"{as_text(history)}\n\n{text}"
    return [*earlier, {"role": "user", "content": text}]


def _read_one_message(fields: Fields) -> Example | None:
    if not is_message(fields.row.values):
        return None
    message = {name: fields.take([name]) for name in ("role", "from", "content", "value")}
    return _chat(fields, [{name: value for name, value in message.items() if value}])


def _read_texts_to_embed(fields: Fields) -> Example | None:
    for name in fields.present(_BATCH_NAMES):
        texts = fields.peek(name)
        if isinstance(texts, list) and texts and all(isinstance(text, str) for text in texts):
            fields.used.add(name)
            return Example(body=batch_fields(texts), written_for=EMBEDDINGS)
    return None


def _read_passage(fields: Fields) -> Example | None:
    if not fields.present(_PASSAGE_NAMES):
        return None
    text = fields.take(_PASSAGE_NAMES)
    return Example([] if text is None else [user_says(as_text(text))])


#: Each format's name and reader. A reader gives None for another format's row; the first wins.
_FORMATS: list[tuple[str, Callable[[Fields], Example | None]]] = [
    ("Anthropic batch", _read_anthropic_batch),
    ("OpenAI batch", _read_batch),
    ("ShareGPT", _read_sharegpt),
    ("plain", _read_chat),
    ("lists of turns", _read_turns),
    ("plain", _read_prompt),
    ("plain", _read_one_message),
]
_FORMATS_TO_EMBED = [("lists of texts", _read_texts_to_embed), *_FORMATS, ("plain", _read_passage)]


def _take_list(fields: Fields, names: tuple[str, ...]) -> list[object] | None:
    """None where another field holds this row's prompt, as in a table of mixed rows."""
    present = fields.present(names)
    if not present:
        return None
    has_other = any(fields.peek(name) is not None for name in _HEADINGS.difference(names))
    items = nested(fields.take(present))
    if isinstance(items, list) and items:
        return items
    if items and not has_other:
        raise fields.row.place.error("its messages are not a list")
    if items:
        fields.used.difference_update(present)
    return None if has_other else []


def _chat(fields: Fields, items: list[object]) -> Example:
    if fields.most_turns > 1:
        return _example(fields, user_turns(fields, read_messages(fields, items)))
    messages = read_messages(fields, items, keep=True)
    # A training example ends with the answer, which is the server's to give.
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
        fields.omissions.add(Omission.REPLIES)
    return _example(fields, [messages] if messages else [])


def _example(fields: Fields, turns: list[list[JsonObject]]) -> Example:
    """With what any format's row may have beside its messages."""
    system = fields.take(_SYSTEM_NAMES)
    if turns and system is not None:
        are_parts = isinstance(system, list) and all(dig(one, "type") == "text" for one in system)
        message = {"role": "system", "content": system if are_parts and system else as_text(system)}
        if message not in turns[0]:
            turns[0].insert(0, message)
    return Example(turns, output_tokens=reply_length(fields), fields=_request_fields(fields))


def _request_fields(fields: Fields) -> JsonObject:
    """A value of another shape than the API's stays unused."""
    found: JsonObject = {}
    if not fields.present(("tools", "responseformat")):
        return found
    tools = nested(fields.peek("tools"))
    if isinstance(tools, list) and tools and all(isinstance(tool, dict) for tool in tools):
        found["tools"] = [_as_tool(tool) for tool in tools]
        found["tool_choice"] = nested(fields.take(["toolchoice"]))
    if "tools" in found or not tools:
        fields.take(["tools"])
    response_format = nested(fields.peek("responseformat"))
    if isinstance(response_format, dict | None):
        fields.take(["responseformat"])
        found["response_format"] = response_format
    return {name: value for name, value in found.items() if value}


def _as_tool(tool: JsonObject) -> JsonObject:
    """Training sets give a function alone."""
    return tool if "type" in tool else {"type": "function", "function": chat_function(tool)}


def _unwrapped(row: Row) -> Iterator[Row]:
    """The row; or the rows inside it, if it is like `{"data": [...]}`."""
    is_a_row = not _ROW_HEADINGS.isdisjoint(row.values)
    for name in () if is_a_row else _WRAPPER_NAMES:
        items = row.values.get(name)
        if not isinstance(items, list) or not items or is_message(items[0]):
            continue
        if name == "data" and isinstance(items[0], str):
            # UltraChat's rows hold both sides of one conversation so.
            continue
        chars = row.chars // len(items)
        # What stands beside the list, such as a system prompt, goes with each of its rows.
        shared = {key: value for key, value in row.values.items() if key != name}
        shared_names = [key for key in row.names if plain_name(key) != name]
        for item in items:
            record = item if isinstance(item, dict) else {"prompt": item}
            values = shared | by_plain_name(record)
            yield replace(row, values=values, names=[*shared_names, *record], chars=chars)
        return
    yield row


_DATASET = FileKind(
    flag="--dataset",
    is_header=lambda names: not _HEADINGS.isdisjoint(names),
    expected=(
        "A dataset is JSON, JSONL, CSV or Parquet with `prompt`, `instruction`, `question`, "
        "`messages`, `conversations` or `turns`; an OpenAI batch; or a .txt file with a prompt on "
        "each line. For a file of times and sizes, use --trace"
    ),
    takes_texts=True,
)

_PASSAGES = replace(
    _DATASET,
    is_header=lambda names: not _HEADINGS.union(_PASSAGE_NAMES).isdisjoint(names),
    expected=(
        "A dataset to embed is JSON, JSONL, CSV or Parquet with `text`, `input`, `sentence`, "
        "`passage` or `content`; an OpenAI batch; or a .txt file with a text on each line"
    ),
)


class Dataset:
    def __init__(
        self,
        path: Path,
        turns: int,
        endpoint: Endpoint = CHAT,
        *,
        reads_images: bool = True,
        image_files: dict[str, Path] | None = None,
    ) -> None:
        """`endpoint` is the one that its rows go to. `image_files` gets those that they name."""
        self.path = path
        self._image_folder = ImageFolder(path.parent, image_files)
        #: Known once a row has been read.
        self.format: str | None = None
        #: Of the rows read so far: each unused field, and whether the first row has it.
        self.unused_fields: dict[str, bool] = {}
        self.omissions: set[Omission] = set()
        self._most_turns = turns
        self._endpoint = endpoint
        self._reads_images = reads_images and endpoint.has_messages
        self._kind = _DATASET if endpoint.generates else _PASSAGES
        self._formats = _FORMATS if endpoint.generates else _FORMATS_TO_EMBED

    def __iter__(self) -> Iterator[Example]:
        padding = Padding(self._kind.source(self.path))
        for outer in read_rows(self.path, self._kind, padding):
            for row in _unwrapped(outer):
                example = self._example(row)
                if example.turns or example.body:
                    padding.add_data_row()
                else:
                    padding.add_empty_row(row)
                yield example

    def _example(self, row: Row) -> Example:
        fields = Fields(row, self._most_turns)
        for name, read in self._formats:
            example = read(fields)
            if example is not None:
                self._check_endpoint(example, row)
                if example.turns and self._reads_images:
                    turns = with_row_images(example.turns, fields, self._image_folder)
                    example = example if turns is example.turns else replace(example, turns=turns)
                self._note_what_is_left(fields)
                self.format = "lines of text" if row.is_line else name
                return example
        raise row.place.error("this row has no prompt", self._kind.expected)

    def _check_endpoint(self, example: Example, row: Row) -> None:
        """A body of chat or completions can be put in the form of any API that generates."""
        own = example.written_for
        can_be_adopted = own in (CHAT, COMPLETIONS) and self._endpoint.generates
        if example.body and own is not self._endpoint and not can_be_adopted:
            raise row.place.error(f"it calls /v1{own.route}", f"Give --endpoint {own.name}")

    def _note_what_is_left(self, fields: Fields) -> None:
        self.omissions |= fields.omissions
        for name in fields.unused():
            if len(self.unused_fields) < _MOST_NAMED_FIELDS:
                self.unused_fields.setdefault(name, self.format is None)
