"""Reading a run, as plain rows."""

from pathlib import Path

#: Which of the two a live cell gets depends on how busy the machine is.
MEASURED = {"valid", "suspect"}


def cells(result, phase=None):
    return [cell for cell in result.cells.to_pylist() if phase in (None, cell["phase"])]


def only(result, phase=None):
    (cell,) = cells(result, phase)
    return cell


def requests(result):
    return sorted(result.requests.to_pylist(), key=lambda request: request["request_id"])


def column(rows, name):
    return [row[name] for row in rows]


def codes(cell):
    return {finding["code"] for finding in cell["findings"]}


def message(cell, code):
    (text,) = [finding["message"] for finding in cell["findings"] if finding["code"] == code]
    return text


def stored_bytes(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())
