"""What a shell offers at a Tab."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest
from click.shell_completion import ShellComplete
from llmload.cli import commands
from llmload.model.settings.results import COMPARISON_FORMATS, REPORT_FORMATS
from support import COMMAND, cli, refusal
from support.machine import tool

FILES, DIRECTORIES = ["<file>"], ["<dir>"]


def offered(line):
    """At the end of this line, after `llmload `."""
    *words, begun = line.split(" ")
    items = ShellComplete(commands, {}, "llmload", "").get_completions(words, begun)
    return [item.value if item.type == "plain" else f"<{item.type}>" for item in items]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", list(commands.commands)),
        ("s", ["sweep", "search", "sim", "selftest"]),
        ("sweep localhost:8000 --cont", ["--contexts", "--context-limit"]),
        ("sweep --contexts 8k --cont", ["--context-limit"]),
        ("sweep --contexts ", []),
        ("sweep ", []),
        ("search --workload ", ["chat", "rag", "coding-agent", "batch"]),
        ("run --endpoint c", ["chat", "completions"]),
        ("run --endpoint=e", ["embeddings"]),
        ("run --ray a", ["auto"]),
        ("report x --format ", list(REPORT_FORMATS)),
        ("compare x y --format ", list(COMPARISON_FORMATS)),
        ("sim --fault fr", ["freeze"]),
        ("sim --kv-tokens nonsense --habit no-u", ["no-usage"]),
        ("sim --balance ", ["request", "connection"]),
        ("completion ", ["bash", "zsh", "fish"]),
        *((f"run --{flag} ", FILES) for flag in ("dataset", "trace", "config", "tokenizer")),
        *((line, FILES) for line in ("import ", "report x --out ", "sim --tls cert.pem ")),
        *((line, DIRECTORIES) for line in ("report ", "analyse ", "compare ", "compare x y ")),
        *((f"{name} --out ", DIRECTORIES) for name in ("sweep", "tune", "analyse", "import")),
        ("tune --se", ["--serve"]),
        ("tune --serve x ", []),
        ("tune --serve x -- ", ["sweep", "run", "search"]),
        ("tune --serve x -- search --wor", ["--workload", "--workers"]),
        ("tune --serve x -- search --workload r", ["rag"]),
        ("tune --serve x -- run --dataset ", FILES),
    ],
)
def test_what_is_offered(line, expected):
    assert offered(line) == expected


def test_a_tab_runs_nothing_and_imports_nothing_heavy():
    line = "llmload tune --serve 'touch started' --out tuned -- search --workload c"
    asking = {"COMP_WORDS": line, "COMP_CWORD": "9", "_LLMLOAD_COMPLETE": "bash_complete"}
    done = cli(env=asking | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.stdout.split() == ["plain,chat", "plain,coding-agent"]
    assert not list(Path().iterdir())
    assert not [name for name in ("numpy", "pyarrow", "llmload._core") if name in done.stderr]


def test_an_unknown_shell_is_refused():
    assert "'bash', 'zsh', 'fish'" in refusal("completion", "csh", code=2)


@pytest.mark.parametrize(("shell", "mark"), [("zsh", "#compdef llmload"), ("fish", "complete -")])
def test_each_shell_has_a_script_of_its_own(shell, mark):
    script = cli("completion", shell).stdout
    assert mark in script
    assert f"_LLMLOAD_COMPLETE={shell}_complete" in script


def test_bash_completes_with_the_script():
    program = Path("llmload").absolute()
    program.write_text(f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n')
    program.chmod(0o755)
    tab = """
        eval "$(llmload completion bash)"
        read -r _ _ _ _ function _ < <(complete -p llmload)
        COMP_WORDS=(llmload search --workload c) COMP_CWORD=3
        "$function" llmload
        echo "${COMPREPLY[@]}"
    """
    path = {"PATH": f"{program.parent}{os.pathsep}{os.environ['PATH']}"}
    shown = subprocess.check_output([tool("bash"), "-c", tab], env=os.environ | path, text=True)
    assert shown.split() == ["chat", "coding-agent"]
