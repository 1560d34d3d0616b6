"""Rewrites float TFLite operators that XNNPACK does not delegate into equivalent ones that it does."""

from collections.abc import Callable
from typing import Any

import numpy as np

from edgepose.converters.graph.flatbuffer import Flatbuffer, schema

_RELU, _RELU6 = schema.ActivationFunctionType.RELU, schema.ActivationFunctionType.RELU6
Operators = list[Any] | None  # None keeps the original


def rewrite_operators(graph: Flatbuffer, int8: bool) -> None:
    """Rewrites `graph` in place. With `int8`, it also rewrites the operators that are delegated only in float."""
    rules = _RULES | _INT8_RULES if int8 else _RULES
    operators = []
    for operator in graph.graph.operators:
        rule = rules.get(graph.get_operator_type(operator))
        applies = rule and graph.is_float(operator.inputs[0]) and len(graph.get_shape(operator.inputs[0])) == 4
        operators += (rule(graph, operator) if rule and applies else None) or [operator]
    graph.graph.operators = operators


def _create_depthwise(
    graph: Flatbuffer, source: int, target: int, kernel: np.ndarray, bias: float = 0.0, **options: int
) -> Any:
    """`kernel` is broadcast to (1, rows, columns, channels)."""
    channels = graph.get_shape(source)[3]
    kernel = (kernel * np.ones((1, 1, 1, channels))).astype(np.float32)
    inputs = [source, graph.add_constant(kernel), graph.add_constant(np.full(channels, bias, np.float32))]
    options = {"padding": schema.Padding.VALID, "strideW": 1, "strideH": 1, "depthMultiplier": 1, **options}
    return graph.create_operator("DEPTHWISE_CONV_2D", inputs, target, "DepthwiseConv2DOptions", **options)


def _rewrite_prelu(graph: Flatbuffer, operator: Any) -> Operators:
    """x + (1 - slope) relu(-x). A nonnegative factor moves inside the ReLU."""
    (x, slopes), [y] = operator.inputs, operator.outputs
    slope, shape = graph.get_constant(slopes), graph.get_shape(x)
    if slope is None or slope.size != slope.shape[-1]:
        return None
    factor, negative = 1 - slope.ravel(), graph.add_tensor(shape)
    operators = [_create_depthwise(graph, x, negative, -np.abs(factor), fusedActivationFunction=_RELU)]
    if (factor < 0).any():
        operators.append(_create_depthwise(graph, negative, graph.add_tensor(shape), np.sign(factor)))
    return [*operators, graph.create_operator("ADD", [x, operators[-1].outputs[0]], y, "AddOptions")]


def _rewrite_relu(graph: Flatbuffer, operator: Any) -> Operators:
    """Fuses a ReLU that its producer did not, such as a transposed convolution, into an identity convolution."""
    [x], [y] = operator.inputs, operator.outputs
    return [_create_depthwise(graph, x, y, np.ones(1), fusedActivationFunction=_RELU)]


def _rewrite_hard_swish(graph: Flatbuffer, operator: Any) -> Operators:
    """x relu6(x + 3) / 6."""
    [x], [y] = operator.inputs, operator.outputs
    gate, scaled_gate = graph.add_tensor(graph.get_shape(x)), graph.add_tensor(graph.get_shape(x))
    return [
        _create_depthwise(graph, x, gate, np.ones(1), 3.0, fusedActivationFunction=_RELU6),
        _create_depthwise(graph, gate, scaled_gate, np.ones(1) / 6),
        graph.create_operator("MUL", [x, scaled_gate], y, "MulOptions"),
    ]


def _rewrite_doubling(graph: Flatbuffer, operator: Any) -> Operators:
    """x + x as a depthwise convolution. The quantizer would move the ADD before a RESHAPE, and reject its scale."""
    (x, other), [y] = operator.inputs, operator.outputs
    activation = getattr(operator.builtinOptions, "fusedActivationFunction", 0)
    return [_create_depthwise(graph, x, y, np.full(1, 2.0), fusedActivationFunction=activation)] if x == other else None


def _rewrite_average_pool(graph: Flatbuffer, operator: Any) -> Operators:
    """Uses a depthwise convolution, if no window extends past the edge."""
    [x], [y], pool = operator.inputs, operator.outputs, operator.builtinOptions
    window, strides = np.array([pool.filterHeight, pool.filterWidth]), (pool.strideH, pool.strideW)
    if ((np.array(graph.get_shape(y)[1:3]) - 1) * strides + window > graph.get_shape(x)[1:3]).any():
        return None
    options = {"strideH": strides[0], "strideW": strides[1], "fusedActivationFunction": pool.fusedActivationFunction}
    return [_create_depthwise(graph, x, y, np.full((1, *window, 1), 1 / window.prod()), **options)]


def _rewrite_nearest_resize(graph: Flatbuffer, operator: Any) -> Operators:
    """For integer factors, concatenates copies, which a reshape reads as adjacent columns and rows."""
    x, [y] = operator.inputs[0], operator.outputs
    old_shape, new_shape = graph.get_shape(x), graph.get_shape(y)
    if (
        new_shape[1] % old_shape[1]
        or new_shape[2] % old_shape[2]
        or (operator.builtinOptions and operator.builtinOptions.alignCorners)
    ):
        return None
    operators = []
    for axis in (3, 2):
        factor = new_shape[axis - 1] // old_shape[axis - 1]
        while factor > 1:  # XNNPACK concatenates only a few tensors per operator
            copy_count = next(divisor for divisor in range(2, factor + 1) if factor % divisor == 0)
            shape = [size * copy_count if index == axis else size for index, size in enumerate(graph.get_shape(x))]
            concatenated = graph.add_tensor(shape)
            operators.append(
                graph.create_operator(
                    "CONCATENATION", [x] * copy_count, concatenated, "ConcatenationOptions", axis=axis
                )
            )
            x, factor = concatenated, factor // copy_count
    return [*operators, graph.create_operator("RESHAPE", [x, graph.add_constant(np.array(new_shape, np.int32))], y)]


def _rewrite_uneven_split(graph: Flatbuffer, operator: Any) -> Operators:
    """Uses one slice for each output."""
    x, axis = operator.inputs[0], graph.get_constant(operator.inputs[2])
    if axis is None:
        return None
    start, operators = np.zeros(4, np.int32), []
    for part in operator.outputs:
        size = np.array(graph.get_shape(part), np.int32)
        operators.append(graph.create_operator("SLICE", [x, graph.add_constant(start), graph.add_constant(size)], part))
        start[axis] += size[axis]
    return operators


Rules = dict[str, Callable[[Flatbuffer, Any], Operators]]
_RULES: Rules = {"RESIZE_NEAREST_NEIGHBOR": _rewrite_nearest_resize, "SPLIT_V": _rewrite_uneven_split}
_INT8_RULES: Rules = {
    "ADD": _rewrite_doubling,
    "PRELU": _rewrite_prelu,
    "RELU": _rewrite_relu,
    "HARD_SWISH": _rewrite_hard_swish,
    "AVERAGE_POOL_2D": _rewrite_average_pool,
}
