"""The sampled Gaussian mechanism: take units at random, clip, sum, add noise, and round to a grid.

Which floats a noisy sum can take depends on the sum, so its lowest bits can tell two inputs apart. Every
point of a grid that is far coarser than those bits is reached from either input. Rounding is post-processing,
so it costs no privacy, and it adds less than a millionth to the noise's variance.
"""

import math
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial

import torch

from riskcert.engine.clipping.clipper import Clipper
from riskcert.engine.distributed import ONE_PROCESS, ProcessGroup
from riskcert.engine.draws import fill_normal
from riskcert.engine.network.network import Tensors
from riskcert.engine.noise.blocks import StepDraws
from riskcert.randomness import Stream

# A float32 sum is rounded at each addition. This much of the clip is left for that.
ROUNDING_ROOM = 1e-3
_WORTH_A_THREAD = 2**17


def grid_for(deviation: float) -> float:
    """Choose the grid: the power of two nearest to a thousandth of `deviation`, which must be public."""
    return math.ldexp(1.0, round(math.log2(deviation / 1000)))


def on_grid(noisy: torch.Tensor, deviation: float) -> torch.Tensor:
    """Round noisy values to the grid, in place. Scaling by a power of two is exact."""
    grid = grid_for(deviation)
    return noisy.mul_(1 / grid).round_().mul_(grid)


@contextmanager
def drawn_ahead(size: int, stream: Stream, device: torch.device) -> Iterator[Callable[[], torch.Tensor]]:
    """Draw standard normals while the caller computes, and yield a function that waits for them.

    That takes a spare core: without one, a thread would only stall torch's. The cipher runs on the CPU, and a
    GPU gets its noise from pinned memory, in one copy.
    """
    noise = torch.empty(size, dtype=torch.float32, device="cpu", pin_memory=device.type == "cuda")
    if size < _WORTH_A_THREAD or (device.type == "cpu" and _cores() <= torch.get_num_threads()):
        yield lambda: fill_normal(stream, noise).to(device, non_blocking=True)
        return
    with ThreadPoolExecutor(1) as thread:
        drawn = thread.submit(fill_normal, stream, noise)
        yield lambda: drawn.result().to(device, non_blocking=True)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def noisy_mean(
    clipper: Clipper,
    clip: float,
    noise_multiplier: float,
    sample_rate: float,
    stream: Stream,
    *,
    processes: ProcessGroup = ONE_PROCESS,
    drawn: StepDraws | None = None,
) -> Tensors:
    """Compute a private mean gradient by the sampled Gaussian mechanism.

    It is the clipped sum over a Poisson sample, plus N(0, (noise_multiplier x clip)^2), over the sample's
    expected size. An empty sample gets its noise like any other. Processes share the sample, and only rank 0
    adds noise. The sample and the noise come from `stream`, unless they were `drawn` already.
    """
    units = drawn.units if drawn else stream.child("sample").poisson_sample(clipper.units, sample_rate)
    local_units, dropout = units[processes.rank :: processes.size], stream.child(f"dropout {processes.rank}")
    trained = clipper.trained()
    size, device = sum(map(torch.numel, trained.values())), next(iter(trained.values())).device
    with (
        nullcontext(partial(drawn.noise.to, device))
        if drawn
        else drawn_ahead(size * processes.leads, stream.child("noise"), device)
    ) as noise:
        sums = processes.added(clipper.sum(local_units, clip * (1 - ROUNDING_ROOM), dropout, trained))
        if processes.leads:
            sums = with_noise(sums, noise(), noise_multiplier * clip, 1 / (sample_rate * clipper.units))
    return processes.shared_tensors(sums)


def with_noise(sums: Tensors, noise: torch.Tensor, deviation: float, scale: float) -> Tensors:
    """Compute (sums + deviation x noise) x scale on the grid, in the memory of the flat `noise`."""
    sizes = [total.numel() for total in sums.values()]
    if any(total.dtype == torch.float64 for total in sums.values()):
        noise = noise.double()
    noisy = {
        name: part.view(sums[name].shape)
        for name, part in zip(sums, noise.split_with_sizes(sizes), strict=True)
    }
    torch._foreach_add_(list(noisy.values()), list(sums.values()), alpha=1 / deviation)
    grid = grid_for(deviation * scale)
    noise.mul_(deviation * scale / grid).round_().mul_(grid)
    return noisy
