"""`--wait`."""

import threading
from itertools import chain, repeat

import llmload
import pytest
from llmload.experiments.simulator import simulator
from support import CHAT, MODELS, PLAIN_ROUTES, cli, free_port, only, run

BUSY = (503, {"error": {"message": "Loading model"}})


def at_first(answer, times, then):
    answers = chain(repeat(answer, times), repeat(then))
    return lambda _: next(answers)


@pytest.mark.parametrize(
    "starting",
    [
        lambda: {"/v1/models": at_first(BUSY, 3, MODELS)},
        lambda: {"/v1/models": at_first({"data": []}, 3, MODELS)},
        lambda: {CHAT: at_first(BUSY, 4, PLAIN_ROUTES[CHAT])},
    ],
    ids=["loading", "no model yet", "busy"],
)
def test_it_waits_for_a_server_that_is_loading(fake, starting):
    assert (
        only(run(fake(PLAIN_ROUTES | starting()).url, requests=2, wait=60))["completed_requests"]
        == 2
    )


def test_no_request_goes_to_an_engine_that_lists_its_model_while_it_warms_up(fake):
    server = fake(PLAIN_ROUTES | {"/health": at_first(BUSY, 2, "")})
    run(server.url, requests=1, wait=60)
    assert [path for path, _, _ in server.seen[:6]] == ["/v1/models", "/health"] * 3


def test_a_gateway_is_not_asked_for_the_health_of_all_its_models(fake):
    server = fake(PLAIN_ROUTES | {"/v1/models": {"data": [{"id": "m"}, {"id": "n"}]}})
    run(server.url, requests=1, wait=60, model="m")
    assert "/health" not in [path for path, _, _ in server.seen]


def test_it_waits_for_a_port_that_opens_later():
    port, has_missed, results = free_port(), threading.Event(), []

    def wait_and_run():
        url = f"127.0.0.1:{port}"
        results.append(run(url, requests=1, wait=60, progress=lambda _: has_missed.set()))

    waiting = threading.Thread(target=wait_and_run)
    waiting.start()
    assert has_missed.wait(60)
    with simulator("--port", port):
        waiting.join()
    assert only(results[0])["completed_requests"] == 1


@pytest.mark.parametrize("command", [["sweep"], ["run"], ["search", "--slo", "ttft.p50<1s"]])
def test_a_wait_in_vain_names_the_last_cause(fake, command):
    done = cli(*command, fake({"/v1/models": BUSY}).url, "--wait", "200ms")
    assert done.returncode == 1
    assert "not ready after 0.2 s" in done.stderr
    assert "HTTP 503" in done.stderr


def test_a_wrong_key_is_not_waited_out(fake):
    with pytest.raises(llmload.LlmloadError, match="wants a key"):
        run(fake({"/v1/models": (401, {"error": "no"})}).url, wait="1h")
