"""Removal of the pixel rescaling at the input of an int8 ONNX graph."""

from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper


def bypass_input_rescaling(graph: onnx.GraphProto) -> None:
    """Removes a leading Mul and Add of a Q/DQ graph, in place, if their uint8 result is the pixel value itself."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    writers = {name: node for node in graph.node for name in node.output}
    chain, tensor = [], graph.input[0].name
    for op_type in ("Mul", "Add", None):
        for expected in ("QuantizeLinear", "DequantizeLinear", op_type)[: 3 if op_type else 2]:
            readers = [node for node in graph.node if tensor in node.input]
            if [(node.op_type, node.input[0]) for node in readers] != [(expected, tensor)]:
                return
            chain += readers
            tensor = readers[0].output[0]
    first_quantize, _, multiply, _, _, add, _, last_dequantize = chain
    operands: list[Any] = [writers.get(node.input[1]) for node in (multiply, add)]
    if any(node is None or node.op_type != "DequantizeLinear" or node.input[0] not in constants for node in operands):
        return

    def dequantize(node: Any, codes: np.ndarray | None = None) -> np.ndarray:
        *stored, scale, zero_point = (
            numpy_helper.to_array(constants[name]).astype(np.float64) for name in node.input[codes is not None :]
        )
        return ((stored[0] if codes is None else codes) - zero_point) * scale

    factor, offset = map(dequantize, operands)
    if factor.size != 1 or offset.size != 1:
        return
    codes = np.arange(256.0)
    bypassed = dequantize(last_dequantize, codes)
    error = np.abs(dequantize(first_quantize, codes) * factor.item() + offset.item() - bypassed).max()
    if error > 0.51 * (bypassed[1] - bypassed[0]):
        return
    last_dequantize.input[0] = first_quantize.output[0]
    for node in (*chain[1:-1], *operands):
        if node in chain or sum(node.output[0] in reader.input for reader in graph.node) == 0:
            graph.node.remove(node)
    used = {name for node in graph.node for name in node.input}
    for name in constants.keys() - used:
        graph.initializer.remove(constants[name])
