"""Whose command line stands behind a port. A container here is a network namespace."""

import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from llmload.net.address import Address
from llmload.observe import listeners, ports
from llmload.observe.process import find_process
from support import free_port, tool

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
CONTAINER_IP = "172.17.0.2"
LISTEN = """
import socket, sys
listener = socket.create_server((sys.argv[1], int(sys.argv[sys.argv.index("--port") + 1])))
print("ready", flush=True)
sys.stdin.read()
"""


def script(name, text=LISTEN):
    Path(name).write_text(text)
    return [sys.executable, name]


@contextmanager
def running(*command):
    """Until its stdin closes."""
    words = list(map(str, command))
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        yield process


def found_at(port):
    return find_process(Address.parse(f"127.0.0.1:{port}"))


@pytest.mark.parametrize(
    ("parent", "title", "has_command"),
    [
        ("vllm", "VLLM::APIServer", True),
        ("notebook.py", "VLLM::APIServer", False),
        ("notebook.py", "sglang::router", False),
        ("sglang", "sglang::router", False),
    ],
)
def test_a_renamed_process_has_its_parent_s_command_only_if_that_is_its_engine(
    parent, title, has_command
):
    port = free_port()
    child = [title, "-c", LISTEN, "127.0.0.1", "--port", str(port)]
    home = {"PYTHONHOME": sys.base_prefix}
    start = f"import subprocess; subprocess.run({child}, executable={sys.executable!r}, env={home})"
    with running(*script(parent, start), "serve"):
        process = found_at(port)
    command = process.command() if process else ""
    assert command.endswith(f"{parent} serve") if has_command else command == ""


@pytest.fixture
def container():
    """Starts a command in a network of its own, which has no way in or out."""
    unshare = [tool("unshare"), "--net"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("a network namespace needs root")
    ip = tool("ip")
    with ExitStack() as stack:

        def start(address, *command):
            set_up = f'{ip} link set lo up && {ip} address add {address} dev lo && exec "$@"'
            return stack.enter_context(running(*unshare, "sh", "-c", set_up, "sh", *command))

        yield start


def as_another_user(monkeypatch):
    """Root's sockets show no process, and its files are closed."""

    def closed(_):
        raise PermissionError

    monkeypatch.setattr(ports, "open_files", closed)
    monkeypatch.setattr(listeners, "open_files", closed)


@pytest.mark.parametrize("is_root", [True, False])
def test_docker_s_proxy_leads_to_the_container_s_process(container, monkeypatch, is_root):
    port = free_port()
    container("172.17.0.3", *script("vllm"), "0.0.0.0", "--port", 8000, "neighbour")
    server = container(CONTAINER_IP, *script("vllm"), "0.0.0.0", "--port", 8000, "ours")
    route = ["-host-port", port, "-container-ip", CONTAINER_IP, "-container-port", 8000]
    with running(*script("docker-proxy"), "127.0.0.1", "--port", port, *route):
        if not is_root:
            as_another_user(monkeypatch)
        process = found_at(port)
    assert (process.pids, process.argv[-1]) == ([server.pid], "ours")
    assert process.is_in_container


def test_another_user_s_engine_on_our_network_is_known_by_its_command(monkeypatch):
    port, other_port = free_port(), free_port()
    with (
        running(*script("vllm"), "127.0.0.1", "--port", port) as server,
        running(*script("something"), "127.0.0.1", "--port", other_port),
    ):
        as_another_user(monkeypatch)
        assert found_at(port).pids == [server.pid]
        assert found_at(other_port) is None


def test_a_connection_shows_which_container_the_kernel_sends_it_to(container):
    server = container(CONTAINER_IP, *script("vllm"), "0.0.0.0", "--port", 8000)
    ip = tool("ip")
    inside = f"{tool('nsenter')} --net=/proc/{server.pid}/ns/net {ip}"
    # The client has a network of its own too, joined only to the container's.
    join = f"""set -e
        {ip} link add out type veth peer name in netns {server.pid}
        {ip} address add 172.17.0.1/24 dev out; {ip} link set out up
        {inside} address add {CONTAINER_IP}/24 dev in; {inside} link set in up
        exec "$@"
    """
    find = (
        "from llmload.observe.process import Address, find_process;"
        f"print(find_process(Address.parse('{CONTAINER_IP}:8000')).pids)"
    )
    client = [tool("unshare"), "--net", "sh", "-c", join, "sh", sys.executable, "-c", find]
    assert subprocess.check_output(client, text=True).strip() == str([server.pid])
