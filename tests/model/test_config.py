"""`--config FILE.toml`."""

import json
from pathlib import Path

import llmload
import pytest
from llmload.base.errors import UsageError
from llmload.model.settings.config import with_config
from llmload.model.settings.load import RunSettings, SearchSettings
from llmload.model.settings.sweep import SweepSettings
from llmload.model.settings.tune import TuneSettings
from support import PLAIN_ROUTES, cells, cli, only, refusal
from support.commands import parameters_of


def saved(text, name="flags.toml", encoding="utf-8"):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def read(text, cls=RunSettings, **given):
    return cls.read(with_config(cls, {"config": saved(text), **given}))


def test_values_are_toml_s_own_or_a_flag_s_text():
    settings = read(
        """
        url = "gpu-box:8000"
        prompt-tokens = "1k"
        max-tokens = 64
        concurrency = [1, "4", 2]
        duration = 1.5
        insecure = true
        slo = ["ttft.p99<2s", "itl.p50<40ms"]
        header = "X-Team: a"
        [extra-body]
        temperature = 0
        chat_template_kwargs = { enable_thinking = false }
        [meta]
        gpu = "H200"
        """
    )
    assert settings == RunSettings(
        "gpu-box:8000",
        prompt_tokens=1024,
        max_tokens="64",
        concurrency="1,2,4",
        duration="1500ms",
        insecure=True,
        slo="ttft.p99<2s,itl.p50<40ms",
        headers={"X-Team": "a"},
        extra_body='{"temperature": 0, "chat_template_kwargs": {"enable_thinking": false}}',
        meta=["gpu=H200"],
    )


@pytest.mark.parametrize(
    ("name", "cls"),
    [
        ("sweep", SweepSettings),
        ("run", RunSettings),
        ("search", SearchSettings),
        ("tune", TuneSettings),
    ],
)
def test_every_flag_is_a_key(name, cls):
    flags = {option.opts[0].removeprefix("--") for option in parameters_of(name)}
    for key in flags - {"config"}:
        # No setting takes a list of lists, so the error is of the value and not of the key.
        with pytest.raises(UsageError, match=f"flags.toml: {key}: "):
            with_config(cls, {"config": saved(f"{key} = [[]]")})


def test_a_flag_replaces_the_file_s_value_and_a_list_too(fake):
    server = fake(PLAIN_ROUTES)
    text = f"""
        url = "{server.url}"
        concurrency = [1, 2]
        requests = 2
        max-tokens = 7
        insecure = true
        slo = ["ttft.p50<1m", "latency.p50<1m"]
        out = "run"
        """
    done = cli("run", "--config", saved(text), "--concurrency", 3, "--slo", "latency.max<2m")
    assert done.returncode == 0, done.stderr
    result = llmload.load("run")
    assert only(result)["concurrency"] == 3
    assert result.info["settings"]["slo"] == ["latency.max<120s"]
    assert result.info["settings"]["insecure"] is True
    assert server.bodies[-1]["max_tokens"] == 7


def test_paths_are_relative_to_the_file(fake):
    saved(json.dumps({"prompt": "beside the file"}), "team/rows.jsonl")
    saved(json.dumps({"prompt": "in the working folder"}), "rows.jsonl")
    config = saved('dataset = "rows.jsonl"\nout = "run"', "team/flags.toml")
    server = fake(PLAIN_ROUTES)
    assert llmload.run(server.url, config=config, progress=False).path == Path("team/run")
    assert server.bodies[-1]["messages"][0]["content"].endswith("beside the file")
    llmload.run(server.url, config=config, dataset="rows.jsonl", out="own", progress=False)
    assert server.bodies[-1]["messages"][0]["content"].endswith("in the working folder")


def test_a_tokenizer_is_a_path_only_if_it_looks_like_one():
    def tokenizer(name):
        config = saved(f'tokenizer = "{name}"', "team/flags.toml")
        return with_config(RunSettings, {"config": config})["tokenizer"]

    assert tokenizer("org/model") == "org/model"
    assert tokenizer("tokenizer.json") == str(Path("team/tokenizer.json").absolute())


def test_the_command_line_s_switches_are_keys_too(sim):
    config = saved("dry-run = true\nstrict = true\ncontexts = 512")
    done = cli("sweep", sim(), "--config", config)
    assert "no load was sent" in done.stdout
    with pytest.raises(UsageError, match="dry-run works only on the command line"):
        llmload.sweep(sim(), config=config)


def test_a_resumed_sweep_takes_its_file_again(sim):
    config = saved('contexts = 512\nconcurrency = 1\nduration = "300ms"\nout = "run"')
    url = sim()
    first = llmload.sweep(url, config=config, progress=False)
    assert cli("sweep", url, "--config", config, "--resume").returncode == 0
    assert cells(llmload.load("run")) == cells(first)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_how_it_was_saved_changes_nothing(encoding):
    config = saved('# Café\r\nmodel = "modèle"\r\n', encoding=encoding)
    assert with_config(RunSettings, {"config": config}) == {"model": "modèle"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("concurency = 4", "no key 'concurency'. The nearest is 'concurrency'"),
        ("prompt_tokens = 4", "no key 'prompt_tokens'. The nearest is 'prompt-tokens'"),
        ('"--duration" = 4', "no key '--duration'. The nearest is 'duration'"),
        ("Rate = 4", "The nearest is 'rate'"),
        ("contexts = 512", "this command has no key 'contexts'"),
        ("[run]\nrate = 4", "under no [heading]"),
        ("duration = true", "duration: cannot read 'True'; write it like 30"),
        ("duration = 2026-01-01", "duration: cannot read"),
        ("concurrency = {a = 1}", "concurrency: it takes a list, not a table"),
        ("requests = [1, 2]", "requests: cannot read"),
        ("requests = 1.5", "requests: 1.5 is not a whole number"),
        ('insecure = "maybe"', "insecure: cannot read 'maybe'; write true or false"),
        ("model = 3.10", "model: it takes text in quotes, not a number"),
        ("dataset = 5", "dataset: it takes a path, not a number"),
        ("meta = {gpu = [1]}", "meta: it takes text for each name, not a list"),
        ("xyzzy = 1", "no key 'xyzzy'. Its help lists"),
        ("slo = 2", "slo: it takes text like 'ttft.p99<2s'"),
        ("extra-body = {temperature = nan}", "extra-body: it is not JSON"),
        ("duration = 30s", "is not valid TOML"),
        ("rate = 1\nrate = 2\n", "line 2"),
    ],
)
def test_a_mistake_names_its_key_and_the_right_form(text, words):
    with pytest.raises(UsageError) as raised:
        read(text)
    assert "flags.toml" in str(raised.value)
    assert words in str(raised.value)


def test_a_mistake_is_one_line_and_never_quotes_a_key():
    assert "cannot be read" in refusal("run", "--config", "missing.toml", code=2)
    assert "s3cr3t" not in refusal("run", "--config", saved('api-key = ["s3cr3t"]'), code=2)
    assert "limit of 1 MiB" in refusal("run", "--config", saved("#" * 2_000_000), code=2)
