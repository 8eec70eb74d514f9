from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from model_store.errors import InputError
from model_store.inputs import Feature, RowSpec
from model_store.inputs.dates import Dates, iso_date, read_date

YEARS = Dates(first_day=20089, last_day=20818, has_times=True)  # 2025 and 2026.
ZONES = st.integers(-12 * 4, 14 * 4).map(lambda quarters: timezone(timedelta(minutes=15 * quarters)))


def encoded(value, dates=YEARS):
    return RowSpec(features=(Feature(name="opened", dates=dates),)).encode({"opened": value}).tolist()


@pytest.mark.parametrize(
    "text",
    [
        *("2026-03-04", "2026/3/4", "2026.03.04", "2026-Mar-04", "2026年3月4日", "2026-03-04 00:00:00.000000000"),
        *("04/03/2026", "4/3/26", "4.3.2026", "4. 3. 2026", "04.03.26", "04-03-2026", "4/3/2026 12:00 AM"),
        *("4 Mar 2026", "04-MAR-26", "04MAR2026", "4th of March 2026", "March 4th, 2026", "Mar. 4 2026"),
        *("Wednesday, March 4, 2026", "Wed, 04 Mar 2026 00:00:00 GMT", "Wed Mar  4 00:00:00 +0000 2026"),
        *("2026-03-03T19:00:00-05:00", "2026-03-04T05:30+0530", "2026-03-04 02:00:00+02", "2026-03-04T00:00:00Z"),
        *("2026. 3. 4.", "2026-03-04 00:00:00 PST", "4 Mar 2026 12:00 AM CEST"),
        "3\u00a0March 2026 at 11:00\u202fp.m. GMT-1",
    ],
)
def test_a_date_is_read_however_it_is_written(text):
    assert read_date(text, "day first") == datetime(2026, 3, 4, tzinfo=UTC)


@pytest.mark.parametrize(
    "text",
    ["2026-02-30", "2026-03-04 25:00", "2026-03-04 10:00+99", "1.2.10", "2026", "10:15", "May", "1/2", "٢٠٢٦-03"],
)
def test_what_is_no_date_is_not_read_as_one(text):
    assert read_date(text, "day first") is None


def test_day_and_month_are_never_guessed():
    assert [read_date("03/04/2026", order).month for order in ("day first", "month first")] == [4, 3]
    assert read_date("03/04/2026", None) is read_date("13/04/2026", "month first") is None


@given(st.datetimes(timezones=ZONES))
def test_any_moment_survives_iso_and_gives_numbers_within_the_span(moment):
    moment = moment.replace(microsecond=0)
    assert read_date(iso_date(moment), None) == read_date(moment.isoformat(), None) == moment
    assert 0 <= encoded(moment.isoformat())[0] <= 730


@given(st.text("0123456789 -/.:+TZMarpm,", max_size=30))
def test_any_text_is_a_date_a_gap_or_refused(text):
    try:
        assert len(encoded(text)) == len(YEARS.parts)
    except InputError as error:
        assert "2026-03-24" in str(error)  # noqa: PT017


def test_a_date_is_its_trend_weekday_day_month_and_hour_in_utc():
    assert encoded("2025-02-03T20:00+02:00") == encoded("2025-02-03 18:00") == [33.75, 0, 3, 1, 18]
    assert encoded("2026-12-31T23:58")[0] < encoded("2026-12-31T23:59")[0]


def test_a_column_without_times_takes_the_day_as_it_is_written():
    assert encoded("2025-02-03T00:30+02:00", Dates(first_day=20089, last_day=20189)) == [33, 0, 3]


@pytest.mark.parametrize("gap", [None, "", " ", "N/A", "NaT", "0000-00-00"])
def test_a_date_may_be_missing(gap):
    assert np.isnan(encoded(gap)).all()


@pytest.mark.parametrize("value", ["soon", "03/04/2026", 1772582400, True, ["2026-03-04"]])
def test_a_bad_date_is_refused_with_the_form_that_always_works(value):
    with pytest.raises(InputError, match=r"feature 'opened' must be null or a real date, written as .2026-03-24"):
        encoded(value)


@given(
    st.from_regex(
        r"[012][09]\d\d-[01]\d-[0-3]\d([T ][0-2]\d:[056]\d:[056]\d)?", fullmatch=True, alphabet="0123456789-:T "
    )
)
def test_an_iso_date_is_read_alike_with_a_space_after_it(text):
    assert repr(read_date(text, None)) == repr(read_date(f"{text} ", None))
