"""A small tuning of real llama.cpp."""

import shlex

import llmload
import pytest
from support import accepts, cli
from support.engines import GGUF, LLAMA_SERVER

pytestmark = [pytest.mark.engines, pytest.mark.timeout(900)]


def test_llama_cpp_is_tuned_and_a_cache_that_needs_flash_attention_fails_without_it():
    serve = shlex.join([str(LLAMA_SERVER), "-m", str(GGUF)])
    serve += " --port {port} -c 2048 -np {slots} -t {threads} -fa {flash} -ctv {cache}"
    varied = ["slots=2", "threads=2", "flash=on,off", "cache=f16,q8_0"]
    done = cli(
        *("tune", "--serve", serve, *(f"--vary={one}" for one in varied)),
        *("--repeat", 2, "--out", "tuned", "--"),
        *("run", "--concurrency", 2, "--requests", 4, "--prompt-tokens", 48, "--max-tokens", 12),
    )
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    tuning = llmload.Tuning("tuned")
    *measured, failed = tuning.ranking
    assert failed["values"] == {"slots": "2", "threads": "2", "flash": "off", "cache": "q8_0"}
    assert "V cache quantization requires flash_attn" in done.stdout
    assert [len(row["runs"]) for row in measured] == [2, 2, 2]
    for row in measured:
        assert row["interval"][0] < row["figure"] < row["interval"][1]
        run = llmload.load(tuning.path / row["runs"][0])
        assert run.info["capacity"]["slots"] == 2
        assert f"-fa {row['values']['flash']} " in run.info["launch_command"]
    assert not any(accepts(launch["port"]) for launch in tuning.info["launches"])
    # A busy machine can make every launch suspect, and then none wins.
    if measured[0]["status"] == "valid":
        assert done.stdout.splitlines()[-1].strip() == measured[0]["command"]
    else:
        assert tuning.best is None
