"""`--help`: its headings, its width and its examples."""

import re
import shlex
from itertools import dropwhile, takewhile
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from llmload.base.option import TopicOption
from llmload.cli import commands
from llmload.cli.examples import EXAMPLES
from llmload.cli.faults import fault_meanings
from llmload.experiments.tuning.measuring import read_measuring
from llmload.model.settings import kinds, results
from llmload.model.settings.common import Switches
from llmload.model.settings.declare import setting, stated
from llmload.model.settings.load import RunSettings, SearchSettings
from llmload.model.settings.sweep import SweepSettings, SweepSwitches
from llmload.model.settings.tune import TuneSettings, TuneSwitches
from llmload.reports.formats import choose_format
from support import cli
from support.commands import parameters_of

NAMES = ["llmload", *commands.commands]
SETTINGS = {
    "sweep": (SweepSettings, SweepSwitches),
    "run": (RunSettings, Switches),
    "search": (SearchSettings, Switches),
    "tune": (TuneSettings, TuneSwitches),
    "report": (results.ReportSettings,),
    "analyse": (results.AnalyseSettings, results.AnalyseSwitches),
    "compare": (results.CompareSettings,),
    "import": (results.ImportSettings,),
    "sim": (),
    "selftest": (),
    "completion": (),
}
FORMATS = {"report": results.REPORT_FORMATS, "compare": results.COMPARISON_FORMATS}
MOST_FLAGS_UNDER_A_HEADING = 8


def help_of(name, columns=80):
    # CliRunner would fix the width, so the context is made as `main` makes it.
    context = commands.context_class(commands, info_name="llmload", **commands.context_settings)
    if name != "llmload":
        context = click.Context(commands.commands[name], context, info_name=name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COLUMNS", str(columns))
        return context.get_help()


def sections_of(text):
    return dict(re.findall(r"^(\S.*):\n((?:  .*\n?)+)", text, re.MULTILINE))


def terms_of(section):
    return re.findall(r"^  (?:-h, )?([\w-]+)", section, re.MULTILINE)


def test_the_commands_come_in_the_order_that_a_user_needs_them():
    sections = sections_of(cli("--help").stdout)
    measure, read, set_up = map(terms_of, list(sections.values())[:3])
    assert measure == ["sweep", "run", "search", "tune"]
    assert read[0] == "report"
    assert sorted(measure + read + set_up) == sorted(commands.commands)
    assert "..." not in "".join(sections.values())


def test_the_top_help_imports_no_settings():
    imports = cli("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "llmload.cli.help" in imports
    assert "llmload.model" not in imports


@pytest.mark.parametrize("name", commands.commands)
def test_each_flag_is_listed_once_under_its_topic(name):
    sections = sections_of(help_of(name))
    listed = [
        (flag, heading)
        for heading, section in sections.items()
        for flag in terms_of(section)
        if flag.startswith("--")
    ]
    shown = [one for one in parameters_of(name) if isinstance(one, click.Option) and not one.hidden]
    assert all(isinstance(option, TopicOption) for option in shown)
    declared = [(option.opts[0], option.topic.value) for option in shown]
    assert sorted(listed) == sorted([*declared, ("--help", "General")])
    headings = [heading for _, heading in listed]
    assert max(map(headings.count, headings)) <= MOST_FLAGS_UNDER_A_HEADING


@pytest.mark.parametrize(
    ("name", "flag"),
    [
        ("sweep", "--contexts"),
        ("run", "--concurrency"),
        ("search", "--workload"),
        ("tune", "--serve"),
        ("compare", "--fail-on-regression"),
    ],
)
def test_the_most_needed_flag_is_under_the_first_heading(name, flag):
    _examples, first, *_ = sections_of(help_of(name)).values()
    assert flag in terms_of(first)


def test_a_setting_cannot_be_declared_without_a_topic():
    with pytest.raises(TypeError, match="topic"):
        setting(kinds.time(), "Start the streams over this long.")


@pytest.mark.parametrize("columns", [80, 87, 100])
@pytest.mark.parametrize("name", NAMES)
def test_help_fits_and_breaks_no_word(name, columns):
    lines = help_of(name, columns).splitlines()
    assert max(map(len, lines)) <= columns
    assert not [line for line in lines if re.search(r"\w-$", line)]


def test_columns_sets_the_width_in_a_pipe_too():
    narrow, wide = (cli("sim", "-h", env={"COLUMNS": n}).stdout for n in ("80", "100"))
    assert max(map(len, narrow.splitlines())) <= 80 < max(map(len, wide.splitlines()))
    assert narrow.split() == wide.split()
    assert set(fault_meanings()) <= set(terms_of(narrow))


@pytest.mark.parametrize("name", NAMES)
def test_two_to_four_examples_can_be_pasted_as_they_are_shown(name):
    pasted = sections_of(help_of(name))["Examples"].replace("\\\n", "")
    shown = [words for line in pasted.splitlines() if (words := shlex.split(line, comments=True))]
    assert shown == [shlex.split(example) for example in EXAMPLES[name].values()]
    assert 2 <= len(shown) <= 4
    assert all(name in words for words in shown)


@pytest.mark.parametrize("example", [one for some in EXAMPLES.values() for one in some.values()])
def test_an_example_is_accepted(example, sim, recwarn):
    from_llmload = dropwhile(lambda word: word != "llmload", shlex.split(example))
    _, name, *flags = takewhile(lambda word: not word.startswith(">"), from_llmload)
    given = stated(commands.commands[name].make_context(name, list(flags)).params)
    read = [
        cls.read({key: value for key, value in given.items() if key in cls.declared()})
        for cls in SETTINGS[name]
    ]
    if name == "tune" and not read[0].resume:
        assert read_measuring(read[0].measure.words, Path.cwd())
        assert all(f"{{{place}}}" in read[0].serve[0].text for place in ["port", *read[0].vary])
    if name in FORMATS:
        assert choose_format(read[0].format, read[0].out, FORMATS[name])
    if name == "sim":
        assert sim(*flags, pace=None)
    if name == "completion":
        assert CliRunner().invoke(commands, [name, *flags]).exit_code == 0
    assert not recwarn.list
