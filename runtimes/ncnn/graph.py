"""The state of a translation: the TFLite graph, and the ncnn blob that holds each of its tensors."""

from collections.abc import Sequence
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgepose.runtimes.ncnn.writer import NcnnWriter

CHANNELS_FIRST = (3, 1, 2)
_DTYPES = {getattr(schema.TensorType, name.upper()): name for name in ("float32", "float16", "int8", "uint8", "int32")}


class Blob(NamedTuple):
    """An ncnn tensor. It has no batch axis, and its other axes may be in another order than TFLite's."""

    name: str
    axes: tuple[int, ...]  # the TFLite axis of each dimension, outermost first


class TranslatedGraph:
    """A TFLite model during translation. Tensors are identified by their TFLite index.

    Args:
        content: The TFLite file.

    Attributes:
        precision: The precision in which kernels are written.
    """

    def __init__(self, content: bytes) -> None:
        self.model = schema.ModelT.InitFromPackedBuf(content, 0)
        self.subgraph, self.writer, self.precision = self.model.subgraphs[0], NcnnWriter(), "fp32"
        self.blobs: dict[int, Blob] = {}
        self.constant_aliases: dict[int, int] = {}  # the output of a constant's DEQUANTIZE -> its input

    def get_shape(self, index: int) -> tuple[int, ...]:
        shape = self.subgraph.tensors[index].shape
        return () if shape is None else tuple(map(int, shape))

    def get_dtype(self, index: int) -> str:
        return _DTYPES.get(self.subgraph.tensors[index].type, "unsupported")

    def get_range(self, index: int) -> tuple[float, float] | None:
        """Returns the real range of a quantized activation, or None for a float one."""
        if self.get_dtype(index) not in ("int8", "uint8"):
            return None
        quantization, limits = self.subgraph.tensors[index].quantization, np.iinfo(self.get_dtype(index))
        low, high = (np.array([limits.min, limits.max]) - quantization.zeroPoint[0]) * quantization.scale[0]
        return float(low), float(high)

    def read_constant(self, index: int) -> np.ndarray:
        """Returns a constant's real values. Raises `ValueError` if the tensor is computed."""
        index = self.constant_aliases.get(index, index)
        tensor = self.subgraph.tensors[index]
        data, quantization = self.model.buffers[tensor.buffer].data, tensor.quantization
        if data is None:
            raise ValueError("an operand that must be constant is computed")
        values = np.frombuffer(data, self.get_dtype(index)).reshape(self.get_shape(index))
        if quantization is None or quantization.scale is None or values.dtype.kind == "f":
            return values
        trailing_axis_count = max(values.ndim - 1 - quantization.quantizedDimension, 0)
        shape = (-1, *[1] * trailing_axis_count)
        real = (values - quantization.zeroPoint.astype(np.float32).reshape(shape)) * quantization.scale.reshape(shape)
        return real.reshape(values.shape)

    def get_row_major_axes(self, index: int) -> tuple[int, ...]:
        """Returns TFLite's own axis order. Raises `ValueError` for a shape that ncnn cannot hold."""
        shape = self.get_shape(index)
        if not 2 <= len(shape) <= 4 or shape[0] != 1:
            raise ValueError(f"a tensor must have a batch of 1 and one to three more axes, got the shape {shape}")
        return tuple(range(1, len(shape)))

    def get_blob_name(self, index: int, axes: Sequence[int]) -> str:
        """Returns the name of a blob that holds a tensor in the order `axes`, adding a Permute layer if needed."""
        if index not in self.blobs:
            values = self.read_constant(index)
            values = values.reshape((1,) * (len(axes) + 1 - values.ndim) + values.shape).transpose(0, *axes)[0]
            self.writer.add_weights(values, "fp16" if self.precision == "fp16" else "fp32")
            return self.writer.add_layer("MemoryData", [], {**dict(enumerate(values.shape[::-1])), 21: 0})
        blob = self.blobs[index]
        if len(blob.axes) != len(axes):
            raise ValueError("operands of different ranks are not supported")
        order = tuple(blob.axes.index(axis) for axis in axes)
        order_type = list(permutations(range(len(axes)))).index(order)  # ncnn numbers them lexicographically
        return self.writer.add_layer("Permute", [blob.name], {0: order_type}) if order_type else blob.name

    def add_layer(self, kind: str, inputs: Sequence[int], axes: Sequence[int], parameters: Any = None) -> Blob:
        """Appends a layer whose inputs and output all have the order `axes`."""
        names = [self.get_blob_name(index, axes) for index in inputs]
        return Blob(self.writer.add_layer(kind, names, parameters), tuple(axes))
