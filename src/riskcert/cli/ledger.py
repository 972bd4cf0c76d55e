"""The verb `ledger`."""

from pathlib import Path
from typing import Literal

from riskcert.cli.flags import Json
from riskcert.cli.output import print_json, say
from riskcert.errors import InputError
from riskcert.workflows.ledger import Ledger


def ledger(
    file: Path,
    /,
    *,
    epsilon: float | None = None,
    delta: float | None = None,
    vouch: Literal["same-units"] | None = None,
    json: Json = False,
) -> None:
    """Start a data set's privacy ledger, or show what has been charged to it.

    Args:
        file: The ledger.
        epsilon: To start one, the most that all runs' epsilons may add up to.
        delta: The most that their deltas may add up to.
        vouch: Record that every run's unit ids, or clients, stand for the same people.
    """
    if (epsilon is None) != (delta is None):
        raise InputError("A ledger's cap has both --epsilon and --delta. Give the other too.")
    if epsilon is not None and delta is not None:
        Ledger.create(file, epsilon=epsilon, delta=delta)
    book = Ledger(file)
    if vouch is not None:
        book.vouch(vouch)
    cap, spent = book.cap, book.spent
    if json:
        charges = [charge.model_dump(exclude={"grouping"}) for charge in book.charges]
        print_json(
            {"cap": cap._asdict(), "spent": spent._asdict(), "vouched": book.vouched, "charges": charges}
        )
        return
    for charge in book.charges:
        say(f"{charge.time}  epsilon {charge.epsilon:g}, delta {charge.delta:g}  {charge.note}")
    if book.vouched:
        say("Its owner vouches that every run's units stand for the same people.")
    say(f"Spent epsilon {spent.epsilon:g} of {cap.epsilon:g}, and delta {spent.delta:g} of {cap.delta:g}.")
