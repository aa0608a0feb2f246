"""io_uring and epoll: which is chosen, and that both give the same records."""

import ctypes
import errno
import struct
import sys

import llmload
import pytest
from support import cli, column, only, requests, run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="io_uring is Linux's")

IO_URING_SETUP = 425
IO_URING_ENTER = 426
IO_URING_REGISTER = 427


def forbidding(call):
    """Has a new process refused one system call, as a container's runtime does."""
    load_call, jump_if_equal, answer = 0x20, 0x15, 0x06
    refuse, allow = 0x0005_0000 | errno.EPERM, 0x7FFF_0000
    steps = [
        (load_call, 0, 0, 0),
        (jump_if_equal, 0, 1, call),
        (answer, 0, 0, refuse),
        (answer, 0, 0, allow),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl = ctypes.CDLL(None).prctl
    set_no_new_privileges, set_seccomp, by_filter = 38, 22, 2

    def forbid():
        program = struct.pack("HP", len(steps), ctypes.addressof(code))
        assert prctl(set_no_new_privileges, 1, 0, 0, 0) == 0
        assert prctl(set_seccomp, by_filter, program, 0, 0) == 0

    return forbid


@pytest.mark.parametrize("call", [IO_URING_SETUP, IO_URING_ENTER, IO_URING_REGISTER])
def test_epoll_is_chosen_where_io_uring_is_forbidden(sim, call):
    load = ["--concurrency", 4, "--requests", 8, "--max-tokens", 10, "--out", "run"]
    done = cli("run", sim(), *load, preexec_fn=forbidding(call))
    assert done.returncode == 0, done.stderr
    assert "epoll" in done.stdout
    cell = only(llmload.load("run"))
    assert (cell["client_io"], cell["clock"], cell["output_tokens"]) == ("epoll", "kernel", 80)


@pytest.mark.parametrize("load", [{"concurrency": 70}, {"rate": 500}])
def test_both_ways_of_reading_give_the_same_records(sim, monkeypatch, load):
    url = sim(pace=2)
    monkeypatch.delenv("LLMLOAD_IO", raising=False)
    by_default = run(url, requests=140, turns=2, workers=2, **load)
    monkeypatch.setenv("LLMLOAD_IO", "epoll")
    by_epoll = run(url, requests=140, turns=2, workers=2, **load)
    assert only(by_epoll)["client_io"] == "epoll"
    for result in (by_default, by_epoll):
        assert column(requests(result), "outcome") == ["completed"] * 140
        assert column(requests(result), "chunk_tokens") == [[1] * 10] * 140


def test_an_unknown_way_of_reading_is_refused(sim, monkeypatch):
    monkeypatch.setenv("LLMLOAD_IO", "uring")
    with pytest.raises(llmload.LlmloadError, match="LLMLOAD_IO is 'uring'"):
        run(sim(), requests=1)
