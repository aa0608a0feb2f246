"""How a result shows itself in a notebook."""

from llmload.reports import formats, page
from llmload.reports.tuning import formats as tuning_formats
from llmload.store.run import Run
from llmload.store.tuning import Tuning


def of_run(run: Run) -> str:
    return page.render_for_notebook(formats.document_of(run))


def of_tuning(tuning: Tuning) -> str:
    return page.render_for_notebook(tuning_formats.document_of(tuning))
