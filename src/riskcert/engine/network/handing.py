"""Hand a module's outputs to a loss, which may take the logits as a tensor or read them by name."""

import warnings
from collections.abc import Callable
from typing import Any

import torch

from riskcert.engine.network.calling import logits_of
from riskcert.errors import InputError

# What a tensor raises if it is read as a dict or an object, and what those raise if used as a tensor.
_WRONG_FORM = (TypeError, AttributeError, LookupError)


class _Named(dict[str, torch.Tensor]):
    """Logits that can be read as those of a dict or of an object."""

    @property
    def logits(self) -> torch.Tensor:
        return self["logits"]


def loss_of_outputs(loss: Callable[[Any, Any], Any], outputs: Any, targets: Any) -> Any:
    """Call a loss on all that a module returned or, if it takes only a tensor, on the logits."""
    try:
        return loss(outputs, targets)
    except _WRONG_FORM as error:
        try:
            logits = logits_of(outputs)
        except InputError:
            raise error from None
        if logits is outputs:
            raise
        return loss(logits, targets)


def loss_of_logits(loss: Callable[[Any, Any], Any], logits: torch.Tensor, targets: Any) -> Any:
    """Call a loss on logits, or on a stand-in for the module's outputs if it reads them by name."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Using a non-tuple sequence")  # as torch reads a name
            return loss(logits, targets)
    except _WRONG_FORM as error:
        try:
            return loss(_Named(logits=logits), targets)
        except _WRONG_FORM:
            raise InputError(
                f"The loss fails on the module's logits ({error!r}). A certified loss gets those and the "
                "targets, and nothing else that the module returns."
            ) from error
