import pytest
from support import MODELS, PLAIN_ROUTES, free_port, only, refusal, run


@pytest.mark.parametrize(
    ("typed", "prefix"),
    [
        *(
            (typed, "")
            for typed in (
                "{}",
                "http://{}/",
                "http://{}/v1",
                "http://{}/v1/",
                " {}/v1/chat/completions",
            )
        ),
        *(
            (typed, "/prefix")
            for typed in ("http://{}/prefix/v1", "{}/prefix", "{}/prefix/v1/chat/completions")
        ),
    ],
)
def test_every_form_of_url_reaches_the_right_path(fake, typed, prefix):
    server = fake({prefix + path: answer for path, answer in PLAIN_ROUTES.items()})
    assert (
        only(run(typed.format(f"localhost:{server.port}"), requests=1))["completed_requests"] == 1
    )
    assert server.seen[-1][0] == f"{prefix}/v1/chat/completions"


def test_an_ipv6_address(fake):
    try:
        server = fake(PLAIN_ROUTES, host="::1")
    except OSError:
        pytest.skip("this machine has no IPv6")
    assert only(run(f"[::1]:{server.port}", requests=1))["completed_requests"] == 1


def test_no_server_and_a_404_name_what_was_tried(fake):
    port = free_port()
    assert f"Cannot connect to http://127.0.0.1:{port}" in refusal(
        "sweep", f"127.0.0.1:{port}", code=1
    )
    server = fake({"/v1/models": MODELS})
    assert f"{server.url}/wrong/v1/models" in refusal("sweep", f"{server.url}/wrong", code=1)
    assert f"{server.url}/v1/chat/completions" in refusal("sweep", server.url, code=1)
    assert "http://localhost:8000" in refusal("sweep", "ftp://localhost", code=2)
