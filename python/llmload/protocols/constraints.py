"""Which requests hold their reply to a grammar."""

from llmload.base.jsonvalue import JsonObject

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
_FREE_TOOL_CHOICES = (None, "auto", "none")


def has_grammar(body: JsonObject) -> bool:
    """Once such a reply is whole, only the end token may follow. Banning it crashes llama.cpp."""
    must_call_tool = body.get("tool_choice") not in _FREE_TOOL_CHOICES
    return must_call_tool or any(body[name] is not None for name in _GRAMMAR_FIELDS & body.keys())
