"""Dates and times in a trace, to the nanosecond, which `datetime` does not keep."""

import re
from datetime import datetime, timezone
from functools import lru_cache

NS_PER_SECOND = 10**9

_FRACTION_DIGITS = 9
_DATE = re.compile(
    r"""
    (\d{4}[-/]\d\d?[-/]\d\d?[T ]+\d\d?:\d\d)    # up to the minute
    :(\d\d) (?:[.,](\d+))?                      # the second and its fraction
    \s* (?:Z|UTC|([-+])(\d\d):?(\d\d)?)?        # the zone
    """,
    re.IGNORECASE | re.VERBOSE,
)


def looks_like_date(text: str) -> bool:
    """A number may have a sign, and so may its exponent."""
    return ":" in text or "/" in text or "-" in text.strip()[1:].lower().replace("e-", "")


def date_ns(text: str) -> int | None:
    """None if it cannot be read. A time with no zone is UTC, so that one file may mix the two."""
    match = _DATE.fullmatch(text.strip())
    if match is None:
        return None
    minute, second, fraction, zone_sign, zone_hours, zone_minutes = match.groups("0")
    try:
        minute_s = _minute_s(minute)
    except ValueError:
        return None
    zone_s = int(zone_hours) * 3600 + int(zone_minutes) * 60
    if zone_sign == "-":
        zone_s = -zone_s
    fraction_ns = int(fraction[:_FRACTION_DIGITS].ljust(_FRACTION_DIGITS, "0"))
    return (minute_s + int(second) - zone_s) * NS_PER_SECOND + fraction_ns


@lru_cache(maxsize=64)
def _minute_s(text: str) -> int:
    year, month, day, hour, minute = map(int, re.findall(r"\d+", text))
    return int(datetime(year, month, day, hour, minute, tzinfo=timezone.utc).timestamp())
