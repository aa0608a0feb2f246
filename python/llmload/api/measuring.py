"""The commands that send load, as Python functions."""

from llmload.api.performing import perform_run, perform_search, perform_sweep
from llmload.api.signatures import command
from llmload.model.settings.load import RunSettings, SearchSettings
from llmload.model.settings.sweep import SweepSettings
from llmload.store.run import Run

sweep = command("sweep", SweepSettings, perform_sweep, Run)
run = command("run", RunSettings, perform_run, Run)
search = command("search", SearchSettings, perform_search, Run)
