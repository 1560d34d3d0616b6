"""Builds a TFLite graph from ONNX values, and tracks which of them are stored as NHWC."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from edgepose.converters.graph.flatbuffer import Flatbuffer

TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


class TfliteBuilder:
    """The TFLite graph under construction. `node` is the ONNX node that is being translated."""

    def __init__(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        self.graph, self.node = Flatbuffer(), graph.node[0]
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self.types = {value.name: value.type.tensor_type for value in (*graph.input, *graph.value_info, *graph.output)}
        self.use_counts = Counter(
            [name for node in graph.node for name in node.input] + [out.name for out in graph.output]
        )
        self.tensors: dict[tuple[str, bool], int] = {}  # (ONNX name, whether stored as NHWC) -> tensor
        self.nhwc_names: set[str] = set()  # the values that were produced as NHWC
        self.producers: dict[int, Any] = {}

    def get_shape(self, name: str) -> tuple[int, ...]:
        if name in self.constants:
            return self.constants[name].shape
        shape = tuple(axis.dim_value for axis in self.types[name].shape.dim) if name in self.types else (0,)
        if not all(shape):
            raise NotImplementedError(f"the shape of {name} is unknown")
        return shape

    def get_constant(self, index: int, default: Any = None) -> Any:
        name = self.node.input[index] if index < len(self.node.input) else ""
        if name and name not in self.constants:
            raise NotImplementedError(f"{name} is not constant")
        return self.constants.get(name, default)

    def is_nhwc(self) -> bool:
        """Returns whether any input of the node was produced as NHWC."""
        return not self.nhwc_names.isdisjoint(self.node.input)

    def get_tensor(self, name: str, nhwc: bool = False) -> int:
        """Returns the tensor of an ONNX value in the requested layout, transposing it on first use."""
        if name in self.constants:
            values = self.constants[name]
            values = values.reshape((1,) * (4 - values.ndim) + values.shape).transpose(TO_NHWC) if nhwc else values
            return self.graph.add_constant(np.ascontiguousarray(values))
        if (name, nhwc) not in self.tensors:
            if len(self.get_shape(name)) != 4:
                raise NotImplementedError(f"{name} is broadcast against a feature map")
            self.tensors[name, nhwc] = self.add_transpose(self.tensors[name, not nhwc], TO_NHWC if nhwc else TO_NCHW)
        return self.tensors[name, nhwc]

    def add_indices(self, values: Any) -> int:
        return self.graph.add_constant(np.asarray(values, np.int32))

    def add_operator(
        self, kind: str, inputs: Sequence[int], shape: Sequence[int], options: str | None = None, **fields: Any
    ) -> int:
        """Appends an operator with one output, which gets the type of the first input, and returns that output."""
        output = self.graph.add_tensor(shape)
        self.graph.graph.tensors[output].type = self.graph.graph.tensors[
            inputs[-1 if kind == "TRANSPOSE_CONV" else 0]
        ].type
        self.producers[output] = self.graph.create_operator(kind, inputs, output, options, **fields)
        self.graph.graph.operators.append(self.producers[output])
        return output

    def add_transpose(self, tensor: int, axes: Sequence[int]) -> int:
        shape = [self.graph.get_shape(tensor)[axis] for axis in axes]
        return self.add_operator("TRANSPOSE", [tensor, self.add_indices(axes)], shape)

    def add_reshape(self, tensor: int, shape: Sequence[int]) -> int:
        return self.add_operator("RESHAPE", [tensor, self.add_indices(shape)], shape)

    def add_padding(self, tensor: int, pads: np.ndarray) -> int:
        """`pads` is (rank, 2) zeros before and after each axis."""
        return self.add_operator(
            "PAD", [tensor, self.add_indices(pads)], (self.graph.get_shape(tensor) + pads.sum(1)).tolist()
        )

    def get_output_shape(self, nhwc: bool, index: int = 0) -> list[int]:
        shape = self.get_shape(self.node.output[index])
        return [shape[axis] for axis in (TO_NHWC if nhwc else range(len(shape)))]

    def set_output(self, tensor: int, nhwc: bool, index: int = 0) -> None:
        name, record = self.node.output[index], self.graph.graph.tensors[tensor]
        self.tensors[name, nhwc] = tensor
        if nhwc:
            self.nhwc_names.add(name)
        if record.name.startswith(b"added_"):
            record.name = name.encode()

    def emit(self, kind: str, inputs: Sequence[int], nhwc: bool, options: str | None = None, **fields: Any) -> int:
        """Appends the operator that produces the node's output."""
        output = self.add_operator(kind, inputs, self.get_output_shape(nhwc), options, **fields)
        self.set_output(output, nhwc)
        return output

    def map_axis(self, axis: int, nhwc: bool) -> int:
        axis %= len(self.get_shape(self.node.input[0]))
        return TO_NCHW[axis] if nhwc else axis
