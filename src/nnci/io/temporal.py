"""Convert Stata, SPSS and SAS numbers to dates, times and durations by their display format.

pyreadstat's own conversion matches only a list of exact format strings, reduces durations modulo
24 hours, and fails the whole file for one out-of-range date.
"""

import re
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

type Software = Literal["stata", "spss", "sas"]

_DAY = 86_400 * 10**6  # All units are in microseconds.
_SECOND = 10**6
_EPOCHS = {"stata": "1960-01-01", "sas": "1960-01-01", "spss": "1582-10-14"}
_MIN_TIMESTAMP, _MAX_TIMESTAMP = np.array(["0001-01-01", "10000-01-01"], "M8[us]").astype(np.int64)
_WIDTH = r"\d*(\.\d*)?"

# For each program: (format pattern, temporal type, unit). The first full match applies.
_FORMATS: dict[Software, list[tuple[str, str, int]]] = {
    "stata": [
        (r"%-?t?d.*", "date", _DAY),
        (r"%-?t[cC]([Hh]{1,2}|MM|mm|SS|ss?|[aApP]\.?[mM]\.?|[_:.!])+", "clock", 1000),
        (r"%-?t[cC].*", "timestamp", 1000),
    ],
    "spss": [
        (rf"([AEJS]?DATE|QYR|MOYR|WKYR){_WIDTH}", "date", _SECOND),
        (rf"(DATETIME|YMDHMS){_WIDTH}", "timestamp", _SECOND),
        (rf"TIME{_WIDTH}", "time", _SECOND),
        (rf"[DM]TIME{_WIDTH}", "duration", _SECOND),
    ],
    "sas": [
        (
            r"(DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|NLDATM[A-Z]*|EURDFDT"
            rf"|(B|E|IS)8601(D[NTXZ]|LX)){_WIDTH}",
            "timestamp",
            _SECOND,
        ),
        (
            r"(DATE|DAY|DOWNAME|JULDAY|JULIAN|MONNAME|MONTH|MONYY|YYMON|QTRR?|YEAR|WEEK[UVW]"
            r"|WEEKDAY|(WEEK|WORD)DAT[EX]|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?"
            rf"|NLDATE[A-Z]*|EURDF(DD|DE|DN|DWN|MN|MY|WDX|WKX)|(B|E|IS)8601DA){_WIDTH}",
            "date",
            _DAY,
        ),
        (
            rf"(TIME|TIMEAMPM|HHMM|HOUR|MMSS|NLTIM(E|AP)|(B|E|IS)8601(T[MXZ]|LZ)){_WIDTH}",
            "time",
            _SECOND,
        ),
        (rf"TOD{_WIDTH}", "clock", _SECOND),
    ],
}
STATA_PERIOD_FORMAT = re.compile(r"%-?t([wmqh])")
_STATA_PERIODS_PER_YEAR = {"w": 52, "m": 12, "q": 4, "h": 2}
# Each of these months began directly after a leap second (IERS Bulletin C).
_LEAP_SECOND_MONTHS = (
    "1972-07 1973-01 1974-01 1975-01 1976-01 1977-01 1978-01 1979-01 1980-01 1981-07 1982-07 "
    "1983-07 1985-07 1988-01 1990-01 1991-01 1992-07 1993-07 1994-07 1996-01 1997-07 1999-01 "
    "2006-01 2009-01 2012-07 2015-07 2017-01"
)


def convert_temporal(cells: Any, display_format: str, software: Software) -> Any:
    """Return numeric ``cells`` in the temporal type of ``display_format``, if it has one.

    Raises OverflowError if a value is outside the years 1 to 9999.
    """
    if software == "stata" and (period := STATA_PERIOD_FORMAT.match(display_format)):
        cells, display_format = _convert_periods_to_days(cells, period[1]), "%td"
    flags = re.NOFLAG if software == "stata" else re.IGNORECASE
    for pattern, temporal_type, unit in _FORMATS[software]:
        if re.fullmatch(pattern, display_format, flags):
            microseconds = _convert_to_microseconds(cells, unit)
            if re.match("%-?tC", display_format):
                microseconds = _subtract_leap_seconds(microseconds)
            null_mask = cells.is_null().to_numpy(zero_copy_only=False)
            return _build_array(microseconds, null_mask, temporal_type, _EPOCHS[software])
    return cells


def _convert_to_float(cells: Any) -> Any:
    values = cells.cast(pa.float64()).fill_null(0).to_numpy()
    if not np.isfinite(values).all():
        raise OverflowError
    return values


def _convert_to_microseconds(cells: Any, unit: int) -> Any:
    values = _convert_to_float(cells)
    if (np.abs(values) > (_MAX_TIMESTAMP - _MIN_TIMESTAMP) / unit).any():
        raise OverflowError
    # The integer part is scaled as int64, because the product can exceed float64's 53 bits.
    fractions, integers = np.modf(values)
    return integers.astype(np.int64) * unit + np.rint(fractions * unit).astype(np.int64)


def _convert_periods_to_days(cells: Any, period_code: str) -> Any:
    """Convert Stata weeks, months, quarters or half-years since 1960 to their first days."""
    periods_per_year = _STATA_PERIODS_PER_YEAR[period_code]
    # Clipping prevents integer overflow; the clipped values are still out of range.
    periods = np.floor(_convert_to_float(cells)).clip(-1e9, 1e9).astype(np.int64)
    years, period_indices = np.divmod(periods, periods_per_year)
    year_starts = np.datetime64("1960-01") + (12 * years).astype("m8[M]")
    if period_code == "w":
        starts = year_starts + (7 * period_indices).astype("m8[D]")
    else:
        starts = year_starts + (12 // periods_per_year * period_indices).astype("m8[M]")
    days = (starts - np.datetime64(_EPOCHS["stata"])).astype(np.int64)
    return pc.if_else(cells.is_null(), None, pa.array(days))


def _subtract_leap_seconds(microseconds: Any) -> Any:
    """Convert Stata's %tC clock, which counts leap seconds, to its %tc clock, which doesn't."""
    month_starts = np.array(_LEAP_SECOND_MONTHS.split(), "M8[us]") - np.datetime64(_EPOCHS["stata"])
    leap_times = month_starts.astype(np.int64) + _SECOND * np.arange(len(month_starts))
    return microseconds - _SECOND * np.searchsorted(leap_times, microseconds, side="right")


def _build_array(microseconds: Any, null_mask: Any, temporal_type: str, epoch: str) -> Any:
    """Build an array of ``temporal_type``, or of a wider type if that would lose part of a value.

    Outside one day, a "time" becomes a duration and a "clock" becomes a timestamp.
    """
    if temporal_type in ("time", "clock") and ((microseconds >= 0) & (microseconds < _DAY)).all():
        return pa.array(microseconds, pa.time64("us"), mask=null_mask)
    if temporal_type in ("time", "duration"):
        return pa.array(microseconds, pa.duration("us"), mask=null_mask)
    unix_times = microseconds + np.datetime64(epoch, "us").astype(np.int64)
    if ((unix_times < _MIN_TIMESTAMP) | (unix_times >= _MAX_TIMESTAMP)).any():
        raise OverflowError
    timestamps = pa.array(unix_times, pa.timestamp("us"), mask=null_mask)
    is_date = temporal_type == "date" and not (microseconds % _DAY).any()
    return timestamps.cast(pa.date32()) if is_date else timestamps
