"""What one of a user's private loops spends, as a later loop on the same model takes it over."""

from riskcert.theory.privacy.guarantee import GaussianSteps
from riskcert.theory.record import Record


class LoopCost(Record):
    """A loop's whole budget and its planned steps. `id` stays the same when it resumes from a checkpoint."""

    id: str
    epsilon: float
    delta: float
    mechanism: GaussianSteps
    seeded: bool
    vouched: tuple[str, ...] = ()
