"""Load-time optimizations of int8 TFLite graphs, which leave the file on disk unchanged.

They patch the flatbuffer in place. That takes milliseconds, where unpacking and repacking it takes about a second.
"""

import struct

import numpy as np
from flatbuffers.table import Table

from edgepose.runtimes.tensors import INT8_PIXELS, UNQUANTIZED, Quantization

# From TFLite's schema.fbs: the field indices of each table, the tensor types, and the operator codes.
_FIELDS: dict[str, int] = {
    **{"operator_codes": 1, "subgraphs": 2, "buffers": 4},  # Model
    **{"tensors": 0, "inputs": 1, "outputs": 2, "operators": 3},  # SubGraph; Operator has the same inputs and outputs
    **{"shape": 0, "type": 1, "buffer": 2, "quantization": 4},  # Tensor
    **{"scale": 2, "zero_point": 3, "quantized_dimension": 6},  # QuantizationParameters
    **{"opcode_index": 0, "builtin_options": 4},  # Operator
    **{"deprecated_builtin_code": 0, "data": 0},  # OperatorCode, Buffer
    **{"activation": 0, "conv_activation": 3, "depthwise_activation": 4},  # the operators' options
}
_FLOAT32, _INT32, _INT8 = 0, 2, 9
_ADD, _CONV_2D, _DEPTHWISE_CONV_2D, _DEQUANTIZE, _MUL, _QUANTIZE = 0, 3, 4, 6, 18, 114
_ACTIVATION_FIELDS = {_ADD: "activation", _CONV_2D: "conv_activation", _DEPTHWISE_CONV_2D: "depthwise_activation"}
# Also CONCATENATION, LOGISTIC, MAX_POOL_2D, RESHAPE, RESIZE_BILINEAR, PAD, TRANSPOSE, MEAN, SLICE and LEAKY_RELU.
_FLOAT_CAPABLE_CODES = {*_ACTIVATION_FIELDS, _DEQUANTIZE, _MUL, _QUANTIZE, 2, 14, 17, 22, 23, 34, 39, 40, 65, 98}


class _Table(Table):
    """A flatbuffer table whose vectors are writable views."""

    def locate(self, field: str) -> int:
        """Returns the field's offset in the table, or 0 if it is absent."""
        return self.Offset(4 + 2 * _FIELDS[field])

    def get_scalar(self, field: str, code: str) -> int:
        return struct.unpack_from(code, self.Bytes, self.Pos + offset)[0] if (offset := self.locate(field)) else 0

    def get_array(self, field: str, dtype: str) -> np.ndarray:
        if not (offset := self.locate(field)):
            return np.empty(0, dtype)
        return np.frombuffer(self.Bytes, dtype, self.VectorLen(offset), self.Vector(offset))

    def get_table(self, field: str) -> "_Table | None":
        return _Table(self.Bytes, self.Indirect(self.Pos + offset)) if (offset := self.locate(field)) else None

    def list_tables(self, field: str) -> list["_Table"]:
        start, offsets = self.Vector(self.locate(field)), self.get_array(field, "<u4").tolist()
        return [_Table(self.Bytes, start + 4 * index + offset) for index, offset in enumerate(offsets)]


class _Graph:
    """The first subgraph of a model, on a private copy of the file's bytes."""

    def __init__(self, content: bytes) -> None:
        self.content = bytearray(content)
        model = _Table(self.content, struct.unpack_from("<I", content)[0])
        self.subgraph, *self.other_subgraphs = model.list_tables("subgraphs")
        self.buffers, self.tensors = model.list_tables("buffers"), self.subgraph.list_tables("tensors")
        self.operators = self.subgraph.list_tables("operators")
        codes = [code.get_scalar("deprecated_builtin_code", "b") for code in model.list_tables("operator_codes")]
        self.codes = [codes[operator.get_scalar("opcode_index", "<I")] for operator in self.operators]
        self.inputs = [operator.get_array("inputs", "<i4") for operator in self.operators]
        self.outputs = [operator.get_array("outputs", "<i4") for operator in self.operators]

    def get_parameters(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns a tensor's scales and zero points, which are empty if it is not quantized."""
        table = self.tensors[index].get_table("quantization")
        return (table.get_array("scale", "<f4"), table.get_array("zero_point", "<i8")) if table else (np.empty(0),) * 2

    def get_quantization(self, index: int) -> Quantization:
        scales, zero_points = self.get_parameters(index)
        return (scales.item(), zero_points.item()) if len(scales) == 1 else UNQUANTIZED

    def get_buffer(self, index: int) -> _Table:
        return self.buffers[self.tensors[index].get_scalar("buffer", "<I")]

    def read_constant(self, index: int) -> np.ndarray:
        """Returns the real values of an int8 or int32 tensor as a flat float32 array, empty if it is no constant."""
        tensor, (scales, zero_points) = self.tensors[index], self.get_parameters(index)
        dtype = "i1" if tensor.get_scalar("type", "b") == _INT8 else "<i4"
        values = self.get_buffer(index).get_array("data", "u1").view(dtype).astype(np.float32)
        if values.size:
            table = tensor.get_table("quantization")
            axis = table.get_scalar("quantized_dimension", "<i") if table and len(scales) > 1 else 0
            # A bias has one axis, although its parameters may name the kernel's.
            channels = values.reshape(-1, len(scales), int(tensor.get_array("shape", "<i4")[axis + 1 :].prod()))
            channels -= zero_points[:, None].astype(np.float32)
            channels *= scales[:, None]
        return values

    def has_activation(self, position: int, field: str) -> bool:
        options = self.operators[position].get_table("builtin_options")
        return bool(options and options.get_scalar(field, "b"))

    def remove_operators(self, positions: set[int]) -> None:
        kept = [operator.Pos for position, operator in enumerate(self.operators) if position not in positions]
        start = self.subgraph.Vector(self.subgraph.locate("operators"))
        offsets = [position - start - 4 * index for index, position in enumerate(kept)]
        struct.pack_into(f"<{1 + len(kept)}I", self.content, start - 4, len(kept), *offsets)


def bypass_input_rescaling(content: bytes) -> bytes | None:
    """Removes a leading MUL and ADD of scalars, where their int8 result equals the int8 input within one step.

    Args:
        content: A valid TFLite file.

    Returns:
        A graph whose input is written as `INT8_PIXELS`, whatever it declares; or None if the pattern does not match.
    """
    graph = _Graph(content)
    inputs = graph.subgraph.get_array("inputs", "<i4").tolist()
    if graph.codes[:2] != [_MUL, _ADD] or len(inputs) != 1 or graph.get_quantization(inputs[0]) != INT8_PIXELS:
        return None
    image, scaled, shifted = inputs[0], graph.outputs[0][0], graph.outputs[1][0]
    other_reads = np.concatenate([*graph.inputs[2:], graph.subgraph.get_array("outputs", "<i4")]).tolist()
    if (graph.inputs[0][0], graph.inputs[1][0]) != (image, scaled) or {image, scaled} & set(other_reads):
        return None
    factor, offset = (graph.read_constant(graph.inputs[position][1]) for position in (0, 1))
    if factor.size != 1 or offset.size != 1 or any(graph.has_activation(position, "activation") for position in (0, 1)):
        return None
    (scale, zero_point), pixels = graph.get_quantization(shifted), np.array([0, 255])
    if np.abs((pixels * factor + offset) / scale + zero_point - (pixels - 128)).max() > 0.51:
        return None
    scales, zero_points = graph.get_parameters(image)
    scales[0], zero_points[0] = scale, zero_point
    for tensors in graph.inputs[2:]:
        tensors[tensors == shifted] = image
    graph.remove_operators({0, 1})
    return bytes(graph.content)


def dequantize_graph(content: bytes) -> bytes | None:
    """Converts an int8 graph to float32, with the same weights.

    Args:
        content: A valid TFLite file.

    Returns:
        The float32 graph, or None if the graph is not int8 or may depend on the clipping of its int8 ranges.
    """
    graph = _Graph(content)
    quantized = [index for index in range(len(graph.tensors)) if len(graph.get_parameters(index)[0])]
    types = {graph.tensors[index].get_scalar("type", "b") for index in quantized}
    if graph.other_subgraphs or types != {_INT8, _INT32} or not set(graph.codes) <= _FLOAT_CAPABLE_CODES:
        return None
    for position, code in enumerate(graph.codes):
        # A converter may omit a ReLU that the output's range implies.
        is_non_negative = graph.get_quantization(graph.outputs[position][0])[1] == -128
        if (
            code in _ACTIVATION_FIELDS
            and is_non_negative
            and not graph.has_activation(position, _ACTIVATION_FIELDS[code])
        ):
            return None
    if not _remove_casts(graph):
        return None
    constants: dict[int, np.ndarray] = {}  # by the position of the buffer's data field
    for index in quantized:
        if (values := graph.read_constant(index)).size:
            buffer = graph.get_buffer(index)
            stored = constants.setdefault(buffer.Pos + buffer.locate("data"), values)
            if stored is not values and not np.array_equal(stored, values):  # one buffer under two scales
                return None
        tensor = graph.tensors[index]
        graph.content[tensor.Pos + tensor.locate("type")] = _FLOAT32
    # Offsets point forward, so the wider vectors are appended to the file.
    chunks: list[bytes | bytearray | memoryview] = [graph.content]
    size = len(graph.content)
    for position, values in constants.items():
        padding = -(size + 4) % 16
        struct.pack_into("<I", graph.content, position, size + padding - position)
        chunks += [bytes(padding), struct.pack("<I", values.nbytes), values.data]
        size += padding + 4 + values.nbytes
    return b"".join([*chunks, bytes(16)])  # XNNPACK reads up to 16 bytes past a tensor


def _remove_casts(graph: _Graph) -> bool:
    """Merges the two tensors of each QUANTIZE and DEQUANTIZE. Returns False where both must stay."""
    boundary = {int(index) for side in ("inputs", "outputs") for index in graph.subgraph.get_array(side, "<i4")}
    positions = {position for position, code in enumerate(graph.codes) if code in (_QUANTIZE, _DEQUANTIZE)}
    for position in sorted(positions):
        kept, removed = int(graph.inputs[position][0]), int(graph.outputs[position][0])
        if removed in boundary:
            kept, removed = removed, kept
        if removed in boundary or graph.get_buffer(graph.inputs[position][0]).get_array("data", "u1").size:
            return False
        for tensors in (*graph.inputs, *graph.outputs):
            tensors[tensors == removed] = kept
    graph.remove_operators(positions)
    return True
