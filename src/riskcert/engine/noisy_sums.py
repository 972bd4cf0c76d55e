"""The sampled Gaussian mechanism on gradients: take units at random, clip, sum, and add noise."""

from riskcert.engine.clipping import Clipper
from riskcert.engine.network import Tensors
from riskcert.engine.randomness import Stream

# A float32 sum is rounded at each addition. This much of the clip is left for that.
_ROUNDING_ROOM = 1e-3


def noisy_mean(
    clipper: Clipper, clip: float, noise_multiplier: float, sample_rate: float, stream: Stream
) -> Tensors:
    """The sum over a Poisson sample, plus N(0, (noise_multiplier x clip)^2), over the sample's expected size.

    An empty sample gets its noise like any other. The result is in float64.
    """
    units = stream.child("sample").poisson_sample(clipper.units, sample_rate)
    with stream.child("dropout").seeding_torch():
        sums = clipper.sum(units, clip * (1 - _ROUNDING_ROOM))
    sizes = [total.numel() for total in sums.values()]
    noises = stream.child("noise").normal(sum(sizes)).mul_(noise_multiplier * clip).split(sizes)
    return {
        name: noise.to(total.device).view(total.shape).add_(total).div_(sample_rate * clipper.units)
        for (name, total), noise in zip(sums.items(), noises, strict=True)
    }
