"""Certify a Gaussian posterior that the user trained in any way."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Unpack, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from riskcert.data.arrays import as_array
from riskcert.data.dataset import distinct_ids
from riskcert.data.readers.card_file import Card
from riskcert.data.tables.cells import canonical_id
from riskcert.data.units import Indices, Units
from riskcert.data.vouching import EQUAL_ROWS, Vouch, statements
from riskcert.devices import cpu_by_default
from riskcert.engine.clipping.rows import Rows
from riskcert.engine.draws import normal
from riskcert.engine.network.bounded_loss import BoundedLoss, NamedLoss
from riskcert.engine.network.network import Network, named_tensors, train_only
from riskcert.engine.outputs import ModuleOutputs, as_network
from riskcert.errors import InputError, failures_explained, refuse, require_count, require_flag
from riskcert.methods.choosing import shortfall
from riskcert.methods.counting import with_claims
from riskcert.methods.settings.risk import ClaimOptions, RiskRequest
from riskcert.methods.tallying import majority_baseline
from riskcert.randomness import Stream
from riskcert.theory.certificate.budget import Shares, require_confidence, split_budget
from riskcert.theory.certificate.evidence import RouteEvidence
from riskcert.theory.certificate.origins import DataFreeOrigin, Origin, SplitOrigin
from riskcert.theory.certificate.routes.posterior import PACBayesEvidence
from riskcert.theory.certificate.workings import GaussianWorkings
from riskcert.workflows.loops.attributes import (
    answer_alike,
    attributes_of,
    blanked,
    differing,
    quoted,
    summaries_of,
)
from riskcert.workflows.loops.metered import MeteredLoop, charged_for_candidates, metered_prior
from riskcert.workflows.loops.own_data import OwnData, module_facts, module_result
from riskcert.workflows.loops.private import PrivateLoop, private_prior
from riskcert.workflows.runs.facts import card_of, evidence_of
from riskcert.workflows.runs.result import Result

Scale = float | Mapping[str, Any]
_UNMOVED = "unmoved-mean"
_COMPARED_ROWS, _SCREENED_UNITS = 64, 1000


@cpu_by_default()
def certify_posterior(
    model: nn.Module,
    inputs: Any = None,
    targets: Any = None,
    *,
    scale: Scale,
    prior: nn.Module | Mapping[str, torch.Tensor] | MeteredLoop | PrivateLoop,
    prior_scale: Scale | Sequence[Scale],
    prior_units: Any = None,
    units: Any = None,
    draws: int = 10,
    randomised: bool = False,
    loss: NamedLoss = None,
    confidence: float = 0.95,
    per_class: bool = True,
    seed: int | None = None,
    pretrained: bool = False,
    vouch: Vouch = (),
    columns: Any = None,
    card: Card = None,
    **claims: Unpack[ClaimOptions],
) -> Result:
    """Draw networks from a Gaussian posterior, count their mistakes, and certify the best by PAC-Bayes.

    The posterior may have been trained on these units in any way. The prior must owe them nothing, but for
    `prior_units`, which are then not counted, or a loop's steps, whose price is paid. The model is not
    private.

    Args:
        model: A module whose weights are the posterior's mean.
        inputs: The rows, as in `PrivateLoop`. With a loop as the prior, leave them out: they are the loop's.
        targets: As in `PrivateLoop`.
        scale: The posterior's standard deviation: one number for every weight that requires a gradient, or a
            number or tensor for each trained parameter, by name. All else must be as it is in the prior.
        prior: The prior's mean: a copy of the module from before it saw the counted units, or a loop that has
            ended, for the weights that it left. A state dict will do if it has all that the module uses.
        prior_scale: The prior's standard deviation, in the form of `scale`, fixed before the units were seen.
            If you tried several, list them all: the best is taken, and the choice is charged.
        prior_units: The units that the prior learnt from: their ids, or their rows' numbers if there are no
            ids, or a mask of the rows.
        units: As in `PrivateLoop`.
        draws: The networks to draw. The best is kept, and the choice is charged. If `randomised`, the passes
            over the units, with new weights for each row.
        randomised: Certify the classifier that draws new weights for each prediction, not one network.
        loss: As in `PrivateLoop.certify`.
        confidence: The probability with which all the certificate's bounds hold together.
        per_class: Also bound each class's error, with a fifth of the failure budget.
        seed: Makes the draws repeatable. Keeping the best of several calls voids the certificate.
        pretrained: State that the prior learnt from other data, and from none of the counted units. Without
            that, `prior_units` or a loop, a prior that is accurate already is refused.
        vouch: `unmoved-mean` states that a mean which equals the prior's learnt only from `prior_units`.
        columns: As in `PrivateLoop.certify`.
        card: As in `fit`.
        claims: As in `PrivateLoop.certify`. They need one drawn network, not the randomised classifier.

    Returns:
        The drawn network or the randomised classifier, with its certificate.

    Raises:
        InputError: If the prior is the posterior's own mean, or they differ in something that has no scale,
            such as a buffer or an attribute.
    """
    require_flag("randomised", randomised)
    require_flag("per_class", per_class)
    require_flag("pretrained", pretrained)
    vouched = statements(vouch, [_UNMOVED, EQUAL_ROWS]) + ("pretrained",) * pretrained
    draws, named, stream = require_count("draws", draws), BoundedLoss.of(loss), Stream.from_seed(seed)
    mean, asked, words = as_network(model), RiskRequest.of(claims), card_of(card)
    if asked and randomised:
        raise InputError("Claims about risk need one fixed network. Leave out them or randomised.")
    if isinstance(prior, MeteredLoop | PrivateLoop):
        if any(given is not None for given in (inputs, targets, units, prior_units)):
            raise InputError(
                "A loop's prior is priced for that loop's own units. Leave out the data and its units."
            )
        of_loop = metered_prior(prior) if isinstance(prior, MeteredLoop) else private_prior(prior)
        centre, data, rank, origin = of_loop.network, of_loop.data, None, cast(Origin, of_loop.origin)
    else:
        data, of_loop = OwnData.of(Rows.of(inputs, targets), units), None
        centre, (rank, origin) = _centre(prior, mean), _split(data, prior_units)
    data.require_no_copies((*vouched, *(of_loop.vouched if of_loop else ())))
    network = _with_trained(centre, mean, scale)
    name, counted = origin.route_name, data.arranged(rank).cut(origin.uncounted_units(0))[1]
    require_confidence(confidence)
    scales = prior_scale if isinstance(prior_scale, Sequence) and prior_scale else [prior_scale]
    weights = network.flatten(dict(mean.template.named_parameters()))
    spread = network.rounded(_flat(network, scale, "scale"))
    prior_spreads = (_flat(network, tried, "prior_scale").numpy() for tried in scales)
    around = partial(GaussianWorkings, weights.numpy(), spread.numpy(), network.start.numpy())
    gaussians = min(map(around, prior_spreads), key=GaussianWorkings.complexity)
    is_unmoved = of_loop is None and torch.equal(weights, network.start)
    if is_unmoved and (prior_units is None or _shares_weights(prior, model, network)):
        raise InputError(
            "The prior's mean is the posterior's own, as it is if it was copied after training, or not "
            "copied. Take copy.deepcopy(model) before training. To certify a model that never saw these "
            "units, use certify."
        )
    originals = [given for given in (model, prior) if isinstance(given, nn.Module)]
    _require_priors_attributes(network.copy_module(weights), mean, data.rows, prior)
    whole = data.held_out(ModuleOutputs(network, weights), named, asked, *originals, columns=columns)
    if is_unmoved and _UNMOVED not in vouched:
        raise InputError(
            "The posterior's mean is the prior's, as it is if the prior was copied after training on the "
            "counted units. Take copy.deepcopy(model) before that. If the mean learnt from prior_units "
            f'alone, give vouch="{_UNMOVED}".'
        )
    if origin.kind == "data-free" and not pretrained:
        refuse(_accurate_prior(data, network, counted.cut(min(len(counted), _SCREENED_UNITS))[0], named))

    facts, task = whole.facts(exact=True), whole.answers.task
    task = task and task.take(whole.answers.units.inputs.argsort())  # back into the rows' own order
    shares = task.shares(has_calibration=False) if task else Shares(per_class and named is None, randomised)
    budget, search = split_budget(confidence, {name: shares}), None
    if isinstance(prior, MeteredLoop):
        budget, search = charged_for_candidates(prior, budget)

    def evaluated(drawn: GaussianWorkings) -> _Evaluated:
        outputs = ModuleOutputs(network, torch.from_numpy(drawn.weights()), spread if randomised else None)
        answers = None if task is None else data.scored(outputs, counted, None).answers(task)
        passes = draws if randomised else 1
        errors = answers.tally() if answers else data.tally(outputs, counted, named, passes, Stream(sampling))
        route = PACBayesEvidence(
            name=name,
            origin=origin,
            scales=len(scales),
            draws=None if randomised else draws,
            complexity=drawn.complexity(),
            least_prior_variance=float(drawn.prior_scale.min() ** 2),
            errors=errors,
        )
        if task is None or answers is None:
            return _Evaluated(route.claim(facts, budget, None).error_bound, drawn, outputs, route)
        claimed = with_claims(route, answers, budget, Stream(sampling))
        return _Evaluated(shortfall(claimed.claim(facts, budget, None), task.goal), drawn, outputs, claimed)

    sampling, drawing = stream.child("sampling").key, stream.child("posterior draws")
    drawn = (replace(gaussians, noise=normal(drawing, network.size).numpy()) for _ in range(draws))
    best = min(map(evaluated, [gaussians] if randomised else drawn), key=lambda candidate: candidate.bound)
    evidence = evidence_of(
        method="certify-posterior",
        seeded=seed is not None or (of_loop is not None and of_loop.seeded),
        warnings=(),
        vouched=tuple(dict.fromkeys((*(of_loop.vouched if of_loop else ()), *vouched))),
        data=facts,
        model=module_facts(network, named, "posterior"),
        budget=budget,
        search=search,
        routes=(best.route,),
        privacy=None,
        card=words,
    )
    workings = best.gaussians.arrays() | data.workings(whole.data, stream, rank)
    workings |= of_loop.workings if of_loop else {}
    workings |= {"sampling_key": np.frombuffer(sampling, np.uint8)} if randomised else {}
    return module_result(evidence, best.outputs, data.rows, whole, workings)


class _Evaluated(NamedTuple):
    bound: float
    gaussians: GaussianWorkings
    outputs: ModuleOutputs
    route: RouteEvidence


def _centre(prior: Any, mean: Network) -> Network:
    if isinstance(prior, nn.Module):
        return as_network(copy.deepcopy(prior).requires_grad_())  # a frozen copy is a prior too
    if not (isinstance(prior, Mapping) and prior.keys() == mean.template.state_dict().keys()):
        raise InputError("prior must be a copy of the module or of its whole state dict, or a loop.")
    with failures_explained():
        centre = mean.with_state(prior)
    return replace(centre, template=blanked(centre.template))


def _require_priors_attributes(certified: nn.Module, mean: Network, rows: Rows, prior: Any) -> None:
    """Refuse a model that computes otherwise with the prior's attributes, which are the certified ones."""
    names = differing(summaries_of(certified), summaries_of(mean.template))
    sample = np.unique(np.linspace(0, len(rows) - 1, _COMPARED_ROWS, dtype=int))

    def outputs(module: nn.Module) -> torch.Tensor:
        network = replace(mean, template=module)
        batches = ModuleOutputs(network, network.start).batches(rows, sample)
        return torch.cat([part.flatten() for _, part, _ in batches])

    if not names or answer_alike(outputs, certified, mean.template):
        return
    if isinstance(prior, Mapping):
        raise InputError(
            f"The model computes with values that its state dict does not hold ({quoted(names)}), so a state "
            "dict cannot show that they owe nothing to these units. Give prior= a whole module: "
            "copy.deepcopy(model) from before training, or a newly built one with this state dict loaded."
        )
    raise InputError(
        f"The model's {quoted(names)} differs from the prior's, and so does what it computes. An attribute "
        "has no scale, so the bound would not pay for what it learnt. Make it an nn.Parameter with a scale, "
        "or keep it as it is in the prior."
    )


def _shares_weights(prior: Any, model: nn.Module, network: Network) -> bool:
    state = prior.state_dict() if isinstance(prior, nn.Module) else prior
    return any(state[name].data_ptr() == model.get_parameter(name).data_ptr() for name in network.trained)


def _split(data: OwnData, prior_units: Any) -> tuple[Indices | None, Origin]:
    """Put the units that the prior learnt from first, and give the origin that leaves them out."""
    if prior_units is None:
        return None, DataFreeOrigin()
    listed = as_array(
        list(prior_units) if isinstance(prior_units, set | frozenset) else prior_units, "prior_units"
    )
    ids = np.arange(len(data.rows)) if data.ids is None else data.ids
    if _is_mask(listed, ids):
        if listed.size != ids.size:
            raise InputError(
                f"prior_units is a mask of {listed.size:,} entries, for {ids.size:,} rows. Give one for each "
                "row, or list the units."
            )
        listed = ids[listed.ravel() == 1]
    names = distinct_ids(listed.ravel().tolist())
    if unknown := names - distinct_ids(ids.tolist()):
        raise InputError(
            f"prior_units has {min(unknown)!r}, which is no unit of the data. List only its own."
        )
    is_used = np.bincount(data.unit_of_row, [canonical_id(str(unit)) in names for unit in ids.tolist()]) > 0
    if is_used.all():
        raise InputError(
            "The prior learnt from every unit, which leaves none to count. Train it on a part of them."
        )
    return np.argsort(np.argsort(~is_used, kind="stable")), SplitOrigin(prior_units=int(is_used.sum()))


def _is_mask(listed: NDArray[Any], ids: NDArray[Any]) -> bool:
    """Tell a mask, of any type, from a list of the units 0 and 1 or of their rows' ids."""
    if listed.dtype.kind not in "iuf":
        return listed.dtype.kind == "b"
    return bool(listed.size > max(2, np.isin(ids, listed).sum()) and np.isin(listed, (0, 1)).all())


def _with_trained(centre: Network, mean: Network, scale: Scale) -> Network:
    """Give the prior's network, with those weights trained that the posterior has a scale for."""
    trained = set(scale) if isinstance(scale, Mapping) else set(mean.trained)
    of_mean, of_prior = _saved_tensors(mean.template), _saved_tensors(centre.template)
    if unknown := trained - dict(mean.template.named_parameters()).keys():
        raise InputError(
            f"scale names {min(unknown)!r}, which is no parameter of the model. Use its own names."
        )
    forms = [{name: (t.shape, t.dtype) for name, t in saved.items()} for saved in (of_mean, of_prior)]
    if not trained or forms[0] != forms[1]:
        raise InputError(
            "The model and its prior need the same parameters and buffers, and a scale for at least one."
        )
    for name in of_mean.keys() - trained:
        if not torch.equal(of_mean[name], of_prior[name]):
            raise InputError(
                f"{name!r} differs from the prior's and has no scale, so the bound would not pay for what "
                "it learnt. Give it a scale or, if it is a buffer, keep its layer in evaluation mode as "
                "you train."
            )
    return replace(centre, template=train_only(centre.copy_module(), trained))


def _saved_tensors(module: nn.Module) -> dict[str, torch.Tensor]:
    """Give the parameters and the persistent buffers. Tied ones appear once."""
    attributes = attributes_of(module)
    return {name: tensor for name, tensor in named_tensors(module) if name not in attributes}


def _flat(network: Network, scale: Any, name: str) -> torch.Tensor:
    try:
        named = {}
        for key, start in network.trained.items():
            given = scale[key] if isinstance(scale, Mapping) else float(scale)
            named[key] = torch.as_tensor(given, dtype=torch.float64).expand(start.shape)
        return network.flatten(named)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{name} does not fit the trained weights ({error!r}). Give one number, or a dict with a number "
            "or a tensor of its own shape for each."
        ) from error


def _accurate_prior(data: OwnData, network: Network, some: Units, loss: BoundedLoss | None) -> Iterator[str]:
    """Find a prior that is accurate already, and more so than luck explains.

    Fresh weights are as likely in one order as in another. So they beat all of n shuffles of themselves with
    a chance of at most 1 / (n + 1). Small networks, which are often accurate by luck, get the most shuffles.
    """
    answers = data.scored(ModuleOutputs(network, network.start), some, loss).answers()
    error = answers.tally().overall.error
    if answers.classes and error >= majority_baseline(answers.units)[1].error / 2:
        return
    whole = replace(network, template=network.copy_module().requires_grad_())
    generator, errors = np.random.default_rng(0), []
    for _ in range(np.clip(2**22 // whole.size, 19, 999)):
        shuffled = {name: t.flatten()[generator.permutation(t.numel())] for name, t in whole.trained.items()}
        errors.append(data.tally(ModuleOutputs(whole, whole.flatten(shuffled)), some, loss).overall.error)
        if errors[-1] <= error:
            return
    if error < np.median(errors) / 2:
        yield (
            f"The prior's {'error' if loss is None else 'loss'} is only {error:.1%}, so its weights were "
            "learnt. If they learnt from any of these units, list those in prior_units, or copy the prior "
            "before training. If they learnt only from other data, give pretrained=True."
        )
