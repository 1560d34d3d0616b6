"""Kernel ranges under which int8 convolutions cannot saturate on x86 CPUs without VNNI.

There, `vpmaddubsw` adds two products of a uint8 activation and an int8 weight in 16 bits. The sum fits for every
input if the two weights of each pair, where they have the same sign, add up to at most 128.
"""

from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from edgepose.converters.graph.onnx_graph import LAYER_TYPES
from edgepose.runtimes.engines import HEADROOM_METADATA_KEY

_MAX_PAIR_SUM = 128


def choose_kernel_ranges(model: onnx.ModelProto) -> dict[str, list[dict[str, Any]]]:
    """Returns per-channel `TensorQuantOverrides` that leave headroom in each convolution of a float graph.

    A channel's range maps to 127 and covers its largest pair, so the two rounded weights add up to at most 128.
    """
    constants, overrides = {tensor.name: tensor for tensor in model.graph.initializer}, {}
    for node in model.graph.node:
        if node.op_type == "Conv" and node.input[1] in constants:
            kernel = numpy_helper.to_array(constants[node.input[1]])
            if not _is_depthwise(node, kernel):
                limits = _compute_max_pair_sums(kernel).astype(kernel.dtype)
                overrides[node.input[1]] = [{"axis": 0, "rmin": -limit, "rmax": limit} for limit in limits]
    return overrides


def mark_headroom(model: onnx.ModelProto) -> None:
    """Adds `HEADROOM_METADATA_KEY` to a Q/DQ graph, if none of its int8 layers can saturate."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    quantized = {node.output[0]: node.input[0] for node in model.graph.node if node.op_type == "DequantizeLinear"}
    for node in model.graph.node:
        if node.op_type in LAYER_TYPES and node.input[1] in quantized:
            if node.op_type != "Conv" or quantized[node.input[1]] not in constants:
                return
            kernel = numpy_helper.to_array(constants[quantized[node.input[1]]])
            if not _is_depthwise(node, kernel) and _compute_max_pair_sums(kernel).max() > _MAX_PAIR_SUM:
                return
    model.metadata_props.add(key=HEADROOM_METADATA_KEY, value="1")


def _is_depthwise(node: onnx.NodeProto, kernel: np.ndarray) -> bool:
    """Depthwise kernels widen each product separately."""
    return kernel.shape[1] == 1 and any(item.name == "group" and item.i == len(kernel) > 1 for item in node.attribute)


def _compute_max_pair_sums(kernel: np.ndarray) -> np.ndarray:
    """Returns, for each output channel, the largest magnitude that one pair of products can reach for inputs of 1."""
    weights = np.moveaxis(kernel, 1, -1).reshape(len(kernel), -1).astype(np.float64)  # input channels innermost
    weights = np.pad(weights, ((0, 0), (0, 1)))
    signed = np.stack([weights.clip(0), (-weights).clip(0)])
    # With an odd channel count, the alignment of the pairs depends on the engine.
    return (signed[..., :-1] + signed[..., 1:])[..., :: 1 if kernel.shape[1] % 2 else 2].max((0, 2))
