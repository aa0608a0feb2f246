"""Tunings of `stand_in.py`, and of made-up figures."""

import json
import shlex
import sys
from pathlib import Path

import llmload
import psutil
from llmload.analysis.tuning.ranking import Results
from llmload.analysis.tuning.readings import Part, Reading
from llmload.launch.family import living
from llmload.model.goals import Goal
from llmload.model.tuning import Launch

STAND_IN = shlex.join([sys.executable, str(Path(__file__).with_name("stand_in.py"))]) + " {port}"
SHORT_RUN = "run --requests 6 --prompt-tokens 50 --max-tokens 8".split()
TOK_S = Goal("tok_s")


def tune(serve=f"{STAND_IN} plain --pace 2", measure=SHORT_RUN, **settings):
    usual = {"repeat": 1, "out": "tuned", "progress": False}
    return llmload.tune(measure, serve=serve, **usual | settings)


def starts():
    """What each stand-in noted, by its process id."""
    return {int(path.name): json.loads(path.read_text()) for path in Path("started").glob("*")}


def still_running():
    known = set(starts())
    return living(process for process in psutil.process_iter() if process.pid in known)


def states(tuning):
    return [(launch["configuration"], launch["state"]) for launch in tuning.info["launches"]]


def as_reading(given):
    if isinstance(given, Reading):
        return given
    parts = given if isinstance(given, dict) else {"cell": given}
    return Reading(
        {cell: one if isinstance(one, Part) else Part(one) for cell, one in parts.items()}
    )


def results_of(*configurations, goal=TOK_S):
    """Each is a list of launches: a figure, a `Part`, those by cell, or None for a failure."""
    launches, readings = [], {}
    for position, own in enumerate(configurations):
        for given in own:
            number = len(launches) + 1
            state = "failed" if given is None else "measured"
            launches.append(Launch(number=number, configuration=position, folder="", state=state))
            if given is not None:
                readings[number] = as_reading(given)
    return Results(len(configurations), launches, readings, goal)


def ranking_of(*configurations, goal=TOK_S):
    values = [{"n": str(position)} for position in range(len(configurations))]
    return results_of(*configurations, goal=goal).ranking(values)
