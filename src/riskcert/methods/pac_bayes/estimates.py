"""Quick estimates by which a PAC-Bayes route makes the choices that it pays for. None is evidence."""

import torch

from riskcert.data.units import Units
from riskcert.engine.network.dense import dense_layers
from riskcert.engine.training.posterior import fit_temperature
from riskcert.methods.base import TEMPERATURES, RouteInputs
from riskcert.methods.settings.decisions import weight_offsets
from riskcert.methods.tallying import tally_once
from riskcert.models.classifier import Classifier
from riskcert.models.network import NetworkScorer

_CALIBRATION_UNITS = 10_000


def rough_error(scorer: NetworkScorer, units: Units) -> float:
    """Estimate the error quickly, to choose among networks."""
    wrong = Classifier(scorer).losses(scorer.rough_scores(units.inputs).numpy(), units.labels)
    return tally_once(wrong, units).error


def calibrated(scorer: NetworkScorer, units: Units, inputs: RouteInputs) -> Classifier:
    """Fit a softmax temperature, and make the route's classifier with it.

    The bound leaves the size of the scores free, so they need a divisor to read as probabilities.
    """
    some = units.cut(min(len(units), _CALIBRATION_UNITS))[0]
    if scorer.randomised:
        scores = scorer.exact_scores(some.inputs, inputs.stream.child("calibration"))
    else:
        scores = scorer.rough_scores(some.inputs)
    labels, offsets = torch.tensor(some.labels), weight_offsets(units.class_weights)
    return inputs.deciding(scorer, fit_temperature(scores, labels, TEMPERATURES, offsets))


def affordable_visits(scorer: NetworkScorer, units: int) -> int:
    """Choose how many draws to spend on a randomised classifier, from sizes and never from what they show."""
    most = 1_000_000 if dense_layers(scorer.network) else 30_000
    visits = min(max(300_000_000 // scorer.normals_per_row(), 10_000), most)
    return visits if visits < units else visits - visits % units
