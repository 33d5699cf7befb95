from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pytest

from coinassay.errors import InputError
from coinassay.tables import parse_time, read_table


def times_of(tmp_path, *cells, name="date"):
    path = tmp_path / "times.csv"
    path.write_text("\n".join([f"{name};value", *(f"{cell};1.5" for cell in cells)]))
    table = read_table(path)
    return np.datetime_as_string(table.times(table.time_column), "m").tolist()


@pytest.mark.parametrize(
    "value",
    [
        *("2025-01-01", "2025/1/1", "2025.01.01", "1 Jan 2025", "January 1st, 2025", "01-Jan-25"),
        *("1/1/2025", "20250101", 20250101, "20250101T000000", 202501010000, "2025-01-01T00:00Z"),
        *(1735689600, 1735689600000, 1735689600000000, 1735689600000000000, "1.7356896e9", 45658),
        *("2025-01-01T09:00+09:00", "2025-01-01 09:00 GMT+9", "2025-01-01 00:00:00 UTC"),
        *("Wed, 01 Jan 2025 00:00:00 GMT", "2025-01-01 12:00 AM", "31/12/2024 19:00 -0500"),
        date(2025, 1, 1),
        datetime(2025, 1, 1),
        datetime(2025, 1, 1, 5, 30, tzinfo=timezone(timedelta(hours=5.5))),
    ],
    ids=repr,
)
def test_spellings_of_one_time(value):
    assert parse_time(value) == datetime(2025, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    "value",
    [
        *(
            "",
            "now",
            "May",
            "2025",
            "2025-05",
            "May 2025",
            7,
            True,
            None,
            "2025-02-30",
            "2025-13-01",
        ),
        *("01/02/2025", "13/01/25", "31/31/2025", "2025-01-01 00:00 EST", "0001-01-01", 1e30),
    ],
    ids=repr,
)
def test_what_is_not_plainly_one_time_is_refused(value):
    with pytest.raises(InputError, match="2024-01-31"):
        parse_time(value)


@pytest.mark.parametrize(
    "cells",
    [
        ("12/01/2024", "13/01/2024"),
        ("1/12/2024", "1/13/2024"),
        ("12.01.24", "13.01.24"),
        ("1705017600", "1705104000000"),
        ("2024-01-12T09:00+09:00", "2024-01-12T19:00-05:00"),
        ("2024-01-12", "2024-01-13 00:00:00+00:00"),
    ],
)
def test_a_column_is_read_as_a_whole(tmp_path, cells):
    assert times_of(tmp_path, *cells) == ["2024-01-12T00:00", "2024-01-13T00:00"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (("01/01/2024", "02/01/2024"), r"row 3, column 'date': '02/01/2024' may have the day or"),
        (("13/01/2024", "14/01/2024", "01/15/2024"), "row 4.*'01/15/2024' is not a date"),
        (("24/01/12", "24/01/13"), "the year in '24/01/12' may be first or last"),
        (("2024-01-12", "", "2024-01-14"), "row 3.*the date is missing"),
        (("1705017600", "17051040"), "row 3.*is not a date"),
    ],
)
def test_a_doubtful_column_names_its_row(tmp_path, cells, message):
    with pytest.raises(InputError, match=message):
        times_of(tmp_path, *cells)


@pytest.mark.parametrize("name", ["Time (UTC)", "time (UTC+00:00)", "last_date", "Gmt time"])
def test_names_that_give_no_other_zone(tmp_path, name):
    assert times_of(tmp_path, "2024-01-12 09:00", name=name) == ["2024-01-12T09:00"]


def test_hours_as_cryptodatadownload_and_spreadsheets_write_them(tmp_path):
    assert times_of(tmp_path, "2020-03-13 08-PM") == ["2020-03-13T20:00"]
    assert times_of(tmp_path, "45658.003472") == ["2025-01-01T00:05"]


@pytest.mark.parametrize(
    "name",
    [
        *("Time (UTC+9)", "Date (EST)", "Local time", "time_kst", "dateTimeKst", "time_utc9"),
        *("time (+10:00)", "time (Asia/Seoul)"),
    ],
)
def test_a_zone_named_only_in_the_header_is_not_taken_for_utc(tmp_path, name):
    with pytest.raises(InputError, match="is not in UTC"):
        times_of(tmp_path, "2024-01-12 09:00", name=name)
    assert times_of(tmp_path, "2024-01-12 09:00+09:00", name=name) == ["2024-01-12T00:00"]
