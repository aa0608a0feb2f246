from pathlib import Path

import llmload
import pytest
from llmload.base.errors import UsageError
from support import MEASURED, MODELS, cells, cli, codes, column, jsonl, only, requests, run


def embed(url, **settings):
    return llmload.run(url, **{"endpoint": "embeddings", "progress": False} | settings)


def vectors(body):
    return {"data": [{"index": at, "embedding": [0.5]} for at in range(len(body["input"]))]}


@pytest.fixture
def server(fake):
    """It gives no usage."""
    return fake({"/v1/models": MODELS, "/v1/embeddings": vectors})


def batches(server):
    """Without the probes, which all have one text at a server that gives no usage."""
    sent = [body["input"] for _, _, body in server.seen if body]
    return [batch for batch in sent if batch != sent[0]]


@pytest.mark.parametrize("extra_body", [{}, {"encoding_format": "base64"}])
def test_requests_inputs_and_tokens_a_second(sim, extra_body):
    url = sim("--dimensions", 768) + "/v1/embeddings"
    result = llmload.run(
        url, batch_size=5, prompt_tokens=40, requests=30, extra_body=extra_body, progress=False
    )
    cell = only(result)
    assert cell["status"] in MEASURED
    assert cell["request_rate"] == pytest.approx(30 / cell["measured_s"])
    assert cell["input_rate"] == pytest.approx(5 * cell["request_rate"])
    assert cell["total_tok_s"] == cell["prompt_tok_s"] == pytest.approx(40 * cell["input_rate"])
    assert (cell["dimensions"], cell["token_basis"]) == (768, "usage")
    assert cell["latency_p50_ms"] > 0
    assert (cell["ttft_ms"], cell["output_tokens"], cell["itl_ms"]) == (None, None, None)
    assert not codes(cell) - {"client_lag", "imprecise", "unsteady"}
    rows = requests(result)
    assert {(row["inputs"], row["prompt_tokens"], row["output_tokens"]) for row in rows} == {
        (5, 200, 0)
    }
    assert cells(llmload.analyse(result.path)) == cells(result)


@pytest.mark.parametrize("prompt_tokens", [60, "30-90"])
def test_no_two_inputs_are_alike_and_each_has_its_own_length(server, prompt_tokens):
    embed(server.url, batch_size=8, prompt_tokens=prompt_tokens, requests=4)
    sent = batches(server)
    assert len({text for batch in sent for text in batch}) == 32
    assert (len({len(text.split()) // 10 for text in sent[0]}) > 2) == (prompt_tokens != 60)


def test_a_reply_of_many_megabytes(sim):
    result = embed(sim("--dimensions", 8192, pace=0), batch_size=512, prompt_tokens=4, requests=2)
    assert column(requests(result), "dimensions") == [8192, 8192]


def test_a_missing_vector_fails_its_request(sim):
    url = sim("--fault-after", 3, "--fault-every", 2, faults=["lose-vector"])
    cell = only(embed(url, batch_size=4, requests=10))
    assert cell["status"] == "suspect"
    assert cell["errors"] == [{"kind": "vectors", "count": 5}]
    assert cell["input_rate"] == pytest.approx(20 / cell["measured_s"])


@pytest.mark.parametrize("name", ["text", "sentence", "passage"])
def test_a_dataset_goes_in_batches_and_its_last_may_be_short(server, name):
    Path("rows.csv").write_text(f"id,{name}\n" + "".join(f"{n},Row {n}\n" for n in range(5)))
    result = embed(server.url, dataset="rows.csv", batch_size=2, cache="keep")
    assert batches(server) == [["Row 0", "Row 1"], ["Row 2", "Row 3"], ["Row 4"]]
    assert not any("again" in note for note in result.info["notes"])
    # Nothing counted the tokens, so there is no figure for them.
    assert (only(result)["total_tok_s"], only(result)["token_basis"]) == (None, None)
    assert only(result)["input_rate"] == pytest.approx(5 / only(result)["measured_s"])


def test_rows_that_go_round_are_cold(server):
    result = embed(server.url, dataset=jsonl("Same"), batch_size=3, requests=2)
    assert len({text for batch in batches(server) for text in batch}) == 6
    assert any("sent again" in note for note in result.info["notes"])


def test_a_batch_file_s_requests_go_as_they_are(server):
    rows = [{"url": "/v1/embeddings", "body": {"model": "other", "input": ["a", "b"]}}]
    result = embed(server.url, dataset=jsonl(*rows), cache="keep")
    assert batches(server) == [["a", "b"]]
    assert column(requests(result), "inputs") == [2]
    with pytest.raises(UsageError, match="--batch-size does not go with"):
        embed(server.url, dataset=jsonl(*rows), batch_size=2)


def test_sizes_that_nothing_counted_are_suspect(server):
    assert "estimated_tokens" in only(embed(server.url, requests=2))["suspect_for"]


def test_a_search_by_latency_is_not_bounded_by_the_kv_cache(sim):
    url = sim("--kv-tokens", 512)
    load = {"prompt_tokens": 100, "batch_size": 4, "duration": 0.2, "max": 4, "progress": False}
    result = llmload.search(url, endpoint="embeddings", slo="latency.p50<1m", **load)
    assert result.info["search"]["best"] == 4
    with pytest.raises(UsageError, match="has no ttft"):
        llmload.analyse(result.path, slo="ttft.p50<1s")


def test_the_report_speaks_of_inputs_and_a_slower_server_is_worse(sim):
    load = ["--endpoint", "embeddings", "--rate", "20,30", "--requests", 12, "--batch-size", 2]
    report = cli("run", sim(), *load, "--out", "quick").stdout
    assert "of 1,024 numbers" in report
    assert not any(word in report for word in ("TTFT", "Output", "Finish"))
    cli("run", sim(faults=["slow=300"]), *load, "--out", "slow")
    changes = llmload.compare("quick", "slow").changes.to_pylist()
    assert all(metric.startswith("latency") for metric in column(changes, "ttft_metric"))
    assert all(change["ttft_b"] > 300 for change in changes)
    compared = cli("compare", "quick", "slow").stdout
    assert "Latency in" in compared
    assert "TTFT" not in compared


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"max_tokens": 5}, "--max-tokens is not for embeddings"),
        ({"turns": 2}, "--turns is not for embeddings"),
        ({"workload": "rag"}, "--workload is not for embeddings"),
        ({"inject": "1k"}, "--inject is not for embeddings"),
        ({"images": 1}, "--images needs --endpoint chat"),
        ({"slo": "ttft.p99<1s"}, "has no ttft"),
        ({"batch_size": 0}, "batch.size"),
        ({"prompt_tokens": 600}, "limit is 512"),
        ({"prompt_tokens": 500, "batch_size": 60_000}, "Lower --batch-size"),
        ({"endpoint": "chat", "batch_size": 2}, "needs --endpoint embeddings"),
    ],
)
def test_what_makes_no_sense_is_refused(server, settings, complaint):
    with pytest.raises(UsageError, match=complaint):
        embed(server.url, context_limit=512, **settings)
    assert not any(body for _, _, body in server.seen)


def test_a_sweep_is_sent_to_run():
    with pytest.raises(UsageError, match="llmload run"):
        llmload.sweep("127.0.0.1:9/v1/embeddings")


def test_a_row_s_list_of_inputs_is_one_batch(server):
    result = embed(server.url, dataset=jsonl({"input": ["a", "b", "c"]}), cache="keep")
    assert batches(server) == [["a", "b", "c"]]
    assert "in its own batches" in cli("report", result.path).stdout


def test_a_route_of_another_api_stops_the_command_at_its_probe(fake):
    server = fake({"/v1/models": MODELS, "/v1/embeddings": lambda _: {"embeddings": [[0.5]]}})
    with pytest.raises(llmload.LlmloadError, match="speaks OpenAI's API"):
        embed(server.url, requests=1)


def test_embeddings_are_not_compared_with_generation(sim):
    url = sim()
    runs = [run(url, requests=1), embed(f"{url}/v1/embeddings", endpoint=None, requests=1)]
    with pytest.raises(UsageError, match="runs of one kind"):
        llmload.compare(*runs)


def test_a_mix_whose_vectors_differ_in_length_has_a_report(fake):
    def own_vectors(body):
        return {"data": [{"embedding": [0.5] * len(body["model"])}]}

    server = fake({"/v1/models": MODELS, "/v1/embeddings": own_vectors})
    result = embed(server.url, mix=["m", "mm"], requests=4)
    assert only(result)["dimensions"] is None
    assert "one for each input\n" in cli("report", result.path).stdout
