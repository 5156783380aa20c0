import pandas as pd
import pytest

from kgrec_dpao import build_ckg
from kgrec_dpao.data.events.times import has_dates, parse_cutoff
from kgrec_dpao.errors import DataError, UsageError


def log(*cells):
    return "user;item;time\n" + "".join(f"u;i{n};{cell}\n" for n, cell in enumerate(cells))


@pytest.fixture
def times(read):
    return lambda *cells, **options: read(log(*cells), needs_time=True, **options).log["time"]


@pytest.mark.parametrize(
    "cell",
    [
        "2024-07-15 12:00 UTC+2",
        "2024-07-15 15:30:00 GMT+05:30",
        "2024-07-15 05:00:00 EST",
        "2024-07-15 03:00 PDT",
        "2024-07-15 05:00utc-5",
        "15.07.2024 12:00 CEST",
        "2024-07-15 12:00:00 Europe/Paris",
        "2024-07-15T12:00:00+02:00[Europe/Paris]",
        "2024-07-15 12:00:00 +0200 CEST",
        "Mon Jul 15 2024 12:00:00 GMT+0200 (Central European Summer Time)",
        "Mon Jul 15 06:00:00 EDT 2024",
        "Mon, 15 Jul 2024 10:00:00 GMT",
        "7/15/24 10:00 AM",
        "202407151000",
        "1721037600",
        "1721037600000.0",
    ],
)
def test_one_moment_in_many_spellings(times, cell):
    assert times(cell).tolist() == [pd.Timestamp("2024-07-15 10:00")]


def test_a_month_in_capitals_is_no_zone(times):
    assert times("15-OCT-24 10:00")[0] == pd.Timestamp("2024-10-15 10:00")


def test_an_unknown_zone_is_not_taken_for_utc(times):
    with pytest.raises(DataError, match="QQT"):
        times("2024-07-15 12:00 QQT")


def test_a_year_of_two_digits_may_come_first(times):
    cells = "23/11/27", "23/12/14"
    with pytest.raises(DataError, match="date_order= as dmy or ymd"):
        times(*cells)
    assert times(*cells, date_order="ymd")[1] == pd.Timestamp("2023-12-14")
    assert times("27/11/23", "14/12/23")[1] == pd.Timestamp("2023-12-14")


def test_a_date_that_defies_the_order_is_not_swapped(times):
    with pytest.raises(DataError, match="line 3"):
        times("01/02/2024", "01/31/2024", date_order="dmy")


@pytest.mark.parametrize("spelling", ["170000000000000000{}", "2024-01-01T00:00:00.00000000{}Z"])
def test_nanoseconds_keep_their_order(file, spelling):
    ckg = build_ckg(file(log(*map(spelling.format, (2, 5, 1, 4, 3)))), split="leave-one-out")
    assert [ckg.items[part[0, 1]] for part in (ckg.valid, ckg.test)] == ["i3", "i1"]


def test_seconds_among_milliseconds_get_their_place_and_a_warning(read):
    result = read(log(1700000002, 1700000001000, 1700000003000))
    assert result.log["time"].argsort().tolist() == [1, 0, 2]
    assert "mixes Unix times in s and ms" in result.warnings


@pytest.mark.parametrize(
    "cells", [(0, 1700000000, 1700000001), ("1900-01-01", "2024-01-01"), ("2204-01-01",)]
)
def test_a_span_that_makes_no_sense_gets_a_warning(read, cells):
    assert "The times run from" in read(log(*cells)).warnings


def test_a_spreadsheet_s_day_numbers_are_dates(read):
    assert read("user,item,date\nu,a,45488.25\n").log["time"][0] == pd.Timestamp("2024-07-15 06:00")


def test_positions_are_no_dates(times):
    assert not has_dates(times(1, 2, 30))


def test_an_ambiguous_time_is_asked_about(read):
    with pytest.raises(DataError, match="dmy or mdy"):
        read(log("01/02/2024"))
    assert "time" not in read(log("01/02/2024"), time_col="none").log
    assert "time" not in read("user,item,watch_time\nu,a,30\n").log


def test_a_typed_cutoff_is_on_the_scale_of_the_times(times):
    dates = times("2024-01-01")
    for typed in ("2024-03-15", "15 March 2024", "15/03/2024", 20240315, 1710460800):
        assert parse_cutoff(typed, dates, "--test-from") == pd.Timestamp("2024-03-15")
    assert parse_cutoff("7", times(1, 9), "--test-from") == 7
    with pytest.raises(UsageError, match="day or the month"):
        parse_cutoff("01/02/2024", dates, "--test-from")
