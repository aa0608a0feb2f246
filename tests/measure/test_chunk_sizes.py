"""What the probes show of a server that counts only whole replies, on made-up times."""

import numpy as np
import pytest
from llmload.measure.chunk_sizes import with_chunk_sizes
from llmload.measure.probe import Probe
from llmload.model.observation import Calibration

TOKEN_MS = 20


def probe(tokens, hidden=0, size=1, first_size=None, wait_ms=30):
    """Its count is spread over its chunks by their text, as the core does."""
    hidden = min(hidden, tokens)
    made = np.array([*range(hidden + (first_size or size), tokens, size), tokens])
    spread = np.round((made - hidden) * tokens / (tokens - hidden)) if hidden < tokens else made
    chunk_ns = ((wait_ms + TOKEN_MS * made) * 10**6).tolist()
    return Probe(
        outcome="completed",
        error=None,
        error_kind=None,
        prompt_tokens=10,
        counted_by="total",
        start_ns=0,
        end_ns=chunk_ns[-1],
        chunk_ns=chunk_ns,
        chunk_tokens=np.diff(spread, prepend=0).astype(int).tolist(),
        output_tokens=tokens,
        hidden_tokens=None,
        text_bytes=5 * (tokens - hidden),
    )


@pytest.mark.parametrize("size", [1, 2, 3, 10])
@pytest.mark.parametrize("hidden", [0, 6, 15, 60, 150])
def test_hidden_tokens_are_found_whatever_the_size_of_a_chunk(hidden, size):
    found = with_chunk_sizes(Calibration(), probe(9, hidden, size), probe(256, hidden, size))
    assert found.hidden_tokens == pytest.approx(hidden, abs=1 if hidden else 0)
    assert found.tokens_per_chunk == pytest.approx(size, rel=0.05)
    assert found.token_s == pytest.approx(TOKEN_MS / 1e3, rel=0.05)


def test_reasoning_that_takes_a_share_of_any_reply_is_found():
    found = with_chunk_sizes(Calibration(), probe(9, 4, size=3), probe(256, 128, size=3))
    assert found.hidden_tokens == pytest.approx(128, abs=1)


@pytest.mark.parametrize(
    "long",
    [probe(256, first_size=30), probe(256, size=3, wait_ms=600)],
    ids=["a large first chunk", "a slow start"],
)
def test_a_wait_that_has_another_cause_hides_nothing(long):
    assert with_chunk_sizes(Calibration(), probe(9), long).hidden_tokens == 0
