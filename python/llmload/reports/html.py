"""A document as one HTML file that needs no network."""

from importlib.util import find_spec
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from llmload.reports.document import Document

_SCRIPT_PLACE = "/* plotly.js */"


def _plotly_script() -> str:
    # Only its bundled script is used. Importing the package would cost more than the whole report.
    package = find_spec("plotly")
    assert package and package.origin
    script = Path(package.origin).parent / "package_data" / "plotly.min.js"
    return script.read_text(encoding="utf-8")


def render(document: Document) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("page")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    sections = [one for one in document.sections if one.printed() or one.has_charts]
    has_charts = any(section.has_charts for section in sections)
    template = environment.get_template("page.html")
    page = template.render(document=document, sections=sections, has_charts=has_charts)
    if not has_charts:
        return page
    # The last such place is the template's own; an earlier one would be someone's text.
    before, _, after = page.rpartition(_SCRIPT_PLACE)
    return before + _plotly_script() + after
