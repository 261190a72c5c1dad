"""The clock of a column of dates, so that a daily pattern stays in place when the clocks change.

A clock is `NAIVE`; or the name of a zone; or, for times that give only their offsets from UTC, as
text does, those offsets in minutes.
"""

import datetime
import zoneinfo
from typing import Any

import numpy as np

from fprior_jax._core.errors import warn
from fprior_jax._data.cells import Column

Clock = str | tuple[int, ...]
NAIVE, UTC = "", "UTC"
_MINUTE, _MINUTES_A_DAY = datetime.timedelta(minutes=1), 1440


def clock_of(column: Column) -> Clock:
    offsets = _offsets(column)
    if column.cells is None or np.isnan(offsets).all():
        return NAIVE
    zones = {zone_name(cell.tzinfo) for cell in column.cells[~np.isnan(offsets)]}
    if len(zones) == 1 and (zone := zones.pop()):
        return str(zone)
    return tuple(np.unique(offsets[~np.isnan(offsets)]).astype(int).tolist())


def on_clock(name: str, column: Column, clock: Clock) -> np.ndarray:
    """The days since 1970 that this clock shows at the column's times."""
    offsets, where = _offsets(column), f"Column {column.name!r} of {name}"
    is_zoned = ~np.isnan(offsets)
    if (odd := is_zoned if clock == NAIVE else ~is_zoned & ~np.isnan(column.values)).any():
        found, others = ("a", "none") if clock == NAIVE else ("no", "one")
        raise ValueError(
            f"{where} has {found} time zone in row {odd.argmax()}, but fitted times have {others}, "
            "and zoned and naive times cannot be compared. Give the naive ones their zone, as "
            "pandas' tz_localize does, or drop it from the others by tz_localize(None)."
        )
    if clock in (NAIVE, UTC) or column.cells is None:
        return column.values
    zones = np.array([zone_name(getattr(cell, "tzinfo", None)) for cell in column.cells], object)
    if isinstance(clock, str):
        zone, odd = zoneinfo.ZoneInfo(clock), is_zoned & (zones != clock)
        offsets[odd] = [cell.astimezone(zone).utcoffset() / _MINUTE for cell in column.cells[odd]]
    elif (odd := is_zoned & ~_may_be_local(offsets, zones, clock)).any():
        offsets[odd] = clock[0]
        warn(
            f"{where} has the time {column.cells[odd.argmax()]} in row {odd.argmax()}, which may "
            "be in another zone than the fitted times. Those named none, so it is converted to "
            "their offset, and may be an hour out if the clocks have changed. Give the fitted "
            "times a named zone, as by pandas.to_datetime(..., utc=True).dt.tz_convert(...).",
            UserWarning,
        )
    return column.values + offsets / _MINUTES_A_DAY


def _may_be_local(offsets: np.ndarray, zones: np.ndarray, fitted: tuple[int, ...]) -> np.ndarray:
    """Summer time is an hour from winter time, but an hour from UTC is as likely a conversion."""
    is_seen = np.isin(offsets, fitted) & ((zones != UTC) | (fitted == (0,)))
    is_other_season = (abs(offsets - fitted[0]) <= 60) & (offsets * fitted[0] != 0)
    return is_seen | (is_other_season & (len(fitted) == 1))


def _offsets(column: Column) -> np.ndarray:
    """In minutes from UTC; NaN for a naive time or a gap."""
    if column.cells is None:
        return np.full(len(column.values), np.nan)
    return np.array(
        [t.utcoffset() / _MINUTE if getattr(t, "tzinfo", None) else np.nan for t in column.cells]
    )


def zone_name(zone: Any) -> str | None:
    if zone is datetime.UTC:
        return UTC
    return getattr(zone, "key", None) or getattr(zone, "zone", None)  # zoneinfo's, or pytz's
