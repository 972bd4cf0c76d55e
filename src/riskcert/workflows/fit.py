"""The one `fit`: prepare the data, run a method's routes, and certify the best."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from riskcert.data.dataset import Dataset
from riskcert.data.files import PathLike
from riskcert.data.hashing import digest
from riskcert.data.images import ImageFiles
from riskcert.data.order import Order, fixed_order
from riskcert.data.readers.card_file import Card
from riskcert.devices import cpu_by_default
from riskcert.engine.distributed import ONE_PROCESS, ProcessGroup
from riskcert.errors import InputError, MixingWarning, failures_explained, warn_of
from riskcert.methods.base import Checkpoint
from riskcert.methods.plans import plan
from riskcert.methods.settings.base import Method, PrivateMethod
from riskcert.methods.settings.non_private import PACBayes
from riskcert.methods.settings.private import DPSGD
from riskcert.methods.settings.risk import ClaimOptions, RiskRequest
from riskcert.models.kinds import named_loss
from riskcert.randomness import Stream
from riskcert.theory.certificate.evidence import SearchEvidence
from riskcert.workflows.ledger import Cost, Ledger
from riskcert.workflows.pipeline.checkpoints import (
    CheckpointFile,
    changed_settings,
    data_fingerprint,
    module_form,
    open_checkpoint,
)
from riskcert.workflows.pipeline.old_checkpoints import migrate_identity, migrate_request
from riskcert.workflows.pipeline.request import FitRequest, require_arguments, require_use_for
from riskcert.workflows.pipeline.setup import Admission, Setup, prepare_test_data
from riskcert.workflows.runs.facts import card_of
from riskcert.workflows.runs.result import Result

if TYPE_CHECKING:
    from riskcert.engine.network.bounded_loss import NamedLoss


def fit(
    data: Dataset,
    method: Method = PACBayes(),
    *,
    model: Any = "linear",
    pretrained: bool = False,
    features: str = "auto",
    image_size: int | None = None,
    confidence: float = 0.95,
    card: Card = None,
    loss: NamedLoss = None,
    test: Any = None,
    public: Any = None,
    seed: int | None = None,
    insecure_noise: bool = False,
    device: str = "cpu",
    progress: bool = False,
    checkpoint: PathLike | None = None,
    ledger: PathLike | Ledger | None = None,
    distributed: bool = False,
    **claims: Unpack[ClaimOptions],
) -> Result:
    """Train a classifier and certify its error.

    Args:
        data: From `riskcert.read` or `Dataset.from_arrays`.
        method: `PACBayes(...)`, `Gibbs(...)`, `HoldOut(...)`, `DPSGD(...)`, `DPFTRL(...)` or `PATE(...)`.
        model: `linear`, `mlp`, `cnn`, or a module that maps a batch of rows to one score for each class.
            The module is copied, not changed. Its weights must not have been learnt from `data`. `HoldOut`
            also takes `splines`, `trees`, or a scikit-learn classifier or pipeline, which is cloned.
        pretrained: Declare that the module's weights were learnt from other data, and from none of these
            units. The certificate records it. Without it, a module that looks trained is refused.
        features: `upright`, `hog` or `scattering` for fixed image features; a pretrained backbone's hub name
            or folder; `none`; or `auto`: under the linear and mlp presets, upright for grey images and hog
            for colour ones, and otherwise none.
        image_size: The side, in pixels, of what the model or the backbone gets. By default a backbone's own,
            or the image files' commonest size up to 64. A private run takes 64.
        confidence: The probability with which all the certificate's bounds hold together.
        card: The owner's words for a model card: a TOML or Markdown file, or a dict of texts by heading.
        loss: What to certify in place of the error: one of `riskcert.losses`, or a function of a batch's
            logits and class numbers with a value from 0 to 1 for each row. Give several in a list, or in a
            dict by name. They share the failure budget, and a private hold-out's epsilon.
        test: Labelled data to report an error on. It affects no choice and no bound.
        public: For `PATE`, public rows in the form of the data. They need no labels.
        seed: Gives the units another order, with other development units, and makes the run repeatable, as
            a hold-out is anyway. In a private run it fixes only the split and the starting weights. Keeping
            the best of several seeds voids the certificate.
        insecure_noise: Let the seed fix a private run's noise too, for tests. It then claims no privacy.
        device: Where to train: `cpu`, `cuda` or such as `cuda:1`. Mistakes are always counted on the CPU.
        progress: Show progress on standard error.
        checkpoint: For `DPSGD`, a file that records its progress and the privacy spent. The same
            call resumes from it. It is for the data's owner, and must not be published.
        ledger: For a private method, the data's `Ledger`. The run is charged to it first, or refused.
        distributed: For `DPSGD`, share each step among the processes that torchrun started. Every one makes
            the same call and gets the same result. Only rank 0 keeps the checkpoint.
        claims: Ask for claims about risk with `positive`, `sensitivity`, `by` and the other `ClaimOptions`.

    Returns:
        The predictor and its certificate, to use, print or save.

    Raises:
        InputError: If the data or the settings cannot be used, the ledger refuses the charge, or the
            checkpoint is another run's.
    """
    require_arguments(data, method, model, device)
    if (checkpoint is not None or distributed) and not method.is_resumable:
        raise InputError(
            "Only dp-sgd keeps a checkpoint, or runs on several processes. Run this one plainly."
        )
    processes = ProcessGroup.joined() if distributed else ONE_PROCESS
    request = FitRequest(
        data=data,
        method=method,
        model=model,
        pretrained=pretrained,
        features=features,
        image_size=image_size,
        confidence=confidence,
        test=test,
        public=public,
        risk=RiskRequest.of(claims),
        card=card_of(card),
        loss=named_loss(loss),
        seed=seed,
        insecure_noise=insecure_noise,
        device=str(device),
        progress=progress,
        processes=processes,
    )
    return fit_request(request, checkpoint, ledger)


@cpu_by_default()
def fit_request(
    request: FitRequest,
    checkpoint: PathLike | None = None,
    ledger: PathLike | Ledger | None = None,
) -> Result:
    """Admit a request, agree on it with any other processes and any checkpoint, and run it."""
    admission = Admission([request], ledger)
    (request,) = admission.requests
    stream, processes = request.stream(), request.processes
    require_use_for(request.public, request.method)
    if processes.size > 1:
        processes.require_same(_identity(request))
        stream = Stream(processes.shared(stream.key), stream.seed_key)
    with open_checkpoint(checkpoint if processes.leads else None) as opened:
        if isinstance(opened, CheckpointFile):
            migrate_identity(opened, request)
            opened.require_same_run(_identity(request))
        opened.state, opened.tensors = processes.shared((opened.state, opened.tensors))
        request = migrate_request(opened, request)
        return run_request(request, admission, stream, opened)


def run_order(request: FitRequest, stream: Stream, checkpoint: Checkpoint) -> Order:
    """Order the units: by a fixed key or, in a private run, at random.

    The checkpoint keeps that random key, since a resumed run needs the order again. It keeps no other key.
    """
    if not request.is_private:
        return fixed_order(request.data, request.seed)
    kept = checkpoint.state.split
    split = stream.public_child("split") if kept is None else Stream(bytes.fromhex(kept))
    checkpoint.state.split = split.key.hex()
    return Order(split.permutation(request.data.units))


def run_request(
    request: FitRequest,
    admission: Admission,
    stream: Stream,
    checkpoint: Checkpoint,
    search: SearchEvidence | None = None,
) -> Result:
    """Plan, charge, run every route, and certify the best."""
    data, method = request.data, request.method
    setup = Setup.begin(request, admission, stream, run_order(request, stream, checkpoint))
    planned = plan(method, request.confidence, setup.sizes(), 0 if search is None else search.candidates - 1)
    test = prepare_test_data(setup)
    if isinstance(method, PrivateMethod):
        admission.charge(Cost.of(method.epsilon, method.delta, data, f"fit {method.name}"), checkpoint)
    # A finished checkpoint has only to show that the model still answers its held-out units as it did.
    prepared = setup.prepared(getattr(checkpoint.state.release, "training_units", 0))
    warnings = setup.warnings(prepared.units)
    outcomes = []
    with failures_explained():
        for name, route in planned.routes.items():
            # An exact hold-out's bounds need no fresh randomness, so running it again changes nothing.
            own = (stream.public_child if name == "hold-out" else stream.child)(f"route {name}")
            outcomes.append(route(setup.route_inputs(name, prepared.units, planned.budget, own, checkpoint)))
    warn_of((text for outcome in outcomes for text in outcome.evidence.warnings()), MixingWarning)
    evidence = setup.evidence(planned.budget, outcomes, prepared, warnings, search)
    return setup.result(evidence, outcomes, prepared.units, test, stream.child("test"))


def _identity(request: FitRequest) -> dict[str, Any]:
    """Describe a run, so that another process or a checkpoint can be matched to it.

    A new module has new starting weights, which the checkpoint replaces, so only its form counts.
    """
    assert isinstance(request.method, DPSGD)
    model = request.model
    return {
        "data or schema": data_fingerprint(request.data),
        "settings": changed_settings(
            replace(request.method, memory_limit=DPSGD.memory_limit, precision="auto")
        ),
        "model": model if isinstance(model, str) else module_form(model),
        "features": request.features,
        "image size": request.image_size
        or ("fixed" if isinstance(request.data.inputs, ImageFiles) else None),
        "confidence": float(request.confidence),
        "loss": None if request.loss is None else request.loss.identity(),
        "claims about risk": request.risk.identity(),
        # Steps whose noise a seed fixed must not be resumed as private ones.
        "seed": digest(request.seed if request.seeded or request.seed is None else ["split", request.seed]),
    }
