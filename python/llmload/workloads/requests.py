"""Makes requests out of prompts and messages."""

from collections.abc import Iterable

from llmload.base.jsonvalue import JsonObject
from llmload.model.jobs import Turn
from llmload.protocols.api import Api
from llmload.protocols.chat_form import user_says
from llmload.protocols.gaps import GAP, Filling, pieces_of
from llmload.workloads.prompts.writer import Prompt, PromptWriter


class RequestMaker:
    """For one model."""

    def __init__(self, api: Api, prompts: PromptWriter) -> None:
        self.api = api
        self.prompts = prompts
        #: What an image adds to a prompt, once the server has counted that.
        self.tokens_an_image: float | None = None
        self._row_context: int | None = None
        self._row_prompts: dict[str, Prompt] = {}

    def row_prompt(self, context: int, name: str, tokens: int) -> Prompt:
        """Sizing a long prompt is slow, so those of the current row are kept."""
        if context != self._row_context:
            self._row_context = context
            self._row_prompts = {}
        if name not in self._row_prompts:
            self._row_prompts[name] = self.prompts.write(name, tokens, check=True)
        return self._row_prompts[name]

    def image_tokens(self, images: int) -> int:
        return round(images * (self.tokens_an_image or 0))

    def turn(self, prompt: Prompt, reply_tokens: int, cached_tokens: int | None = None) -> Turn:
        """A request for exactly `reply_tokens`."""
        own = self.api.prompt_fields(user_says(GAP))
        turn = self.whole_request(own, reply_tokens, [prompt.pieces], forced=True)
        return turn._replace(prompt_tokens=prompt.tokens, cached_tokens=cached_tokens)

    def whole_request(
        self,
        own: JsonObject,
        max_tokens: int,
        fillings: Iterable[Filling] = (),
        *,
        forced: bool,
        images: int = 0,
    ) -> Turn:
        """`images` is how many the prompt has, for its record."""
        body = self.api.body(own, max_tokens, forced=forced)
        max_tokens = self.api.allowed_length(max_tokens)
        call = self.api.call(body)
        return Turn(
            call=call._replace(images=images) if images else call,
            pieces=pieces_of(body, fillings),
            think_ns=0,
            prompt_tokens=None,
            cached_tokens=None,
            output_tokens=max_tokens if forced and self.api.is_free_text(own) else None,
            max_tokens=max_tokens,
        )
