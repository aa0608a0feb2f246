"""The card, the brief, and what a notebook shows."""

import io
import subprocess
from pathlib import Path

import llmload
import pytest
from llmload.model.info import EngineInfo
from llmload.reports import card
from llmload.reports.card.fonts import width_of
from llmload.reports.card.layout import lay_out
from llmload.reports.formats import document_of, render
from msgspec.structs import replace
from PIL import Image, ImageChops
from support import TESTS, cli, refusal
from support.commands import COMMAND
from support.made_up import STORED_INFO, full_matrix, made, stored, suspect

TUNING = TESTS / "fixtures/tuning-format-1"
MARKUP = "</text><image href='x'/> & <b>@team</b> \x1b[2J\uffff"


def named(model, *cells, name="run"):
    info = replace(STORED_INFO.model, name=model, title=None)
    return stored(*cells or [made()], model=info, name=name)


def texts_on(run):
    return [label.text for label in lay_out(document_of(run)).labels]


def picture(run):
    return Image.open(io.BytesIO(card.draw(document_of(run))))


def test_report_draws_a_card_with_no_other_program():
    stored(*full_matrix())
    cli("report", "run", "--out", "card.PNG", env={"PATH": ""})
    image = Image.open("card.PNG")
    assert image.format == "PNG"
    assert image.width >= 1200
    assert "One stream gets 100.0 tok/s" in image.text["Description"]
    piped = subprocess.run([*COMMAND, "report", "run", "--format", "card"], capture_output=True)
    assert piped.stdout == Path("card.PNG").read_bytes()


def test_a_tuning_and_a_comparison_have_cards():
    cli("report", TUNING, "--out", "tuning.png")
    assert "Best: step=4" in Image.open("tuning.png").text["Description"]
    run = stored(*full_matrix(2, 2))
    assert "Comparison" in llmload.compare(run, run, out="compared.png").report
    assert "Against A, B" in Image.open("compared.png").text["Description"]
    assert "--out card.png" in refusal("compare", "run", "run", "--format", "card", code=2)


def test_a_card_shows_suspect_cells_and_a_simulated_server():
    texts = texts_on(stored(made(streams=1), suspect(made(total_tok_s=500.0), "stalled")))
    assert {"!500.0", "1 suspect of 2", "Simulated server"} <= set(texts)
    real = texts_on(stored(made(), engine=EngineInfo(name="vllm"), name="real"))
    assert "imulated server" not in " ".join(real)
    assert "suspect" not in " ".join(real)


def test_markup_in_a_name_stays_text():
    run = named(MARKUP)
    assert "</text><image href='x'/> & <b>@team</b>" in picture(run).text["Title"]
    assert "&lt;/text>&lt;image" in render(run, "brief")
    assert "@team" not in render(run, "brief")
    assert "&lt;/text&gt;&lt;image" in run._repr_html_()
    assert "\x1b" not in render(run, "html") + render(run, "brief") + run._repr_html_()


@pytest.mark.parametrize(
    "names",
    [
        ("千问", "模型"),
        ("모델", "이름"),
        ("نم", "كب"),
        ("कम", "रथ"),
        ("🚀 हिन्दी 千问", "🚀 हिन्दी 模型"),
    ],
)
def test_other_scripts_get_their_own_glyphs(names):
    """A font that lacked them would draw the same boxes for both."""
    one, other = (picture(named(name, name=name)).convert("L") for name in names)
    assert ImageChops.difference(one, other).getbbox()


@pytest.mark.parametrize(("contexts", "levels"), [(1, 1), (6, 8), (30, 20)])
def test_any_matrix_fits_a_card_and_a_brief(contexts, levels):
    cells = [
        suspect(cell, f"code_{number}") if number % 3 else cell
        for number, cell in enumerate(full_matrix(contexts, levels))
    ]
    run = named("W" * 300, *cells)
    canvas = lay_out(document_of(run))
    assert len(canvas.boxes) >= len(cells)
    for label in canvas.labels:
        reach = width_of(label.text, label.style.size) if label.anchor == "start" else 0
        assert label.x + reach < canvas.width
        assert label.y < canvas.height
    brief = render(run, "brief")
    assert len(brief.splitlines()) <= 40
    assert ("more rows" in brief) == (contexts == 30)


def test_results_show_themselves_in_a_notebook():
    run = stored(*full_matrix())
    shown = [one._repr_html_() for one in (run, llmload.Tuning(TUNING), llmload.compare(run, run))]
    for html, words in zip(shown, ("One stream gets", "Best: step=4", "Against A"), strict=True):
        assert words in html
        assert "<table" in html
        assert "<script" not in html
        assert "<style" not in html
