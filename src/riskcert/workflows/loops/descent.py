"""Lend a metered loop the learning rate, averaging and whitening of the built-in private prior.

All three follow from sizes and from the loop's noisy sums, so the meter pays for them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from riskcert.engine.clipping.clipper import Clipper
from riskcert.engine.clipping.objective import Examples
from riskcert.engine.network.dense import dense_layers
from riskcert.engine.network.network import Network
from riskcert.engine.outputs import as_network
from riskcert.engine.products import no_autocast
from riskcert.errors import InputError
from riskcert.methods.pac_bayes.metered_descent import Conditioned, is_averaged


def sized_network(model: nn.Module, examples: Examples) -> Network:
    """Wrap a copy of a module, with the sizes from which the built-in prior takes its defaults."""
    network = replace(as_network(model), input_shape=tuple(examples.tensors[0].shape[1:]))
    layers = dense_layers(network)
    return replace(network, classes=max(len(network.trained[layers[-1].weight]), 2)) if layers else network


class MeteredDescent(torch.optim.Optimizer):
    """Gradient descent at the rate that its loop sets for each turn, times `lr`.

    If it `averages`, its last step leaves the mean of the later steps' weights.
    """

    def __init__(self, model: nn.Module, pace: float, steps: int, *, averages: bool) -> None:
        super().__init__([weights for weights in model.parameters() if weights.requires_grad], {"lr": pace})
        self.turn, self.rate, self._steps, self._averages = 0, 0.0, steps, averages

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            result = None if closure is None else closure()
        for group in self.param_groups:
            for weights in group["params"]:
                if weights.grad is not None:
                    weights.sub_(weights.grad, alpha=group["lr"] * self.rate)
                if self._averages and is_averaged(self.turn, self._steps):
                    self._average(weights)
        return result

    def _average(self, weights: torch.Tensor) -> None:
        state = self.state[weights]
        if not state:
            state.update(
                mean=torch.zeros_like(weights, dtype=torch.promote_types(weights.dtype, torch.float32)),
                count=0,
            )
        state["count"] += 1
        state["mean"].lerp_(weights.to(state["mean"]), 1 / state["count"])
        if self.turn == self._steps:
            weights.copy_(state["mean"])


class Whitening:
    """Has gradients clipped on whitened inputs, while the user's model goes on reading plain ones."""

    def __init__(
        self, conditioned: Conditioned, clipper: Clipper, inputs: torch.Tensor, *, restarts: bool
    ) -> None:
        """If it `restarts`, the model's fresh weights are taken as weights on the whitened inputs."""
        network, change, start, _ = self._conditioned = conditioned
        self._clipper, self._first, rows = (
            clipper,
            dense_layers(network)[0],
            network.as_inputs(inputs.cpu().numpy()),
        )
        clipper.replace_inputs((rows if change is None else rows @ change.float()).to(inputs.device))
        self._undo = None if change is None else torch.linalg.inv(change.double()).T.float()
        self._centre = network.standardisation and torch.tensor(network.standardisation.centre).float()
        if restarts:
            network.set_weights(clipper.model, conditioned.on_plain_inputs(start))

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Give the first layer, for a while, the weights that compute the same from whitened inputs."""
        trained = self._clipper.trained()
        if list(trained) != list(self._conditioned.network.trained):
            raise InputError(
                "The model's trained weights are no longer those for which its inputs were whitened. To "
                "freeze or add layers as you train, use loop.optimiser(whiten=False)."
            )
        weight, bias = self._first.weight, self._first.bias
        plain = {name: trained[name].data for name in (weight, bias) if name}
        try:
            with no_autocast(plain[weight].device):
                if self._undo is not None:
                    trained[weight].data = plain[weight] @ self._undo.to(plain[weight])
                if bias and self._centre is not None:
                    trained[bias].data = plain[bias] + plain[weight] @ self._centre.to(plain[weight])
            yield
        finally:
            for name, values in plain.items():
                trained[name].data = values

    def plain_step(self, gradient: torch.Tensor) -> torch.Tensor:
        """Give the change to the model's own weights that a step along a whitened gradient makes."""
        with no_autocast(gradient.device):
            return self._conditioned.on_plain_inputs(gradient)
