"""Log timestamps, as nanoseconds since 1970: `datetime` would lose the last three digits."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone

from nodekit._clock import utc_now
from nodekit._duration import Duration, DurationLike
from nodekit._errors import ParseError, expected

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)
_RFC_3339 = re.compile(
    r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d+))?(?:Z|([+-]\d\d:\d\d))", re.ASCII
)


def parse_time(text: str) -> int | None:
    """Read an RFC 3339 time, or return None if it is not one."""
    match = _RFC_3339.fullmatch(text)
    if not match:
        return None
    seconds, fraction, offset = match.groups("")
    try:
        moment = datetime.fromisoformat(seconds + (offset or "+00:00")).astimezone(timezone.utc)
    except (ValueError, OverflowError):
        return None
    return _nanos(moment) + int(fraction[:9].ljust(9, "0"))


def as_datetime(nanos: int) -> datetime:
    return _EPOCH + nanos // 1000 * _MICROSECOND


def format_time(nanos: int) -> str:
    """Write a time in UTC with all nine digits, so that timestamps line up."""
    seconds = as_datetime(nanos).replace(tzinfo=None).isoformat(timespec="seconds")
    return f"{seconds}.{nanos % 10**9:09}Z"


def earliest_time(since: datetime | DurationLike, now: datetime | None) -> int:
    """Resolve `since`, which is a moment or an age."""
    if isinstance(since, datetime):
        return _nanos(since)
    if isinstance(since, str) and (moment := parse_time(since)) is not None:
        return moment
    wanted = "an age such as '10m', or a time such as '2026-01-31T09:00:00Z'"
    try:
        age = Duration(since)
    except ParseError:
        raise expected(wanted, since).within("since") from None
    if age < 0:
        raise expected(wanted, since).within("since")
    return _nanos(now or utc_now()) - age.nanos


def _nanos(moment: datetime) -> int:
    if moment.utcoffset() is None:
        raise expected("a datetime with a time zone", moment.isoformat())
    return (moment - _EPOCH) // _MICROSECOND * 1000
