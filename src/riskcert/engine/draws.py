"""Draw tensors from a `Stream`, and seed torch from one.

torch's own generator keeps 32 seed bits and cuts its normals short, so it serves only within training: to
order batches, set starting weights, drive dropout and estimate training objectives.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from riskcert.randomness import Stream


def uniform(stream: Stream, *shape: int) -> torch.Tensor:
    return torch.from_numpy(stream.uniform(*shape))


def normal(stream: Stream, *shape: int) -> torch.Tensor:
    """Draw standard normals in float64, by Box-Muller on 53-bit uniforms: they reach 8.57 deviations.

    `check` replays stored draws, so this must keep to torch's logarithm, sine and cosine.
    """
    count = math.prod(shape)
    first, second = uniform(stream, 2, (count + 1) // 2)
    radius, angle = first.log_().mul_(-2).sqrt_(), second.mul_(2 * math.pi)
    return torch.cat([angle.cos().mul_(radius), angle.sin_().mul_(radius)])[:count].view(shape)


def fill_normal(stream: Stream, out: torch.Tensor, deviation: float = 1.0) -> torch.Tensor:
    """Fill `out` with normals in float32, several times faster than `normal`."""
    stream.fill_normal(out.view(-1).numpy(), deviation)
    return out


def float32_normal(stream: Stream, *shape: int) -> torch.Tensor:
    """Draw standard normals as `fill_normal` does, on the CPU, which is where the cipher runs."""
    return fill_normal(stream, torch.empty(shape, dtype=torch.float32, device="cpu"))


@contextmanager
def _seeding_mps(seed: int) -> Iterator[None]:
    with ExitStack() as undo:
        if torch.backends.mps.is_available():  # Apple's GPU has a generator of its own
            undo.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
            torch.mps.manual_seed(seed)
        yield


@contextmanager
def seeding_torch(stream: Stream) -> Iterator[None]:
    """Seed torch's global generator from a stream, and give the caller's state back afterwards.

    A GPU's is seeded only once CUDA has started, so a run that uses one must start it first.
    """
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with torch.random.fork_rng(devices=devices), _seeding_mps(seed := stream.word()):
        torch.default_generator.manual_seed(seed)
        if devices:
            torch.cuda.manual_seed_all(seed)
        yield
