"""The figures by which a tuning can rank."""

from msgspec import Struct

from llmload.base.spelling import suggestion
from llmload.model.cell import LATENCY_COLUMNS
from llmload.model.info import SearchResult

ANSWER = "answer"
TOK_S = "tok_s"
#: `total_tok_s` of the cells of one phase.
BY_PHASE = {"decode_tok_s": "decode", "prefill_tok_s": "prefill"}
#: These are a search's own. Any other figure of a search is that of the load that it answers with.
OF_A_SEARCH = (ANSWER, "users_per_gpu", "cost_per_user_hour")
_HIGHER_IS_BETTER = (
    ANSWER,
    "users_per_gpu",
    TOK_S,
    *BY_PHASE,
    "total_tok_s",
    "total_tok_s_at_context",
    "steady_tok_s",
    "per_request_tok_s",
    "speed_p10_tok_s",
    "prompt_tok_s",
    "during_tok_s",
    "request_rate",
    "input_rate",
    "goodput",
    "tokens_per_joule",
)
_LOWER_IS_BETTER = (
    "cost_per_user_hour",
    "cost_per_million_tokens",
    "watts",
    "ttft_ms",
    "itl_ms",
    "freeze_ms",
    *LATENCY_COLUMNS,
)


_UNITS = {
    "users_per_gpu": "users a GPU",
    "request_rate": "req/s",
    "input_rate": "inputs/s",
    "goodput": "req/s",
    "tokens_per_joule": "tokens a joule",
    "cost_per_user_hour": "a user-hour",
    "cost_per_million_tokens": "a million tokens",
    "watts": "W",
}


class Goal(Struct, frozen=True):
    figure: str
    is_minimised: bool = False

    @property
    def sign(self) -> int:
        return -1 if self.is_minimised else 1

    @classmethod
    def parse(cls, value: object, *, is_minimised: bool) -> "Goal":
        figure = str(value).strip().lower().replace("-", "_").replace("/", "_")
        own, others = _HIGHER_IS_BETTER, _LOWER_IS_BETTER
        if figure not in (*own, *others):
            nearest = suggestion(figure[:60], [*own, *others]).rstrip(".")
            raise ValueError(f"there is no figure {figure[:60]!r}. {nearest}")
        if is_minimised != (figure in others):
            better, flag = ("higher", "--maximise") if is_minimised else ("lower", "--minimise")
            raise ValueError(f"a {better} {figure} is better; give it to {flag}")
        return cls(figure, is_minimised)


def unit_of(goal: Goal, search: SearchResult | None) -> str:
    if goal.figure == ANSWER and search:
        bare = "requests at once" if search.by == "concurrency" else "req/s"
        return f"{search.user}s" if search.user else bare
    if goal.figure.endswith("_ms"):
        return "ms"
    return _UNITS.get(goal.figure, "tok/s")
