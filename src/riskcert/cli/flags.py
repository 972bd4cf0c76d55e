"""The flags that verbs share. Those of a method come from its settings class, so each is defined once."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, make_dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, cast

from cyclopts import Parameter, Token

from riskcert.data.dataset import Dataset
from riskcert.data.readers.sources import read
from riskcert.data.tables.layout import Layout, LayoutOptions
from riskcert.errors import InputError, require_number
from riskcert.methods.settings.priors import GibbsPrior, PriorName
from riskcert.models.kinds import Preset

MODEL_OPTIONS = ("model", "features", "image_size")

Json = Annotated[bool, Parameter(help="Print one JSON object in place of text.", show_default=False)]
InsecureNoise = Annotated[
    bool,
    Parameter(
        help="Let --seed fix the noise too, for tests. No privacy is then claimed.", show_default=False
    ),
]
Force = Annotated[bool, Parameter(help="Replace what --out names, if it exists.", show_default=False)]


@Parameter(name="*", group="How a table is written")
@dataclass(frozen=True, kw_only=True)
class TableLayout(Layout):
    sheet: str | None = None
    names: str | None = None

    def options(self) -> LayoutOptions:
        return cast(LayoutOptions, asdict(self))


def _labelled_numbers(tokens: Sequence[Token], usage: str) -> dict[str, float]:
    try:
        return {token.value.rpartition("=")[0]: float(token.value.rsplit("=", 1)[1]) for token in tokens}
    except (ValueError, IndexError):
        raise InputError(usage) from None


def _read_weights(_: object, tokens: Sequence[Token]) -> dict[str, float]:
    return _labelled_numbers(tokens, "--class-weights takes LABEL=WEIGHT, as in --class-weights ill=3.")


def _read_threshold(_: object, tokens: Sequence[Token]) -> dict[str, float] | float:
    with suppress(ValueError):
        return float(" ".join(token.value for token in tokens))
    return _labelled_numbers(tokens, "--threshold takes LABEL=PROBABILITY, as in --threshold ill=0.3.")


ClassWeights = Annotated[
    dict[str, float] | None,
    Parameter(
        converter=_read_weights,
        accepts_keys=False,
        consume_multiple=True,
        n_tokens=-1,
        help="LABEL=WEIGHT, such as ill=3 for a rare outcome. Other labels have weight 1.",
    ),
]


ThresholdFlag = Annotated[
    Any,
    Parameter(
        converter=_read_threshold,
        accepts_keys=False,
        n_tokens=1,
        help="For two classes, LABEL=PROBABILITY: ill=0.3 predicts ill above a probability of 0.3.",
    ),
]


VouchFlag = Annotated[
    list[str] | None,
    Parameter(
        help="A statement that settles a refusal, such as not-a-person:site_id. The refusal names the one "
        "that fits, and a certificate records it. Repeat the option for several."
    ),
]
PerClass = Annotated[bool, Parameter(negative="--no-per-class")]
Classes = Annotated[list[str] | None, Parameter(consume_multiple=True)]
Ids = Annotated[list[str] | None, Parameter(name="--id")]
CardFile = Annotated[
    Path | None,
    Parameter(
        help="A TOML or Markdown file of your own words for a model card: intended use, limits and so on."
    ),
]


def class_list(words: list[str] | None) -> list[str] | list[int] | None:
    """Parse labels with spaces or commas between them: as integers if all are written so, as in a file."""
    labels = words[0].split(",") if words and len(words) == 1 else words
    if labels and all(re.fullmatch(r"0|-?[1-9][0-9]{0,15}", label) for label in labels):
        return list(map(int, labels))
    return labels


@Parameter(name="*", group="Risk")
@dataclass(frozen=True, kw_only=True)
class ClaimFlags:
    """The flags that ask for claims about risk, in every verb that certifies. A new claim's goes here.

    Args:
        positive: Of two classes, the one that is the condition. It, a goal or --by asks for bounds on
            sensitivity, specificity, predictive values, AUC and calibration.
        by: A column within whose levels to bound sensitivity and specificity. Repeat the option for several.
            It need not be an input. COL=A,B lists its levels, which a private run needs unless the schema
            does.
        time: The column of follow-up time, where the target says how follow-up ended. It is never an input.
        horizon: With --time, the time by which a case has had the event. Every claim is then about that.
        competing: With --time, the label of another event that ends follow-up. Repeat the option for several.
        versus: The column of another score, such as the one in use, over which to certify the model's gain.
    """

    positive: str | None = None
    by: list[str] | None = None
    time: str | None = None
    horizon: float | None = None
    competing: list[str] | None = None
    versus: str | None = None
    card: CardFile = None

    def keywords(self) -> dict[str, Any]:
        """Give each flag under its name in Python."""
        return vars(self) | {"by": self.by or ()}


@dataclass(frozen=True, kw_only=True)
class GoalFlags(ClaimFlags):
    """Those flags, and the goals that choose a threshold. `validate` keeps the run's threshold, so has none.

    Args:
        sensitivity: Choose the threshold so that at least this part of the cases, such as 0.8, is certified
            to be found.
        specificity: The same for the units that are not cases. Give only one of the two.
    """

    sensitivity: float | None = None
    specificity: float | None = None


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class HeldOutOptions:
    """The options of the verbs that certify a finished model on held-out units.

    Args:
        out: The folder to write. Without it, nothing is written.
        unit: The column that says whose row each is, where one person has several.
        confidence: The probability with which all the certificate's bounds hold together.
        epsilon: Release the counts with noise, at this privacy budget for the held-out units.
        ledger: The held-out data's ledger, to charge --epsilon to.
        seed: Picks other rows to count, where a unit has several and the release is not private.
    """

    out: Path | None = None
    unit: str | None = None
    confidence: float = 0.95
    epsilon: float | None = None
    ledger: Path | None = None
    layout: TableLayout = TableLayout()
    vouch: VouchFlag = None
    seed: int | None = None
    insecure_noise: InsecureNoise = False
    force: Force = False
    json: Json = False

    @property
    def is_private(self) -> bool:
        return self.epsilon is not None and not self.insecure_noise

    def keywords(self) -> dict[str, Any]:
        """Give the options that `certify` and `validate` both take in Python."""
        names = ("unit", "confidence", "epsilon", "ledger", "seed", "insecure_noise")
        return picked(self, *names) | {"vouch": self.vouch or (), **self.layout.options()}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """How DATA is read.

    Args:
        target: The column to predict.
        schema: A TOML file that declares the columns. Without one, some units are set aside to learn them.
        unit: The column that says whose row each is, where one person has several. For image folders,
            `folder` or `file`.
        ignore: A column that is not an input. Repeat the option for several.
        images: The column that holds each row's image file.
        classes: All the labels, in the order of the model's outputs. By default those that occur. A private
            run needs them.
        channels: For image files, 1 for grey or 3 for colour. By default 1 if all the files are grey, and
            always 3 in a private run.
    """

    target: str | None = None
    schema: Path | None = None
    unit: str | None = None
    ignore: list[str] | None = None
    images: str | None = None
    classes: Classes = None
    channels: int | None = None
    vouch: VouchFlag = None
    layout: TableLayout = TableLayout()


@dataclass(frozen=True, kw_only=True)
class DataOptions(SourceOptions):
    """What is trained.

    Args:
        model: The kind of model. `splines` and `trees` are for `fit hold-out`.
        features: `upright`, `hog` or `scattering`, for fixed image features, or a pretrained backbone's hub
            name or folder. `auto` takes upright for grey images and hog for colour, except with the cnn.
        image_size: The side, in pixels, of what the model or the backbone gets. By default a backbone's own,
            or the image files' commonest size up to 64. A private run takes 64.
        device: Where to train: cpu, cuda, or such as cuda:1.
    """

    model: Preset = "linear"
    features: str = "auto"
    image_size: int | None = None
    device: str = "cpu"
    confidence: float = 0.95
    seed: int | None = None
    force: Force = False
    json: Json = False

    def keywords(self) -> dict[str, Any]:
        """Give the options that every function that trains takes in Python."""
        return picked(self, *MODEL_OPTIONS, "device", "confidence", "seed") | {"progress": True}


@dataclass(frozen=True, kw_only=True)
class FitOptions(DataOptions):
    """The options of every method.

    Args:
        out: The folder to write.
        test: Labelled data to report an error on. By default, the test part of a folder that has one.
        confidence: The probability with which all the certificate's bounds hold together.
        seed: Gives the units another order, with other development units, and makes the run repeatable, as
            a hold-out is anyway. In a private run it fixes only the split and the starting weights. Keeping
            the best of several seeds voids the certificate.
    """

    out: Path
    test: Path | None = None
    insecure_noise: InsecureNoise = False


_NO_FLAG = Annotated[Any, Parameter(parse=False)]
# The settings whose type in Python does not suit the command line, by name, whichever method has them.
_FLAG_FORMS: dict[str, Any] = {
    "class_weights": ClassWeights,
    "threshold": ThresholdFlag,
    "per_class": PerClass,
    "prior": PriorName,
    "teacher": Literal["linear", "mlp", "cnn", "trees", "forest"],
    "pretrained": _NO_FLAG,  # a named teacher never is
    "train": _NO_FLAG,
    "optimiser": Annotated[str | None, Parameter(alias="--optimizer")],
    "standardise": Annotated[bool | None, Parameter(negative="--no-standardise")],
    "recalibrate": Annotated[bool | None, Parameter(negative="--no-recalibrate")],
}


def flags_of(settings: Any, **fixed: object) -> Any:
    """Subclass a method's settings, so that each is a flag. Those that are `fixed` have a value instead."""
    forms = {f.name: (_FLAG_FORMS[f.name], f.default) for f in fields(settings) if f.name in _FLAG_FORMS}
    forms |= {name: (_NO_FLAG, value) for name, value in fixed.items()}
    changed = [(name, *form) for name, form in forms.items()]
    flags = make_dataclass(f"{settings.__name__}Flags", changed, bases=(settings,), frozen=True, kw_only=True)
    flags.__module__ = __name__  # Python 3.11 says `types`, and cyclopts reads no fields of a standard type
    return Parameter(name="*", group="Method")(flags)


GibbsPriorFlags = Annotated[GibbsPrior, Parameter(group="Gibbs prior", negative=None, negative_none=())]
Data = Annotated[Path, Parameter(help="A table, a folder of images, an .npz file, or IDX or CIFAR files.")]
Public = Annotated[Path, Parameter(help="Public rows of the same form. They need no labels.")]


def picked(options: object, *names: str) -> dict[str, Any]:
    """Give some options as keyword arguments."""
    return {name: getattr(options, name) for name in names}


def read_data(path: Path, options: SourceOptions) -> Dataset:
    return read(
        path,
        target=options.target,
        schema=options.schema,
        unit=options.unit,
        ignore=options.ignore or (),
        images=options.images,
        classes=class_list(options.classes),
        channels=options.channels,
        vouch=options.vouch or (),
        **options.layout.options(),
    )


def require_seconds(**limits: float) -> None:
    for name, seconds in limits.items():
        require_number(name, seconds, 0, 1e6, strict=True)
