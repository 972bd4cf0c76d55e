"""The verbs that train: `fit` and `demo`."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from riskcert.cli.output import (
    ClassWeights,
    Force,
    Json,
    LayoutFlags,
    PerClass,
    TableLayout,
    ThresholdFlag,
    finish,
)
from riskcert.cli.searching import read_search
from riskcert.data.dataset import Dataset
from riskcert.data.demo import demo_data
from riskcert.data.sources import read
from riskcert.errors import InputError
from riskcert.methods.prior_settings import GibbsPrior, PriorName
from riskcert.methods.private_settings import DPSGD, PATE
from riskcert.methods.settings import Gibbs, HoldOut, Method, PACBayes
from riskcert.theory.budget import require_confidence
from riskcert.workflows.store import require_free_folder


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The options of every method.

    Args:
        out: The folder to write.
        target: The column to predict.
        schema: A TOML file that declares the columns. Without one, some units are set aside to learn them.
        unit: The column that says whose row each is, where one person has several. For image folders,
            `folder` or `file`.
        ignore: A column that is not an input. Repeat the option for several.
        images: The column that holds each row's image file.
        test: Labelled data to report an error on. By default, the test part of a folder that has one.
        model: The network.
        features: `hog` or `scattering`, for fixed image features, or a pretrained backbone's hub name or
            folder. `auto` takes hog for images, except with the cnn.
        image_size: The side, in pixels, of what the model or the backbone gets. By default a backbone's own,
            or the image files' commonest size up to 64.
        confidence: The probability with which all the certificate's bounds hold together.
        seed: Makes the run repeatable. A seeded run claims no privacy, and keeping the best of several seeds
            voids the certificate.
        device: Where to train: cpu, cuda, or such as cuda:1.
    """

    out: Path
    target: str | None = None
    schema: Path | None = None
    unit: str | None = None
    ignore: list[str] | None = None
    images: str | None = None
    layout: LayoutFlags = TableLayout()
    test: Path | None = None
    model: Literal["linear", "mlp", "cnn"] = "linear"
    features: str = "auto"
    image_size: int | None = None
    confidence: float = 0.95
    seed: int | None = None
    device: str = "cpu"
    force: Force = False
    json: Json = False


@dataclass(frozen=True, kw_only=True)
class _RunOptions(FitOptions):
    search: Annotated[
        Path | None, Parameter(help="A TOML file of settings to choose among. The choice is paid for.")
    ] = None
    ledger: Annotated[
        Path | None, Parameter(help="The data's ledger. A private run is charged to it first, or refused.")
    ] = None


@dataclass(frozen=True, kw_only=True)
class PATEFlags(PATE):
    teacher: Literal["linear", "mlp", "cnn", "trees", "forest"] = "linear"
    threshold: ThresholdFlag = None
    per_class: PerClass = True


@dataclass(frozen=True, kw_only=True)
class _PACBayesFlags(PACBayes):
    prior: PriorName = "auto"
    class_weights: ClassWeights = None
    threshold: ThresholdFlag = None
    per_class: PerClass = True


@dataclass(frozen=True, kw_only=True)
class _HoldOutFlags(HoldOut):
    class_weights: ClassWeights = None
    threshold: ThresholdFlag = None
    per_class: PerClass = True


@dataclass(frozen=True, kw_only=True)
class GibbsFlags(Gibbs):
    prior: PriorName = "auto"
    threshold: ThresholdFlag = None
    per_class: PerClass = True


@dataclass(frozen=True, kw_only=True)
class _DPSGDFlags(DPSGD):
    optimiser: Annotated[str, Parameter(alias="--optimizer")] = "sgd"
    standardise: Annotated[bool | None, Parameter(negative="--no-standardise")] = None
    class_weights: ClassWeights = None
    threshold: ThresholdFlag = None
    per_class: PerClass = True


GibbsPriorFlags = Annotated[GibbsPrior, Parameter(group="Gibbs prior", negative=None, negative_none=())]
_Options = Annotated[_RunOptions, Parameter(name="*")]


def pac_bayes(
    data: Path,
    /,
    *,
    options: _Options,
    method: Annotated[_PACBayesFlags, Parameter(name="*", group="Method")] = _PACBayesFlags(),
    gibbs_prior: GibbsPriorFlags = GibbsPrior(),
) -> None:
    """Certify with a PAC-Bayes bound, which can put every unit behind both training and the bound.

    Args:
        data: A table, a folder of images, an .npz file, or IDX or CIFAR files.
    """
    _fit(data, _with_prior(method, gibbs_prior), options)


def gibbs(
    data: Path,
    /,
    *,
    options: _Options,
    method: Annotated[GibbsFlags, Parameter(name="*", group="Method")] = GibbsFlags(),
    gibbs_prior: GibbsPriorFlags = GibbsPrior(),
) -> None:
    """Sample a Gibbs posterior, by annealing or by SGLD. Any use of SGLD makes the claim conditional.

    Args:
        data: A table, a folder of images, an .npz file, or IDX or CIFAR files.
    """
    _fit(data, _with_prior(method, gibbs_prior), options)


def hold_out(
    data: Path,
    /,
    *,
    options: _Options,
    method: Annotated[_HoldOutFlags, Parameter(name="*", group="Method")] = _HoldOutFlags(),
) -> None:
    """Train on some units, and certify by the mistakes on the others.

    Args:
        data: A table, a folder of images, an .npz file, or IDX or CIFAR files.
    """
    _fit(data, method, options)


def dp_sgd(
    data: Path,
    /,
    *,
    options: _Options,
    method: Annotated[_DPSGDFlags, Parameter(name="*", group="Method")],
    checkpoint: Path | None = None,
) -> None:
    """Train a private model, and write a run folder that can be published whole.

    Args:
        data: A table, a folder of images, an .npz file, or IDX or CIFAR files.
        checkpoint: A file that records progress and the privacy spent. The same command resumes from it. It
            is for the data's owner, and must not be published.
    """
    if checkpoint is not None and checkpoint.resolve().is_relative_to(options.out.resolve()):
        raise InputError("The checkpoint is secret, and the run folder is for publishing. Put it elsewhere.")
    _fit(data, method, options, checkpoint=checkpoint)


def pate(
    data: Path,
    /,
    *,
    public: Path,
    options: _Options,
    method: Annotated[PATEFlags, Parameter(name="*", group="Method")],
) -> None:
    """Train secret teachers, and save a private student that their noisy votes taught on public data.

    Args:
        data: A table, a folder of images, an .npz file, or IDX or CIFAR files.
        public: Public rows of the same form. They need no labels.
    """
    _fit(data, method, options, public=public)


def demo(*, out: Path | None = None, seed: int = 0, force: Force = False, json: Json = False) -> None:
    """Train and certify a classifier of breast tumours, on data that is installed with riskcert.

    Args:
        out: The run folder to write. Without it, nothing is written.
        seed: Makes the run repeatable.
    """
    if out is not None:
        require_free_folder(out, force=force)
    from riskcert.workflows.fit import fit

    training, test = demo_data()
    result = fit(training, PACBayes(), test=test, seed=seed, progress=True)
    heading = "Is a breast tumour malignant? (Wisconsin diagnostic data: Wolberg, Mangasarian and Street)\n\n"
    finish(result, out, force=force, json=json, heading=heading)


def read_data(path: Path, options: FitOptions) -> Dataset:
    return read(
        path,
        target=options.target,
        schema=options.schema,
        unit=options.unit,
        ignore=options.ignore or (),
        images=options.images,
        **options.layout.options(),
    )


def _with_prior(method: PACBayes | Gibbs, prior: GibbsPrior) -> Method:
    if prior == GibbsPrior():
        return method
    if method.prior != "gibbs":
        raise InputError("The --gibbs-prior options need --prior gibbs. Add that, or leave them out.")
    return replace(method, prior=prior)


def _fit(
    path: Path,
    method: Method,
    options: _RunOptions,
    *,
    checkpoint: Path | None = None,
    public: Path | None = None,
) -> None:
    require_confidence(options.confidence)
    require_free_folder(options.out, force=options.force)
    if options.ledger is not None and options.ledger.resolve().is_relative_to(options.out.resolve()):
        raise InputError("The ledger is for the data, and outlives any run. Put it outside the run folder.")
    # Under torchrun, every process would otherwise spend the whole budget.
    distributed = int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ
    model: dict[str, Any] = {
        "model": options.model,
        "features": options.features,
        "image_size": options.image_size,
    }
    candidates = None if options.search is None else read_search(options.search, method, model)
    if candidates is not None and (checkpoint is not None or distributed):
        raise InputError("A search keeps no checkpoint, and runs in one process. Run it plainly.")
    data = read_data(path, options)
    from riskcert.workflows.fit import fit  # torch is slow to import, so bad input is refused first
    from riskcert.workflows.select import Candidate, select

    own_gpu = distributed and options.device == "cuda"
    shared: dict[str, Any] = {
        "confidence": options.confidence,
        "test": options.test,
        "public": public,
        "seed": options.seed,
        "device": f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if own_gpu else options.device,
        "ledger": options.ledger,
        "progress": True,
    }
    if candidates is None:
        result = fit(data, method, **model, **shared, checkpoint=checkpoint, distributed=distributed)
    else:
        result = select(data, [Candidate(**candidate) for candidate in candidates], **shared)
    if not distributed or os.environ["RANK"] == "0":
        finish(result, options.out, force=options.force, json=options.json)
