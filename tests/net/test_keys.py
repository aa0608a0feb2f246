"""A key goes to its server, and nowhere else."""

from base64 import b64encode

import pytest
from support import CHAT, MODELS, PLAIN_ROUTES, cli, refusal, reply, run, stored_bytes

KEY = "s3cr3t-Key/0123456789"


def test_a_wrong_key_stops_at_once(sim):
    url = sim("--api-key", "right-key")
    assert "--api-key" in refusal("sweep", url, "--api-key", "wrong-key", code=1)


@pytest.mark.parametrize("way", ["flag", "variable", "openai", "header", "query", "password"])
def test_a_key_is_in_every_request_and_in_no_file_or_output(fake, way):
    answers = iter([reply("a")] + [(500, {"error": f"bad \x1b[31m key {KEY}"}), reply("a")] * 9)
    server = fake({"/v1/models": MODELS, CHAT: lambda _: next(answers)})
    url, words, env = {
        "flag": (server.url, ["--api-key", KEY], {}),
        "variable": (server.url, [], {"LLMLOAD_API_KEY": KEY, "OPENAI_API_KEY": "unused"}),
        "openai": (server.url, [], {"OPENAI_API_KEY": KEY}),
        "header": (server.url, ["--header", f"X-Api-Key: {KEY}"], {}),
        "query": (f"{server.url}/v1?key={KEY}", [], {}),
        "password": (server.url.replace("//", f"//me:{KEY.replace('/', '%2F')}@"), [], {}),
    }[way]
    load = ["--requests", 4, "--out", "run", "--launch-command", f"serve {KEY}"]
    done = cli("run", url, *words, *load, env=env)
    assert "bad  [31m key <redacted>" in " ".join(done.stdout.split("\n    "))
    assert "s3cr3t" not in done.stdout + done.stderr
    assert b"s3cr3t" not in stored_bytes("run")
    carried = b64encode(f"me:{KEY}".encode()).decode() if way == "password" else KEY
    for path, headers, _ in server.seen:
        assert carried in f"{path}{headers}"


def test_a_redirect_is_not_followed(fake):
    elsewhere = fake(PLAIN_ROUTES)
    moved = (307, "", ("Location", f"{elsewhere.url}/v1/models"))
    for routes in ({"/v1/models": moved}, {"/v1/models": MODELS, CHAT: moved}):
        assert "redirect" in refusal("sweep", fake(routes).url, "--api-key", KEY, code=1)
    assert elsewhere.seen == []


def test_values_that_only_look_like_keys_are_kept(sim):
    body = {"prompt_cache_key": "bench-1", "stop_token": "<|end|>"}
    meta = {"from": "llama.cpp"}
    headers = {"X-Model": "simulated-model"}
    info = run(sim(), requests=1, extra_body=body, headers=headers, api_key="llama", meta=meta).info
    assert info["settings"]["extra_body"] == body
    assert info["model"]["name"] == "simulated-model"
    assert info["meta"] == meta


def test_a_header_that_frames_the_body_is_refused(sim):
    assert "Content-Length" in refusal("run", sim(), "--header", "Content-Length: 5", code=2)
