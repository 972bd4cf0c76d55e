"""Convert torch code to ONNX with torch's exporter, and refuse a graph that gives other numbers."""

import io
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from riskcert.engine.features.computing import apply_features
from riskcert.engine.features.hog import gradient_features
from riskcert.engine.features.upright import upright_features
from riskcert.engine.network.calling import call, logits_of
from riskcert.engine.network.images import Shape, standard_images
from riskcert.errors import InputError, first_line, is_out_of_memory
from riskcert.models.classifier import Scorer
from riskcert.models.graphs import OPSETS, Session
from riskcert.models.network import NetworkScorer
from riskcert.randomness import Stream

_PROBES = 24


def traced_network(scorer: Scorer, name: str) -> tuple[onnx.ModelProto, Any]:
    """Give a graph from one row to a float64 score for each class, and the type of that row."""
    assert isinstance(scorer, NetworkScorer)
    network, module = scorer.network, scorer.network.copy_module(scorer.weights)

    def scores(row: Tensor) -> Tensor:
        if network.standardisation is not None:
            centre, spread = (torch.tensor(part, dtype=row.dtype) for part in network.standardisation)
            row = (row - centre) / spread
        logits = logits_of(call(module, network.parted(row.clone())))
        return network.as_scores(logits.reshape(1, -1)).double()

    uniforms = _uniforms(network.input_shape)
    if network.input_dtype.is_floating_point and network.fields is None:
        probes = ((2 * uniforms - 1).T * np.geomspace(0.5, 4, _PROBES)).T
    else:
        probes = uniforms.round().astype(float)  # any embedding has the tokens 0 and 1
    rows = torch.tensor(probes).to(network.input_dtype).numpy()
    return _traced(_Traceable(scores, module), rows, scorer.scores(rows), f"the module {name}"), rows.dtype


def traced_features(name: str, shape: Shape) -> onnx.ModelProto:
    """Give a graph from one image to its fixed features."""
    compute, rows = {"hog": gradient_features, "upright": upright_features}[name], _uniforms(shape)
    wanted = apply_features(name, rows)
    traceable = _Traceable(lambda row: compute(standard_images(row)))
    return _traced(traceable, rows, wanted, f"the features {name}")


def _uniforms(shape: Shape) -> NDArray[np.float32]:
    return Stream.fixed().child("export").uniform(_PROBES, *shape).astype(np.float32)


def _traced(module: nn.Module, rows: NDArray[Any], wanted: NDArray[Any], name: str) -> onnx.ModelProto:
    file: Any = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):
            _require_no_branches(module.eval(), torch.tensor(rows))
            names: dict[str, Any] = {"input_names": ["row"], "output_names": ["numbers"]}
            torch.onnx.export(
                module, (torch.tensor(rows[:1]),), file, opset_version=OPSETS[""], dynamo=False, **names
            )
        session = Session(file.getvalue())
        found = np.concatenate([session.run({"row": row[None]})["numbers"] for row in rows])
        if np.allclose(found, wanted, 1e-4, 1e-4, equal_nan=True):
            return session.model
        cause = "its graph gives other numbers"
    except Exception as error:  # the exporter's errors have no common base
        if is_out_of_memory(error):
            raise
        cause = first_line(error)
    raise InputError(
        f"torch cannot export {name} ({cause}). Predict with riskcert.load in Python, or fit a preset or a "
        "module of standard layers."
    )


def _require_no_branches(module: nn.Module, rows: Tensor) -> None:
    """Refuse Python code that reads a row's values, since a trace would keep only the first row's path."""
    try:
        with torch.no_grad():
            torch.vmap(module)(rows[:2, None])
    except RuntimeError as error:
        # vmap also fails on sound layers, such as an LSTM.
        if "data-dependent control flow" in str(error) or ".item()" in str(error):
            raise ValueError("its Python code depends on a row's values") from None


class _Traceable(nn.Module):
    """A function of one row, with stand-ins for the operations that the exporter lacks."""

    def __init__(self, function: Callable[[Tensor], Tensor], holder: nn.Module | None = None) -> None:
        super().__init__()
        self.function, self.holder = function, holder  # the exporter must find the weights

    def forward(self, row: Tensor) -> Tensor:
        with _StandIns():
            return self.function(row)


class _StandIns(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _STAND_INS.get(function, function)(*args, **(kwargs or {}))


def _adaptive_pool(images: Tensor, size: Any) -> Tensor:
    def weights(side: int, cells: int) -> Tensor:
        pixels, places = np.arange(side)[:, None], np.arange(cells)
        is_within = (places * side // cells <= pixels) & (pixels < -(-(places + 1) * side // cells))
        return torch.tensor(is_within / is_within.sum(0), dtype=images.dtype)

    sizes = size if isinstance(size, tuple | list) else (size, size)
    down, across = (
        weights(int(side), int(cells or side)) for side, cells in zip(images.shape[-2:], sizes, strict=True)
    )
    return down.T @ images @ across


def _atan2(down: Tensor, across: Tensor) -> Tensor:
    is_steep = down.abs() > across.abs()
    divisor = torch.where(is_steep, down, across)
    angle = torch.atan(torch.where(is_steep, across, down) / (divisor + (divisor == 0).to(down.dtype)))
    half_turn = torch.where(down < 0, -math.pi, math.pi)
    return torch.where(is_steep, half_turn / 2 - angle, torch.where(across < 0, angle + half_turn, angle))


def _median(values: Tensor, dim: int) -> Any:
    (ordered, places), middle = values.sort(dim), (int(values.shape[dim]) - 1) // 2
    return torch.return_types.median((ordered.select(dim, middle), places.select(dim, middle)))


def _affine_grid(warp: Tensor, size: Any, align_corners: bool) -> Tensor:
    y, x = (
        (2 * np.arange(int(side)) + 1 - int(side)) / (int(side) - bool(align_corners)) for side in size[2:]
    )
    places = np.stack(np.broadcast_arrays(x, y[:, None], 1), -1)
    # The cast undoes the exporter's promotion of some scalars to float64.
    return torch.tensor(places, dtype=torch.float32) @ warp.float().transpose(1, 2)[:, None]


_STAND_INS: dict[Any, Callable[..., Any]] = {
    functional.adaptive_avg_pool2d: _adaptive_pool,
    functional.affine_grid: _affine_grid,
    torch.atan2: _atan2,
    torch.hypot: lambda across, down: (across * across + down * down).sqrt(),
    Tensor.median: _median,
}
