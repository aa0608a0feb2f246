"""A document's answer as one PNG, to post. It needs no browser."""

from pathlib import Path

import resvg_py

from llmload.base.secrets import printable
from llmload.reports import png
from llmload.reports.card import fonts
from llmload.reports.card.canvas import PAGE
from llmload.reports.card.layout import lay_out
from llmload.reports.document import Document
from llmload.reports.templates import template

#: Pixels for each unit of the layout: two, for the screens of phones and laptops.
_ZOOM = 2
#: A matrix of hundreds of columns is drawn smaller, to bound the memory.
_LONGEST_SIDE = 8000


def draw(document: Document) -> bytes:
    """The file also holds its words as text, for a search or a screen reader."""
    canvas = lay_out(document)
    svg = template(Path(__file__).parent, "card.svg").render(
        canvas=canvas, family=fonts.FAMILY, runs_of=fonts.runs_of, page=PAGE
    )
    zoom = min(_ZOOM, _LONGEST_SIDE / max(canvas.width, canvas.height))
    with fonts.font_files() as files:
        image = resvg_py.svg_to_bytes(svg, font_files=files, zoom=zoom)
    texts = {
        "Title": " · ".join(filter(None, [document.title, *document.subtitles])),
        "Description": " ".join([*document.warnings, *document.summary.paragraphs]),
    }
    return png.with_texts(image, {keyword: printable(text) for keyword, text in texts.items()})
