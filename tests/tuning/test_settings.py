"""What a tuning makes of its commands before it starts anything."""

from pathlib import Path

import llmload
import pytest
from llmload.base.errors import DoubtfulSetting, UsageError
from llmload.experiments.tuning.preparation import Preparation
from llmload.model.commands import Command
from llmload.model.settings.tune import TuneSettings
from support import cli, refusal

SERVE = "engine --port {port} -b {batch}"


def prepared(measure="run", **settings):
    return Preparation(TuneSettings(measure, **{"serve": SERVE, "vary": "batch=1,2"} | settings))


@pytest.mark.parametrize(
    ("text", "value", "words"),
    [
        ("e {x} z", "", ["e", "z"]),
        ("e {x}", "--a 'b c'", ["e", "--a", "b c"]),
        ("e --a={x}", "b 'c' {port}", ["e", "--a=b 'c' {port}"]),
        ("e --a={x}{x}", "", ["e", "--a="]),
        ("e {x}", '{"n": 3, "m": "a b"}', ["e", '{"n": 3, "m": "a b"}']),
        ("""e '{"n": {x}, "m": {"k": {y}}}'""", "3", ["e", '{"n": 3, "m": {"k": {y}}}']),
        ("e \\\r\n  -p {port}:80 #1 $A", "", ["e", "-p", "7:80", "#1", "$A"]),
        ("A=~/hf e a~/b", "", [f"A={Path.home()}/hf", "e", "a~/b"]),
        ("e {x}", "~/m.gguf", ["e", f"{Path.home()}/m.gguf"]),
    ],
)
def test_a_value_fills_its_place(text, value, words):
    assert Command(text, ".").filled({"x": value, "port": "7"}) == words


@pytest.mark.parametrize(
    ("given", "values"),
    [
        ("batch=1, 2", ["1", "2"]),
        ("batch=,--kv a=b", ["", "--kv a=b"]),
        ({"batch": [1, 0.5, True, "a,b", {"n": 1}]}, ["1", "0.5", "true", "a,b", '{"n": 1}']),
        ({"batch": range(2)}, ["0", "1"]),
    ],
)
def test_values_are_text(given, values):
    assert TuneSettings(vary=given).vary == {"batch": values}


def test_a_name_multiplies_only_the_commands_that_have_it():
    grid = prepared(serve=[SERVE, "other --port {port}"]).shown_values
    assert grid == [
        {"serve": SERVE, "batch": "1"},
        {"serve": SERVE, "batch": "2"},
        {"serve": "other --port {port}"},
    ]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"serve": None}, "needs a command that starts a server"),
        ({"measure": None}, "needs a measuring command"),
        ({"measure": "compare a b"}, "sweep, run or search"),
        ({"measure": "run localhost:8000"}, "takes no URL"),
        ({"measure": "run --out x"}, "Put it before the --"),
        ({"measure": "run --concurency 2"}, "--concurrency"),
        ({"measure": "search"}, "needs an objective"),
        ({"measure": "run --dataset missing.jsonl"}, "missing.jsonl"),
        ({"measure": "sweep --corpus missing.txt"}, "missing.txt"),
        ({"serve": "engine -b {batch}"}, "has no {port}"),
        ({"serve": "engine --port {port} -b {bacth}"}, "batch has no place.*{bacth}"),
        ({"serve": "engine '{port} {batch}"}, "never closed"),
        ({"serve": "A={port} B={batch}"}, "names no program"),
        ({"serve": [SERVE, SERVE]}, "given twice"),
        ({"serve": "sudo docker run -p {port}:80 image {batch}"}, "add --stop"),
        ({"serve": "env A={batch} sh -c 'docker run -d -p {port}:80 image'"}, "add --stop"),
        ({"stop": "dokcer rm"}, "no program dokcer"),
        ({"measure": "run --concurrency {c}", "vary": {"batch": 1, "c": ["1", "2,4"]}}, "as many"),
        ({"serve": SERVE.split()}, "whole command"),
        ({"vary": {"batch": 1, "budget": "2h"}}, "move it above"),
        ({"measure": "run --repeat 2"}, "Put it before the --"),
        ({"maximise": "goodput"}, "--slo"),
        ({"vary": "batch"}, "like batch=2048,8192"),
        ({"vary": "port=1,2"}, "uses the name port"),
        ({"vary": ["batch=1", "batch=2"]}, "given twice"),
        ({"vary": "batch=1,1"}, "one value twice"),
        ({"vary": "batch=it's"}, "Quote it"),
        ({"vary": 'batch={"a":1,"b":2}'}, "values with commas"),
        ({"vary": {"batch": range(1001)}}, "limit of 1,000"),
        ({"maximise": "goodputt"}, "nearest is 'goodput'"),
        ({"maximise": "ttft_p99_ms"}, "give it to --minimise"),
        ({"maximise": "answer"}, "Only a search"),
        ({"minimise": "cost_per_million_tokens"}, "--price-per-hour"),
        ({"maximise": "tok_s", "minimise": "ttft_ms"}, "Give one"),
        ({"resume": True, "out": "nowhere"}, "holds no tuning"),
    ],
)
def test_a_slip_is_told_before_any_launch(settings, words):
    with pytest.raises(UsageError, match=words):
        llmload.tune(**{"measure": "run", "serve": SERVE, "vary": "batch=1,2"} | settings)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"serve": SERVE.replace(" ", "\u00a0")}, "no-break space"),
        ({"serve": f"{SERVE} > log"}, "no shell"),
        ({"serve": f"{SERVE} -m $MODEL"}, "no shell"),
        ({"serve": f"{SERVE} -t {{threads}}"}, "add --vary threads"),
        ({"vary": "batch=2,048"}, "two values"),
    ],
)
def test_what_is_likely_a_slip_gets_a_warning(settings, words):
    with pytest.warns(DoubtfulSetting, match=words):
        prepared(**settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"serve": f"{SERVE} --api-key hunter2x"},
        {"serve": f"{SERVE} '--api-key' hun\\ter\"2x\""},
        {"serve": f"{SERVE} --api-key='two hunter2x'"},
        {"serve": f"env HF_TOKEN=hunter2x {SERVE}"},
        {"serve": f"HFTOKEN=hunter2x MY_API_KEY_2=hunter2x {SERVE}"},
        {"serve": f"sh -c '{SERVE} --api-key hunter2x'"},
        {"serve": f"{SERVE} --api-key {{k}}", "vary": {"batch": 1, "k": ["hunter2x", "other"]}},
        {"vary": {"batch": ["1 --hf-token hunter2x"]}},
        {"stop": "curl https://me:hunter2x@box/stop"},
        {"measure": "run --header 'X-Team: hunter2x-of-the-team'"},
        {"measure": "run --metrics http://hunter2x@box:1"},
        {"url": "http://127.0.0.1:{port}/?code=hunter2x"},
    ],
)
def test_no_secret_is_in_what_is_stored_and_each_is_known_for_the_log(settings):
    ready = prepared(**settings)
    stored = repr([ready.info(), ready.shown_values, ready.shown_commands])
    assert "<redacted>" in stored
    assert "2x" not in stored.replace(Path.cwd().name, "")
    assert any("hunter2x" in secret for secret in ready.secrets.values)


def test_what_only_stands_near_a_secret_stays_in_the_winning_command():
    serve = "engine --ms-per-token 4096 --api-key hunter2x {batch} --port {port}"
    ready = prepared(serve=serve, vary="batch=llama-8b,qwen-7b")
    assert ready.shown_values == [{"batch": "llama-8b"}, {"batch": "qwen-7b"}]
    pasted = "engine --ms-per-token 4096 --api-key '<redacted>' qwen-7b --port 8000"
    assert ready.shown_commands[1] == pasted


def test_a_switch_and_the_program_s_name_are_no_secrets(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "engine")
    ready = prepared(serve=f"NO_TOKEN=true {SERVE} add_bos_token=bool:false", vary="batch=true")
    assert "<redacted>" not in repr([ready.info(), ready.shown_values, ready.shown_commands])


def test_a_file_s_name_stays_one_word():
    Path("my model.gguf").touch()
    assert Command("e {m}", ".").filled({"m": "my model.gguf"}) == ["e", "my model.gguf"]


def test_a_dry_run_lists_the_trials_and_their_time_and_makes_nothing():
    words = ["--serve", SERVE, "--vary", "batch=1,2", "--dry-run", "--out", "tuned"]
    done = cli("tune", *words, "--", "run", "--concurrency", "1,2", "--duration", "2m")
    assert done.returncode == 0
    assert "engine --port 8000 -b 2" in done.stdout
    assert "about 30 min" in done.stdout
    assert "No program engine was found" in done.stdout
    assert list(Path().iterdir()) == []


def test_a_measuring_command_s_flag_before_the_dashes_is_told_where_it_goes():
    assert "after --" in refusal("tune", "--serve", SERVE, "run", "--concurrency", 2, code=2)
