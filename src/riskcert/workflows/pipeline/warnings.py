"""The warnings about a run that is not private, which may follow from its data's values."""

from collections.abc import Iterator

import numpy as np
from torch import nn

from riskcert.data.units import Units
from riskcert.engine.network.classifier import Classifier, failures_explained
from riskcert.engine.network.network import Network
from riskcert.methods.tallying import majority_baseline


def run_warnings(model: str | nn.Module, network: Network, units: Units) -> Iterator[str]:
    if not isinstance(model, str):
        yield from _module_warnings(network, units)


def _module_warnings(network: Network, units: Units) -> Iterator[str]:
    """Warn of a module that is accurate before training, since its weights may come from these units."""
    some = units.cut(min(len(units), 1000))[0]
    with failures_explained():
        predicted = Classifier(network, network.start).rough_scores(some.inputs).argmax(1).numpy()
    error = float(np.mean(predicted != some.labels))
    if error < majority_baseline(some)[1].error / 3:
        yield (
            f"Before any training, the module is wrong on only {error:.1%} of the rows. If its weights were "
            "learnt from these units, the certificate is void: pass a newly initialised module."
        )
