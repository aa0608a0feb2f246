"""A document as one HTML file that needs no network, or its answer as a piece of a notebook."""

from pathlib import Path

from llmload.reports.document import Document
from llmload.reports.page.plotting import lay_out, lay_out_changes
from llmload.reports.templates import template

_FOLDER = Path(__file__).parent


def render(document: Document) -> str:
    sections = [one for one in document.sections if one.printed() or one.has_charts]
    return template(_FOLDER, "page.html").render(
        document=document, sections=sections, lay_out=lay_out, lay_out_changes=lay_out_changes
    )


def render_for_notebook(document: Document) -> str:
    """Its styles are inline: a style sheet would reach the other cells, or be stripped."""
    return template(_FOLDER, "notebook.html").render(document=document, summary=document.summary)
