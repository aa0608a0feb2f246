"""The prompts of a sweep's row."""

from collections.abc import Callable, Iterator

from llmload.model.jobs import Job
from llmload.model.spec import RowTraffic
from llmload.workloads.requests import RequestMaker


class RowSource:
    def __init__(
        self, traffic: RowTraffic, maker: RequestMaker, while_writing: Callable[[], None]
    ) -> None:
        """Writes every prompt now: sizing one calls the server, which would slow a prefill."""
        self._traffic = traffic
        self._maker = maker
        self._prompts = []
        for number in range(traffic.first, traffic.first + traffic.count):
            while_writing()
            # Of two prompts with one name, the longer extends the shorter.
            name = f"{traffic.origins[number] if traffic.origins else traffic.context}/{number}"
            self._prompts.append(maker.row_prompt(traffic.context, name, traffic.prompt_tokens))

    def jobs(self) -> Iterator[Job]:
        reply_tokens = self._traffic.reply_tokens
        turns = [
            self._maker.turn(one.with_shuffled_ending(), reply_tokens) for one in self._prompts
        ]
        # A prompt's first stream has the key that warmed it, in every cell of the row.
        keyed = enumerate(turns * self._traffic.copies, self._traffic.first)
        return (Job([turn], routing_key=key) for key, turn in keyed)

    def notes(self, conversations: int) -> list[str]:
        return []
