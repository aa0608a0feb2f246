"""`--ray`, with real workers on threads. `test_ray.py` has a real cluster."""

import json
import shutil
import threading
import time
from collections import Counter, defaultdict
from itertools import count, islice
from pathlib import Path

import llmload
import pytest
from llmload.measure.cluster import fleet, outbox, task, watch
from llmload.measure.cluster.machines import Machine
from llmload.model.share import Share
from PIL import Image
from support import (
    CHAT,
    PLAIN_ROUTES,
    agent_traces,
    cells,
    codes,
    column,
    discovered,
    jsonl,
    message,
    only,
    reply,
    requests,
    run,
    search,
    sweep,
    wait_for,
)

ON_RAY = {"ray": "auto", "machines": 2}


@pytest.mark.parametrize(("machines", "period"), [(1, 1), (2, 2), (2, 3), (3, 8)])
def test_a_share_counts_and_numbers_what_it_has(machines, period):
    shares = [Share(machine, machines, period) for machine in range(machines)]
    assert all(sum(share.has(number) for share in shares) == 1 for number in range(40))
    for share in shares:
        own = list(islice(filter(share.has, count()), 10))
        assert [share.number(place) for place in range(10)] == own
        assert [share.count_below(number) for number in own] == list(range(10))


def dataset():
    return jsonl(*({"prompt": f"question {number}"} for number in range(17)))


def illustrated():
    Path("far").mkdir(exist_ok=True)
    names = ["a.png", str(Path("far/b.png").absolute()), "../far/c.png"]
    Path("rows").mkdir(exist_ok=True)
    for shade, name in enumerate(names):
        Image.new("L", (8, 8), shade).save(Path("rows") / name)
    return jsonl(*({"prompt": "look", "image": name} for name in names), name="rows/.rows.jsonl")


def trace():
    sizes = [{"input_length": 600 + 9 * at, "output_length": 2 + at % 3} for at in range(20)]
    rows = ({"timestamp": 7 * at, "hash_ids": [at % 3, at], **one} for at, one in enumerate(sizes))
    return jsonl(*rows, name="trace.jsonl")


def agents():
    for number in range(5):
        agent_traces.write(f"agents/{number}.json", agent_traces.growing(2, first=3 + number))
    return "agents"


def corpus():
    Path("corpus.txt").write_text(" ".join(f"word{number}" for number in range(900)))
    return "corpus.txt"


def tokenizer():
    model = {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"}
    by_words = {"version": "1.0", "model": model, "pre_tokenizer": {"type": "WhitespaceSplit"}}
    Path("tokenizer.json").write_text(json.dumps(by_words))
    return "tokenizer.json"


VARIED = {"prompt_tokens": "uniform:50:90", "max_tokens": "uniform:2:9"}
LOADS = {
    "alike": {"concurrency": 5, "requests": 23, "prefix_tokens": 40, "prefix_groups": 2},
    "varied": {"concurrency": 4, "requests": 23, **VARIED},
    "fewer requests than machines": {"concurrency": 4, "requests": 2},
    "open": {"rate": 300, "requests": 31, **VARIED},
    "open, after a warm-up": {"rate": 300, "requests": 31, "warmup": 0.05},
    "open and timed": {"rate": 200, "duration": 0.2},
    "mix": {"concurrency": 3, "requests": 20, "mix": ["m=2", "n=1"]},
    "images": {"concurrency": 3, "requests": 7, "images": 1, "image_size": 32},
    "dataset": {"concurrency": 4, "dataset": dataset, "cache": "keep", "max_tokens": "uniform:2:9"},
    "a dataset's images": {"concurrency": 3, "dataset": illustrated, "cache": "keep"},
    "trace": {"trace": trace, "trace_unit": "ms", "requests": 13},
    "agents": {"trace": agents, "concurrency": 3, "max_tokens": "uniform:1:4"},
    "corpus": {"concurrency": 3, "requests": 7, "corpus": corpus, "tokenizer": tokenizer},
}


@pytest.mark.parametrize("load", LOADS.values(), ids=LOADS)
def test_one_seed_gives_the_same_requests_on_any_number_of_machines(fake, nodes, monkeypatch, load):
    # All but the tag that keeps each run out of the last one's cache.
    monkeypatch.setattr("llmload.workloads.prompts.writer.os", SameNonce)
    settings = {name: value() if callable(value) else value for name, value in load.items()}

    def sent(**where):
        server = fake(PLAIN_ROUTES)
        result = run(server.url, **settings, **where)
        rows = sorted(requests(result), key=lambda row: (row["conversation"], row["turn"]))
        assert len(set(column(rows, "request_id"))) == len(rows) > 1
        is_open = "concurrency" not in load
        start_ns = only(result)["window_start_ns"]
        schedule = [(row["conversation"], is_open and row["due_ns"] - start_ns) for row in rows]
        return Counter(map(json.dumps, server.bodies)), schedule, result.info["notes"], rows

    *alone, _ = sent()
    *on_three, rows = sent(ray="auto", machines=3)
    assert on_three == alone
    assert set(column(rows, "machine")) == set(range(min(3, load.get("requests", 3))))


class SameNonce:
    urandom = staticmethod(bytes)


def test_users_stay_on_one_machine_and_with_the_server_that_holds_their_history(sim, nodes):
    users = {"concurrency": 6, "turns": 4, "think_time": "0.05", "prompt_tokens": 300}
    result = run(None, target=[sim(), sim()], duration=1, **users, **ON_RAY)
    rows = requests(result)
    places = defaultdict(set)
    for row in rows:
        places[row["stream"]].add((row["machine"], row["target"]))
    assert [len(places[stream]) for stream in range(6)] == [1] * 6
    assert min(row["cached_tokens"] for row in rows if row["turn"] > 1) > 250
    assert only(result)["warming_requests"] >= 4
    assert llmload.analyse(result.path).cells == result.cells


def test_a_sweep_s_streams_find_the_prompts_that_one_machine_warmed(sim, nodes):
    result = sweep(sim(), concurrency="1,5", max_tokens=60, **ON_RAY)
    rows = requests(result)
    assert len(set(column(rows, "request_id"))) == len(rows)
    firsts = [row for row in rows if row["cell_id"] == "decode-512-5" and row["conversation"] < 5]
    assert sorted((row["stream"], row["machine"]) for row in firsts) == list(
        enumerate([0, 1, 0, 1, 0])
    )
    assert min(column(firsts, "cached_tokens")) > 400
    assert [len(cell["machines"]) for cell in cells(result)] == [1, 1, 2]


def test_an_injection_comes_from_one_of_the_machines(sim, nodes):
    result = llmload.run(sim(), inject=2048, concurrency=3, duration=0.2, progress=False, **ON_RAY)
    assert only(result)["injections"] == 3
    intruders = [row for row in requests(result) if row["prompt_tokens"] == 2048]
    assert [(row["stream"], row["machine"]) for row in intruders] == [(3, 0)] * 3


def test_machines_stop_together_once_a_step_of_a_search_has_its_requests(fake, nodes):
    def unhurried(body):
        time.sleep(0.01)
        return reply("a", "b")

    url = fake(PLAIN_ROUTES | {CHAT: unhurried}).url
    result = search(url, slo="ttft.p50<9s", start=3, max=3, requests=90, duration=0.01, **ON_RAY)
    assert result.info["search"]["best"] == 3
    assert only(result)["completed_requests"] >= 90
    assert [node.calls["waive_min_requests"] for node in nodes] == [1, 1]


def test_old_counts_do_not_make_waiting_requests_overdue(sim, nodes):
    url = sim("--first-token-ms", 100)
    result = search(url, slo="ttft.max<700ms", start=8, max=8, duration=7, max_tokens=4, **ON_RAY)
    for cell in cells(result):
        assert not cell["ended_early"] or cell["ttft_max_ms"] > 600


def test_records_wait_on_their_machines_while_many_are_still_to_be_stored(sim, nodes, monkeypatch):
    monkeypatch.setattr(watch, "_MOST_WAITING_BYTES", 1)
    assert only(run(sim(), concurrency=4, requests=60, **ON_RAY))["completed_requests"] == 60


def test_the_calls_do_not_grow_with_the_requests(sim, nodes):
    began = time.monotonic()
    result = run(sim(pace=0), concurrency=8, requests=6000, max_tokens=4, **ON_RAY)
    assert only(result)["completed_requests"] == 6000
    assert nodes[0].calls.total() < 120 + 5 * (time.monotonic() - began)


def test_a_bad_row_is_named_as_the_user_knows_it_and_no_copy_is_left(fake, nodes, monkeypatch):
    monkeypatch.setattr("llmload.workloads.sources.base.CHECK_S", 0)
    monkeypatch.setattr("tempfile.tempdir", str(Path.cwd()))
    rows = jsonl(*[{"prompt": "a"}] * 1003, {"other": 1}, name="mine.jsonl")
    with pytest.raises(llmload.LlmloadError, match=r"dataset (\./)?mine.jsonl, line 1,?004"):
        run(
            fake(PLAIN_ROUTES, keeps_alive=True).url,
            dataset=rows,
            concurrency=2,
            out="run",
            **ON_RAY,
        )
    assert only(llmload.load("run"))["status"] == "failed"
    assert sorted(path.name for path in Path().iterdir()) == ["mine.jsonl", "run"]


def once_requests_have_ended(action, place="load"):
    """A listener."""

    def listen(event):
        if event.kind == "tick" and event.place.cell_id.startswith(place) and event.tokens > 400:
            action()

    return listen


@pytest.mark.parametrize("fault", ["dies", "hangs"])
def test_a_lost_machine_fails_its_cell_at_once_and_its_records_are_kept(
    sim, nodes, monkeypatch, fault
):
    monkeypatch.setattr(watch, "PATIENCE_S", 2)

    def strike():
        if any(Path("run/requests").glob("*.part*")) and ended_on_both():
            nodes[1].is_dead = fault == "dies"
            if fault == "hangs":
                nodes[1].is_awake.clear()

    def ended_on_both():
        return len(set(llmload.load("run").requests["machine"].to_pylist())) == 2

    load = {"concurrency": 4, "duration": 170, "progress": once_requests_have_ended(strike)}
    with pytest.raises(llmload.LlmloadError, match=r"machine 1 \(node-1\) (died|gave no answer)"):
        run(sim(), out="run", **load, **ON_RAY)
    cell = only(llmload.load("run"))
    assert cell["status"] == "failed"
    assert "node-1" in message(cell, "machine_lost")
    # Its open requests have no records, which is not the server's doing.
    assert not codes(cell) & {"count_mismatch", "foreign_load"}
    assert ended_on_both()


def test_a_sweep_resumes_after_a_loss_on_other_machines_or_on_none(sim, nodes):
    url = sim()
    die = once_requests_have_ended(lambda: setattr(nodes[1], "is_dead", True), "decode-512-8")
    with pytest.raises(llmload.LlmloadError, match="--resume"):
        sweep(url, concurrency="1,8,9", out="run", progress=die, **ON_RAY)
    lost = cells(llmload.load("run"), "decode")
    assert (len(lost), lost[1]["status"], codes(lost[1])) == (2, "failed", {"machine_lost"})

    for where, machines in (({"machines": 3}, 3), ({"ray": "none"}, 0)):
        shutil.copytree("run", f"run-{machines}")
        again = llmload.sweep(out=f"run-{machines}", resume=True, progress=False, **where)
        assert [len(cell["machines"] or []) for cell in cells(again, "decode")] == [
            1,
            machines,
            machines,
        ]
        assert len(set(again.requests["request_id"].to_pylist())) == again.requests.num_rows


def test_a_machine_that_is_lost_between_cells_fails_the_next(sim, nodes):
    def die(event):
        if event.kind == "cell":
            nodes[1].is_dead = True

    with pytest.raises(llmload.LlmloadError, match="died"):
        run(sim(), concurrency="2,4", requests=4, out="run", progress=die, **ON_RAY)
    assert codes(cells(llmload.load("run"))[1]) == {"machine_lost"}


def test_a_machine_that_hangs_before_the_first_cell_fails_it_within_seconds(sim, nodes):
    def hang(event):
        if "Sending from 2 machines" in getattr(event, "text", ""):
            nodes[1].is_awake.clear()

    with pytest.raises(llmload.LlmloadError, match="gave no answer for 5 s"):
        run(sim(), requests=4, out="run", progress=hang, **ON_RAY)
    assert codes(only(llmload.load("run"))) == {"machine_lost"}


def test_a_worker_that_hears_nothing_ends_its_load(sim, nodes, monkeypatch):
    monkeypatch.setattr(task, "LEASE_S", 2)
    ask_all = watch.Watch._ask_all
    is_cut_off = threading.Event()

    def ask_unless_cut_off(self):
        if is_cut_off.is_set():
            wait_for(lambda: all(node.worker._task.drive.has_ended for node in nodes))
        ask_all(self)

    monkeypatch.setattr(watch.Watch, "_ask_all", ask_unless_cut_off)
    cut_off = once_requests_have_ended(is_cut_off.set)
    with pytest.raises(llmload.LlmloadError, match="heard nothing from the user's machine"):
        run(sim(), concurrency=4, duration=170, out="run", progress=cut_off, **ON_RAY)
    assert only(llmload.load("run"))["status"] == "failed"


def test_ctrl_c_ends_every_machine_s_load_and_keeps_its_records(sim, nodes):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(
            sim(),
            concurrency=4,
            duration=170,
            out="run",
            progress=once_requests_have_ended(interrupt),
            **ON_RAY,
        )
    stored = llmload.load("run")
    assert only(stored)["status"] == "interrupted"
    started = sum(node.worker._task.drive.meter.started for node in nodes)
    assert stored.requests.num_rows == started


def test_a_fast_load_is_thinned_and_says_so(sim, nodes, monkeypatch):
    monkeypatch.setattr(outbox, "WHOLE_AT_FIRST", 128)
    load = {"concurrency": 100, "duration": 2, "max_tokens": 64}
    result = run(sim(), thin_above=100, **load, **ON_RAY)
    rows, cell = requests(result), only(result)
    assert "thinned" in codes(cell)
    assert len(rows) == cell["completed_requests"]
    assert {sum(row["chunk_tokens"]) for row in rows} == {64}
    assert min(len(row["chunk_ns"]) for row in rows) < 16
    assert llmload.analyse(result.path, out="again").cells == result.cells


def test_too_many_streams_for_the_machines_are_refused_before_any_request(fake, nodes):
    server = fake(PLAIN_ROUTES)
    with pytest.raises(llmload.LlmloadError, match="do not fit on 2 machines"):
        run(server.url, concurrency=200_001, **ON_RAY)
    with pytest.raises(llmload.LlmloadError, match="several with --ray"):
        run(server.url, concurrency=100_001)
    assert not server.bodies


def test_localhost_is_refused_where_a_machine_is_another_host(fake):
    server = discovered(fake(PLAIN_ROUTES).url)
    fleet._refuse_local_addresses(server, elsewhere=[])
    with pytest.raises(llmload.LlmloadError, match=r"another address on machine 1 \(far\)"):
        fleet._refuse_local_addresses(server, [Machine(1, "far", ask=None)])
