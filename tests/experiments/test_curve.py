"""Faults of the simulator in loads of whole requests, whose evidence no delay can remove."""

from support import codes, column, only, requests, run


def test_a_loop_under_speculation_is_suspect(sim):
    cell = only(run(sim("--tokens-per-step", 4, faults=["looping"]), requests=1, max_tokens=400))
    assert cell["status"] == "suspect"
    assert "looping_output" in codes(cell)


def test_evictions_are_counted(sim):
    # The two prompts fit the cache, and their replies do not.
    sizes = {"prompt_tokens": 256, "max_tokens": 300, "kv_tokens": "1m"}
    cell = only(run(sim("--kv-tokens", 600), concurrency=2, requests=2, **sizes))
    assert cell["status"] == "suspect"
    assert "preempted" in codes(cell)


def test_tokens_that_a_buffer_holds_back_are_all_kept(sim):
    result = run(sim(faults=["buffer=40"]), requests=1, max_tokens=120)
    assert column(requests(result), "chunk_tokens") == [[1] * 120]
    assert only(result)["merged_chunks"] > 100


def test_our_count_of_whole_requests_is_the_server_s(sim):
    cell = only(run(sim(), concurrency=2, requests=4))
    assert cell["server_tokens"] == cell["client_tokens"] == 40
