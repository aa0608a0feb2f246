"""`llmload.sweep`, `run`, `search`, `analyse` and `compare`."""

import inspect
import pydoc
import subprocess
import sys
from pathlib import Path

import llmload
import pytest
from support import TESTS, only, run, sweep
from support.commands import parameters_of

PINNED = TESTS / "fixtures" / "pinned"
ONLY_ON_THE_COMMAND_LINE = {"strict", "demo", "dry_run"}
#: The arguments of `llmload.sweep` at 44b91ad.
FIRST_RELEASED = """
url out contexts prefill_contexts concurrency duration max_tokens kv_tokens context_limit prompts
precision resume model endpoint api_key headers extra_body timeout ca_cert insecure proxy seed
corpus tokenizer meta launch_command workers gpu_metrics gpus price_per_hour progress
""".split()


def arguments_of(function):
    return set(inspect.signature(function).parameters)


@pytest.mark.parametrize("name", ["sweep", "run", "search", "tune"])
def test_arguments_are_named_like_the_flags_and_help_explains_each(name):
    function = getattr(llmload, name)
    flags = {option.name for option in parameters_of(name)}
    assert arguments_of(function) == (flags - ONLY_ON_THE_COMMAND_LINE) | {"progress"}
    shown = pydoc.plain(pydoc.render_doc(function))
    for argument in arguments_of(function):
        assert shown.count(f"{argument}: ") >= 2


def test_compare_takes_its_flags():
    flags = {option.name for option in parameters_of("compare")}
    assert arguments_of(llmload.compare) - {"a", "b", "more"} == flags - {"baseline", "others"}


def test_no_released_argument_is_gone():
    assert arguments_of(llmload.sweep) >= set(FIRST_RELEASED)


def test_a_type_checker_sees_each_argument_and_the_result():
    Path("program.py").write_text(
        "import llmload\n"
        "good = llmload.run('host', concurrency=[1, '4'], duration='2m', slo=['ttft.p50<1s'])\n"
        "print(llmload.compare(good, llmload.analyse(good, out='x')).passed, good.path.name)\n"
        "llmload.run('host', concurency=4)\n"
        "llmload.search(by=['rate'])\n"
        "llmload.sweep(rate=4)\n"
        "llmload.analyse('run', slo=5)\n"
        "llmload.compare('a', 'b', gate=5)\n"
        "good.no_such_thing\n"
    )
    check = [sys.executable, "-m", "mypy", "--ignore-missing-imports", "--follow-imports=silent"]
    done = subprocess.run([*check, "program.py"], capture_output=True, text=True)
    errors = [line for line in done.stdout.splitlines() if ": error:" in line]
    assert [int(line.split(":")[1]) for line in errors] == [4, 5, 6, 7, 8, 9], done.stdout


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: llmload.run(concurency=4), "no argument 'concurency'.*nearest is 'concurrency'"),
        (lambda: llmload.sweep(header={}), "no argument 'header'.*nearest is 'headers'"),
        (lambda: llmload.analyse("run", slos=""), "nearest is 'slo'"),
        (lambda: llmload.compare("a", "b", fail_on_regresion=5), "is 'fail_on_regression'"),
    ],
)
def test_a_misspelt_argument_gets_the_nearest_and_is_still_a_type_error(call, words):
    with pytest.raises(llmload.LlmloadError, match=words) as raised:
        call()
    assert isinstance(raised.value, TypeError)


@pytest.mark.parametrize(
    ("name", "value"),
    [("max_in_flight", [1]), ("model", ["a"]), ("dataset", 5), ("insecure", "maybe"), ("meta", 3)],
)
def test_a_wrong_type_names_the_argument(name, value):
    with pytest.raises(llmload.LlmloadError, match=f"^{name} "):
        llmload.run(**{name: value})


def test_a_missed_objective_is_a_result(sim):
    url = sim("--first-token-ms", 20)
    assert not only(run(url, requests=2, slo="ttft.p50<1ms"))["objectives"][0]["met"]
    found = llmload.search(url, slo="ttft.p50<1ms", max_tokens=1, duration=0.1, progress=False)
    assert found.info["search"]["best"] is None


def test_a_failed_gate_is_a_result_with_its_table_of_changes():
    # Its one decode cell is valid in the first, and suspect in the second.
    a, b = PINNED / "estimated", PINNED / "silent"
    comparison = llmload.compare(a, llmload.load(a), b, fail_on_regression="99%", out="change.md")
    assert comparison.outcome == "failed"
    assert not comparison.passed
    assert comparison.failures == [f"512 × 2 was valid, and in {b} is now suspect."]
    decode = [row for row in comparison.changes.to_pylist() if row["phase"] == "decode"]
    assert [(row["run"], row["verdict"]) for row in decode] == [(str(a), "same"), (str(b), "lost")]
    assert Path("change.md").read_text() == comparison.report
    assert comparison.report.startswith("# Comparison")
    assert llmload.compare(a, a, fail_on_regression=0.05).outcome == "passed"


def test_a_listener_gets_the_events_and_nothing_is_printed(sim, capfd):
    events = []
    result = sweep(sim(), progress=events.append)
    assert capfd.readouterr() == ("", "")
    assert [event.path for event in events if event.kind == "began"] == [result.path]
    ended = [event.cell for event in events if event.kind == "cell"]
    assert [cell.cell_id for cell in ended] == ["prefill-512", "decode-512-2"]
    assert ended[-1].total_tok_s == only(result, "decode")["total_tok_s"]
    assert any(event.kind == "tick" and event.tokens for event in events)
