"""Where each part of a card goes. It grows to hold a large matrix."""

from llmload.reports.card import pictures
from llmload.reports.card.canvas import (
    ACCENT,
    COLOURS,
    INK,
    SOFT,
    UNIT,
    Box,
    Canvas,
    Label,
    Style,
    size_to_fit,
)
from llmload.reports.card.fonts import width_of
from llmload.reports.card.pictures import Area
from llmload.reports.document import Document, Headline, Look, Matrix, Summary

#: The 16:9 that posts show whole.
_WIDTH, _HEIGHT = 1200, 675
_MARGIN = 44
_HEADLINES_WIDTH = 290
_BODY_HEIGHT = 390
_SPACE = 18
_BADGE_TEXT, _BADGE_HEIGHT = 15, 30
_SMALL = Style(15, SOFT)


def _draw_badges(canvas: Canvas, document: Document, y: float) -> None:
    verdict = document.summary.verdict
    badges: list[tuple[str, Look]] = [(verdict.badge, verdict.look)] if verdict else []
    if document.is_simulated:
        badges.append(("Simulated server", "suspect"))
    right = canvas.width - _MARGIN
    for text, look in badges:
        ink, fill = COLOURS[look]
        width = width_of(text, _BADGE_TEXT) + _BADGE_HEIGHT
        top, radius = y - _BADGE_HEIGHT / 2, _BADGE_HEIGHT / 2
        canvas.boxes.append(Box(right - width, top, width, _BADGE_HEIGHT, fill, radius))
        style = Style(_BADGE_TEXT, ink, is_bold=True)
        canvas.labels.append(Label(right - width / 2, y, text, style, "middle"))
        right -= width + _SPACE / 2


def _draw_head(canvas: Canvas, document: Document) -> float:
    room = canvas.width - 2 * _MARGIN
    kicker = Style(_BADGE_TEXT, ACCENT, is_bold=True)
    canvas.labels.append(Label(_MARGIN, _MARGIN, document.title.upper(), kicker))
    _draw_badges(canvas, document, _MARGIN)
    subject, *facts = document.subtitles or [""]
    large = Style(size_to_fit(subject, room * 0.98, 36, smallest=24), is_bold=True)
    top = canvas.paragraph(_MARGIN, _MARGIN + _SPACE, subject, large, width=room, most_lines=2)
    listed = " · ".join(filter(None, facts))
    return canvas.paragraph(_MARGIN, top, listed, Style(16, SOFT), width=room, most_lines=2)


def _draw_headline(canvas: Canvas, headline: Headline, top: float) -> float:
    room = _HEADLINES_WIDTH - _SPACE
    name = Style(16, ACCENT, is_bold=True)
    top = canvas.paragraph(_MARGIN, top, headline.name, name, width=room, most_lines=1)
    number, unit = headline.number, headline.small_print
    large = Style(size_to_fit(number, room - width_of(f" {unit}", UNIT.size), 50, 20), is_bold=True)
    canvas.labels.append(Label(_MARGIN, top + 28, number, large, unit=unit))
    return canvas.paragraph(_MARGIN, top + 56, headline.where, _SMALL, width=room, most_lines=3)


def _draw_body(canvas: Canvas, summary: Summary, top: float) -> float:
    bottom = top
    for headline in summary.headlines:
        bottom = _draw_headline(canvas, headline, bottom) + _SPACE * 1.8
    if summary.picture is None:
        return bottom
    left = _MARGIN + (_HEADLINES_WIDTH if summary.headlines else 0)
    width = canvas.width - _MARGIN - left
    below = canvas.paragraph(left, top, summary.caption, _SMALL, width=width, most_lines=2)
    area = Area(left, below + 2, width, top + _BODY_HEIGHT - below)
    if isinstance(summary.picture, Matrix):
        return max(bottom - _SPACE, pictures.draw_matrix(canvas, summary.picture, area))
    return max(bottom - _SPACE, pictures.draw_table(canvas, summary.picture, area))


def _draw_words(canvas: Canvas, document: Document, top: float) -> float:
    summary, room = document.summary, canvas.width - 2 * _MARGIN
    paragraphs = [(" ".join(summary.sentences), INK)]
    if summary.verdict:
        paragraphs.append((summary.verdict.text, COLOURS[summary.verdict.look][0]))
    paragraphs.append((" ".join(document.warnings).replace("`", ""), COLOURS["suspect"][0]))
    for text, colour in paragraphs:
        top = canvas.paragraph(_MARGIN, top, text, Style(16, colour), width=room, most_lines=4)
    return top


def lay_out(document: Document) -> Canvas:
    summary = document.summary
    beside_the_picture = 2 * _MARGIN + _HEADLINES_WIDTH
    canvas = Canvas(max(_WIDTH, beside_the_picture + pictures.least_width(summary.picture)))
    top = _draw_head(canvas, document)
    top = _draw_body(canvas, summary, top + _SPACE)
    top = _draw_words(canvas, document, top + _SPACE / 2)
    canvas.height = round(max(_HEIGHT, top + _MARGIN))
    corner = canvas.width - _MARGIN, canvas.height - _MARGIN * 0.6
    canvas.labels.append(Label(*corner, summary.credit, Style(14, SOFT), "end"))
    return canvas
