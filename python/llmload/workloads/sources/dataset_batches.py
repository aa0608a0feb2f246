"""A dataset's rows as batches of texts to embed."""

from collections.abc import Iterator

from llmload.base.jsonvalue import JsonObject
from llmload.model.endpoints import EMBEDDINGS
from llmload.model.jobs import Job
from llmload.model.share import WHOLE, Share
from llmload.model.spec import DatasetTraffic
from llmload.protocols.chat_form import text_of_all
from llmload.protocols.embeddings import batch_fields
from llmload.workloads.mix import Makers
from llmload.workloads.sources.cold import tagged_body
from llmload.workloads.sources.dataset_rows import DatasetRows


class DatasetBatches:
    def __init__(
        self, traffic: DatasetTraffic, batch_size: int, makers: Makers, *, goes_round: bool
    ) -> None:
        self._rows = DatasetRows(traffic, EMBEDDINGS, goes_round=goes_round)
        self._batch_size = batch_size
        self._makers = makers
        self._is_cold = traffic.cache == "cold"

    def jobs(self, share: Share = WHOLE) -> Iterator[Job]:
        for number, body in share.own_of(self._bodies()):
            sent = tagged_body(body) if self._is_cold else body
            yield Job([self._makers.of(number).whole_request(sent, 0, forced=False)])

    def _bodies(self) -> Iterator[JsonObject]:
        """A batch file's body is a request already. The file's last batch may be a short one."""
        texts: list[str] = []
        for example in self._rows:
            if example.body:
                yield example.body
                continue
            texts.append(text_of_all(example.turns[0]))
            if len(texts) == self._batch_size:
                yield batch_fields(texts)
                texts = []
        if texts:
            yield batch_fields(texts)

    def notes(self, conversations: int) -> list[str]:
        return self._rows.notes(conversations * self._batch_size)
