"""Sites must read a row as the saved model will."""

import pytest

import riskcert as rc
from riskcert.data.schema import Column, Schema, TableInputs
from riskcert.federated.agreement import require_same_encoding


def schema(**written):
    inputs = TableInputs(columns=(Column(name="dose", range=(0, 9), **written),))
    return Schema(inputs=inputs, target="ill", classes=("no", "yes"), classes_declared=True, unit=None)


@pytest.mark.parametrize("written", [{"missing": ("999",)}, {"censored": True}, {"unit": "mg"}])
def test_schemas_that_read_a_cell_differently_are_refused(written):
    with pytest.raises(rc.InputError, match=f"column 'dose', which is .*{next(iter(written))}"):
        require_same_encoding(schema(**written), schema())
    require_same_encoding(schema(missing=("9", "-1")), schema(missing=("-1", "9")))
