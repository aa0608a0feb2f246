"""Whatever happens, the servers that a tuning started are ended, and nothing else is."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import llmload
import psutil
import pytest
from llmload.experiments.tuning import launcher, leftovers
from support import PLAIN_ROUTES, FakeServer, accepts, cli, started, wait_for
from support.tunings import SHORT_RUN, STAND_IN, starts, states, still_running, tune

LONG_RUN = ["run", "--duration", "10m", "--prompt-tokens", 50, "--max-tokens", 8]


@pytest.fixture
def bystander():
    """A process just like a launched one."""
    Path("other").mkdir()
    words = [sys.executable, Path(__file__).parents[1] / "support/stand_in.py", "0", "silent"]
    with subprocess.Popen(words, cwd="other", stdout=subprocess.DEVNULL) as process:
        yield
        assert process.poll() is None
        process.kill()


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGKILL])
def test_a_server_and_its_stray_worker_end_with_llmload_and_the_tuning_resumes(sign, bystander):
    # The second launch takes minutes, until the file `quick` exists.
    choice = "[ $1 = 1 ] || [ -e quick ] && pace=2 || pace=30000"
    serve = f"{choice}; exec {STAND_IN.format(port='$2')} worker --pace $pace"
    Path("serve.sh").write_text(serve)
    words = ["--serve", "sh serve.sh {n} {port}", "--vary", "n=1,2", "--repeat", 1]
    words += ["--stop", "touch stopped-{n}", "--out", "tuned", "--", *SHORT_RUN]
    with started("tune", *words, start_new_session=True) as process:
        wait_for(lambda: len(starts()) == 4)
        os.killpg(process.pid, sign)
        process.communicate(timeout=60)
        if sign == signal.SIGINT:
            assert process.returncode == 130
            assert not still_running()
            assert "interrupted" in Path("tuned/report.md").read_text()
    wait_for(lambda: not still_running())
    assert Path("stopped-2").exists()

    Path("quick").touch()
    done = cli("tune", "--out", "tuned", "--resume")
    assert done.returncode == 0, done.stderr
    assert states(llmload.Tuning("tuned")) == [(0, "measured"), (1, "interrupted"), (1, "measured")]


def test_a_server_that_ignores_sigterm_is_killed():
    assert states(tune(f"{STAND_IN} stubborn", wait=1)) == [(0, "failed")]
    assert not still_running()


def test_an_error_of_the_caller_s_under_load_ends_the_server():
    def fail(event):
        if event.kind == "tick":
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        tune(f"{STAND_IN} worker --pace 2", LONG_RUN, progress=fail)
    assert len(starts()) == 2
    assert not still_running()
    assert llmload.Tuning("tuned").info["state"] == "failed"


def test_llmload_ends_the_server_itself_if_its_guard_is_killed():
    def kill_the_guard(event):
        if event.kind == "tick":
            for child in psutil.Process().children():
                with suppress(psutil.Error):
                    if "llmload.launch.guard" in child.cmdline():
                        child.kill()

    tuning = tune(f"{STAND_IN} worker --pace 2", LONG_RUN, progress=kill_the_guard)
    assert "guarded the server was killed" in tuning.ranking[0]["reason"]
    assert not still_running()


class Daemon:
    """As Docker does, it starts a server for a command that asks, outside that command's family."""

    def __init__(self):
        self.server = None
        self.has_ended = threading.Event()
        Path("docker").write_text(
            "#!/bin/sh\n"
            '[ "$1" = rm ] && exec touch remove\n'
            '[ "$2" = taken ] && exit 125\n'
            'echo "$3" > draft && mv draft asked\n'
            '[ "$2" = -d ] || exec sleep 600\n'
        )
        Path("docker").chmod(0o755)

    def serve(self):
        while not self.has_ended.wait(0.02):
            if Path("asked").exists():
                port = Path("asked").read_text().strip()
                Path("asked").unlink()
                words = [sys.executable, "-m", "llmload", "sim", "--port", port, "--pace", "2"]
                self.server = subprocess.Popen(words, stdout=subprocess.DEVNULL)
            if Path("remove").exists() and self.server:
                Path("remove").unlink()
                self.end_server()

    def end_server(self):
        if self.server:
            self.server.kill()
            self.server.wait()


@pytest.fixture
def daemon():
    daemon = Daemon()
    thread = threading.Thread(target=daemon.serve)
    thread.start()
    yield daemon
    daemon.has_ended.set()
    thread.join()
    daemon.end_server()


def test_a_container_is_measured_and_ended_by_stop(daemon):
    tuning = tune("./docker run {how} {port}", vary={"how": ["--rm", "-d"]}, stop="./docker rm")
    assert states(tuning) == [(0, "measured"), (1, "measured")]
    assert not any(accepts(launch["port"]) for launch in tuning.info["launches"])
    assert llmload.load("tuned/launches/001").info["launch_command"].startswith("./docker run --rm")


def test_stop_spares_an_older_container_that_has_the_name(daemon):
    tuning = tune("./docker run taken {port}", stop="./docker rm")
    assert "status 125" in tuning.ranking[0]["reason"]
    assert not Path("remove").exists()


def test_a_stop_that_ends_nothing_ends_the_tuning(daemon, monkeypatch):
    monkeypatch.setattr(leftovers, "_PORT_CLOSING_S", 0.2)
    with pytest.raises(llmload.LlmloadError, match=r"still answers.*--stop exited with status 1"):
        tune("./docker run -d {port}", stop="false", repeat=2)
    assert states(llmload.Tuning("tuned")) == [(0, "failed")]
    assert daemon.server.poll() is None


def test_a_container_that_outlives_ctrl_c_is_told(daemon, monkeypatch):
    def interrupt(event):
        if event.kind == "tick":
            raise KeyboardInterrupt

    monkeypatch.setattr(leftovers, "_PORT_CLOSING_S", 0.2)
    with pytest.raises(KeyboardInterrupt):
        tune("./docker run -d {port}", LONG_RUN, stop="false", progress=interrupt)
    assert "still answers" in llmload.Tuning("tuned").info["warnings"][0]
    assert "--stop exited with status 1" in Path("tuned/launches/001/server.log").read_text()


@pytest.mark.parametrize(
    ("settings", "words"),
    [({}, "left no process"), ({"stop": "false", "wait": 0.3}, "may still be starting")],
)
def test_servers_that_nobody_could_end_do_not_pile_up(settings, words):
    with pytest.raises(llmload.LlmloadError, match=words):
        tune("true {port} {n}", vary="n=1,2,3", **settings)
    assert len(states(llmload.Tuning("tuned"))) == 2


@pytest.mark.parametrize("stop", [None, "true"])
def test_a_stranger_that_takes_the_port_gets_no_request_and_lives(stop, monkeypatch):
    with FakeServer(PLAIN_ROUTES) as stranger:
        accepts_really = launcher.ports.accepts
        monkeypatch.setattr(launcher.ports, "free_port", lambda: stranger.port)
        # As if it had taken the port just after the launch began.
        monkeypatch.setattr(launcher.ports, "accepts", lambda *at: starts() and accepts_really(*at))
        monkeypatch.setattr(psutil.Process, "create_time", lambda _: 0.0)
        tuning = tune(f"{STAND_IN} silent", stop=stop)
        assert tuning.info["launches"][0]["failure"] == "stranger"
        assert f"Process {os.getpid()}," in tuning.ranking[0]["reason"]
        assert stranger.seen == []
        assert accepts(stranger.port)


def test_a_fixed_port_that_is_taken_starts_nothing(fake):
    with pytest.raises(llmload.LlmloadError, match="Another server answers"):
        tune(url=fake(PLAIN_ROUTES).url)
    assert not starts()
