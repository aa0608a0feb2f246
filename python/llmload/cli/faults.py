"""The ways in which `llmload sim` can misbehave."""

from collections.abc import Iterable

from llmload.base.errors import UsageError

#: Each fault's default value, if it takes one, and what it does.
_FAULTS: dict[str, tuple[int | str | None, str]] = {
    "pings": (None, "comment lines between events"),
    "no-space": (None, "no space after data:"),
    "crlf": (None, "CRLF line ends"),
    "cr": (None, "CR line ends"),
    "empty-chunks": (None, "chunks with null or empty choices, content and usage"),
    "long-line": (2_000_000, "one line of this many bytes"),
    "text-plain": (None, "the stream is labelled text/plain"),
    "early-role": (None, "the role chunk comes before the prefill"),
    "reasoning": (1_000_000, "this many tokens come as reasoning"),
    "reasoning-content": (1_000_000, "the same, as reasoning_content"),
    "tool-calls": (None, "all tokens come as a tool call"),
    "no-usage": (None, "no token counts"),
    "final-usage": (None, "a count only at the end"),
    "no-done": (None, "no [DONE]"),
    "status": (503, "refuses with this HTTP status"),
    "json-body": (None, "one JSON body in place of a stream"),
    "html": (None, "an HTML page in place of a stream"),
    "empty-body": (None, "200 and nothing else"),
    "stream-error": (3, "an error object after this many tokens"),
    "cut": (2, "ends after this many tokens, with no finish_reason"),
    "hang": (0, "sends nothing more after this many tokens"),
    "die": (None, "the process exits"),
    "endless-line": (None, "a line that never ends"),
    "reject-field": ("ignore_eos", "answers 400 to a request with this field"),
    "silent": (20, "sends no chunk after this many tokens, but goes on generating"),
    "parser": (20, "the same on chat only, and return_token_ids cures it"),
    "buffer": (50, "holds tokens back and sends this many at once"),
    "early-stop": (20, "stops after this many tokens, whatever was asked"),
    "looping": (None, "repeats one token"),
    "truncate": (1024, "cuts prompts to this many tokens"),
    "always-cached": (None, "reports every prompt as cached"),
    "slow": (1000, "waits this many ms before the prefill"),
    "foreign": (1, "also runs this many requests of someone else's"),
    "endless-metrics": (None, "/metrics never ends"),
    "generic": (None, "no /metrics, /tokenize or limits: an unknown server"),
    "second-model": (None, "lists two models"),
}
_MOST_DIGITS = 9


def fault_list() -> str:
    """For the help. Its first line tells click not to fold the rest."""
    lines = ["\b", "Faults, with their default values:"]
    for name, (default, meaning) in _FAULTS.items():
        written = name if default is None else f"{name}={default}"
        lines.append(f"  {written:27}{meaning}")
    return "\n".join(lines)


def _read_value(name: str, text: str) -> bool | int | str:
    default = _FAULTS[name][0]
    if not text:
        return True if default is None else default
    if default is None:
        raise UsageError(f"--fault {name} takes no value.")
    if isinstance(default, str):
        return text
    if not (text.isdecimal() and len(text) <= _MOST_DIGITS):
        raise UsageError(f"--fault {name} takes a whole number.")
    if name == "status" and not 200 <= int(text) <= 599:
        raise UsageError("--fault status takes an HTTP status, from 200 to 599.")
    return int(text)


def read_faults(given: Iterable[str]) -> dict[str, bool | int | str]:
    faults = {}
    for fault in given:
        name, _, text = fault.partition("=")
        if name not in _FAULTS:
            raise UsageError(f"--fault: there is no {name!r}. `llmload sim --help` lists them.")
        faults[name] = _read_value(name, text)
    return faults
