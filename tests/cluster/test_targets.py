"""`--target`: one load over several servers."""

import json
from collections import Counter, defaultdict
from pathlib import Path

import llmload
import pytest
from llmload.model.server import Deployment
from llmload.reports.formats import render
from support import (
    CHAT,
    MODELS,
    PLAIN_ROUTES,
    cells,
    cli,
    codes,
    column,
    discovered,
    free_port,
    message,
    only,
    refusal,
    reply,
    requests,
    run,
    stored_bytes,
    sweep,
)
from support import observations as made
from support.observations import said, valid, verdict

THREE = Deployment(replicas=3, targets=("a", "b", "c"))


def test_each_server_has_its_figures_and_the_whole_is_their_sum(sim):
    fast, slow = sim("--kv-tokens", 65536), sim("--kv-tokens", 32768, pace=20)
    result = run(fast, target=slow, concurrency=4, duration=1, max_tokens=20)
    cell = only(result)
    assert column(cell["targets"], "target") == result.info["targets"] == [fast, slow]
    assert sum(column(cell["targets"], "total_tok_s")) == pytest.approx(cell["total_tok_s"])
    assert sum(column(cell["targets"], "requests")) == cell["completed_requests"]
    assert result.info["capacity"]["tokens"] == 65536 + 32768
    assert cell["server_tokens"] == cell["output_tokens"]
    assert "slow_target" in codes(cell)
    assert "replicas" not in codes(cell)
    # The slow one gathers no more streams than its half.
    assert len({(row["stream"], row["target"]) for row in requests(result)}) == 4
    assert f"{slow} is slower than its peers" in " ".join(render(result, "text").split())
    assert llmload.analyse(result.path).cells == result.cells


@pytest.mark.parametrize(
    "load",
    [{"concurrency": 1}, {"concurrency": 4}, {"rate": 200}, {"rate": 200, "max_in_flight": 2}],
)
def test_a_conversation_stays_with_one_server_and_every_server_gets_some(fake, load):
    urls = [fake(PLAIN_ROUTES, keeps_alive=True).url for _ in range(3)]
    rows = requests(run(None, target=urls, turns=3, requests=45, **load))
    targets = defaultdict(set)
    for row in rows:
        targets[row["conversation"]].add(row["target"])
    assert max(map(len, targets.values())) == 1
    assert set(column(rows, "target")) == set(urls)


def test_a_record_names_the_server_that_got_it_at_its_own_path_and_with_its_own_key(fake):
    first = fake(PLAIN_ROUTES)
    echo = (500, {"error": {"message": "bad key second-secret-key"}})
    second = fake({"/x/v1/models": MODELS, f"/x{CHAT}": echo})
    targets = [first.url, f"{second.url}/x?key=second-secret-key"]
    result = run(None, target=targets, rate=500, requests=20, api_key="shared-secret-key")
    outcomes = Counter((row["target"], row["outcome"]) for row in requests(result))
    assert outcomes == {(first.url, "completed"): 10, (f"{second.url}/x", "error"): 10}
    assert column(only(result)["targets"], "failed_requests") == [0, 10]
    assert all(path.endswith("key=second-secret-key") for path, _, _ in second.seen)
    assert not any("key=" in path for path, _, _ in first.seen)
    assert {headers["authorization"] for _, headers, _ in second.seen} == {
        "Bearer shared-secret-key"
    }
    assert b"secret-key" not in stored_bytes(result.path)


def test_without_a_target_records_and_cells_name_none(sim):
    result = run(sim(), requests=2)
    assert only(result)["targets"] is only(result)["machines"] is None
    assert {(row["target"], row["machine"]) for row in requests(result)} == {(None, None)}


@pytest.mark.parametrize("prompts", ["distinct", "shared"])
def test_a_sweep_warms_each_prompt_where_its_stream_goes(sim, prompts):
    urls = [sim("--max-seqs", 3), sim("--max-seqs", 3), sim("--max-seqs", 3)]
    result = sweep(None, target=urls, concurrency=6, prompts=prompts, max_tokens=40)
    decoded = [row for row in requests(result) if row["cell_id"] == "decode-512-6"]
    firsts = [row for row in decoded if row["conversation"] < 6]
    assert Counter(column(firsts, "target")) == dict.fromkeys(urls, 2)
    assert min(column(firsts, "cached_tokens")) > 400
    cell = only(result, "decode")
    assert sum(column(cell["targets"], "total_tok_s")) == pytest.approx(cell["total_tok_s"])


def test_a_cell_that_fits_only_the_servers_together_is_run(sim):
    urls = [sim("--kv-tokens", 2048), sim("--kv-tokens", 2048)]
    result = sweep(None, target=urls, concurrency="6,8", max_tokens=64, duration=0.3)
    assert [cell["status"] == "over_capacity" for cell in cells(result, "decode")] == [False, True]


@pytest.mark.parametrize("has_url", [False, True])
def test_a_resumed_sweep_has_the_same_servers(sim, has_url):
    first, second = sim(), sim()
    named = {"url": first, "target": [second]} if has_url else {"target": [first, second]}
    sweep(**{"url": None} | named, duration=0.2, out="run")
    for again in ({}, named):
        resumed = llmload.sweep(**again, out="run", resume=True, progress=False)
        assert resumed.info["targets"] == [first, second]
    with pytest.raises(llmload.LlmloadError, match="KV capacity was"):
        llmload.sweep(target=[second, sim()] + [first] * (not has_url), out="run", resume=True)


def test_replicas_behind_one_of_the_servers_are_seen(sim):
    server = discovered(sim(), target=sim("--replicas", 2))
    assert (server.deployment.replicas, server.capacity.tokens) == (3, None)
    assert server.deployment.has_several_caches
    assert not discovered(sim(), target=sim()).deployment.has_several_caches


def test_a_server_that_counts_only_at_the_end_sets_how_all_are_read(sim):
    result = sweep(sim(), target=sim("--habit", "final-usage"), duration=0.3)
    log = json.loads((result.path / "observations" / "decode-512-2.json").read_text())
    assert log["conditions"]["calibration"]["tokens_per_chunk"] == pytest.approx(1)


def test_a_server_that_dies_fails_the_cell_and_is_named(sim, fake):
    def die(body):
        if len(doomed.bodies) > 3:
            doomed.socket.close()
        return reply("a")

    doomed = fake({"/v1/models": {"data": [{"id": "simulated-model"}]}, CHAT: die})
    with pytest.raises(llmload.LlmloadError, match=f"stopped answering.*:{doomed.port}"):
        run(sim(), target=doomed.url, concurrency=2, duration=600, max_tokens=200, out="run")
    assert only(llmload.load("run"))["status"] == "failed"


def test_one_server_that_buffers_is_not_lost_among_the_others(sim):
    urls = [sim(pace=10), sim(pace=10), sim("--habit", "buffer=25", pace=10)]
    cell = only(run(urls[0], target=urls[1:], concurrency=3, requests=6, max_tokens=100))
    assert f"of tokens from {urls[2]} came in bursts" in message(cell, "buffered")
    assert cell["status"] == "suspect"


def test_a_trace_says_that_its_rows_are_dealt_whatever_their_prefixes(sim):
    row = {"timestamp": 0, "input_length": 600, "output_length": 2, "hash_ids": [1, 2]}
    Path("trace.jsonl").write_text(f"{json.dumps(row)}\n" * 2)
    result = llmload.run(target=[sim(), sim()], trace="trace.jsonl", progress=False)
    assert any("go to the servers in turn" in note for note in result.info["notes"])


def test_the_demo_takes_no_other_server():
    assert "Leave out --target" in refusal("sweep", "--demo", "--target", "127.0.0.1:1", code=2)


def test_an_injection_goes_where_it_has_streams_to_disturb(sim):
    urls = [sim("--prefill-tok-s", 20_000, pace=None) for _ in range(2)]
    for streams in (1, 2):
        load = {"concurrency": streams, "duration": 0.2, "slo": "freeze.p50<300ms"}
        cell = only(llmload.run(target=urls, inject=8192, progress=False, **load))
        assert cell["objectives"][0]["value_ms"] > 400


def test_slips_are_told_before_any_load(sim, fake):
    server, other = fake(PLAIN_ROUTES), sim("--model", "other")
    by_name = server.url.replace("127.0.0.1", "localhost")
    closed = f"127.0.0.1:{free_port()}"
    for flags, code, words in [
        ([by_name], 2, "are one server"),
        ([other], 2, "serves other, and the first server m"),
        ([closed], 1, f"Cannot connect to http://{closed}"),
        (["a:1,b:2"], 2, "repeat the flag"),
        ([other, "--machines", 2], 2, "--machines needs --ray"),
        ([other, "--ray", "local"], 2, "give a cluster that is running"),
    ]:
        assert words in refusal("run", server.url, "--target", *flags, code=code)
    assert not server.bodies


def test_only_ray_imports_ray(sim):
    flags = ("--target", sim(), "--requests", 1, "--max-tokens", 2)
    imported = cli("run", *flags, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "llmload.measure.prepared" in imported
    assert "cluster." not in imported
    assert " ray" not in imported


def at(target, **more):
    return made.replies(range(0, 10_000, 250), target=target, **more)


@pytest.mark.parametrize(
    ("third", "words"),
    [
        ({}, None),
        ({"gap_ms": lambda sent: 22}, None),
        # The other two are the rule, and one fast server makes neither of them slow.
        ({"gap_ms": lambda sent: 10}, None),
        ({"gap_ms": lambda sent: 30}, "time between tokens is 30.0 ms, and theirs 20.0 ms"),
        ({"ttft_ms": lambda sent: 28}, None),
        ({"ttft_ms": lambda sent: 200}, "TTFT is 200 ms, and theirs 20.0 ms"),
        # Its median is higher by the luck of its prompts.
        ({"ttft_ms": lambda sent: 200 if sent % 5000 < 2750 else 10}, None),
    ],
)
def test_one_server_is_slower_than_its_peers_only_if_clearly_so(third, words):
    cell = made.open_loop([*at("a"), *at("b"), *at("c", **third)], rate=12, deployment=THREE)
    if words:
        assert cell.status == "valid"
        assert said(cell, "slow_target").startswith(
            f"c is slower than its peers: its median {words}"
        )
    else:
        assert "slow_target" not in cell.codes


def test_a_server_with_more_streams_than_its_peers_is_not_called_slow():
    two = Deployment(replicas=2, targets=("a", "b"))
    busier = made.steady([0, 2], step_ms=40, target="a")
    assert (
        verdict(made.decode([*busier, *made.steady([1], target="b")], 3, deployment=two)) == valid()
    )
    even = made.decode([*busier, *made.steady([1, 3], target="b")], 4, deployment=two)
    assert verdict(even) == valid("slow_target")
    assert [one.total_tok_s for one in even.targets] == pytest.approx([50, 100], rel=0.01)
