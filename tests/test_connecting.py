"""URLs, TLS, proxies, open files and secrets."""

import json
import resource
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import trustme
from llmload import LlmloadError
from llmload.server.process import ServerProcess, shareable
from support import (
    MODELS,
    PLAIN_ROUTES,
    accepts,
    cli,
    codes,
    faults_in,
    free_port,
    only,
    refusal,
    reply,
    requests,
    run,
    sweep,
    tool,
    wait_for,
)

KEY = "s3cr3t-Key/0123456789"


@pytest.mark.parametrize(
    ("typed", "prefix"),
    [
        *((typed, "") for typed in ("{}", "http://{}/", "http://{}/v1", "http://{}/v1/", " {}/v1/chat/completions")),
        *((typed, "/prefix") for typed in ("http://{}/prefix/v1", "{}/prefix", "{}/prefix/v1/chat/completions")),
    ],
)
def test_every_form_of_url_reaches_the_right_path(fake, typed, prefix):
    server = fake({prefix + path: answer for path, answer in PLAIN_ROUTES.items()})
    assert only(run(typed.format(f"localhost:{server.port}"), requests=1))["completed_requests"] == 1
    assert server.seen[-1][0] == f"{prefix}/v1/chat/completions"


def test_an_ipv6_address(fake):
    try:
        server = fake(PLAIN_ROUTES, host="::1")
    except OSError:
        pytest.skip("this machine has no IPv6")
    assert only(run(f"[::1]:{server.port}", requests=1))["completed_requests"] == 1


def test_no_server_and_a_404_name_what_was_tried(fake):
    port = free_port()
    assert f"Cannot connect to http://127.0.0.1:{port}" in refusal("sweep", f"127.0.0.1:{port}", code=1)
    server = fake({"/v1/models": MODELS})
    assert f"{server.url}/wrong/v1/models" in refusal("sweep", f"{server.url}/wrong", code=1)
    assert f"{server.url}/v1/chat/completions" in refusal("sweep", server.url, code=1)
    assert "http://localhost:8000" in refusal("sweep", "ftp://localhost", code=2)


def open_files(soft, hard):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_a_soft_file_limit_is_raised_and_no_pool_caps_the_streams(sim):
    words = ["run", sim("--send-log", "sent", "--first-token-ms", 4000), "--concurrency", 1500, "--requests", 1500]
    assert "ulimit -n 1564" in refusal(*words, code=2, preexec_fn=open_files(1000, 1000))
    assert cli(*words, "--prompt-tokens", 64, "--max-tokens", 2, preexec_fn=open_files(1000, 2000)).returncode == 0
    wait_for(lambda: Path("sent").read_text().count("\n") == 1501)
    logged = [json.loads(line) for line in Path("sent").read_text().splitlines()[1:]]
    assert max(entry["received_ns"] for entry in logged) < min(entry["sent_ns"][0] for entry in logged)


def test_several_threads_lose_nothing(sim):
    result = run(sim(), concurrency=64, requests=500, workers=3)
    assert [(row["request_id"], row["output_tokens"]) for row in requests(result)] == [(n, 10) for n in range(500)]
    assert only(result)["client_workers"] == 3


@contextmanager
def nginx(upstream, directives, *, tls=False):
    port, folder = free_port(), Path.cwd()
    listen = f"ssl; ssl_certificate {folder}/cert.pem; ssl_certificate_key {folder}/key.pem" if tls else ""
    temporary = " ".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    Path("nginx.conf").write_text(
        f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {temporary} "
        f"server {{ listen 127.0.0.1:{port} {listen}; "
        f"location / {{ proxy_pass {upstream}; proxy_http_version 1.1; {directives} }} }} }}"
    )
    with subprocess.Popen([tool("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            wait_for(lambda: accepts(port))
            yield f"{'https' if tls else 'http'}://localhost:{port}"
        finally:
            process.kill()


@pytest.fixture
def self_signed():
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    files = ["-keyout", "key.pem", "-out", "cert.pem"]
    subprocess.run(
        [tool("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files],
        check=True,
        capture_output=True,
    )


def test_a_self_signed_certificate_behind_nginx(sim, self_signed):
    trustme.CA().cert_pem.write_to_path("other.pem")
    with nginx(sim(), "proxy_buffering off;", tls=True) as url:
        for untrusted in ([], ["--ca-cert", "other.pem"]):
            assert all(
                word in refusal("sweep", url, *untrusted, code=1) for word in ("self-signed", "--ca-cert", "--insecure")
            )
        for trust in ({"ca_cert": "cert.pem"}, {"insecure": True}):
            result = sweep(url, **trust)
            cell = only(result, "decode")
            assert (faults_in(cell), cell["clock"], cell["server_tokens"] > 0) == (set(), "kernel", True)
            # nginx holds the port, and says nothing of the machine behind it.
            assert result.info["launch_command"] is None


def test_a_private_ca_is_trusted_for_its_own_names_only(sim):
    ca = trustme.CA()
    ca.cert_pem.write_to_path("ca.pem")
    ca.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path("server.pem")
    url = sim("--tls", "server.pem", "server.pem", faults=["long-line"])
    assert only(run(url.replace("127.0.0.1", "localhost"), ca_cert="ca.pem", requests=3))["output_tokens"] == 30
    with pytest.raises(LlmloadError, match="not valid for name"):
        run(url, ca_cert="ca.pem")


def test_nginx_s_default_buffering_over_tls_is_found(sim, self_signed):
    with nginx(sim(), "", tls=True) as url:
        cell = only(sweep(url, duration=2, ca_cert="cert.pem"), "decode")
    assert cell["status"] == "suspect"
    assert faults_in(cell) == {"buffered"} or "client_lag" in codes(cell)


def test_proxy_variables_are_ignored_and_the_flag_is_reported(sim, fake):
    target = f"http://127.0.0.1:{free_port()}"
    proxy = fake({target + path: answer for path, answer in PLAIN_ROUTES.items()})
    variables = dict.fromkeys(("HTTP_PROXY", "http_proxy", "HTTPS_PROXY"), proxy.url)
    assert (cli("run", sim(), "--requests", 1, "--max-tokens", 2, env=variables).returncode, proxy.seen) == (0, [])
    result = run(target, proxy=proxy.url, requests=1)
    assert f"Proxy:** {proxy.url}" in (result.path / "report.md").read_text()
    assert (result.info["hardware"], result.info["launch_command"]) == ({}, None)


def test_tls_goes_through_a_proxy_s_tunnel(sim):
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("server.pem")
    url, asked = sim("--tls", "server.pem", "server.pem"), []

    def pipe(source, sink):
        with suppress(OSError), source:
            while data := source.recv(65536):
                sink.sendall(data)

    def tunnel(listener):
        with suppress(OSError):
            while client := listener.accept()[0]:
                asked.append(client.recv(4096).split()[:2])
                upstream = socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])))
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                for ends in ((client, upstream), (upstream, client)):
                    threading.Thread(target=pipe, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=tunnel, args=(listener,), daemon=True).start()
        result = run(url, proxy=f"127.0.0.1:{listener.getsockname()[1]}", insecure=True, requests=2)
    assert (only(result)["output_tokens"], asked[0]) == (20, [b"CONNECT", url.removeprefix("https://").encode()])


@pytest.mark.parametrize("way", ["flag", "variable", "openai", "header", "query", "password"])
def test_a_key_is_in_every_request_and_in_no_file_or_output(fake, way):
    answers = iter([reply("a")] + [(500, {"error": f"bad \x1b[31m key {KEY}"}), reply("a")] * 9)
    server = fake({"/v1/models": MODELS, "/v1/chat/completions": lambda _: next(answers)})
    url, words, env = {
        "flag": (server.url, ["--api-key", KEY], {}),
        "variable": (server.url, [], {"LLMLOAD_API_KEY": KEY, "OPENAI_API_KEY": "unused"}),
        "openai": (server.url, [], {"OPENAI_API_KEY": KEY}),
        "header": (server.url, ["--header", f"X-Api-Key: {KEY}"], {}),
        "query": (f"{server.url}/v1?key={KEY}", [], {}),
        "password": (server.url.replace("//", f"//me:{KEY.replace('/', '%2F')}@"), [], {}),
    }[way]
    done = cli("run", url, *words, "--requests", 4, "--out", "run", "--launch-command", f"serve {KEY}", env=env)
    written = b"".join(path.read_bytes() for path in Path("run").rglob("*") if path.is_file())
    assert "bad  [31m key <redacted>" in " ".join(done.stdout.split("\n    "))
    assert b"s3cr3t" not in written + (done.stdout + done.stderr).encode()
    carried = "bWU6czNjcjN0LUtleS8wMTIzNDU2Nzg5" if way == "password" else KEY
    assert all(carried in f"{path}{headers}" for path, headers, _ in server.seen)


def test_a_redirect_is_not_followed(fake):
    elsewhere = fake(PLAIN_ROUTES)
    moved = (307, "", ("Location", f"{elsewhere.url}/v1/models"))
    for routes in ({"/v1/models": moved}, {"/v1/models": MODELS, "/v1/chat/completions": moved}):
        assert "redirect" in refusal("sweep", fake(routes).url, "--api-key", KEY, code=1)
    assert elsewhere.seen == []


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("vllm serve m --api-key a b --port 1", "vllm serve m --api-key <redacted> --port 1"),
        ("serve --api_key=abc --hf-token 'a b'", "serve --api_key=<redacted> --hf-token <redacted>"),
        (
            "HF_TOKEN=abc docker run -e AWS_SECRET_ACCESS_KEY=x img",
            "HF_TOKEN=<redacted> docker run -e AWS_SECRET_ACCESS_KEY=<redacted> img",
        ),
        (
            """serve --config '{"password": "abc"}' redis://u:p@h""",
            """serve --config '{"password": "<redacted>"}' redis://<redacted>@h""",
        ),
        ("serve --max-num-batched-tokens 9 \\\n  --tokenizer t", "serve --max-num-batched-tokens 9 --tokenizer t"),
    ],
)
def test_a_launch_command_loses_its_secrets_and_nothing_else(command, shown):
    assert shareable(command) == shown


def test_a_launch_command_s_home_folder_is_a_variable():
    process = ServerProcess(["/home/ada/env/bin/vllm", "serve", "/home/adam/a b"], home="/home/ada")
    assert process.command() == """"$HOME/env/bin/vllm" serve '/home/adam/a b'"""


def test_values_that_only_look_like_keys_are_kept(sim):
    body = {"prompt_cache_key": "bench-1", "stop_token": "<|end|>"}
    info = run(
        sim(),
        requests=1,
        extra_body=body,
        headers={"X-Model": "simulated-model"},
        api_key="llama",
        meta={"from": "llama.cpp"},
    ).info
    assert (info["settings"]["extra_body"], info["model"]["name"]) == (body, "simulated-model")
    assert info["meta"] == {"from": "llama.cpp"}


def test_a_header_that_frames_the_body_is_refused(sim):
    assert "Content-Length" in refusal("run", sim(), "--header", "Content-Length: 5", code=2)
