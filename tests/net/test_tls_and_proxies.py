import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import trustme
from llmload import LlmloadError
from support import PLAIN_ROUTES, cli, free_port, only, refusal, run, tool
from support.nginx import nginx


@contextmanager
def nginx_with_tls(upstream, directives):
    """Its certificate is self-signed, and in cert.pem."""
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    new_key = ["-newkey", "rsa:2048", "-nodes", "-keyout", "key.pem", "-out", "cert.pem"]
    subprocess.run(
        [tool("openssl"), "req", "-x509", *new_key, *subject], check=True, capture_output=True
    )
    folder = Path.cwd()
    tls = f"ssl_certificate {folder}/cert.pem; ssl_certificate_key {folder}/key.pem;"
    with nginx([upstream], directives, tls=tls) as port:
        yield f"https://localhost:{port}"


def test_a_self_signed_certificate_behind_nginx(sim):
    trustme.CA().cert_pem.write_to_path("other.pem")
    with nginx_with_tls(sim(), "proxy_buffering off;") as url:
        for untrusted in ([], ["--ca-cert", "other.pem"]):
            line = refusal("sweep", url, *untrusted, code=1)
            for word in ("self-signed", "--ca-cert", "--insecure"):
                assert word in line
        for trust in ({"ca_cert": "cert.pem"}, {"insecure": True}):
            result = run(url, requests=4, concurrency=2, **trust)
            cell = only(result)
            assert cell["clock"] == "kernel"
            assert cell["server_tokens"] == cell["output_tokens"] == 40
            # nginx holds the port, and says nothing of the machine behind it.
            assert result.info["launch_command"] is None


def test_a_private_ca_is_trusted_for_its_own_names_only(sim):
    ca = trustme.CA()
    ca.cert_pem.write_to_path("ca.pem")
    ca.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path("server.pem")
    url = sim("--tls", "server.pem", "server.pem", faults=["long-line"])
    by_name = url.replace("127.0.0.1", "localhost")
    assert only(run(by_name, ca_cert="ca.pem", requests=3))["output_tokens"] == 30
    with pytest.raises(LlmloadError, match="not valid for name"):
        run(url, ca_cert="ca.pem")


@pytest.mark.parametrize("flaw", ["version 1", "only a common name"])
def test_a_certificate_that_no_trust_can_mend_is_named_and_can_be_skipped(fake, flaw):
    def openssl(words):
        subprocess.run([tool("openssl"), *words.split()], check=True, capture_output=True)

    request = "req -newkey rsa:2048 -nodes -keyout key.pem -subj /CN=localhost"
    if flaw == "version 1":
        openssl(f"{request} -out request.pem")
        openssl("x509 -req -in request.pem -signkey key.pem -out cert.pem")
        text = subprocess.check_output([tool("openssl"), "x509", "-in", "cert.pem", "-text"])
        if b"Version: 1" not in text:
            pytest.skip("This openssl makes only version 3.")
    else:
        openssl(f"{request} -x509 -out cert.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    server = fake(PLAIN_ROUTES)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    url = f"https://localhost:{server.port}"
    for trust in ({}, {"ca_cert": "cert.pem"}):
        with pytest.raises(LlmloadError, match=f"{flaw}.*subjectAltName=DNS:localhost.*--insecure"):
            run(url, **trust)
    assert only(run(url, insecure=True, requests=1))["completed_requests"] == 1


def test_nginx_s_default_buffering_over_tls_is_found(sim):
    with nginx_with_tls(sim(), "") as url:
        cell = only(run(url, requests=1, max_tokens=400, ca_cert="cert.pem"))
    # A delay only makes the bursts larger, or puts the blame for them on the client.
    assert cell["status"] == "suspect"
    assert cell["merged_chunks"] > 300


def test_proxy_variables_are_ignored_and_the_flag_is_reported(sim, fake):
    target = f"http://127.0.0.1:{free_port()}"
    proxy = fake({target + path: answer for path, answer in PLAIN_ROUTES.items()})
    variables = dict.fromkeys(("HTTP_PROXY", "http_proxy", "HTTPS_PROXY"), proxy.url)
    assert cli("run", sim(), "--requests", 1, "--max-tokens", 2, env=variables).returncode == 0
    assert proxy.seen == []
    result = run(target, proxy=proxy.url, requests=1)
    assert f"Proxy:** {proxy.url}" in (result.path / "report.md").read_text()
    assert result.info["hardware"] == {}
    assert result.info["launch_command"] is None


def in_background(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def pipe(source, sink):
    with suppress(OSError), source:
        for data in iter(lambda: source.recv(65536), b""):
            sink.sendall(data)


def tunnel(listener, port, asked):
    with suppress(OSError):
        while True:
            client, _ = listener.accept()
            asked.append(client.recv(4096).decode())
            upstream = socket.create_connection(("127.0.0.1", port))
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            in_background(pipe, client, upstream)
            in_background(pipe, upstream, client)


def test_tls_goes_through_a_proxy_s_tunnel(sim):
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("server.pem")
    url = sim("--tls", "server.pem", "server.pem")
    port = int(url.rpartition(":")[2])
    asked = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        in_background(tunnel, listener, port, asked)
        result = run(url, proxy=f"127.0.0.1:{listener.getsockname()[1]}", insecure=True, requests=2)
    assert only(result)["output_tokens"] == 20
    assert asked[0].startswith(f"CONNECT 127.0.0.1:{port} ")
