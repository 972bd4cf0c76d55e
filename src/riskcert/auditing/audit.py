"""Attack a method or a model, and show and save what that found."""

import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from riskcert.auditing import shadows as shadowing
from riskcert.auditing.epsilon_tests import EpsilonAudit, probe_clipping
from riskcert.auditing.membership import attack_scores
from riskcert.auditing.report import NOTICE, describe_audit, draw_rocs
from riskcert.auditing.statistics import (
    AttackFinding,
    EpsilonTest,
    Findings,
    Roc,
    guess_one_run,
    non_members_needed,
)
from riskcert.auditing.targets import fitted_target, outside_target
from riskcert.data.dataset import Dataset
from riskcert.data.files import PathLike
from riskcert.devices import cpu_by_default
from riskcert.errors import (
    DataWarning,
    InputError,
    failures_explained,
    require_count,
    require_number,
    require_optional_count,
)
from riskcert.methods.base import Checkpoint
from riskcert.methods.plans import trainer_for
from riskcert.methods.private.route import PrivateRoute
from riskcert.methods.settings.base import Method, PrivateMethod
from riskcert.models.kinds import require_network
from riskcert.progress import untracked
from riskcert.randomness import Stream
from riskcert.theory.certificate.budget import FailureBudget, require_confidence
from riskcert.theory.certificate.spending import Point, person_curve, privacy_curve
from riskcert.workflows.ledger import Cost
from riskcert.workflows.pipeline.progress import show_progress
from riskcert.workflows.pipeline.request import FitRequest, require_use_for
from riskcert.workflows.pipeline.setup import Admission, Setup
from riskcert.workflows.runs.files import AUDIT, ROC
from riskcert.workflows.runs.store import write_folder

_USUAL_RATES = (0.01, 0.001)
_LEAST_UNITS = 100


class Audit:
    """The findings of `audit`. It is false if the claimed epsilon was refuted. `print` gives the findings.

    Attributes:
        ok: False only if the claimed epsilon was refuted, or a gradient escaped its clip.
        epsilon_lower_bound: The lower bound on epsilon that the tests found.
        control_lower_bound: The lower bound that they found with no noise.
        attacks: Each membership attack's findings, by name.
    """

    def __init__(
        self, findings: Findings, rocs: Mapping[str, Roc], curves: Sequence[Sequence[Point]]
    ) -> None:
        self._findings, self._rocs, self._curves = findings, rocs, curves

    @property
    def ok(self) -> bool:
        """Whether the claimed epsilon stands unrefuted, and no gradient escaped its clip."""
        return self._findings.ok

    @property
    def epsilon_lower_bound(self) -> float | None:
        """The tests' lower bound on epsilon, or None for a model that was trained elsewhere."""
        return self._findings.epsilon_lower_bound

    @property
    def control_lower_bound(self) -> float | None:
        """The lower bound with no noise. If it is not above the claimed epsilon, the audit had no power."""
        return self._findings.control_lower_bound

    @property
    def attacks(self) -> Mapping[str, AttackFinding]:
        """The findings of `loss`, `lira` and `rmia`, each with `auc`, `auc_interval` and `rates`."""
        return self._findings.attacks

    def to_dict(self) -> dict[str, Any]:
        """Convert the findings to plain values.

        Returns:
            The findings as `--json` prints them.
        """
        derived = ("ok", "epsilon_lower_bound", "control_lower_bound", "has_power")
        verdict = {name: getattr(self._findings, name) for name in derived}
        return verdict | self._findings.model_dump() | {"notice": NOTICE}

    def save(self, folder: PathLike, *, force: bool = False) -> None:
        """Write audit.json and roc.png. They are not private, so a run's folder is refused.

        Args:
            folder: The folder to write.
            force: Replace an earlier audit in it.

        Raises:
            InputError: If the folder is a run's, holds other files, holds an audit and `force` is not set,
                or cannot be written.
        """
        text = json.dumps({"format_version": 1} | self.to_dict(), indent=2).encode() + b"\n"
        contents = {AUDIT: text, ROC: draw_rocs(self._rocs, *self._curves)}
        write_folder(Path(folder), contents, force=force, marker=AUDIT)

    def _repr_png_(self) -> bytes:
        return draw_rocs(self._rocs, *self._curves)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return describe_audit(self._findings)

    def __repr__(self) -> str:
        return f"Audit(ok={self.ok}, epsilon_lower_bound={self.epsilon_lower_bound})"


@cpu_by_default()
def audit(
    subject: Any,
    method: Method | None = None,
    *,
    members: Any = None,
    non_members: Any = None,
    model: str | nn.Module = "linear",
    pretrained: bool = False,
    features: str = "auto",
    image_size: int | None = None,
    public: Any = None,
    shadows: int = 16,
    rates: Sequence[float] | None = None,
    canaries: int | None = None,
    trials: int | None = None,
    confidence: float = 0.95,
    seed: int | None = None,
    device: str = "cpu",
    progress: bool = False,
) -> Audit:
    """Attack a method on your data, or a model that was trained elsewhere.

    It retrains on the data, so its findings are for the data's owner. They do not replace the guarantee.

    Args:
        subject: A Dataset, to audit `method` on it. Or a trained nn.Module, scikit-learn classifier or
            result.
        method: As in `fit`.
        members: For a trained model, the rows that trained it, as a Dataset or as `(x, y)`.
        non_members: Rows that it never saw. Both must come from one random split.
        model: As in `fit`.
        pretrained: As in `fit`.
        features: As in `fit`.
        image_size: As in `fit`.
        public: As in `fit`.
        shadows: How many shadow models to train. An even number.
        rates: The false-positive rates to report. By default 1% and 0.1%, if there are enough non-members.
        canaries: For the one-run test of epsilon. By default up to 25,000.
        trials: Also train this many times with one canary, and as many times without it. For `PATE` it is
            the only test, and 2,000 by default.
        confidence: Of the lower bound on epsilon, and of each interval.
        seed: Makes the audit repeatable.
        device: As in `fit`.
        progress: As in `fit`.

    Returns:
        The findings, to print or save.

    Raises:
        InputError: If the arguments do not suit the subject, or there are too few units, canaries or trials.
    """
    failure, stream = 1 - require_confidence(confidence), Stream.from_seed(seed)
    _require_sizes(shadows, rates, canaries, trials)
    track = show_progress("shadows") if progress else untracked
    tests: tuple[EpsilonTest, ...] = ()
    longest = None
    if (canaries or trials) and not isinstance(method, PrivateMethod):
        raise InputError("Canaries and trials test a private method's epsilon. Leave them out.")
    if not isinstance(subject, Dataset):
        if method is not None or members is None or non_members is None:
            raise InputError(
                "Give a Dataset and a method, or a trained model with members= and non_members=."
            )
        target = outside_target(subject, members, non_members, stream)
    elif method is None or members is not None or non_members is not None:
        raise InputError("An audit of a Dataset needs a method, and makes its own split. Give no members.")
    else:
        request = FitRequest(
            # An audit is not published, so its classes may come from the data.
            data=replace(subject, schema=subject.schema.model_copy(update={"classes_declared": True})),
            method=method,
            model=model,
            pretrained=pretrained,
            features=features,
            image_size=image_size,
            public=public,
            device=str(device),
            progress=progress,
        )
        admission = Admission([request])
        require_network(model, "An audit of a method")
        (request,) = admission.requests
        subject = request.data
        require_use_for(public, method)
        _require_units(subject.units, rates)
        if isinstance(method, PrivateMethod):
            claim = float(method.epsilon), float(method.delta)
            epsilon_audit = EpsilonAudit(*claim, failure, canaries, trials, method.clips_gradients)
            tests, longest = _test_epsilon(request, admission, method, epsilon_audit, stream.child("epsilon"))
        given = stream.child("coins").integers(2, subject.units) == 1
        target = fitted_target(request, admission, given, stream.child("target"))
    is_member, evidence = target.is_member, target.evidence
    usable, notes = _usable_rates(rates, int((~is_member).sum()))
    halves = shadowing.halves(len(is_member), shadows, stream.child("halves"))
    with failures_explained():
        shadowed = target.shadows(halves, stream.child("shadows"), track)
    scores = attack_scores(target.confidences, shadowed, shadowing.membership(halves, len(is_member)))
    if method is not None and not tests:
        guessed = guess_one_run(scores["lira"], given, 0, failure)
        tests = (EpsilonTest(kind="own-units", size=len(given), result=guessed, control=guessed),)
    rocs = {name: Roc.of(values, is_member) for name, values in scores.items()}
    curves = [[] if evidence is None else privacy_curve(evidence, swapped=swap) for swap in (False, True)]
    privacy = evidence.privacy if evidence is not None and curves[0] else None
    allowed = [] if evidence is None else person_curve(evidence)
    findings = Findings(
        method=None if evidence is None else evidence.method,
        confidence=confidence,
        epsilon=None if privacy is None else privacy.epsilon,
        delta=None if privacy is None else privacy.delta,
        members=int(is_member.sum()),
        non_members=int((~is_member).sum()),
        shadows=shadows,
        attacks={name: AttackFinding.of(roc, usable, allowed, failure) for name, roc in rocs.items()},
        tests=tests,
        notes=target.notes + notes,
        longest_gradient=longest,
    )
    return Audit(findings, rocs, [allowed, curves[1]])


def _test_epsilon(
    request: FitRequest,
    admission: Admission,
    method: PrivateMethod,
    epsilon_audit: EpsilonAudit,
    stream: Stream,
) -> tuple[tuple[EpsilonTest, ...], float | None]:
    """Test the epsilon and the clipping of the trainer that `fit` would run on all the data."""
    epsilon_audit.require_power()
    setup = Setup.begin(request, admission, stream)
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # the target's fit gives them
        trainer = trainer_for(PrivateRoute.of(method, setup.sizes()), setup.sizes())
    # An audit has no ledger: its findings are for the data's owner, and are never published.
    admission.charge(Cost.of(method.epsilon, method.delta, request.data, "audit"))
    unused = FailureBudget.split(request.confidence, {"audit": 1})
    inputs = setup.route_inputs("epsilon", setup.prepared().units, unused, stream, Checkpoint())
    with failures_explained():
        return epsilon_audit.run(trainer, inputs), probe_clipping(trainer, inputs)


def _require_sizes(
    shadows: int, rates: Sequence[float] | None, canaries: int | None, trials: int | None
) -> None:
    if require_count("shadows", shadows, least=4) % 2:
        raise InputError(f"shadows is {shadows}. Give an even number, so that each unit is in half of them.")
    if not isinstance(rates, Sequence | None):
        raise InputError(f"rates is {rates!r}. List the false-positive rates, such as [0.01].")
    for rate in rates or ():
        require_number("A false-positive rate", rate, 1e-9, 1, strict=True)
    require_optional_count("canaries", canaries)
    require_optional_count("trials", trials)


def _require_units(units: int, rates: Sequence[float] | None) -> None:
    """Refuse too few units for the rates. Coins pick the non-members, so allow for fewer than half."""
    if units < _LEAST_UNITS:
        raise InputError(f"An audit trains on half of the {units} units. Give at least {_LEAST_UNITS}.")
    if rates and units < (total := round(2 * (needed := non_members_needed(min(rates))) + 6 * needed**0.5)):
        raise InputError(
            f"A false-positive rate of {min(rates):g} needs {needed:,} non-members, and so about {total:,} "
            f"units. There are {units:,}. Ask for a higher rate, or give more data."
        )


def _usable_rates(rates: Sequence[float] | None, non_members: int) -> tuple[list[float], tuple[str, ...]]:
    usable = [rate for rate in rates or _USUAL_RATES if non_members >= non_members_needed(rate)]
    notes = tuple(
        f"A false-positive rate of {rate:g} needs at least {non_members_needed(rate):,} non-members, and "
        f"there are {non_members:,}."
        for rate in rates or _USUAL_RATES
        if rate not in usable
    )
    if rates and notes:
        raise InputError(f"{notes[-1]} Ask for a higher rate, or give more.")
    return usable, notes
