"""Each endpoint's adapter."""

from llmload.protocols.api import Api
from llmload.protocols.embeddings import EmbeddingsApi
from llmload.protocols.messages import MessagesApi
from llmload.protocols.openai import ChatApi, CompletionsApi
from llmload.protocols.responses import ResponsesApi

_ALL: tuple[type[Api], ...] = (ChatApi, CompletionsApi, ResponsesApi, MessagesApi, EmbeddingsApi)
#: By the endpoint's name.
ADAPTERS = {adapter.endpoint.name: adapter for adapter in _ALL}
