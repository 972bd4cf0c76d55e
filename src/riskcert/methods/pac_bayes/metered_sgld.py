"""Run SGLD on Poisson batches through a transcript, so that its networks are certified however it mixes."""

import math

from riskcert.engine.draws import normal
from riskcert.errors import InputError
from riskcert.methods.base import Outcome, RouteInputs
from riskcert.methods.pac_bayes.defaults import planned_meter
from riskcert.methods.pac_bayes.gaussian import certify_own_network
from riskcert.methods.pac_bayes.priors import data_free_base
from riskcert.methods.pac_bayes.transcript import Transcript
from riskcert.methods.settings.non_private import Gibbs
from riskcert.theory.certificate.origins import MeteredSGLDOrigin
from riskcert.theory.privacy.guarantee import GaussianSteps

# A sampled unit's meter grows steeply once its gradient outweighs the noise, so it is clipped there.
_NOISE_MULTIPLIER = 1.0


def run_metered_sgld(settings: Gibbs, inputs: RouteInputs) -> Outcome:
    """Run every chain on one meter, and certify the best of their last networks and their averages."""
    network, units = inputs.network, len(inputs.units) - inputs.set_aside
    tau, chains = float(settings.tau or units), int(settings.chains or 1)
    rate = min((settings.batch_size or max(units / 30, 128)) / units, 1.0)
    steps = math.ceil((settings.epochs or max(30, 300 * rate)) / rate - 1e-9)
    mechanism = GaussianSteps(noise_multiplier=_NOISE_MULTIPLIER, steps=steps, sample_rate=rate)
    transcript = Transcript(inputs, planned_meter(network, units))
    transcript.follow(network, lmax=settings.lmax)
    base = data_free_base(network, settings.scale)
    first_step = settings.step_size / (float(base.scale.min()) ** -2 + tau)
    checkpoints = []
    for chain in range(chains):
        weights = base.mean + base.scale * normal(inputs.stream.child(f"start {chain}"), network.size)
        mean = weights.clone()
        for step in inputs.track("sampling", steps):
            size = first_step / math.sqrt(math.floor(step * rate) + 1)
            # With this deviation on the sum, the step's noise is SGLD's own: sqrt(2 size).
            deviation = rate * units * math.sqrt(2 / size) / tau
            step_sum = transcript.gradient(
                weights, deviation / _NOISE_MULTIPLIER, mechanism, 0, statistics=False
            )
            weights = (
                weights - size * (weights - base.mean) / base.scale**2 - math.sqrt(2 * size) * step_sum.total
            )
            mean.lerp_(weights, 1 / max(step + 1 - steps // 2, 1))
        checkpoints += [weights, mean]
    if not all(weights.abs().max() < 1e30 for weights in checkpoints):
        raise InputError(f"An SGLD chain diverged at step_size {settings.step_size:g}. Lower step_size.")
    metered = transcript.close()
    origin = MeteredSGLDOrigin(**metered.origin_fields(), tau=tau, lmax=settings.lmax)
    return certify_own_network(network, checkpoints, origin, metered.workings(), inputs)
