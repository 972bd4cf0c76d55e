import datetime

import pytest

from riskcert import InputError
from riskcert.data.readers.frames import as_table
from riskcert.data.tables.layout import Layout
from riskcert.data.tables.periods import read_periods


def periods(values, **layout):
    return read_periods(as_table({"when": values}, Layout(**layout)), "when")


@pytest.mark.parametrize(
    "names",
    [
        ["-1", "2", "10"],
        ["1.25", "1.5", "10"],
        ["202312", "202401"],
        ["2023-Q4", "2024-Q1", "2024-Q2"],
        ["Q4 2023", "Q1 2024"],
        ["2023-12", "2024-2", "2024-10"],
        ["12/2023", "01/2024"],
        ["12.2023", "01.2024"],
        ["Dec 2023", "February 2024", "Apr 2024"],
        ["week 2", "week 10"],
        ["2023/24", "2024/25"],
        ["launch"],
    ],
)
def test_natural_orders(names):
    read = periods(names[::-1])
    assert (list(read.names), read.of_row.tolist()) == (names, list(range(len(names)))[::-1])


@pytest.mark.parametrize(
    "values",
    [
        ["spring", "autumn"],
        ["Dec", "Jan"],
        ["12-23", "01-24"],
        ["Jan-24", "Feb-24"],
        ["2024-Q1", "2024-H2"],
        ["2024.1", "2024.10"],
        ["2024.2", "2024.11"],
        ["122023", "012024"],
        ["week -2", "week -1"],
    ],
)
def test_an_order_in_doubt_is_refused(values):
    with pytest.raises(InputError, match="order in time is not clear"):
        periods(values)


@pytest.mark.parametrize(
    "values",
    [
        ["2024-02-29 23:59", "2023-12-01"],
        ["29/02/2024", "01/12/2023"],
        [20240229, 20231201],
        [datetime.date(2024, 2, 29), datetime.date(2023, 12, 1)],
    ],
)
def test_dates_are_cut_into_months_with_the_empty_ones(values):
    read = periods(values)
    assert (read.names, read.of_row.tolist()) == (("2023-12", "2024-01", "2024-02"), [2, 0])


def test_doubtful_dates_are_refused():
    with pytest.raises(InputError, match="--dates day-first"):
        periods(["01/02/2024", "01/03/2024"])
    assert periods(["01/02/2024", "01/03/2024"], dates="day-first").names == ("2024-02", "2024-03")
    with pytest.raises(InputError, match="no date between 1900-01 and 2024-01"):
        periods(["1900-01-01", "2024-01-05"])
    with pytest.raises(InputError, match="needs a period"):
        periods(["2024-01-05", "NA"])
