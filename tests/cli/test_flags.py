from dataclasses import fields

import pytest

from riskcert.cli import main
from riskcert.cli.flags import ClaimFlags, GoalFlags
from riskcert.methods.settings.risk import ClaimOptions


def test_every_option_of_a_claim_has_a_flag():
    assert GoalFlags().keywords().keys() == {*ClaimOptions.__annotations__, "card"}


@pytest.mark.parametrize(
    ("verb", "flags"), [("fit hold-out", GoalFlags), ("certify", GoalFlags), ("validate", ClaimFlags)]
)
def test_every_verb_that_certifies_offers_the_flags_of_claims(verb, flags, capsys):
    assert main([*verb.split(), "--help"]) == 0
    words = capsys.readouterr().out.split()
    offered = {field.name for field in fields(GoalFlags) if f"--{field.name.replace('_', '-')}" in words}
    assert offered == {field.name for field in fields(flags)}
