"""The files of a run, and their formats. Never imports torch."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import safetensors.numpy
from pydantic import Field, ValidationError

from riskcert.data.files import PathLike, is_path
from riskcert.data.schema import Profile, Schema
from riskcert.errors import InputError
from riskcert.models.classifier import Arrays, ModelSpec
from riskcert.models.kinds import Preset
from riskcert.theory.certificate.certificate import FORMAT_VERSION, Certificate
from riskcert.theory.certificate.routes.base import Threshold
from riskcert.theory.certificate.workings import WEIGHTS, WORKINGS
from riskcert.theory.record import Record

CERTIFICATE = "certificate.json"
MODEL = "model.json"
REPORT = "report.html"
AUDIT, ROC = "audit.json", "roc.png"
MONITOR, WATCHED = "monitor.json", "watched-certificate.json"
HASHED = (MODEL, WEIGHTS, WORKINGS)
GRAPH = "estimator.onnx"  # hashed too, in a run that has one
RUN_FILES = (CERTIFICATE, *HASHED, GRAPH, REPORT)


Parsed = TypeVar("Parsed")
Stored = TypeVar("Stored", bound=Record)


class BackboneFile(Record):
    """Where a pretrained backbone is, and what identifies it. Its weights are not in the run."""

    source: str
    sha256: str
    side: int = Field(ge=8, le=4096)
    width: int = Field(ge=1)
    revision: str | None = Field(default=None, pattern="^[0-9a-f]{40}$")  # the commit, if it is on the hub


class ModelFile(ModelSpec):
    """All that turns a row into a prediction, except the weights."""

    format_version: Literal[1]
    data_schema: Schema
    features: Literal["none", "upright", "hog", "scattering", "backbone"]
    preset: Preset | None
    temperature: float = Field(gt=0)
    backbone: BackboneFile | None = None
    threshold: Threshold | None = None
    offsets: tuple[float, ...] | None = None  # added to the scores over the temperature, to give logits
    # A class's place, and the probability from which it wins.
    cutoff: tuple[Literal[0, 1], float] | None = None
    seen_missing: tuple[str, ...] | None = None  # the columns that training saw missing, if that is known
    unique_ids: tuple[str, ...] = ()
    profile: Profile | None = None


@dataclass(frozen=True, eq=False)
class RunFiles:
    """A run's files, as the bytes that are hashed and as the values that they hold."""

    contents: Mapping[str, bytes]
    certificate: Certificate
    model: ModelFile
    weights: Arrays
    workings: Arrays

    @classmethod
    def parse(cls, contents: Mapping[str, bytes], folder: Path = Path()) -> Self:
        return cls(
            contents,
            _parsed(folder / CERTIFICATE, contents[CERTIFICATE], partial(parse_record, Certificate)),
            _parsed(folder / MODEL, contents[MODEL], partial(parse_record, ModelFile)),
            _parsed(folder / WEIGHTS, contents[WEIGHTS], safetensors.numpy.load),
            _parsed(folder / WORKINGS, contents[WORKINGS], safetensors.numpy.load),
        )

    @classmethod
    def read(cls, run: PathLike) -> Self:
        if (model := read_certificate(run).evidence.model).is_outside:
            raise InputError(
                f"{run} certifies a model that was trained elsewhere, and holds none. Use that model."
            )
        names = (CERTIFICATE, *HASHED, *[GRAPH] * (model.estimator == "onnx"))
        return cls.parse({name: _read(Path(run) / name) for name in names}, Path(run))


def read_certificate(run: PathLike) -> Certificate:
    """Read a run folder's certificate, without checking its claims. Refuse a damaged or newer format."""
    if not is_path(run):
        raise InputError(f"run is a {type(run).__name__}. Save the result, and give its folder.")
    if not (folder := Path(run)).is_dir():
        cause = "is not a folder" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {cause}. Give the run folder that `riskcert fit --out` wrote.")
    _require_known_version(path := folder / CERTIFICATE, content := _read(path))
    return _parsed(path, content, partial(parse_record, Certificate))


def read_traces(run: PathLike) -> Arrays:
    """Read the hashed ids that the run of an outside model may keep."""
    path = Path(run, WORKINGS)
    return _parsed(path, _read(path), safetensors.numpy.load) if path.exists() else {}


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Give a whole run folder, as `riskcert fit --out` wrote "
            "it."
        ) from None


def _parsed(path: Path, content: bytes, parser: Callable[[bytes], Parsed]) -> Parsed:
    try:
        return parser(content)
    except ValidationError as error:
        fault = error.errors()[0]
        cause = f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"
    except (ValueError, KeyError, TypeError, RecursionError, safetensors.SafetensorError) as error:
        cause = str(error)
    raise InputError(f"{path} is damaged ({cause}). Restore it from a copy of the run, or fit again.")


def as_json(record: Record) -> bytes:
    return record.model_dump_json(indent=2).encode() + b"\n"


def hashes_of(contents: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(contents[name]).hexdigest() for name in (*HASHED, GRAPH) if name in contents}


def _require_known_version(path: Path, content: bytes) -> None:
    """Refuse a newer format. This comes before parsing, since it may also have other files."""
    try:
        version = json.loads(content)["format_version"]
    except (ValueError, KeyError, TypeError, RecursionError):
        return  # parsing names the damage
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, but this riskcert reads up to {FORMAT_VERSION}. "
            "Upgrade riskcert."
        )


def parse_record(kind: type[Stored], content: bytes) -> Stored:
    json.loads(content, object_pairs_hook=_refuse_repeated_keys)
    return kind.model_validate_json(content, strict=True)


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> None:
    # A person would read the first value, and the parser the last.
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key appears twice")
