"""Every command of docs/guides is run, in its order, against the simulator."""

import os
import re
import shutil
from pathlib import Path

import llmload
import pytest
from support import MEASURED, cells, codes
from support.guides import (
    GUIDES,
    Reader,
    blocks,
    commands_of,
    install,
    languages,
    prose,
    steps_of,
)

#: Each guide, and the language of the blocks that its test below runs.
RUN = {"measure.md": "sh", "users.md": "sh", "tune.md": "sh", "suspect.md": "sh", "ci.md": "yaml"}
#: All that is typed otherwise than it is written, but for the server's address.
CHANGES = {
    "llama-server -m model.gguf": "llmload sim --pace 5",
    "-c 4096 -np {slots}": "--context-limit 4096 --max-seqs {slots}",
    "--budget 30m": "--budget 30m --repeat 1",
    "--duration 5s": "--duration 0.5s",
    "--duration 10s": "--duration 0.3s",
    "--duration 20s": "--duration 0.3s",
    "--precision 1%": "--precision 1% --duration 0.3s",
    "--workload chat": (
        "--workload chat --think-time 50ms --max-tokens 8 --max 2 --duration 0.2s --requests 10"
    ),
}
FAST_SERVER = "--pace 5"
#: It cuts every prompt, so no cell is valid, and the gate fails however busy this machine is.
BROKEN_SERVER = "--pace 5 --habit truncate=2048"
#: What the recipe calls that is not llmload. The server itself is started by the test.
STAND_INS = {
    "programs/pip": 'test "$1" = install; test -f "$2"',
    "ci/serve.sh": "",
    "programs/gh": """
        test -n "$GH_TOKEN"
        case "$1 $2" in
          "run list") echo main ;;
          "run download") cp -r "$ARTIFACTS/$3/$5" "$7" ;;
          "pr comment") cp "$5" "$ARTIFACTS/comment-on-$3.md" ;;
          *) exit 1 ;;
        esac""",
}
EXPRESSIONS = {"${{ github.token }}": "token", "${{ github.event.pull_request.number }}": "7"}


@pytest.fixture
def reader():
    with Reader(CHANGES) as typing:
        yield typing


def follow(reader, guide):
    """What each of its commands printed."""
    ended = [done for command in commands_of(guide) if (done := reader.type(command))]
    assert [done.returncode for done in ended] == [0] * len(ended)
    return [done.stdout for done in ended]


def test_no_guide_has_a_command_that_is_not_run():
    assert {path.name for path in GUIDES.iterdir()} == set(RUN)
    for guide, language in RUN.items():
        assert languages(guide) == {language, "text"}
        assert not re.search(r"`llmload \w|^( {4}|\t)|```|~~~", prose(guide), re.MULTILINE)
        assert not re.search(
            r"^(\$ |llmload [a-z]+ )", "".join(blocks(guide, "text")), re.MULTILINE
        )


def test_each_change_is_needed():
    written = "".join(path.read_text() for path in GUIDES.iterdir())
    assert [text for text in CHANGES if text not in written] == []


@pytest.mark.parametrize("guide", RUN)
def test_links_lead_to_a_page_and_its_heading(guide):
    links = re.findall(r"\]\(([^)#]+)#?([^)]*)\)", prose(guide))
    assert links
    for page, anchor in links:
        headings = re.findall(r"^#+ (.*)", (GUIDES / page).read_text(), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
        assert anchor in ["", *anchors], page


def test_measure(reader):
    reader.serve(FAST_SERVER)
    plan, report, brief, _ = follow(reader, "measure.md")
    assert "simulated-model" in plan
    assert "tok/s" in report
    assert len(brief.splitlines()) <= 40
    decode = cells(llmload.load("first"), "decode")
    assert [cell["status"] in MEASURED for cell in decode] == [True] * 6
    assert Path("card.png").read_bytes().startswith(b"\x89PNG")
    assert Path("first/report.html").exists()


def test_users(reader):
    reader.serve(FAST_SERVER)
    searched, judged_again = follow(reader, "users.md")
    assert llmload.load("chat").info["search"]["cost_per_user_hour"] > 0
    assert "speed.p10>20" in searched
    assert "speed.p10>40" in judged_again


def test_tune(reader):
    follow(reader, "tune.md")
    ranking = llmload.Tuning("tuned").ranking
    assert sorted(row["values"]["slots"] for row in ranking if row["figure"]) == ["1", "4", "8"]


def test_suspect(reader):
    doubtful, _ = follow(reader, "suspect.md")
    assert "queued" in doubtful
    before, after = (cells(llmload.load(name), "decode")[-1] for name in ("doubtful", "cured"))
    assert before["status"] == "suspect"
    assert "queued" in codes(before)
    # A busy machine can make any cell suspect, so the cure is judged by what it cannot change.
    assert before["active_requests"] <= 4 < after["active_requests"]


def is_due(step, event, has_failed):
    """As GitHub decides it. A condition that is not listed here fails the test."""
    is_pull_request = event == "pull_request"
    return {
        None: not has_failed,
        "${{ github.event_name == 'pull_request' }}": is_pull_request and not has_failed,
        "${{ !cancelled() }}": True,
        "${{ !cancelled() && github.event_name == 'pull_request' }}": is_pull_request,
        "${{ !cancelled() && hashFiles('brief.md') != '' }}": Path("brief.md").exists(),
    }[step.get("if")]


def pairs_of(step, key):
    return dict(line.split(": ", 1) for line in step.get(key, "").splitlines())


def job(reader, steps, event, name):
    """Runs the recipe in a new workspace, and gives the exit status of each step that ran."""
    artifacts = reader.programs.with_name("artifacts")
    workspace = reader.programs.with_name(name)
    workspace.mkdir()
    os.chdir(workspace)
    install("ci/serve.sh", STAND_INS["ci/serve.sh"])
    Path("ci/llmload-0.1.0.whl").touch()
    statuses = {}
    for step in steps:
        if not is_due(step, event, any(statuses.values())):
            continue
        if "run" in step:
            given = {key: EXPRESSIONS[value] for key, value in pairs_of(step, "env").items()}
            given |= {"ARTIFACTS": str(artifacts), "GITHUB_STEP_SUMMARY": "summary.md"}
            statuses[step["name"]] = reader.type(step["run"], **given).returncode
        elif step["uses"].startswith("actions/upload-artifact"):
            artifact = pairs_of(step, "with")
            shutil.copytree(artifact["path"], artifacts / name / artifact["name"])
    return statuses


def test_ci(reader):
    (workflow,) = blocks("ci.md", "yaml")
    steps = steps_of(workflow)
    for program, script in STAND_INS.items():
        install(program, script)

    reader.serve(FAST_SERVER)
    on_main = job(reader, steps, "push", "main")
    assert set(on_main.values()) == {0}
    assert "Gate" not in on_main

    reader.serve(BROKEN_SERVER)
    proposed = job(reader, steps, "pull_request", "proposed")
    assert len(proposed) == len(re.findall(r"^[ -]*run:", workflow, re.MULTILINE))
    assert {name: status for name, status in proposed.items() if status} == {"Gate": 1}
    brief = Path("brief.md").read_text()
    assert "The gate at 5% failed" in brief
    assert Path("summary.md").read_text() == brief
    assert Path("../artifacts/comment-on-7.md").read_text() == brief
