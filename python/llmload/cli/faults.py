"""The ways in which `llmload sim` can misbehave."""

from collections.abc import Iterable

from llmload.base.errors import UsageError

#: A fault's default value, if it takes one, and what it does.
_Fault = tuple[int | str | None, str]
#: The value of each fault that is on, by the part of the server that has it.
Faults = dict[str, dict[str, bool | int | str]]

_WIRE: dict[str, _Fault] = {
    "pings": (None, "comment lines between events"),
    "no-space": (None, "no space after data:"),
    "crlf": (None, "CRLF line ends"),
    "cr": (None, "CR line ends"),
    "empty-chunks": (None, "chunks with null or empty choices, content and usage"),
    "long-line": (2_000_000, "one line of this many bytes"),
    "text-plain": (None, "the stream is labelled text/plain"),
    "early-role": (None, "the role chunk comes before the prefill"),
    "no-done": (None, "no [DONE]"),
    "no-finish-reason": (None, "no finish_reason"),
    "reasoning": (1_000_000, "this many tokens come as reasoning"),
    "reasoning-content": (1_000_000, "the same, as reasoning_content"),
    "reasoning-details": (1_000_000, "the same, as reasoning_details[].text"),
    "hidden-reasoning": (100, "this many tokens are generated and counted, but never sent"),
    "tool-calls": (None, "all tokens come as a tool call"),
    "silent": (20, "sends no chunk after this many tokens, but goes on generating"),
    "parser": (20, "the same, but not on completions, and return_token_ids cures it"),
    "no-usage": (None, "no token counts"),
    "final-usage": (None, "a count only at the end"),
    "chunk-usage": (None, "each chunk counts only its own tokens; the last has the sum"),
    "usage-in-choice": (None, "usage lies inside choices[0]"),
    "cache-hit-tokens": (None, "cached tokens are prompt_cache_hit_tokens"),
    "reasoning-tokens": (None, "the final usage has reasoning_tokens"),
    "always-cached": (None, "reports every prompt as cached"),
    "json-body": (None, "one JSON body in place of a stream"),
    "html": (None, "an HTML page in place of a stream"),
    "empty-body": (None, "200 and nothing else"),
    "stream-error": (3, "an error object after this many tokens"),
    "cut": (2, "ends after this many tokens, with no finish_reason"),
    "hang": (0, "sends nothing more after this many tokens"),
    "endless-line": (None, "a line that never ends"),
    "lose-vector": (None, "a reply of embeddings lacks its last vector"),
}
_GATEWAY: dict[str, _Fault] = {
    "status": (503, "refuses with this HTTP status"),
    "drop": (500, "reads a kept-alive request, and closes this many ms later"),
    "reject-field": ("ignore_eos", "answers 400 to a request with this field"),
    "least-max-tokens": (16, "answers 400 to a lower max_tokens"),
    "cap-max-tokens": (64, "lowers max_tokens to this, and says length"),
    "no-empty-assistant": (None, "answers 400 to an empty assistant message"),
    "too-long-words": ("input token count exceeds the maximum", "its refusal of a long prompt"),
    "too-large": (None, "refuses a long prompt with a 413 page"),
    "no-route": ("responses", "answers 404 at this route under /v1/"),
    "ignore-images": (None, "leaves images out of prompts"),
    "buffer": (50, "holds tokens back and sends this many at once"),
    "join": (4, "makes one chunk of this many, while other replies are open"),
    "replay": (1, "repeats its reply to a body seen before, at this many ms a token"),
    "generic": (None, "no /metrics, /tokenize or limits: an unknown server"),
    "generic-owner": (None, "the model list names no engine"),
    "no-limit": (None, "does not tell its context limit"),
    "no-tokenize": (None, "no /tokenize"),
    "metrics-status": (500, "/metrics answers with this HTTP status"),
    "endless-metrics": (None, "/metrics never ends"),
    "second-model": (None, "lists two models"),
    "alias": ("alias", "also serves this name, and does not list it"),
    "lora": ("adapter", "lists this adapter, with a parent and no limit"),
}
_ENGINE: dict[str, _Fault] = {
    "die": (None, "the process exits"),
    "early-stop": (20, "stops after this many tokens, whatever was asked"),
    "natural-stop": (100, "the same, after half to one and a half times this many"),
    "looping": (None, "repeats one token"),
    "truncate": (1024, "cuts prompts to this many tokens"),
    "slow": (1000, "waits this many ms before the prefill"),
    "stream-interval": (10, "this many tokens in each chunk after the first"),
    "foreign": (1, "also runs this many requests of someone else's"),
    "pauses": (300, "all streams pause for this many ms in every second"),
    "freeze": (2000, "all streams pause once for this many ms, at --freeze-at-step"),
    "climb": (3000, "after a rest, decode climbs from half speed over this many ms"),
    "sliding-window": (1024, "a request holds KV for only its last this many tokens"),
}
_PARTS = {"wire": _WIRE, "gateway": _GATEWAY, "engine": _ENGINE}
_MOST_DIGITS = 9


def fault_lists() -> dict[str, list[tuple[str, str]]]:
    """For the help: each fault and its meaning, under a heading for each part."""
    return {
        f"Faults of the {part}, with their default values": [
            (name if default is None else f"{name}={default}", meaning)
            for name, (default, meaning) in faults.items()
        ]
        for part, faults in _PARTS.items()
    }


def fault_meanings() -> dict[str, str]:
    return {name: meaning for faults in _PARTS.values() for name, (_, meaning) in faults.items()}


def _read_value(flag: str, name: str, default: int | str | None, text: str) -> bool | int | str:
    if not text:
        return True if default is None else default
    if default is None:
        raise UsageError(f"{flag} {name} takes no value.")
    if isinstance(default, str):
        return text
    if not (text.isdecimal() and len(text) <= _MOST_DIGITS):
        raise UsageError(f"{flag} {name} takes a whole number.")
    if name.endswith("status") and not 200 <= int(text) <= 599:
        raise UsageError(f"{flag} {name} takes an HTTP status, from 200 to 599.")
    return int(text)


def read_faults(flag: str, given: Iterable[str]) -> Faults:
    faults: Faults = {part: {} for part in _PARTS}
    for fault in given:
        name, _, text = fault.partition("=")
        part = next((part for part, known in _PARTS.items() if name in known), None)
        if part is None:
            raise UsageError(f"{flag}: there is no {name!r}. `llmload sim --help` lists them.")
        faults[part][name] = _read_value(flag, name, _PARTS[part][name][0], text)
    return faults
