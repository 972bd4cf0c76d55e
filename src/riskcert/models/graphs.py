"""ONNX graphs: build them, and run them with no access to files, code or the network."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

# ONNX Runtime reports to its maker unless this is set before it is first imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError, Message
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from riskcert.errors import InputError

OPSETS = {"": 18, "ai.onnx.ml": 3}
_STANDARD_DOMAINS = {"", "ai.onnx", "ai.onnx.ml"}


class Graph:
    """A graph under construction. A `str` names a value in it, and anything else is a constant."""

    def __init__(self, prefix: str = "riskcert/") -> None:
        self._names = (f"{prefix}{number}" for number in itertools.count())
        self._graph = onnx.GraphProto(name="riskcert")

    def input(self, name: str, dtype: Any, shape: Sequence[int]) -> str:
        """Declare an input that has any number of rows, each of `shape`."""
        self._graph.input.append(_described(name, dtype, shape))
        return name

    def output(self, name: str, value: str, dtype: Any, shape: Sequence[int]) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(_described(name, dtype, shape))

    def op(self, kind: str, *inputs: Any, domain: str | None = None, **attributes: Any) -> str:
        """Add an operator that has one output, and name that."""
        names = [one if isinstance(one, str) else self._constant(one) for one in inputs]
        self._graph.node.append(
            helper.make_node(kind, names, [out := next(self._names)], domain=domain, **attributes)
        )
        return out

    def cast(self, value: str, dtype: Any) -> str:
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def inline(self, model: onnx.ModelProto, inputs: Sequence[str]) -> list[str]:
        """Add a whole model that is valid under `OPSETS`, and name its outputs."""
        inner = onnx.compose.add_prefix_graph(model.graph, f"{next(self._names)}/")
        for value, declared in zip(inputs, inner.input, strict=True):
            self._graph.node.append(helper.make_node("Identity", [value], [declared.name]))
        self._graph.node.extend(inner.node)
        self._graph.initializer.extend(inner.initializer)
        return [output.name for output in inner.output]

    def model(self) -> onnx.ModelProto:
        opsets = [helper.make_opsetid(*opset) for opset in OPSETS.items()]
        return helper.make_model(self._graph, opset_imports=opsets, ir_version=8, producer_name="riskcert")

    def _constant(self, value: Any) -> str:
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name := next(self._names)))
        return name


def _described(name: str, dtype: Any, shape: Sequence[int]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), [None, *shape]
    )


class Session:
    """A graph that is ready to run. One that could do more than compute from its inputs is refused.

    Attributes:
        model: The graph.
        inputs: Each input's `name`, `type` and `shape`.
    """

    def __init__(self, content: bytes, name: object = "The graph") -> None:
        self._name = name
        try:
            self.model = onnx.load_model_from_string(content)
        except DecodeError:
            raise InputError(f"{name} is not an ONNX file. Give the model as its maker saved it.") from None
        if (fault := next(_faults(self.model), None)) is not None:
            raise InputError(f"{name} {fault}. Give one file that uses only ONNX's standard operators.")
        options = onnxruntime.SessionOptions()
        # Several threads would add in an order that depends on the batch.
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.add_session_config_entry("session.load_model_format", "ONNX")
        onnxruntime.disable_telemetry_events()
        try:
            self._session = onnxruntime.InferenceSession(
                content, options, ["CPUExecutionProvider"], read_config_from_model=False
            )
        except Exception as error:  # its errors have no common base
            raise InputError(f"{name} is not a model that ONNX Runtime can run: {error}") from None
        self.inputs = self._session.get_inputs()

    def run(self, feeds: Mapping[str, NDArray[Any]]) -> dict[str, Any]:
        try:
            values = self._session.run(None, dict(feeds))
        except Exception as error:
            raise InputError(f"{self._name} fails on these rows: {error}") from None
        return {output.name: value for output, value in zip(self._session.get_outputs(), values, strict=True)}


def _faults(model: onnx.ModelProto) -> Iterator[str]:
    own = {(function.domain, function.name) for function in model.functions}
    for part in parts_of(model):
        if isinstance(part, onnx.TensorProto) and (part.data_location or part.external_data):
            yield "keeps weights in another file, and a graph may read none"
        elif isinstance(part, onnx.NodeProto):
            # A function that is named like a vendor's operator would not stop that operator from running.
            is_own = (part.domain, part.op_type) in own and not part.domain.startswith(("com.", "org."))
            if part.domain not in _STANDARD_DOMAINS and not is_own:
                yield f"uses the operator {part.domain}.{part.op_type}, which could load code"
            elif (
                part.op_type.startswith("Random")
                or part.op_type in ("Bernoulli", "Multinomial")
                or (part.op_type == "Dropout" and any(part.input[2:]))
            ):
                yield f"uses the operator {part.op_type}, so it is not one fixed model"


def parts_of(message: Message) -> Iterator[Message]:
    """Yield everything within a graph, however deeply it is nested."""
    yield message
    for field, value in message.ListFields():
        if field.message_type is not None:
            for part in [value] if isinstance(value, Message) else value:
                yield from parts_of(part)
