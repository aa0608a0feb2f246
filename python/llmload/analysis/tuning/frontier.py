"""Each user's speed against the total, and the points that no other beats in both."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean, geometric_mean

from llmload.analysis.search import load_of
from llmload.model.cell import Cell
from llmload.model.tuning import MAY_BE_ON_THE_FRONTIER, Point, Standing


def points_of(cells: Iterable[Cell]) -> list[Point]:
    """`cells` are those of all of a configuration's launches. Valid ones come before the rest."""
    by_label: dict[str, list[Cell]] = defaultdict(list)
    for cell in cells:
        if cell.phase in ("decode", "load") and cell.per_request_tok_s and cell.total_tok_s:
            by_label[cell.label].append(cell)
    points = []
    for label, alike in sorted(by_label.items(), key=lambda item: _position(item[1][0])):
        valid = [cell for cell in alike if cell.status == "valid" and not cell.missed_objectives]
        used = valid or alike
        points.append(
            Point(
                cell=label,
                context=used[0].context if used[0].phase == "decode" else None,
                per_request_tok_s=geometric_mean(cell.per_request_tok_s or 0 for cell in used),
                total_tok_s=geometric_mean(cell.total_tok_s or 0 for cell in used),
                ttft_ms=fmean(cell.ttft_ms or 0 for cell in used) or None,
                is_valid=bool(valid),
            )
        )
    return points


def _position(cell: Cell) -> tuple[int, float]:
    return cell.context or 0, load_of(cell)


def mark_frontier(ranking: Sequence[Standing]) -> None:
    """One for each context. A configuration that is suspect or failed has no part in it."""
    eligible = [row for row in ranking if row.status in MAY_BE_ON_THE_FRONTIER]
    points = [point for row in eligible for point in row.points if point.is_valid]
    points.sort(key=lambda point: (point.per_request_tok_s, point.total_tok_s), reverse=True)
    highest_total: dict[int | None, float] = defaultdict(float)
    for point in points:
        point.on_frontier = point.total_tok_s > highest_total[point.context]
        highest_total[point.context] = max(highest_total[point.context], point.total_tok_s)
