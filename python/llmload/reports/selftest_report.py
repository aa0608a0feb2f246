"""What `selftest` prints."""

from llmload.base.units import show_number
from llmload.model.selftest import SelfTest, Stage
from llmload.reports.cells import Columns, show_whole, table
from llmload.reports.document import Document, Facts, Note, Section

_NOTE = (
    "The simulator shares this machine, so these are lower bounds. "
    "Errors are against its own send times."
)


def _facts(test: SelfTest) -> Facts:
    carried = [stage for stage in test.paced if stage.carried]
    streams = "none with exact times"
    timing_error = None
    if carried:
        best = carried[-1]
        streams = f"{best.streams:,} or more" if best is test.paced[-1] else f"{best.streams:,}"
        timing_error = f"{best.error_p99_us:,.0f} µs at p99, at {best.streams:,} streams"
    stamps = "not available: times come from the user-space clock"
    open_files = "none"
    if test.open_files:
        open_files = f"{test.open_files:,}, enough for {test.most_streams:,} streams"
    return Facts(
        {
            "Streams carried": streams,
            "Tokens a second": f"{test.long_replies.tok_s:,.0f} or more, unpaced",
            "Requests a second": f"{show_whole(test.short_requests.req_s)} or more, if short",
            "Timing error": timing_error,
            "Kernel stamps": "working" if test.long_replies.kernel_stamped else stamps,
            "Open-file limit": open_files,
            "Cores": test.cores,
        }
    )


def selftest_document(test: SelfTest) -> Document:
    def result(stage: Stage) -> str:
        if stage is test.long_replies:
            return "unpaced"
        if stage is test.short_requests:
            return "short requests"
        if stage.lost_tokens:
            return f"{stage.lost_tokens:,} lost"
        return "carried" if stage.carried else "late"

    columns: Columns[Stage] = {
        "Streams": lambda stage: f"{stage.streams:,}",
        "tok/s": lambda stage: f"{stage.tok_s:,.0f}",
        "CPU a token": lambda stage: f"{stage.cpu_us_per_token:.2f} µs",
        "Error p50": lambda stage: show_number(stage.error_p50_us, 0, " µs"),
        "Error p99": lambda stage: show_number(stage.error_p99_us, 0, " µs"),
        "Result": result,
    }
    stages = table([*test.paced, test.long_replies, test.short_requests], columns, words=(5,))
    sections = [Section("This machine", [_facts(test)]), Section("Stages", [stages, Note(_NOTE)])]
    return Document("Client self-test", [], sections)
