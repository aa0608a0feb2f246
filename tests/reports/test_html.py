"""report.html in a real browser."""

from pathlib import Path

import pytest
from llmload.experiments.simulator import simulator
from llmload.reports.formats import render
from playwright.sync_api import sync_playwright
from support import TESTS, cli, sweep, tool
from support.made_up import full_matrix, made, stored

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """With skipped cells. A request of decode-512-4 fails, so that is suspect."""
    out = tmp_path_factory.mktemp("html") / "run"
    one_failure = ["--fault", "stream-error=3", "--fault-after", 10, "--fault-count", 1]
    grid = {"contexts": "512,2k", "concurrency": "1,2,4,8", "max_tokens": "2k"}
    with simulator("--pace", 5, "--kv-tokens", "12k", *one_failure) as server:
        sweep(server.url, meta={"gpu": "<img src=x onerror=alert(1)>"}, out=out, **grid)
    return out / "report.html"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=tool("chromium"))


def visit(browser, report, **context):
    """The page, and a list that gathers whatever goes wrong on it."""
    problems = []

    def on_console(message):
        if message.type == "error":
            problems.append(message.text)

    def on_request(request):
        if request.url.startswith("http"):
            problems.append(request.url)

    page = browser.new_context(offline=True, **context).new_page()
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: problems.append(dialog))
    page.on("console", on_console)
    page.on("request", on_request)
    page.goto(report.as_uri())
    return page, problems


def test_it_draws_its_charts_offline_and_a_cell_s_when_opened(browser, report):
    page, problems = visit(browser, report)
    assert page.locator("figure:has(.point):visible").count() == 3
    page.click(".matrix .suspect a[href$='decode-512-4']", timeout=30_000)
    page.wait_for_selector("details[open] .chart image")
    page.wait_for_selector("details[open] .point")
    assert "request_errors" in page.inner_text("details[open]")
    assert problems == []
    assert page.locator("body > main img").count() == 0
    assert report.stat().st_size < 3e5


def test_the_tables_work_without_scripts_and_states_differ_by_more_than_colour(browser, report):
    page, _ = visit(browser, report, java_script_enabled=False)
    assert page.locator(".matrix td").count() == 8
    assert "SUSPECT" in page.locator(".matrix .suspect").first.inner_text()
    assert page.locator(".matrix .skipped").first.inner_text().strip() == "Over capacity"
    assert page.get_by_role("columnheader", name="Measured for").is_visible()


def test_it_fits_a_phone_in_light_and_dark(browser, report):
    backgrounds = set()
    for scheme in ("light", "dark"):
        page, _ = visit(
            browser, report, viewport={"width": 375, "height": 700}, color_scheme=scheme
        )
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


@pytest.mark.parametrize(("width", "height"), [(1280, 720), (390, 844)])
def test_the_answer_and_a_whole_heat_map_are_on_the_first_screen(browser, width, height):
    report = Path("full.html").absolute()
    report.write_text(render(stored(*full_matrix()), "html"))
    page, _ = visit(browser, report, viewport={"width": width, "height": height})
    assert "One stream gets 100.0 tok/s" in page.inner_text(".answer")
    for part in (".answer", ".matrix"):
        box = page.locator(part).bounding_box()
        assert box["x"] + box["width"] <= width
        assert box["y"] + box["height"] <= height


def test_a_chart_s_points_lie_where_their_values_are(browser):
    cells = [made(streams=1, total_tok_s=100.0), made(streams=4, total_tok_s=300.0)]
    report = Path("two.html").absolute()
    report.write_text(render(stored(*cells), "html"))
    chart = visit(browser, report)[0].locator("figure", has_text="by concurrency")

    def middle(locator, start, length):
        box = locator.bounding_box()
        return box[start] + box[length] / 2

    for point, cell in zip(chart.locator(".point").all(), cells, strict=True):
        up = chart.get_by_text(f"{cell.total_tok_s:.0f}", exact=True)
        across = chart.get_by_text(str(cell.concurrency), exact=True)
        assert middle(point, "y", "height") == pytest.approx(middle(up, "y", "height"), abs=3)
        assert middle(point, "x", "width") == pytest.approx(middle(across, "x", "width"), abs=3)


def test_a_tuning_draws_its_frontier_and_its_effects_each_in_its_place(browser):
    report = Path("tuning.html").absolute()
    assert cli("report", TESTS / "fixtures" / "tuning-format-1", "--out", report).returncode == 0
    page, problems = visit(browser, report)
    assert "Frontier" in page.locator("figure.large .legend li").all_text_contents()
    assert page.locator("figure .bar").count() == 1
    place = page.locator("figure.large .chart").bounding_box()
    for point in page.locator("figure.large .point").all():
        box = point.bounding_box()
        assert place["x"] < box["x"] < place["x"] + place["width"]
        assert place["y"] < box["y"] < place["y"] + place["height"]
    assert problems == []
