"""Visit times from dates and codes. A label's number never depends on which other visits a table holds."""

import re
from contextlib import suppress
from datetime import datetime

import numpy as np

from widefit.core.types import Array

DAY = 12 / 365.25
MONTHS_IN = {
    **dict.fromkeys(("d", "day", "days"), DAY),
    **dict.fromkeys(("w", "wk", "wks", "week", "weeks"), 7 * DAY),
    **dict.fromkeys(("m", "mo", "mon", "month", "months"), 1.0),
    **dict.fromkeys(("y", "yr", "yrs", "year", "years"), 12.0),
}
COUNTERS = ("", "v", "visit", "t", "tp", "time", "timepoint", "wave", "run", "scan", "fu", "followup")
# Screening has no fixed date. One unit before the baseline keeps the order.
STARTS = {"bl": 0.0, "base": 0.0, "baseline": 0.0, "sc": -1.0, "scmri": -1.0, "screen": -1.0, "screening": -1.0}
SESSION = re.compile(r"^ses(sion)?[-_ ]?")
# A hyphen straight after a word joins (week-4). After a space it is a sign (day -7).
CODE = re.compile(r"(?:([a-z]+)[-_ ]?)?(-?\d{1,15}(?:\.\d+)?) ?([a-z]*)")
CLOCK = re.compile(r"[ t](\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)?(?:z|\+00:?00)?$")
DATE_FORMS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%d%b%Y"),
)
# 21-01-03 may also start with its year. With points between the parts, the day is always first.
YEAR_FIRST = re.compile(r"\d\d([-/])\d\d\1\d\d")
COMPACT_DATE = re.compile(r"^((?:19|20)\d\d)(\d\d)(\d\d)$")


def date_readings(labels: Array) -> list[Array]:
    """Days since 1970 (labels,), in each way of writing dates that fits every label."""
    dates, fractions = zip(*map(_date_and_clock, labels), strict=True)
    readings = []
    may_start_with_year = all(YEAR_FIRST.match(SESSION.sub("", label.lower())) for label in labels)
    for form in (*DATE_FORMS, "%y %m %d") if may_start_with_year else DATE_FORMS:
        with suppress(ValueError):
            days = np.array([datetime.strptime(date, form) for date in dates], "datetime64[D]")
            readings.append(days.astype(float) + fractions)
    return readings


def coded_times(labels: Array) -> Array:
    """Months for durations (m06, week 4), or the count for numbered visits (ses-02), as (labels,).

    NaN marks a label that is no code, or that cannot be compared with the first: v2 may lie before or after m06.
    """
    codes = [_code(SESSION.sub("", label.lower())) for label in labels]
    first = next((scale for scale, _ in codes if scale), None)
    return np.array([time if scale in (None, first) else np.nan for scale, time in codes])


def _code(label: str) -> tuple[str | None, float]:
    """The scale on which a label counts, or None if it fits any, and its place there."""
    if match := CODE.fullmatch(label):
        word = (match[1] or "") + match[3]
        if word in MONTHS_IN:
            return "months", float(match[2]) * MONTHS_IN[word]
        if word in COUNTERS:
            return f"count of {word}", float(match[2])
    return None, STARTS.get(label, np.nan)


def _date_and_clock(label: str) -> tuple[str, float]:
    """The parts of the date between single spaces, and the time as a fraction of the day."""
    text, fraction = SESSION.sub("", label.lower()), 0.0
    if clock := CLOCK.search(text):
        hours = int(clock[1]) % 12 + 12 * (clock[4] == "pm") if clock[4] else int(clock[1])
        text, fraction = text[: clock.start()], (hours + int(clock[2]) / 60 + float(clock[3] or 0) / 3600) / 24
    return re.sub(r"[-/., ]+", " ", COMPACT_DATE.sub(r"\1 \2 \3", text)).strip(), fraction
