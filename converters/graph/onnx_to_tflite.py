"""Translation of a normalized ONNX graph of common CNN operators to float TFLite.

Feature maps are stored as NHWC, and transposed only where an operator depends on ONNX's axis order.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from edgepose.converters.graph.flatbuffer import schema
from edgepose.converters.graph.onnx_graph import find_channel_shuffles
from edgepose.converters.graph.tflite_builder import TO_NCHW, TO_NHWC, TfliteBuilder

_UNARY = {
    "Sigmoid": "LOGISTIC", "Tanh": "TANH", "Exp": "EXP", "Log": "LOG", "Sqrt": "SQRT", "Abs": "ABS", "Neg": "NEG",
    "HardSwish": "HARD_SWISH", "Relu": "RELU", "Floor": "FLOOR",
}  # fmt: skip
_BINARY = {"Add": "ADD", "Sub": "SUB", "Mul": "MUL", "Div": "DIV", "Pow": "POW", "Max": "MAXIMUM", "Min": "MINIMUM"}
_REDUCERS = {"ReduceMean": "MEAN", "GlobalAveragePool": "MEAN", "ReduceSum": "SUM", "ReduceMax": "REDUCE_MAX"}
_FUSING_OPERATORS = ("CONV_2D", "DEPTHWISE_CONV_2D", "ADD", "FULLY_CONNECTED")
Attributes = dict[str, Any]


def translate_model(model: onnx.ModelProto) -> bytes:
    """Translates a graph from `onnx_graph.normalize_graph`.

    Returns:
        A TFLite flatbuffer with the ONNX graph's input and output names and layouts.

    Raises:
        NotImplementedError: If the graph has an operator, or a form of one, that this module does not cover.
    """
    builder, [image] = TfliteBuilder(model), model.graph.input
    if image.type.tensor_type.elem_type != onnx.TensorProto.FLOAT:
        raise NotImplementedError("its input is not float32")
    input_tensor = builder.tensors[image.name, False] = builder.graph.add_tensor(builder.get_shape(image.name))
    builder.graph.graph.tensors[input_tensor].name = image.name.encode()
    shuffles = {node.name: shuffle for shuffle in find_channel_shuffles(model) for node in shuffle.nodes}
    for node in model.graph.node:
        builder.node = node
        if shuffle := shuffles.get(node.name):
            if node.name == shuffle.nodes[2].name:
                _translate_shuffle(builder, shuffle.nodes[0])
            continue
        try:
            if node.op_type not in _RULES:
                raise NotImplementedError("it has no built-in translation")
            _RULES[node.op_type](builder, {item.name: helper.get_attribute_value(item) for item in node.attribute})
        except NotImplementedError as error:
            raise NotImplementedError(f"the {node.op_type} operator {node.name}: {error}") from None
    outputs = {output.name: builder.get_tensor(output.name) for output in model.graph.output}
    builder.graph.set_signature({image.name: input_tensor}, outputs)
    return bytes(builder.graph)


def _prepare_window(
    builder: TfliteBuilder, attributes: Attributes, kernel_size: Sequence[int], can_pad: bool
) -> tuple[int, Attributes]:
    """Returns a sliding-window operator's input, padded if TFLite's two modes do not fit, and its window options."""
    if len(kernel_size) != 2:
        raise NotImplementedError("it is not two-dimensional")
    tensor = builder.get_tensor(builder.node.input[0], nhwc=True)
    size, output_size = (
        np.array(builder.graph.get_shape(tensor)[1:3]),
        np.array(builder.get_output_shape(nhwc=True)[1:3]),
    )
    strides = np.array(attributes.get("strides", (1, 1)))
    extent = (np.array(kernel_size) - 1) * attributes.get("dilations", 1) + 1
    total = ((output_size - 1) * strides + extent - size).clip(0)
    auto_pads = {b"SAME_UPPER": total // 2, b"SAME_LOWER": total - total // 2}
    before = auto_pads.get(attributes.get("auto_pad", b""), np.array(attributes.get("pads", (0, 0))[:2]))
    is_same = (output_size == -(-size // strides)).all() and (before == total // 2).all()
    if not is_same and (total.any() or before.any()):
        if not can_pad:
            raise NotImplementedError("TFLite has no equivalent of its padding")
        tensor = builder.add_padding(
            tensor, np.array([(0, 0), *zip(before, (total - before).clip(0), strict=True), (0, 0)])
        )
    padding = schema.Padding.SAME if is_same else schema.Padding.VALID
    return tensor, {"padding": padding, "strideH": int(strides[0]), "strideW": int(strides[1])}


def _translate_conv(builder: TfliteBuilder, attributes: Attributes) -> None:
    kernel, group_count = builder.get_constant(1), attributes.get("group", 1)
    tensor, options = _prepare_window(builder, attributes, kernel.shape[2:], can_pad=True)
    options["dilationHFactor"], options["dilationWFactor"] = attributes.get("dilations", (1, 1))
    if group_count > 1 and kernel.shape[1] == 1:
        kind, table, axes = "DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions", (1, 2, 3, 0)
        options["depthMultiplier"] = len(kernel) // group_count
    else:
        kind, table, axes = "CONV_2D", "Conv2DOptions", TO_NHWC
    parameters = kernel.transpose(axes), builder.get_constant(2, np.zeros(len(kernel), np.float32))
    builder.emit(kind, [tensor, *map(builder.graph.add_constant, parameters)], True, table, **options)


def _translate_conv_transpose(builder: TfliteBuilder, attributes: Attributes) -> None:
    grouped, tensor = builder.get_constant(1), builder.get_tensor(builder.node.input[0], nhwc=True)
    shape, strides = builder.get_output_shape(nhwc=True), attributes.get("strides", (1, 1))
    if (
        grouped.ndim != 4
        or max(attributes.get("dilations", [1])) > 1
        or attributes.get("auto_pad", b"NOTSET") != b"NOTSET"
    ):
        raise NotImplementedError("it is dilated, automatically padded or not two-dimensional")
    # TFLite has no groups here, so the kernel becomes block-diagonal.
    kernel = np.zeros((len(grouped), shape[3], *grouped.shape[2:]), np.float32)
    for group, channels in enumerate(np.split(np.arange(len(grouped)), attributes.get("group", 1))):
        kernel[channels, group * grouped.shape[1] : (group + 1) * grouped.shape[1]] = grouped[channels]
    size, before = np.array(builder.graph.get_shape(tensor)[1:3]), np.array(attributes.get("pads", (0, 0))[:2])
    full_size = (size - 1) * strides + kernel.shape[2:]
    is_same = (size * strides == shape[1:3]).all() and (before == (full_size - shape[1:3]).clip(0) // 2).all()
    if not is_same and (before + shape[1:3] > full_size).any():
        raise NotImplementedError("its output padding exceeds its padding")
    computed_shape = shape if is_same else [1, *full_size.tolist(), shape[3]]
    weights, bias = kernel.transpose(1, 2, 3, 0), builder.get_constant(2, np.zeros(shape[3], np.float32))
    inputs = [
        builder.add_indices(computed_shape),
        builder.graph.add_constant(weights),
        tensor,
        builder.graph.add_constant(bias),
    ]
    padding = schema.Padding.SAME if is_same else schema.Padding.VALID
    options = {"version": 3, "padding": padding, "strideH": strides[0], "strideW": strides[1]}
    output = builder.add_operator("TRANSPOSE_CONV", inputs, computed_shape, "TransposeConvOptions", **options)
    if computed_shape != shape:
        output = builder.add_operator(
            "SLICE", [output, builder.add_indices([0, *before, 0]), builder.add_indices(shape)], shape
        )
    builder.set_output(output, True)


def _translate_pool(builder: TfliteBuilder, attributes: Attributes) -> None:
    is_max, (height, width) = builder.node.op_type == "MaxPool", attributes["kernel_shape"][-2:]
    if max(attributes.get("dilations", [1])) > 1 or len(builder.node.output) > 1:
        raise NotImplementedError("it is dilated or returns indices")
    # TFLite's own padding is ignored by both pools. Zeros are ignored only in the maximum of nonnegative values.
    producer = builder.producers.get(builder.get_tensor(builder.node.input[0], nhwc=True))
    is_nonnegative = bool(getattr(producer and producer.builtinOptions, "fusedActivationFunction", 0))
    if attributes.get("count_include_pad") and any(attributes.get("pads", ())):
        raise NotImplementedError("it averages over its padding")
    tensor, options = _prepare_window(
        builder, attributes, attributes["kernel_shape"], can_pad=is_max and is_nonnegative
    )
    kind = "MAX_POOL_2D" if is_max else "AVERAGE_POOL_2D"
    builder.emit(kind, [tensor], True, "Pool2DOptions", filterHeight=height, filterWidth=width, **options)


def _translate_activation(builder: TfliteBuilder, attributes: Attributes) -> None:
    kind, nhwc = _UNARY.get(builder.node.op_type), builder.is_nhwc()
    tensor = builder.get_tensor(builder.node.input[0], nhwc)
    if builder.node.op_type == "Clip":
        low, high = float(builder.get_constant(1, -np.inf)), float(builder.get_constant(2, np.inf))
        if (kind := {(0, 6): "RELU6", (0, np.inf): "RELU"}.get((low, high))) is None:  # type: ignore[arg-type]
            bounds = [builder.graph.add_constant(np.array([bound], np.float32)) for bound in (low, high)]
            builder.emit(
                "MINIMUM",
                [builder.add_operator("MAXIMUM", [tensor, bounds[0]], builder.graph.get_shape(tensor)), bounds[1]],
                nhwc,
            )
            return
    producer = builder.producers.get(tensor)
    if (
        kind in ("RELU", "RELU6")
        and builder.use_counts[builder.node.input[0]] == 1
        and builder.graph.get_name(tensor) == builder.node.input[0]
        and producer
        and builder.graph.get_operator_type(producer) in _FUSING_OPERATORS
        and not producer.builtinOptions.fusedActivationFunction
    ):
        producer.builtinOptions.fusedActivationFunction = getattr(schema.ActivationFunctionType, kind)
        builder.set_output(tensor, nhwc)
    else:
        builder.emit(str(kind), [tensor], nhwc)


def _translate_hard_sigmoid(builder: TfliteBuilder, attributes: Attributes) -> None:
    nhwc, alpha, beta = builder.is_nhwc(), attributes.get("alpha", 0.2), attributes.get("beta", 0.5)
    tensor, relu6 = builder.get_tensor(builder.node.input[0], nhwc), schema.ActivationFunctionType.RELU6
    gain, offset, sixth = (
        builder.graph.add_constant(np.array([value], np.float32)) for value in (6 * alpha, 6 * beta, 1 / 6)
    )
    tensor = builder.add_operator("MUL", [tensor, gain], builder.graph.get_shape(tensor), "MulOptions")
    tensor = builder.add_operator(
        "ADD", [tensor, offset], builder.graph.get_shape(tensor), "AddOptions", fusedActivationFunction=relu6
    )
    builder.emit("MUL", [tensor, sixth], nhwc, "MulOptions")


def _translate_leaky_relu(builder: TfliteBuilder, attributes: Attributes) -> None:
    tensor = builder.get_tensor(builder.node.input[0], builder.is_nhwc())
    builder.emit("LEAKY_RELU", [tensor], builder.is_nhwc(), "LeakyReluOptions", alpha=attributes.get("alpha", 0.01))


def _translate_binary(builder: TfliteBuilder, attributes: Attributes) -> None:
    if len(builder.node.input) != 2:
        raise NotImplementedError("it does not have two inputs")
    if builder.types[builder.node.output[0]].elem_type != onnx.TensorProto.FLOAT:
        raise NotImplementedError("it is not float32")
    kind = _BINARY.get(builder.node.op_type, "PRELU")
    nhwc = builder.is_nhwc() and len(builder.get_shape(builder.node.output[0])) == 4
    options = f"{builder.node.op_type}Options" if kind in ("ADD", "SUB", "MUL", "DIV") else None
    builder.emit(kind, [builder.get_tensor(name, nhwc) for name in builder.node.input], nhwc, options)


def _translate_concat(builder: TfliteBuilder, attributes: Attributes) -> None:
    nhwc = builder.is_nhwc()
    inputs = [builder.get_tensor(name, nhwc) for name in builder.node.input]
    builder.emit("CONCATENATION", inputs, nhwc, "ConcatenationOptions", axis=builder.map_axis(attributes["axis"], nhwc))


def _translate_split(builder: TfliteBuilder, attributes: Attributes) -> None:
    nhwc = builder.is_nhwc()
    tensor, axis = builder.get_tensor(builder.node.input[0], nhwc), builder.map_axis(attributes.get("axis", 0), nhwc)
    start = np.zeros(len(builder.graph.get_shape(tensor)), int)
    for index in range(len(builder.node.output)):
        shape = builder.get_output_shape(nhwc, index)
        builder.set_output(
            builder.add_operator("SLICE", [tensor, builder.add_indices(start), builder.add_indices(shape)], shape),
            nhwc,
            index,
        )
        start[axis] += shape[axis]


def _translate_slice(builder: TfliteBuilder, attributes: Attributes) -> None:
    nhwc, starts, ends = builder.is_nhwc(), builder.get_constant(1), builder.get_constant(2)
    tensor = builder.get_tensor(builder.node.input[0], nhwc)
    ranges = [range(size) for size in builder.graph.get_shape(tensor)]
    axes, steps = builder.get_constant(3, range(len(starts))), builder.get_constant(4, [1] * len(starts))
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        if step < 0:
            raise NotImplementedError("it has a negative step")
        ranges[builder.map_axis(axis, nhwc)] = ranges[builder.map_axis(axis, nhwc)][start:end:step]
    bounds = zip(*((indices.start, indices.stop, indices.step) for indices in ranges), strict=True)
    builder.emit("STRIDED_SLICE", [tensor, *map(builder.add_indices, bounds)], nhwc, "StridedSliceOptions")


def _translate_shuffle(builder: TfliteBuilder, first_reshape: onnx.NodeProto) -> None:
    _, group_count, group_size, height, width = builder.get_shape(first_reshape.output[0])
    tensor = builder.add_reshape(
        builder.get_tensor(first_reshape.input[0], nhwc=True), (1, height * width, group_count, group_size)
    )
    builder.set_output(
        builder.add_reshape(builder.add_transpose(tensor, (0, 1, 3, 2)), builder.get_output_shape(nhwc=True)), True
    )


def _translate_transpose(builder: TfliteBuilder, attributes: Attributes) -> None:
    nhwc, rank = builder.is_nhwc(), len(builder.get_shape(builder.node.input[0]))
    tensor, axes = builder.get_tensor(builder.node.input[0], nhwc), tuple(attributes.get("perm", range(rank)[::-1]))
    if axes == (TO_NHWC if nhwc else TO_NCHW):  # only the interpretation changes
        builder.set_output(tensor, not nhwc)
    else:
        builder.set_output(builder.add_transpose(tensor, [builder.map_axis(axis, nhwc) for axis in axes]), False)


def _translate_resize(builder: TfliteBuilder, attributes: Attributes) -> None:
    old_shape, new_shape = builder.get_shape(builder.node.input[0]), builder.get_shape(builder.node.output[0])
    if len(old_shape) != 4 or old_shape[:2] != new_shape[:2] or attributes.get("antialias"):
        raise NotImplementedError("it does not resize only height and width")
    mode, rounding = attributes.get("mode", b"nearest"), attributes.get("nearest_mode", b"round_prefer_floor")
    transform = attributes.get("coordinate_transformation_mode", b"half_pixel").removeprefix(b"pytorch_")
    inputs = [builder.get_tensor(builder.node.input[0], nhwc=True), builder.add_indices(new_shape[2:])]
    is_integer_factor = not (np.array(new_shape) % old_shape).any()
    if mode == b"linear" and transform in (b"half_pixel", b"align_corners", b"asymmetric"):
        options = {"alignCorners": transform == b"align_corners", "halfPixelCenters": transform == b"half_pixel"}
        builder.emit("RESIZE_BILINEAR", inputs, True, "ResizeBilinearOptions", version=3, **options)
    elif mode == b"nearest" and (
        (transform, rounding) == (b"asymmetric", b"floor")
        or (is_integer_factor and transform == b"half_pixel" and rounding.startswith(b"round"))
    ):
        builder.emit("RESIZE_NEAREST_NEIGHBOR", inputs, True, "ResizeNearestNeighborOptions")
    else:
        raise NotImplementedError("TFLite has no equivalent of its mode")


def _translate_reduce(builder: TfliteBuilder, attributes: Attributes) -> None:
    rank, keeps_axes = len(builder.get_shape(builder.node.input[0])), bool(attributes.get("keepdims", 1))
    axes = attributes.get(
        "axes", builder.get_constant(1, range(2 if builder.node.op_type == "GlobalAveragePool" else 0, rank))
    )
    nhwc = builder.is_nhwc() and keeps_axes
    inputs = [
        builder.get_tensor(builder.node.input[0], nhwc),
        builder.add_indices([builder.map_axis(axis, nhwc) for axis in axes]),
    ]
    builder.emit(_REDUCERS[builder.node.op_type], inputs, nhwc, "ReducerOptions", keepDims=keeps_axes)


def _translate_argmax(builder: TfliteBuilder, attributes: Attributes) -> None:
    axis, shape = builder.map_axis(attributes.get("axis", 0), False), list(builder.get_shape(builder.node.input[0]))
    inputs, int32 = [builder.get_tensor(builder.node.input[0]), builder.add_indices([axis])], schema.TensorType.INT32
    output = builder.add_operator(
        "ARG_MAX", inputs, shape[:axis] + shape[axis + 1 :], "ArgMaxOptions", outputType=int32
    )
    builder.graph.graph.tensors[output].type = int32
    builder.set_output(
        builder.add_reshape(output, builder.get_output_shape(False)) if attributes.get("keepdims", 1) else output, False
    )


def _translate_softmax(builder: TfliteBuilder, attributes: Attributes) -> None:
    nhwc = builder.is_nhwc()
    tensor, axis = builder.get_tensor(builder.node.input[0], nhwc), builder.map_axis(attributes.get("axis", -1), nhwc)
    axes = list(range(len(builder.graph.get_shape(tensor))))
    if axis == axes[-1]:
        builder.emit("SOFTMAX", [tensor], nhwc, "SoftmaxOptions", beta=1.0)
        return
    axes[axis], axes[-1] = axes[-1], axis
    tensor = builder.add_transpose(tensor, axes)
    tensor = builder.add_operator("SOFTMAX", [tensor], builder.graph.get_shape(tensor), "SoftmaxOptions", beta=1.0)
    builder.set_output(builder.add_transpose(tensor, axes), nhwc)


def _translate_matmul(builder: TfliteBuilder, attributes: Attributes) -> None:
    first, second = builder.node.input[:2]
    if attributes.get("transA") or min(len(builder.get_shape(first)), len(builder.get_shape(second))) < 2:
        raise NotImplementedError("it transposes its first operand, or multiplies a vector")
    if builder.node.op_type == "MatMul" and (second not in builder.constants or builder.constants[second].ndim > 2):
        builder.emit(
            "BATCH_MATMUL", [builder.get_tensor(first), builder.get_tensor(second)], False, "BatchMatMulOptions"
        )
        return
    weights = builder.get_constant(1) if attributes.get("transB") else builder.get_constant(1).T
    bias = np.zeros(len(weights)) + attributes.get("beta", 1.0) * np.ravel(builder.get_constant(2, 0))
    parameters = (
        builder.graph.add_constant(values.astype(np.float32))
        for values in (attributes.get("alpha", 1.0) * weights, bias)
    )
    builder.emit(
        "FULLY_CONNECTED",
        [builder.get_tensor(first), *parameters],
        False,
        "FullyConnectedOptions",
        version=5,
        keepNumDims=True,
    )


def _translate_pad(builder: TfliteBuilder, attributes: Attributes) -> None:
    if (
        attributes.get("mode", b"constant") != b"constant"
        or builder.get_constant(2, 0) != 0
        or len(builder.node.input) > 3
    ):
        raise NotImplementedError("it does not pad every axis with zeros")
    nhwc, pads = builder.is_nhwc(), builder.get_constant(1).reshape(2, -1).T
    builder.set_output(
        builder.add_padding(builder.get_tensor(builder.node.input[0], nhwc), pads[list(TO_NHWC)] if nhwc else pads),
        nhwc,
    )


def _translate_reshape(builder: TfliteBuilder, attributes: Attributes) -> None:
    builder.set_output(
        builder.add_reshape(builder.get_tensor(builder.node.input[0]), builder.get_output_shape(False)), False
    )


def _translate_identity(builder: TfliteBuilder, attributes: Attributes) -> None:
    builder.set_output(builder.get_tensor(builder.node.input[0], builder.is_nhwc()), builder.is_nhwc())


_RULES: dict[str, Callable[[TfliteBuilder, Attributes], None]] = {
    **dict.fromkeys((*_UNARY, "Clip"), _translate_activation),
    **dict.fromkeys((*_BINARY, "PRelu"), _translate_binary),
    **dict.fromkeys(_REDUCERS, _translate_reduce),
    **dict.fromkeys(("MaxPool", "AveragePool"), _translate_pool),
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), _translate_reshape),
    **dict.fromkeys(("MatMul", "Gemm"), _translate_matmul),
    "Conv": _translate_conv,
    "ConvTranspose": _translate_conv_transpose,
    "HardSigmoid": _translate_hard_sigmoid,
    "LeakyRelu": _translate_leaky_relu,
    "Concat": _translate_concat,
    "Split": _translate_split,
    "Slice": _translate_slice,
    "Transpose": _translate_transpose,
    "Resize": _translate_resize,
    "ArgMax": _translate_argmax,
    "Softmax": _translate_softmax,
    "Pad": _translate_pad,
    "Identity": _translate_identity,
}
