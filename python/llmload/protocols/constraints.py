"""Which requests hold their reply to a grammar."""

from llmload.base.jsonvalue import JsonObject, dig

_GRAMMAR_FIELDS = frozenset(
    {
        "response_format",
        "grammar",
        "json_schema",
        "regex",
        "ebnf",
        "structural_tag",
        "structured_outputs",
        "guided_choice",
        "guided_grammar",
        "guided_json",
        "guided_regex",
    }
)
#: Where the Responses and Messages APIs have the reply's format.
_FORMAT_HOLDERS = ("text", "output_config")
_FREE_TOOL_CHOICES = (None, "auto", "none")


def has_grammar(body: JsonObject) -> bool:
    """Once such a reply is whole, only the end token may follow. Banning it crashes llama.cpp."""
    choice = body.get("tool_choice")
    must_call_tool = (dig(choice, "type") or choice) not in _FREE_TOOL_CHOICES
    forms = (dig(body, holder, "format", "type") for holder in _FORMAT_HOLDERS if holder in body)
    if any(form not in (None, "text") for form in forms):
        return True
    return must_call_tool or any(body[name] is not None for name in _GRAMMAR_FIELDS & body.keys())
