"""The one object that samples, clips, noises and accounts, so that what runs is what is charged."""

from riskcert.engine.clipping import Clipper
from riskcert.engine.noisy_sums import noisy_mean
from riskcert.engine.randomness import Stream
from riskcert.engine.team import ALONE, Team
from riskcert.errors import InputError
from riskcert.theory.guarantee import GaussianSteps


class PrivateSteps:
    """Takes the mechanism's steps from `charged` on, and no more."""

    def __init__(
        self,
        clipper: Clipper,
        clip: float,
        mechanism: GaussianSteps,
        stream: Stream,
        charged: int = 0,
        team: Team = ALONE,
    ) -> None:
        self._clipper, self._clip, self._stream, self._team = clipper, clip, stream, team
        self.mechanism, self.charged = mechanism, charged

    def take(self) -> None:
        """Leave the next noisy gradient in each trained parameter's `.grad`, and clear the others'."""
        if self.charged >= self.mechanism.steps:
            raise InputError(f"The privacy budget is spent: it covered {self.mechanism.steps:,} steps.")
        self.charged += 1  # first, so that a step that fails is still paid for
        stream = self._stream.child(f"step {self.charged}")
        noise, rate = self.mechanism.noise_multiplier, self.mechanism.sample_rate
        gradients = noisy_mean(self._clipper, self._clip, noise, rate, stream, team=self._team)
        for name, weights in self._clipper.model.named_parameters():
            weights.grad = gradients[name].to(weights.dtype) if name in gradients else None
