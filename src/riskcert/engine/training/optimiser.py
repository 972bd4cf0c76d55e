"""A torch optimiser and a running average of its iterates, with a state that can be stored."""

import copy
import inspect
import json
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from torch import nn

from riskcert.engine.network.network import Network, Tensors
from riskcert.errors import InputError

Optimiser = TypeVar("Optimiser", bound=torch.optim.Optimizer)
MakeOptimiser = Callable[[list[nn.Parameter]], torch.optim.Optimizer]


def optimiser_class(name: str) -> type[torch.optim.Optimizer]:
    """Look up a `torch.optim` class by its name, in any letter case."""
    classes = {
        key.lower(): value
        for key, value in vars(torch.optim).items()
        if isinstance(value, type) and issubclass(value, torch.optim.Optimizer) and key != "Optimizer"
    }
    if name.lower() not in classes:
        raise InputError(f"There is no optimiser named {name!r}. Use one of: {', '.join(sorted(classes))}.")
    return eager(classes[name.lower()])


def eager(kind: type[Optimiser]) -> type[Optimiser]:
    """Derive a stock optimiser without its guards for torch.compile, which take seconds to import."""
    guarded = ("add_param_group", "zero_grad", "state_dict", "load_state_dict")
    methods = {name: inspect.unwrap(getattr(kind, name)) for name in guarded}
    step: Any = torch.no_grad()(inspect.unwrap(kind.step))
    step.hooked = True  # or torch wraps it for its profiler, which takes longer than a small model's step
    return type(kind.__name__, (kind,), methods | {"step": step})


def can_fuse(network: Network) -> bool:
    """Tell whether torch's one-pass optimisers suit the weights. They read memory in its own order."""
    is_plain = all(p.dtype == torch.float32 and p.is_contiguous() for p in network.trained.values())
    return is_plain and network.device == "cpu"


class Descent:
    """An optimiser that moves a module's weights by the gradients they are given. It never sees the data."""

    def __init__(self, module: nn.Module, make_optimiser: MakeOptimiser) -> None:
        self._module = module
        self._trained = {name: p for name, p in module.named_parameters() if p.requires_grad}
        _require_steps(make_optimiser, list(self._trained.values()))
        self._optimiser = make_optimiser(list(self._trained.values()))
        self._mean = {name: p.detach().clone() for name, p in self._trained.items()}
        self._averaged = 0

    def step(self, *, average: bool) -> None:
        self._optimiser.step()
        if average:
            self._averaged += 1
            for name, weights in self._trained.items():
                self._mean[name].lerp_(weights.detach(), 1 / self._averaged)

    def weights(self) -> Tensors:
        """Return the average of the iterates, or the last one if none was averaged."""
        return self._mean if self._averaged else dict(self._trained)

    def state(self) -> tuple[Any, Tensors]:
        """Export the state as values that JSON can hold, and the tensors that they refer to."""
        tensors: Tensors = {}

        def refer(tensor: torch.Tensor) -> dict[str, str]:
            tensors[str(len(tensors))] = tensor.detach().clone(memory_format=torch.contiguous_format)
            return {"tensor": str(len(tensors) - 1)}

        state = [self._module.state_dict(), self._optimiser.state_dict(), self._mean, self._averaged]
        return json.loads(json.dumps(state, default=refer)), tensors

    def restore(self, values: Any, tensors: Tensors) -> None:
        """Load a state that `state` exported."""

        def resolve(entry: dict[str, Any]) -> Any:
            is_reference = list(entry) == ["tensor"] and isinstance(entry["tensor"], str)
            return tensors[entry["tensor"]] if is_reference else entry

        module, optimiser, self._mean, self._averaged = json.loads(json.dumps(values), object_hook=resolve)
        self._mean = {name: mean.to(self._trained[name].device) for name, mean in self._mean.items()}
        self._module.load_state_dict(module)
        self._optimiser.load_state_dict(
            optimiser | {"state": {int(k): v for k, v in optimiser["state"].items()}}
        )


def with_rate(optimiser: Callable[..., Any], learning_rate: float | None, **settings: Any) -> MakeOptimiser:
    """Bind an optimiser's settings, and its learning rate if one is given."""
    return partial(optimiser, **settings, **({} if learning_rate is None else {"lr": learning_rate}))


def _require_steps(make_optimiser: MakeOptimiser, parameters: list[nn.Parameter]) -> None:
    trial = copy.deepcopy(parameters)
    for weights in trial:
        weights.grad = torch.zeros_like(weights)
    try:
        make_optimiser(trial).step()
    except Exception as error:  # the user's code may raise anything
        raise InputError(
            f"The optimiser cannot take a step from given gradients ({error}). Give a name such as 'adam', "
            "or a function from a list of parameters to a torch optimiser that needs no closure."
        ) from error
