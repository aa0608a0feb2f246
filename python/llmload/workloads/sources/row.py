"""The prompts of a sweep's row."""

from collections.abc import Callable, Iterator

from llmload.model.jobs import Job
from llmload.model.share import WHOLE, Share
from llmload.model.spec import RowTraffic
from llmload.workloads.prompts.writer import Prompt
from llmload.workloads.requests import RequestMaker


class RowSource:
    def __init__(
        self,
        traffic: RowTraffic,
        maker: RequestMaker,
        while_writing: Callable[[], None],
        share: Share = WHOLE,
    ) -> None:
        """Writes its prompts now: sizing one calls the server, which would slow a prefill."""
        self._traffic = traffic
        self._maker = maker
        self._prompts: dict[int, Prompt] = {}
        for number in sorted({number for _, number in self._own_prompts(share)}):
            while_writing()
            # Of two prompts with one name, the longer extends the shorter.
            name = f"{traffic.origins[number] if traffic.origins else traffic.context}/{number}"
            self._prompts[number] = maker.row_prompt(traffic.context, name, traffic.prompt_tokens)

    def _own_prompts(self, share: Share) -> Iterator[tuple[int, int]]:
        """The number of each job, and that of its prompt."""
        traffic = self._traffic
        numbers = list(range(traffic.first, traffic.first + traffic.count))
        return share.own_of(numbers * traffic.copies)

    def jobs(self, share: Share = WHOLE) -> Iterator[Job]:
        traffic = self._traffic
        turns = {
            number: self._maker.turn(prompt.with_shuffled_ending(), traffic.reply_tokens)
            for number, prompt in self._prompts.items()
        }
        # A prompt's first stream has the key that warmed it, in every cell of the row.
        return (
            Job([turns[number]], routing_key=traffic.first + place)
            for place, number in self._own_prompts(share)
        )

    def notes(self, conversations: int) -> list[str]:
        return []
