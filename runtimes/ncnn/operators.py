"""One rule for each TFLite operator that ncnn can run. Parameter ids are those of ncnn's operators.md."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgepose.runtimes.ncnn.graph import CHANNELS_FIRST, Blob, TranslatedGraph

Rule = Callable[[TranslatedGraph, Any], Blob]
_SAME_PADDING, _SAME_POOLING, _VALID_POOLING = -233, 2, 1
_ACTIVATION_RANGES = {
    schema.ActivationFunctionType.RELU: (0.0, 3e38),
    schema.ActivationFunctionType.RELU6: (0.0, 6.0),
    schema.ActivationFunctionType.RELU_N1_TO_1: (-1.0, 1.0),
}


def _get_clip_range(graph: TranslatedGraph, operator: Any) -> tuple[float, float] | None:
    """Returns the range of the fused activation. A quantized graph may imply one by a range that starts at 0."""
    if activation := getattr(operator.builtinOptions, "fusedActivationFunction", 0):
        if activation not in _ACTIVATION_RANGES:
            raise ValueError(f"the fused activation {activation} is not supported")
        return _ACTIVATION_RANGES[activation]
    quantized_range = graph.get_range(operator.outputs[0])
    return quantized_range if quantized_range and quantized_range[0] == 0 else None


def _apply_clip(graph: TranslatedGraph, operator: Any, blob: Blob) -> Blob:
    clip = _get_clip_range(graph, operator)
    return blob._replace(name=graph.writer.add_layer("Clip", [blob.name], dict(enumerate(clip)))) if clip else blob


def _add_weighted_layer(
    graph: TranslatedGraph, operator: Any, kind: str, source: str, kernel: np.ndarray, parameters: dict[int, Any]
) -> str:
    """Appends a convolution or an inner product, whose `kernel` has its output channels first."""
    has_bias = len(operator.inputs) > 2 and operator.inputs[2] >= 0
    bias = graph.read_constant(operator.inputs[2]) if has_bias else np.zeros(len(kernel))
    input_range, scales = graph.get_range(operator.inputs[0]), []
    # Depthwise layers stay in float: they hold few weights, and ncnn would quantize and dequantize around each.
    if graph.precision == "int8" and input_range and kind == "Convolution":
        rows = kernel.reshape(len(kernel), -1)
        scales = [127 / np.abs(rows).max(1).clip(1e-12), np.array([127 / max(map(abs, input_range))])]
        graph.writer.add_weights(np.rint(rows * scales[0][:, None]), "int8")
    else:
        graph.writer.add_weights(kernel, "fp32" if graph.precision == "fp32" else "fp16")
    for vector in (bias, *scales):
        graph.writer.add_weights(vector)
    # A quantized range lies within the activation's, and a trained graph may rely on its clipping.
    clip = graph.get_range(operator.outputs[0]) or _get_clip_range(graph, operator)
    activation: dict[int, Any] = {9: 3, 10: clip} if clip else {}
    return graph.writer.add_layer(kind, [source], {0: len(kernel), **parameters, 8: 2 * bool(scales), **activation})


def _translate_convolution(graph: TranslatedGraph, operator: Any, is_depthwise: bool = False) -> Blob:
    options, channel_count = operator.builtinOptions, graph.get_shape(operator.inputs[0])[3]
    kernel = graph.read_constant(operator.inputs[1]).transpose((3, 0, 1, 2) if is_depthwise else (0, 3, 1, 2))
    parameters = {1: kernel.shape[3], 11: kernel.shape[2], 2: options.dilationWFactor, 12: options.dilationHFactor}
    parameters |= {3: options.strideW, 13: options.strideH, 5: 1, 6: kernel.size}
    parameters[4] = _SAME_PADDING if options.padding == schema.Padding.SAME else 0
    if (group_count := channel_count // kernel.shape[1]) > 1:
        parameters[7] = group_count
    kind = "ConvolutionDepthWise" if group_count > 1 else "Convolution"
    source = graph.get_blob_name(operator.inputs[0], CHANNELS_FIRST)
    return Blob(_add_weighted_layer(graph, operator, kind, source, kernel, parameters), CHANNELS_FIRST)


def _translate_transposed_convolution(graph: TranslatedGraph, operator: Any) -> Blob:
    _, kernel_index, source_index, *bias_indices = operator.inputs
    options, kernel = operator.builtinOptions, graph.read_constant(kernel_index).transpose(0, 3, 1, 2)
    input_size, output_size = (np.array(graph.get_shape(index)[1:3]) for index in (source_index, operator.outputs[0]))
    rows, columns = ((input_size - 1) * (options.strideH, options.strideW) + kernel.shape[2:] - output_size).tolist()
    if min(rows, columns) < 0:
        raise ValueError("the kernel must be at least as large as the stride")
    parameters = {1: kernel.shape[3], 11: kernel.shape[2], 3: options.strideW, 13: options.strideH, 5: 1}
    parameters |= {4: columns // 2, 15: columns - columns // 2, 14: rows // 2, 16: rows - rows // 2, 6: kernel.size}
    reordered = copy(operator)
    reordered.inputs = [source_index, kernel_index, *bias_indices]  # the order of the other convolutions
    source = graph.get_blob_name(source_index, CHANNELS_FIRST)
    return Blob(_add_weighted_layer(graph, reordered, "Deconvolution", source, kernel, parameters), CHANNELS_FIRST)


def _translate_fully_connected(graph: TranslatedGraph, operator: Any) -> Blob:
    if len(graph.get_row_major_axes(operator.outputs[0])) != 1:
        raise ValueError("the output must be a vector")
    source = graph.get_blob_name(operator.inputs[0], graph.get_row_major_axes(operator.inputs[0]))
    kernel = graph.read_constant(operator.inputs[1])
    return Blob(_add_weighted_layer(graph, operator, "InnerProduct", source, kernel, {1: 1, 2: kernel.size}), (1,))


def _translate_binary(graph: TranslatedGraph, operator: Any, op_type: int) -> Blob:
    first, second = operator.inputs
    axes = graph.blobs[first if first in graph.blobs else second].axes
    if second not in graph.blobs and (constant := graph.read_constant(second)).size == 1:
        blob = graph.add_layer("BinaryOp", [first], axes, {0: op_type, 1: 1, 2: float(constant.item())})
    else:
        blob = graph.add_layer("BinaryOp", [first, second], axes, {0: op_type})
    return _apply_clip(graph, operator, blob)


def _translate_unary(graph: TranslatedGraph, operator: Any, kind: str, parameters: Any = None) -> Blob:
    return graph.add_layer(kind, operator.inputs[:1], graph.blobs[operator.inputs[0]].axes, parameters)


def _translate_leaky_relu(graph: TranslatedGraph, operator: Any) -> Blob:
    return _translate_unary(graph, operator, "ReLU", {0: float(operator.builtinOptions.alpha)})


def _translate_prelu(graph: TranslatedGraph, operator: Any) -> Blob:
    slopes = graph.read_constant(operator.inputs[1])
    if slopes.size not in (1, graph.get_shape(operator.inputs[0])[-1]):
        raise ValueError("the slopes must be per channel")
    graph.writer.add_weights(slopes)
    return graph.add_layer("PReLU", operator.inputs[:1], CHANNELS_FIRST, {0: slopes.size})


def _translate_softmax(graph: TranslatedGraph, operator: Any) -> Blob:
    if operator.builtinOptions.beta != 1:
        raise ValueError("beta must be 1")
    axes = graph.blobs[operator.inputs[0]].axes
    return _translate_unary(graph, operator, "Softmax", {0: axes.index(len(axes)), 1: 1})


def _translate_pooling(graph: TranslatedGraph, operator: Any, pooling_type: int) -> Blob:
    options = operator.builtinOptions
    parameters = {0: pooling_type, 1: options.filterWidth, 11: options.filterHeight}
    parameters |= {2: options.strideW, 12: options.strideH}
    parameters[5] = _SAME_POOLING if options.padding == schema.Padding.SAME else _VALID_POOLING
    return _apply_clip(graph, operator, graph.add_layer("Pooling", operator.inputs, CHANNELS_FIRST, parameters))


def _translate_reduction(graph: TranslatedGraph, operator: Any, operation: int) -> Blob:
    axes, keeps_axes = graph.blobs[operator.inputs[0]].axes, operator.builtinOptions.keepDims
    reduced = sorted(int(axis) % (len(axes) + 1) for axis in graph.read_constant(operator.inputs[1]).ravel())
    parameters = {0: operation, 1: 0, 3: [axes.index(axis) for axis in reduced], 4: int(keeps_axes), 5: 1}
    blob = _translate_unary(graph, operator, "Reduction", parameters)
    remaining = [axis for axis in axes if axis not in reduced]
    return blob if keeps_axes else blob._replace(axes=tuple(sorted(remaining).index(axis) + 1 for axis in remaining))


def _translate_resize(graph: TranslatedGraph, operator: Any, resize_type: int) -> Blob:
    options, (_, height, width, _) = operator.builtinOptions, graph.get_shape(operator.outputs[0])
    _, input_height, input_width, _ = graph.get_shape(operator.inputs[0])
    aligns_corners, is_centered = getattr(options, "alignCorners", False), getattr(options, "halfPixelCenters", False)
    if resize_type == 1 and (aligns_corners or height % input_height or width % input_width):
        raise ValueError("the scale must be an integer, without align_corners")
    if resize_type == 2 and not (aligns_corners or is_centered):
        raise ValueError("it requires half_pixel_centers or align_corners")
    parameters = {0: resize_type, 3: height, 4: width, 6: int(aligns_corners)}
    return graph.add_layer("Interp", operator.inputs[:1], CHANNELS_FIRST, parameters)


def _translate_pad(graph: TranslatedGraph, operator: Any) -> Blob:
    (top, bottom), (left, right), (front, behind) = graph.read_constant(operator.inputs[1])[1:].tolist()
    parameters = {0: top, 1: bottom, 2: left, 3: right, 7: front, 8: behind}
    return graph.add_layer("Padding", operator.inputs[:1], CHANNELS_FIRST, parameters)


def _translate_concatenation(graph: TranslatedGraph, operator: Any) -> Blob:
    axes = next(graph.blobs[index].axes for index in operator.inputs if index in graph.blobs)
    position = axes.index(operator.builtinOptions.axis % (len(axes) + 1))
    return _apply_clip(graph, operator, graph.add_layer("Concat", operator.inputs, axes, {0: position}))


def _add_reshape(graph: TranslatedGraph, index: int, shape: tuple[int, ...]) -> str:
    source = graph.get_blob_name(index, graph.get_row_major_axes(index))
    return graph.writer.add_layer("Reshape", [source], dict(enumerate(shape[:0:-1])))


def _translate_reshape(graph: TranslatedGraph, operator: Any) -> Blob:
    axes = graph.get_row_major_axes(operator.outputs[0])
    return Blob(_add_reshape(graph, operator.inputs[0], graph.get_shape(operator.outputs[0])), axes)


def _translate_pack(graph: TranslatedGraph, operator: Any) -> Blob:
    axes, shape = graph.get_row_major_axes(operator.outputs[0]), graph.get_shape(operator.outputs[0])
    axis = operator.builtinOptions.axis % len(shape)
    parts = [_add_reshape(graph, index, (*shape[:axis], 1, *shape[axis + 1 :])) for index in operator.inputs]
    return Blob(graph.writer.add_layer("Concat", parts, {0: axes.index(axis)}), axes)


def _translate_transpose(graph: TranslatedGraph, operator: Any) -> Blob:
    """Only relabels the axes. The next layer adds a Permute if it needs one."""
    order, blob = graph.read_constant(operator.inputs[1]).tolist(), graph.blobs[operator.inputs[0]]
    if order[0]:
        raise ValueError("the batch axis must stay first")
    return blob._replace(axes=tuple(order.index(axis) for axis in blob.axes))


def _translate_slice(graph: TranslatedGraph, operator: Any, is_strided: bool = False) -> Blob:
    source, starts = operator.inputs[0], graph.read_constant(operator.inputs[1]).tolist()
    input_shape, shape = graph.get_shape(source), graph.get_shape(operator.outputs[0])
    steps = graph.read_constant(operator.inputs[3]).tolist() if is_strided else [1] * len(shape)
    if not len(input_shape) == len(shape) == len(starts) or (is_strided and operator.builtinOptions.ellipsisMask):
        raise ValueError("it must keep the rank, and name every axis")
    mask = operator.builtinOptions.beginMask if is_strided else 0
    starts = [0 if mask >> axis & 1 else start % input_shape[axis] for axis, start in enumerate(starts)]
    if set(steps) == {1}:
        axes = graph.blobs[source].axes
        ends = [starts[axis] + shape[axis] for axis in axes]
        return graph.add_layer(
            "Crop", [source], axes, {9: [starts[axis] for axis in axes], 10: ends, 11: range(len(axes))}
        )
    if len(shape) != 2 or steps[1] < 1:
        raise ValueError("a step is supported only forward along a vector")
    name, selection = graph.get_blob_name(source, (1,)), np.eye(input_shape[1])[starts[1] :: steps[1]][: shape[1]]
    graph.writer.add_weights(selection, "fp32")
    return Blob(graph.writer.add_layer("InnerProduct", [name], {0: len(selection), 2: selection.size}), (1,))


RULES: dict[str, Rule] = {
    "CONV_2D": _translate_convolution,
    "DEPTHWISE_CONV_2D": partial(_translate_convolution, is_depthwise=True),
    "TRANSPOSE_CONV": _translate_transposed_convolution,
    "FULLY_CONNECTED": _translate_fully_connected,
    **{name: partial(_translate_binary, op_type=index) for index, name in enumerate(("ADD", "SUB", "MUL", "DIV"))},
    "RELU": partial(_translate_unary, kind="ReLU"),
    "RELU6": partial(_translate_unary, kind="Clip", parameters={0: 0.0, 1: 6.0}),
    "LOGISTIC": partial(_translate_unary, kind="Sigmoid"),
    "TANH": partial(_translate_unary, kind="TanH"),
    "EXP": partial(_translate_unary, kind="UnaryOp", parameters={0: 7}),
    "HARD_SWISH": partial(_translate_unary, kind="HardSwish", parameters={0: 1 / 6, 1: 0.5}),
    "LEAKY_RELU": _translate_leaky_relu,
    "PRELU": _translate_prelu,
    "SOFTMAX": _translate_softmax,
    "MAX_POOL_2D": partial(_translate_pooling, pooling_type=0),
    "AVERAGE_POOL_2D": partial(_translate_pooling, pooling_type=1),
    "SUM": partial(_translate_reduction, operation=0),
    "MEAN": partial(_translate_reduction, operation=3),
    "RESIZE_NEAREST_NEIGHBOR": partial(_translate_resize, resize_type=1),
    "RESIZE_BILINEAR": partial(_translate_resize, resize_type=2),
    "PAD": _translate_pad,
    "CONCATENATION": _translate_concatenation,
    "RESHAPE": _translate_reshape,
    "PACK": _translate_pack,
    "TRANSPOSE": _translate_transpose,
    "SLICE": _translate_slice,
    "STRIDED_SLICE": partial(_translate_slice, is_strided=True),
}
