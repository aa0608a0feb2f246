"""Real servers on the CPU, as `tests/engines/install.sh` sets them up."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import llmload

from support.machine import accepts, free_port, wait_for
from support.servers import discovered

CACHE = Path(os.environ.get("LLMLOAD_CACHE", Path.home() / ".cache" / "llmload-engines"))
GGUF = CACHE / "models" / "smol-q8_0.gguf"
LLAMA_SERVER = CACHE / "llama" / "bin" / "llama-server"
KEY = "sk-engine-test-key"
_START_S = 600


@contextmanager
def background(command, log, is_ready, environment=None):
    """Runs a server until the block ends, and its children no longer."""
    env = os.environ | (environment or {})
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    words = list(map(str, command))
    with (
        log.open("w") as output,
        subprocess.Popen(
            words, stdout=output, stderr=output, env=env, start_new_session=True
        ) as process,
    ):

        def has_started():
            assert process.poll() is None, log.read_text()[-3000:]
            return is_ready()

        try:
            wait_for(has_started, _START_S)
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def serving(
    command, log, environment=None, is_ready=lambda server: server.engine.facts.version, model=None
):
    """Gives the URL of a server that takes `--host` and `--port`."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"

    def answers():
        try:
            return accepts(port) and is_ready(discovered(url, api_key=KEY, model=model))
        except llmload.LlmloadError:
            return False

    with background([*command, "--host", "127.0.0.1", "--port", port], log, answers, environment):
        yield url


def llama_cpp(log, *flags, threads=2, model=GGUF):
    return serving([LLAMA_SERVER, "-m", model, "-t", threads, "--metrics", *flags], log)


def vllm(log, model, *flags, name=None):
    """`name` is needed if it serves several."""
    command = [CACHE / "vllm" / "bin" / "python", "-P"]
    command += ["-m", "vllm.entrypoints.launchers.api_server.entry", "--model", model]
    command += ["--dtype", "float32", "--enforce-eager", "--api-key", KEY]
    environment = {
        "LD_PRELOAD": str(CACHE / "vllm" / "lib" / "libiomp5.so"),
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "OMP_NUM_THREADS": "2",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    return serving([*command, *flags], log, environment, model=name)
