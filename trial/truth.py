"""The simulator's truth log, and the rates that follow from it. It imports nothing of llmload."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import median

import msgspec
from msgspec import Struct

#: docs/sweep.md defines counted time: with this share of the streams decoding...
_DECODING_SHARE = 0.95
#: ...or the whole window, if that leaves less than this share of it.
_LEAST_COUNTED_SHARE = 0.5

#: From and to, in Unix nanoseconds.
Span = tuple[int, int]


class Step(Struct, tag_field="kind", tag="step"):
    engine: int
    end_ns: int
    took_ns: int
    noise_free_ns: int
    added_ns: int
    decoding: int
    requests: list[int]
    tokens: list[int]
    expected_tokens: float

    def time_within_ns(self, spans: Sequence[Span]) -> int:
        start_ns = self.end_ns - self.took_ns
        return sum(max(0, min(self.end_ns, end) - max(start_ns, start)) for start, end in spans)

    def share_within(self, spans: Sequence[Span]) -> float:
        if not self.took_ns:
            return float(any(start < self.end_ns <= end for start, end in spans))
        return self.time_within_ns(spans) / self.took_ns


class Request(Struct, tag_field="kind", tag="request"):
    request: int
    engine: int | None
    received_ns: int
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int
    model: str = ""
    images: int = 0
    inputs: int = 0


def _length_ns(spans: Iterable[Span]) -> int:
    return sum(end - start for start, end in spans)


def _as_set_ns(step: Step) -> float:
    return step.noise_free_ns + step.added_ns


class Truth:
    def __init__(self, lines: Sequence[Step | Request]) -> None:
        self._steps = [line for line in lines if isinstance(line, Step)]
        self._requests = {line.request: line for line in lines if isinstance(line, Request)}
        #: When each request's first token and its last were generated.
        self._decoding: dict[int, Span] = {}
        for step in self._steps:
            for number in step.requests:
                first_ns, _ = self._decoding.get(number, (step.end_ns, 0))
                self._decoding[number] = (first_ns, step.end_ns)

    @classmethod
    def read(cls, path: Path) -> "Truth":
        # The simulator may have been killed in the middle of its last line.
        whole_lines, _, _ = path.read_bytes().rpartition(b"\n")
        return cls(msgspec.json.Decoder(Step | Request).decode_lines(whole_lines))

    def counted_time(self, window: Span, streams: int) -> list[Span]:
        start_ns, end_ns = window
        needed = math.ceil(round(_DECODING_SHARE * streams, 6))
        # A request that ends is replaced. One that is not was cut, though it may have been frozen.
        replaced_until_ns = max([start_ns, *(one.received_ns for one in self.received_in(window))])
        decoded = [
            (first_ns, last_ns if last_ns <= replaced_until_ns else end_ns)
            for first_ns, last_ns in self._decoding.values()
        ]
        changes = sorted(
            (min(max(moment_ns, start_ns), end_ns), change)
            for first_ns, last_ns in decoded
            for moment_ns, change in ((first_ns, 1), (last_ns, -1))
        )
        spans = []
        decoding = 0
        since_ns = start_ns
        for moment_ns, change in changes:
            if decoding >= needed and moment_ns > since_ns:
                spans.append((since_ns, moment_ns))
            decoding += change
            since_ns = moment_ns
        is_enough = _length_ns(spans) >= _LEAST_COUNTED_SHARE * (end_ns - start_ns)
        return spans if is_enough else [window]

    def generated_tok_s(self, spans: Sequence[Span]) -> float:
        """A step that lies across an edge counts in part."""
        tokens = sum(step.share_within(spans) * sum(step.tokens) for step in self._steps)
        return tokens / _length_ns(spans) * 1e9

    def noise_free_tok_s(
        self, spans: Sequence[Span], step_ns: Callable[[Step], float] = _as_set_ns
    ) -> float:
        """The same steps, had each taken `step_ns` and given its expected tokens.

        Each engine counts for the share of the time in which it worked.
        """
        total = 0.0
        for engine in {step.engine for step in self._steps}:
            own = [(one, one.share_within(spans)) for one in self._steps if one.engine == engine]
            tokens = sum(share * step.expected_tokens for step, share in own)
            needed_ns = sum(share * step_ns(step) for step, share in own)
            busy_share = sum(share * step.took_ns for step, share in own) / _length_ns(spans)
            total += tokens / needed_ns * 1e9 * busy_share if needed_ns else 0
        return total

    def ended_in(self, span: Span) -> list[Request]:
        """Those whose last token was generated in it."""
        ends = ((number, last_ns) for number, (_, last_ns) in self._decoding.items())
        ended = [number for number, last_ns in ends if span[0] < last_ns <= span[1]]
        return [self._requests[number] for number in ended if number in self._requests]

    def tok_s_by_model(self, span: Span) -> dict[str, float]:
        by_model: dict[str, float] = defaultdict(float)
        for step in self._steps:
            for number, tokens in zip(step.requests, step.tokens, strict=True):
                if number in self._requests:
                    share = step.share_within([span]) / _length_ns([span]) * 1e9
                    by_model[self._requests[number].model] += tokens * share
        return by_model

    def noise_in(self, span: Span) -> float:
        """The time that its steps took, over the time that they were set to take."""
        shares = [(step, step.share_within([span])) for step in self._steps]
        took_ns = sum(share * step.took_ns for step, share in shares)
        return took_ns / sum(share * _as_set_ns(step) for step, share in shares)

    def received_in(self, span: Span) -> list[Request]:
        """In the order of their arrival."""
        requests = [one for one in self._requests.values() if span[0] <= one.received_ns <= span[1]]
        return sorted(requests, key=lambda request: request.received_ns)

    def injected(self, tokens: int) -> list[Span]:
        """From the arrival to the first token of each such prompt that met other streams."""
        waits = [
            (one.received_ns, self._decoding[one.request][0])
            for one in self._requests.values()
            if one.prompt_tokens >= tokens and one.request in self._decoding
        ]
        decoded = self._decoding.values()
        return [wait for wait in waits if any(first < wait[0] < last for first, last in decoded)]

    def freeze_ns(self, span: Span) -> int:
        """The longest that a request went without a token, of the waits that touch the span."""
        latest_ns: dict[int, int] = {}
        longest_ns = 0
        for step in self._steps:
            for number in step.requests:
                since_ns = latest_ns.get(number, step.end_ns)
                if step.end_ns > span[0] and since_ns < span[1]:
                    longest_ns = max(longest_ns, step.end_ns - since_ns)
                latest_ns[number] = step.end_ns
        return longest_ns

    def prefill_tok_s(self, numbers: Iterable[int]) -> float:
        """The median of the tokens computed, over the time from arrival to the first token."""
        return self._median_speed(numbers, lambda request, first_ns: first_ns - request.received_ns)

    def noise_free_prefill_tok_s(self, numbers: Iterable[int], fixed_wait_ns: float) -> float:
        def wait_ns(request: Request, first_ns: int) -> float:
            return fixed_wait_ns + sum(
                _as_set_ns(step)
                for step in self._steps
                if step.engine == request.engine and request.received_ns < step.end_ns <= first_ns
            )

        return self._median_speed(numbers, wait_ns)

    def _median_speed(
        self, numbers: Iterable[int], wait_ns: Callable[[Request, int], float]
    ) -> float:
        def speed(number: int) -> float:
            if number not in self._decoding:
                return 0  # No engine computed it.
            request = self._requests[number]
            computed = request.prompt_tokens - request.cached_tokens
            return computed / wait_ns(request, self._decoding[number][0]) * 1e9

        return median(map(speed, numbers))
