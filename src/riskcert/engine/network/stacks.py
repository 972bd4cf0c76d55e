"""Many networks of one form, each with its own weights, as one batched computation."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch.nn import functional

from riskcert.data.units import Indices, Units
from riskcert.engine.draws import seeding_torch
from riskcert.engine.network.dense import dense_layers
from riskcert.engine.network.isolation import map_alone
from riskcert.engine.network.network import Network, Tensors, require_same_state
from riskcert.engine.products import LARGE, tracked_product
from riskcert.progress import Track, untracked
from riskcert.randomness import Stream


class Stack:
    """Many networks of one form, run as one batch. No network's result depends on another's.

    Weights are named tensors with the networks on their first axis.
    """

    def __init__(self, network: Network) -> None:
        self.network, self.layers = network, dense_layers(network)
        self._module = network.working_module()
        self._before = None if self.layers else network.working_module()

    def scores(self, weights: Tensors, inputs: torch.Tensor, *, shared: bool) -> torch.Tensor:
        """Compute scores of shape (networks, classes, rows), on the CPU.

        Unless the inputs are `shared`, each network has its own.
        """
        inputs, count = inputs.to(self.network.device), len(next(iter(weights.values())))
        if self._before is not None:

            def of_member(module: torch.nn.Module, rows: torch.Tensor, member: Tensors) -> torch.Tensor:
                return self.network.run(module, member, rows.clone()).T

            each = inputs.expand(count, *inputs.shape) if shared else inputs
            scores = map_alone(of_member, self._module, each, weights)
            require_same_state(self._before, self._module)
            return scores
        values = inputs.flatten(1 if shared else 2).mT
        for layer in self.layers:
            matrix, values = weights[layer.weight], layer.activate(values)
            if values.ndim == 2:  # one product for all reads the inputs once
                values = tracked_product(values.T, matrix.flatten(0, 1).T).T.unflatten(0, matrix.shape[:2])
            elif count == 1:
                values = tracked_product(values.squeeze(0).T, matrix.squeeze(0).T).T.unsqueeze(0)
            elif matrix.numel() >= count * LARGE:
                pairs = zip(matrix.unbind(), values.mT.unbind(), strict=True)
                values = torch.stack([tracked_product(rows, member.T) for member, rows in pairs]).mT
            else:
                values = matrix @ values
            if layer.bias:
                values = values + weights[layer.bias].unsqueeze(2)
        return (functional.pad(values, (0, 0, 1, 0)) if values.shape[1] == 1 else values).cpu()


def stack_scores(network: Network, weights: torch.Tensor, rows: NDArray[Any]) -> torch.Tensor:
    """Score the same rows by each network's flat `weights`, in the shape (networks, classes, rows)."""
    stack, named = Stack(network), network.unflatten(weights.to(network.device))
    with torch.no_grad():
        parts = [stack.scores(named, part, shared=True) for part in network.as_inputs(rows).split(256)]
    return torch.cat(parts, 2)


def train_stack(
    network: Network,
    units: Units,
    members: Indices,
    starts: torch.Tensor,
    *,
    steps: int,
    batch_size: int,
    learning_rate: float,
    stream: Stream,
    track: Track = untracked,
) -> torch.Tensor:
    """Train network `i` by Adam, from the flat weights `starts[i]`, on the units `members[i]` alone."""
    stack = Stack(network)
    inputs, labels = network.as_inputs(units.inputs, copy=False), torch.tensor(units.labels)
    named = network.unflatten(starts.to(network.device))
    weights = {name: part.clone().requires_grad_() for name, part in named.items()}
    optimiser = torch.optim.Adam(weights.values(), learning_rate, fused=True)
    first_rows, sizes = (torch.from_numpy(part[members]) for part in (units.starts, units.sizes))
    with seeding_torch(stream), torch.enable_grad():
        for step in track("training", steps):
            # A random row of a random unit. The same numbers are drawn whatever the units hold.
            picks = torch.randint(members.shape[1], (len(members), batch_size))
            rows = first_rows.gather(1, picks) + torch.randint(2**40, picks.shape) % sizes.gather(1, picks)
            batch = inputs.index_select(0, rows.flatten()).unflatten(0, rows.shape)
            scores = stack.scores(weights, batch, shared=False)
            loss = functional.cross_entropy(scores, labels[rows], reduction="sum")
            optimiser.zero_grad()
            (loss / batch_size).backward()
            optimiser.param_groups[0]["lr"] = learning_rate * (1 - step / steps)
            optimiser.step()
    return torch.cat([part.detach().cpu().reshape(len(members), -1) for part in weights.values()], 1)
