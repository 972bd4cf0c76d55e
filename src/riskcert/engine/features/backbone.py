"""A pretrained image model as fixed features. It sees each image alone, and is never trained."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from riskcert.engine.draws import seeding_torch, uniform
from riskcert.engine.network.images import at_column_scale, channels_first
from riskcert.engine.products import QuickDenseLayers, float32_layers, no_autocast
from riskcert.errors import InputError, first_line, require_extra
from riskcert.randomness import Stream

_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_PIXELS_AT_ONCE = 16 * 224**2


class BackboneFacts(NamedTuple):
    """A backbone's source and hash, the side of its images, the number of its features and its commit."""

    source: str
    sha256: str
    side: int
    width: int
    revision: str | None


class Backbone:
    """A frozen pretrained image model. `source` is its name on the Hugging Face hub, or its folder."""

    def __init__(
        self,
        source: str,
        side: int | None,
        loaded: tuple[Any, dict[str, Any]] | None = None,
        revision: str | None = None,
    ) -> None:
        self._model, settings = loaded or _load(source, revision)
        self._settings, (self._mean, self._std) = settings, _scaling(source, settings)
        self._side = side or _usual_side(settings)
        self._channels = getattr(self._model.config, "num_channels", 3)
        self._has_class_token = any(
            name.endswith(("cls_token", "class_embedding")) for name, _ in self._model.named_parameters()
        )
        try:
            width = self(torch.zeros(1, 3, 8, 8)).shape[1]
        except Exception as error:  # a model of another kind may raise anything
            raise InputError(
                f"{source} cannot turn an image of {self._side} x {self._side} pixels into features "
                f"({first_line(error)}). "
                "Name an image backbone, such as facebook/dinov2-small, at its own size."
            ) from error
        where = str(Path(source).resolve()) if Path(source).is_dir() else source
        self.facts = BackboneFacts(where, self._digest(), self._side, width, settings.get("revision"))

    def __call__(self, rows: torch.Tensor, device: str = "cpu") -> torch.Tensor:
        parts = rows.split(max(1, _PIXELS_AT_ONCE // self._side**2))
        try:
            self._model.to(device)
            with torch.no_grad(), no_autocast(torch.device(device)), float32_layers(), QuickDenseLayers():
                pooled = torch.cat([self._summary(self._pixels(part).to(device)).cpu() for part in parts])
        finally:
            self._model.cpu()
        return at_column_scale(pooled - pooled.mean(1, keepdim=True))

    def parts(self) -> tuple[str, int, tuple[Any, dict[str, Any]]]:
        """Give the arguments that make this backbone again with no file."""
        settings = {
            key: part.flatten().tolist() for key, part in zip(_IMAGENET, (self._mean, self._std), strict=True)
        }
        return self.facts.source, self._side, (self._model, settings | {"revision": self.facts.revision})

    def as_stored(self, sha256: str) -> "Backbone":
        """Give the backbone with the scaling that has this hash, if any has.

        Older runs ignored `do_normalize`, and some took ImageNet's scaling without reading any.
        """
        backbone = self
        for scaling in ({"do_normalize": True}, _IMAGENET | {"do_normalize": True}):
            if backbone.facts.sha256 != sha256:
                backbone = Backbone(self.facts.source, self._side, (self._model, self._settings | scaling))
        return backbone

    def fault(self) -> str | None:
        """Say why the backbone is not one fixed function of an image, if made-up images show that."""
        images = uniform(Stream.from_seed(0), 2, 3, 16, 16).float()
        before = [buffer.clone() for buffer in self._model.buffers()]

        def features(rows: torch.Tensor, seed: int) -> torch.Tensor:
            with seeding_torch(Stream.from_seed(seed)):
                return self(rows)

        first = features(images, 0)
        is_fixed = torch.allclose(first, features(images, 1), rtol=0, atol=1e-5)
        if not is_fixed or not all(map(torch.equal, before, self._model.buffers())):
            return "gives different features for the same image in evaluation mode"
        if not torch.allclose(first[:1], features(images[:1], 0), rtol=0, atol=1e-3):
            return "gives an image features that depend on the others in its batch"
        return None

    def _pixels(self, rows: torch.Tensor) -> torch.Tensor:
        images = channels_first(rows).float()
        images = images - images.amin((1, 2, 3), keepdim=True).clamp(max=0)
        images = images / images.amax((1, 2, 3), keepdim=True).clamp(
            min=1 if rows.is_floating_point() else 255
        )
        images = images[:, :3] if images.shape[1] >= 3 else images[:, :1]
        images = images.mean(1, keepdim=True) if self._channels == 1 else images.expand(-1, 3, -1, -1)
        sized = functional.interpolate(images, (self._side, self._side), mode="bicubic", antialias=True)
        return (sized.clamp(0, 1) - self._mean[:, : self._channels]) / self._std[:, : self._channels]

    def _summary(self, pixels: torch.Tensor) -> torch.Tensor:
        """Pool the last hidden state into one vector for each image.

        The model's own pooler is not used: a classifier's checkpoint may lack its weights, which are then
        random.
        """
        has_fixed_size = self._model.config.model_type in ("vit", "clip_vision_model")
        resizes = {"interpolate_pos_encoding": True} if has_fixed_size else {}
        hidden: torch.Tensor = self._model(pixel_values=pixels, **resizes).last_hidden_state
        if hidden.ndim == 4:
            return hidden.mean((2, 3))
        return hidden[:, 0] if self._has_class_token else hidden.mean(1)

    def _digest(self) -> str:
        """Hash the weights' values alone, in no order, since releases of transformers rename weights."""
        state = self._model.state_dict()
        tensors = [self._mean, self._std, *(t for name, t in state.items() if "pooler" not in name)]
        digests = sorted(hashlib.sha256(t.contiguous().numpy().tobytes()).digest() for t in tensors)
        return hashlib.sha256(b"".join(digests)).hexdigest()


def _load(source: str, revision: str | None) -> tuple[Any, dict[str, Any]]:
    """Load the model and its image settings, all from one commit if it is on the hub."""
    require_extra("pretrained", "transformers")
    import transformers

    def find(name: str) -> Path | None:
        file = transformers.utils.cached_file(
            source, name, revision=revision, _raise_exceptions_for_missing_entries=False
        )
        return None if file is None else Path(file)

    try:
        with _quiet(transformers.utils.logging), torch.random.fork_rng(devices=[]):
            if (config := find("config.json")) is None:
                raise FileNotFoundError("it has no config.json")
            # The hub's cache names each folder by its commit.
            revision = None if Path(source).is_dir() else config.parent.name
            # Asked for weights that a model lacks, transformers would have the hub convert its pickles.
            if not (find("model.safetensors") or find("model.safetensors.index.json")):
                raise FileNotFoundError("it has no safetensors weights")
            # Neither pickles nor a model's own code are ever run.
            model, report = transformers.AutoModel.from_pretrained(
                source,
                revision=revision,
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
            files = map(find, ("processor_config.json", "preprocessor_config.json"))
            joint, for_images = (json.loads(b"{}" if file is None else file.read_bytes()) for file in files)
        stated = for_images or joint.get("image_processor") or {}
        # As in transformers, null means that a setting is not given.
        given = {key: value for key, value in stated.items() if value is not None}
        settings = _IMAGENET | given | {"revision": revision}
    except Exception as error:  # the hub's client has errors of its own
        raise InputError(
            f"Cannot load the backbone {source!r} ({first_line(error)}). Give a hub model's name, such as "
            "facebook/dinov2-small, or a folder with its config.json and safetensors weights."
        ) from None
    if lacking := [name for name in report["missing_keys"] if "pooler" not in name]:
        raise InputError(f"{source} lacks the weights {min(lacking)!r}. Give a whole checkpoint.")
    return getattr(model, "vision_model", model).float().eval(), settings


@contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    level, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()


def _scaling(source: str, settings: dict[str, Any]) -> tuple[torch.Tensor, torch.Tensor]:
    """Give the mean and the deviation by which each channel is normalised."""
    stated = [settings[key] for key in _IMAGENET] if settings.get("do_normalize", True) else [0, 1]
    with suppress(TypeError, ValueError, RuntimeError):
        mean, std = (torch.tensor(values).float().view(1, -1, 1, 1) for values in stated)
        if mean.isfinite().all() and std.isfinite().all() and (std > 0).all():
            return mean, std
    raise InputError(
        f"{source} has the image_mean {stated[0]!r} and the image_std {stated[1]!r}. In its processor's "
        "settings, give each a number for every channel, with the deviations above 0."
    )


def _usual_side(settings: dict[str, Any]) -> int:
    size = settings.get("crop_size") or settings.get("size") or 224
    return int(min(filter(None, size.values())) if isinstance(size, dict) else size)
