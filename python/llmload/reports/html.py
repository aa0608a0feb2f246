"""A document as one HTML file that needs no network."""

from importlib.util import find_spec
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from llmload.reports.document import Chart, Details, Document, Section


def _plotly_script() -> str:
    # Only its bundled script is used. Importing the package would cost more than the whole report.
    spec = find_spec("plotly")
    assert spec and spec.origin
    return (Path(spec.origin).parent / "package_data" / "plotly.min.js").read_text(encoding="utf-8")


def _shows(section: Section) -> bool:
    return bool(section.printed()) or any(isinstance(block, Chart | Details) for block in section.blocks)


def render(document: Document) -> str:
    loader = FileSystemLoader(Path(__file__).with_name("page"))
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    sections = list(filter(_shows, document.sections))
    has_charts = any(isinstance(block, Chart | Details) for section in sections for block in section.blocks)
    page = environment.get_template("page.html").render(document=document, sections=sections, has_charts=has_charts)
    head, mark, tail = page.rpartition("/* plotly.js */")
    return "".join([head, _plotly_script(), tail]) if has_charts and mark else page
