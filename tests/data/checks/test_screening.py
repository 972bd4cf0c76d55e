import numpy as np
import pytest

import riskcert as rc
from riskcert.data.checks.screening import screen

ROWS = np.arange(100)


def screened(y=ROWS % 2, unit=None, **columns):
    screen(rc.read({"age": ROWS % 7, "y": y, **columns}, target="y", unit=unit))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"y": ROWS * 0}, "only one class"),
        ({"y": [*ROWS[1:] % 2, 48]}, "second header or a total"),
        ({"y": ROWS / 3}, "look like measurements"),
        ({"who": ROWS % 5, "unit": "who"}, "too few units: 5"),
        ({"dose": [*ROWS[1:], "<5"]}, "row 100: column 'dose' holds '<5'"),
        ({"dose": np.where(ROWS < 30, "<0.5", ROWS / 7)}, "holds '<0.5'"),
        ({"dose": [f"{row + 1},500" for row in ROWS]}, "--decimal point or --decimal comma"),
        ({"dose": [f"{row}%" for row in ROWS]}, 'unit = "%"'),
        ({"seen": [f"{row % 12 + 1}/3/2024" for row in ROWS]}, "--dates day-first"),
        ({"seen": [f"{row % 28 + 1}/3/24" for row in ROWS]}, "years of four digits"),
    ],
)
def test_data_that_cannot_be_certified_is_refused(columns, message):
    with pytest.raises(rc.InputError, match=message):
        screened(**columns)
