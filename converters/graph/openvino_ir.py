"""Translation of a float OpenVINO model with static shapes to ONNX, from which every target exports."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import openvino
from onnx import helper, numpy_helper

from edgepose.converters.graph.onnx_graph import OPSET
from edgepose.errors import ConversionError

# Operators whose inputs and semantics are the same in both formats.
_RENAMED = {
    **{name: name for name in ("Add", "Relu", "Sigmoid", "Tanh", "Exp", "Log", "Sqrt", "Abs", "Erf", "Floor")},
    "Multiply": "Mul", "Subtract": "Sub", "Divide": "Div", "Power": "Pow", "Maximum": "Max", "Minimum": "Min",
    "Negative": "Neg", "SoftPlus": "Softplus", "HSwish": "HardSwish",
}  # fmt: skip


class _GraphBuilder:
    """Collects ONNX nodes for the OpenVINO operator `operator`, which the caller advances."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.names: dict[tuple[str, int], str] = {}  # (operator, output index) -> tensor, for computed tensors
        self.operator: Any = None

    def get_input(self, index: int = 0) -> str:
        value = self.operator.input_value(index)
        return self.names.get(_get_key(value)) or self.add_constant(_evaluate_constant(value))

    def get_inputs(self) -> list[str]:
        return [self.get_input(index) for index in range(self.operator.get_input_size())]

    def get_constant(self, index: int) -> np.ndarray:
        if _get_key(self.operator.input_value(index)) in self.names:
            raise NotImplementedError(f"input {index} is not constant")
        return _evaluate_constant(self.operator.input_value(index))

    def get_input_shape(self) -> list[int]:
        return list(self.operator.get_input_shape(0))

    def get_output_shape(self, index: int = 0) -> list[int]:
        return list(self.operator.get_output_shape(index))

    def add_constant(self, values: Any) -> str:
        self.initializers.append(numpy_helper.from_array(np.asarray(values), f"constant_{len(self.initializers)}"))
        return self.initializers[-1].name

    def add_indices(self, values: Any) -> str:
        return self.add_constant(np.asarray(values, np.int64))

    def add_node(self, op_type: str, *inputs: str, output_count: int = 1, **attributes: Any) -> list[str]:
        outputs = [f"tensor_{len(self.nodes)}_{index}" for index in range(output_count)]
        self.nodes.append(helper.make_node(op_type, inputs, outputs, self.operator.get_friendly_name(), **attributes))
        return outputs

    def add_reshape(self, tensor: str, shape: list[int] | None = None) -> list[str]:
        return self.add_node("Reshape", tensor, self.add_indices(self.get_output_shape() if shape is None else shape))


Attributes = dict[str, Any]
Rule = Callable[[_GraphBuilder, Attributes], list[str]]


def translate_model(model: Any, input_name: str, output_names: list[str], source_path: Path) -> onnx.ModelProto:
    """Translates an OpenVINO model to ONNX.

    Args:
        model: An `openvino.Model` with one input and static shapes.
        input_name: The name for its input.
        output_names: The names for its outputs, in order.
        source_path: The file that errors name.

    Raises:
        ConversionError: If an operator has no translation.
    """
    builder = _GraphBuilder()
    builder.names[_get_key(model.input())] = input_name
    for operator in model.get_ordered_ops():
        kind, builder.operator = operator.get_type_name(), operator
        if kind in ("Result", "ShapeOf") or not any(
            _get_key(value) in builder.names for value in operator.input_values()
        ):
            continue
        try:
            if kind in _RENAMED:
                outputs = builder.add_node(_RENAMED[kind], *builder.get_inputs())
            elif kind in _RULES:
                outputs = _RULES[kind](builder, operator.get_attributes())
            else:
                raise NotImplementedError("it has no translation")
        except NotImplementedError as error:
            raise ConversionError(
                f"cannot translate the {kind} operator {operator.get_friendly_name()} of {source_path}: {error}; "
                "import the file unchanged with `--to openvino`, or convert the model that it was made from"
            ) from None
        builder.names.update({(operator.get_name(), index): name for index, name in enumerate(outputs)})

    def describe_port(name: str, port: Any) -> onnx.ValueInfoProto:
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(port.get_element_type().to_dtype()))
        return helper.make_tensor_value_info(name, element_type, list(port.get_shape()))

    for name, result in zip(output_names, model.get_results(), strict=True):
        builder.operator = result
        builder.nodes.append(helper.make_node("Identity", [builder.get_input()], [name]))
    inputs, ports = [describe_port(input_name, model.input())], list(map(describe_port, output_names, model.outputs))
    graph = helper.make_graph(builder.nodes, source_path.stem, inputs, ports, builder.initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=8)


def _get_key(value: Any) -> tuple[str, int]:
    return value.get_node().get_name(), value.get_index()


def _evaluate_constant(value: Any) -> np.ndarray:
    """Computes a tensor that does not depend on the input's values, such as a decompressed weight or a shape."""
    node, dtype = value.get_node(), value.get_element_type().to_dtype()
    if node.get_type_name() == "Constant":
        return np.array(node.get_data(dtype=dtype, copy=True)).reshape(list(value.get_shape()))
    if node.get_type_name() == "ShapeOf":
        return np.array(list(node.get_input_shape(0)), dtype)
    inputs = [_evaluate_constant(source) for source in node.input_values()]
    if node.get_type_name() == "Convert":
        return inputs[0].astype(dtype)
    outputs = [openvino.Tensor(output.get_element_type(), output.get_shape()) for output in node.outputs()]
    if not node.evaluate(outputs, [openvino.Tensor(values) for values in inputs]):
        raise NotImplementedError(f"its constant input {node.get_type_name()} cannot be evaluated")
    return outputs[value.get_index()].data.copy()


def _get_padding(attributes: Attributes) -> list[int]:
    """Shape inference has already resolved any `auto_pad` into these two attributes."""
    return [*attributes["pads_begin"], *attributes["pads_end"]]


def _translate_convolution(builder: _GraphBuilder, attributes: Attributes) -> list[str]:
    kind, kernel, group_count = builder.operator.get_type_name(), builder.get_constant(1), 1
    if kind.startswith("Group"):
        kernel, group_count = kernel.reshape(-1, *kernel.shape[2:]), len(kernel)
    options = {key: attributes[key] for key in ("strides", "dilations", "output_padding") if attributes.get(key)}
    return builder.add_node(
        "ConvTranspose" if kind.endswith("BackpropData") else "Conv",
        builder.get_input(),
        builder.add_constant(kernel),
        group=group_count,
        kernel_shape=kernel.shape[2:],
        pads=_get_padding(attributes),
        **options,
    )


def _translate_pool(builder: _GraphBuilder, attributes: Attributes) -> list[str]:
    options = {
        "kernel_shape": attributes["kernel"],
        "strides": attributes["strides"],
        "pads": _get_padding(attributes),
        "ceil_mode": int(attributes["rounding_type"] != "floor"),
    }
    if builder.operator.get_type_name() == "MaxPool":
        return builder.add_node("MaxPool", builder.get_input(), **options)
    options["count_include_pad"] = int(not attributes["exclude-pad"])
    return builder.add_node("AveragePool", builder.get_input(), **options)


def _translate_interpolate(builder: _GraphBuilder, attributes: Attributes) -> list[str]:
    if any(_get_padding(attributes)) or attributes["antialias"] or attributes["mode"].endswith("pillow"):
        raise NotImplementedError("it pads or antialiases")
    default_transform = "align_corners" if attributes.get("align_corners") else "asymmetric"  # of version 1
    return builder.add_node(
        "Resize",
        *(builder.get_input(), "", "", builder.add_indices(builder.get_output_shape())),
        mode=attributes["mode"].removesuffix("_onnx"),
        coordinate_transformation_mode=attributes.get("coordinate_transformation_mode", default_transform).replace(
            "tf_half_pixel_for_nn", "half_pixel"
        ),
        nearest_mode=attributes.get("nearest_mode", "floor").replace("simple", "floor"),
    )


def _translate_split(builder: _GraphBuilder, attributes: Attributes) -> list[str]:
    axis, count = (
        int(builder.get_constant(1).item()) % len(builder.get_input_shape()),
        builder.operator.get_output_size(),
    )
    sizes = builder.add_indices([builder.get_output_shape(index)[axis] for index in range(count)])
    return builder.add_node("Split", builder.get_input(), sizes, output_count=count, axis=axis)


def _translate_slice(builder: _GraphBuilder, attributes: Attributes) -> list[str]:
    start, stop, step, *axes = (builder.get_constant(index) for index in range(1, builder.operator.get_input_size()))
    parameters = start, stop, axes[0] if axes else range(len(start)), step
    return builder.add_node("Slice", builder.get_input(), *map(builder.add_indices, parameters))


def _translate_strided_slice(builder: _GraphBuilder, attributes: Attributes) -> list[str]:
    if any(attributes["ellipsis_mask"]) or any(attributes["new_axis_mask"]):
        raise NotImplementedError("it has an ellipsis or a new axis")
    bounds = []
    for axis, (start, stop, step) in enumerate(
        zip(*(builder.get_constant(index).tolist() for index in (1, 2, 3)), strict=True)
    ):
        from_start, to_end, shrinks = (
            any(attributes[f"{mask}_mask"][axis : axis + 1]) for mask in ("begin", "end", "shrink_axis")
        )
        size = builder.get_input_shape()[axis]
        indices = range(size)[None if from_start else start : None if to_end else stop : step]
        if shrinks:
            indices = range(start % size, start % size + 1)
        bounds.append((indices.start, indices.stop if indices.stop >= 0 else -size - 1, axis, indices.step))
    [sliced] = builder.add_node("Slice", builder.get_input(), *map(builder.add_indices, zip(*bounds, strict=True)))
    return builder.add_reshape(sliced) if any(attributes["shrink_axis_mask"]) else [sliced]


def _translate_shuffle(builder: _GraphBuilder, attributes: Attributes) -> list[str]:
    batch, _, *size = builder.get_input_shape()
    if attributes["axis"] != 1 or len(size) != 2:
        raise NotImplementedError("it does not shuffle the channels of a feature map")
    [grouped] = builder.add_reshape(builder.get_input(), [batch, attributes["group"], -1, *size])
    return builder.add_reshape(builder.add_node("Transpose", grouped, perm=[0, 2, 1, 3, 4])[0])


def _translate_prelu(builder: _GraphBuilder, attributes: Attributes) -> list[str]:
    slope = builder.get_constant(1)
    if slope.size == 1:
        return builder.add_node("LeakyRelu", builder.get_input(), alpha=float(slope.item()))
    slope = slope.reshape(-1, *[1] * (len(builder.get_input_shape()) - 2)) if slope.ndim == 1 else slope
    return builder.add_node("PRelu", builder.get_input(), builder.add_constant(slope))


def _translate_swish(builder: _GraphBuilder, attributes: Attributes) -> list[str]:
    inputs = builder.get_inputs()
    logits = builder.add_node("Mul", *inputs) if inputs[1:] else inputs
    return builder.add_node("Mul", inputs[0], *builder.add_node("Sigmoid", *logits))


def _translate_matmul(builder: _GraphBuilder, attributes: Attributes) -> list[str]:
    operands = builder.get_inputs()
    for index, key in enumerate(("transpose_a", "transpose_b")):
        rank = len(builder.operator.get_input_shape(index))
        if attributes[key] and rank > 1:
            [operands[index]] = builder.add_node(
                "Transpose", operands[index], perm=[*range(rank - 2), rank - 1, rank - 2]
            )
    return builder.add_node("MatMul", *operands)


def _translate_reduce(builder: _GraphBuilder, attributes: Attributes) -> list[str]:
    kind, axes, keepdims = (
        builder.operator.get_type_name(),
        builder.get_constant(1).ravel(),
        int(attributes["keep_dims"]),
    )
    if kind == "ReduceSum":  # in this opset, the only one that takes its axes as an input
        return builder.add_node(kind, builder.get_input(), builder.add_indices(axes), keepdims=keepdims)
    return builder.add_node(kind, builder.get_input(), axes=axes.tolist(), keepdims=keepdims)


def _translate_pad(builder: _GraphBuilder, attributes: Attributes) -> list[str]:
    if attributes["pad_mode"] == "symmetric":
        raise NotImplementedError("its mode is symmetric")
    pads = builder.add_indices([*builder.get_constant(1), *builder.get_constant(2)])
    value = [builder.get_input(3)] if builder.operator.get_input_size() > 3 else []
    return builder.add_node("Pad", builder.get_input(), pads, *value, mode=attributes["pad_mode"])


def _translate_top_k(builder: _GraphBuilder, attributes: Attributes) -> list[str]:
    count, axis, is_max = int(builder.get_constant(1).item()), attributes["axis"], attributes["mode"] == "max"
    if count == 1:
        suffix = "Max" if is_max else "Min"
        [values] = builder.add_node(f"Reduce{suffix}", builder.get_input(), axes=[axis])
        [indices] = builder.add_node(f"Arg{suffix}", builder.get_input(), axis=axis)
    else:
        inputs = builder.get_input(), builder.add_indices([count])
        values, indices = builder.add_node("TopK", *inputs, output_count=2, axis=axis, largest=int(is_max))
    return [values, *_add_cast(builder, indices, output_index=1)]


def _add_cast(builder: _GraphBuilder, tensor: str, output_index: int = 0) -> list[str]:
    dtype = np.dtype(builder.operator.get_output_element_type(output_index).to_dtype())
    return builder.add_node("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(dtype))


def _translate_gather(builder: _GraphBuilder, attributes: Attributes) -> list[str]:
    if attributes.get("batch_dims"):
        raise NotImplementedError("it has batch dimensions")
    return builder.add_node("Gather", *builder.get_inputs()[:2], axis=int(builder.get_constant(2).item()))


_CONVOLUTIONS = [f"{group}Convolution{kind}" for group in ("", "Group") for kind in ("", "BackpropData")]
_RULES: dict[str, Rule] = {
    **dict.fromkeys(_CONVOLUTIONS, _translate_convolution),
    **dict.fromkeys(("MaxPool", "AvgPool"), _translate_pool),
    **dict.fromkeys(("Split", "VariadicSplit"), _translate_split),
    **dict.fromkeys(("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2"), _translate_reduce),
    **dict.fromkeys(("Reshape", "Squeeze", "Unsqueeze"), lambda builder, _: builder.add_reshape(builder.get_input())),
    **dict.fromkeys(("PRelu", "PReLU"), _translate_prelu),
    "Interpolate": _translate_interpolate,
    "Slice": _translate_slice,
    "StridedSlice": _translate_strided_slice,
    "ShuffleChannels": _translate_shuffle,
    "Swish": _translate_swish,
    "MatMul": _translate_matmul,
    "Pad": _translate_pad,
    "TopK": _translate_top_k,
    "Gather": _translate_gather,
    "Convert": lambda builder, _: _add_cast(builder, builder.get_input()),
    "Concat": lambda builder, attributes: builder.add_node("Concat", *builder.get_inputs(), axis=attributes["axis"]),
    "Softmax": lambda builder, attributes: builder.add_node("Softmax", builder.get_input(), axis=attributes["axis"]),
    "Elu": lambda builder, attributes: builder.add_node("Elu", builder.get_input(), alpha=attributes["alpha"]),
    "HSigmoid": lambda builder, _: builder.add_node("HardSigmoid", builder.get_input(), alpha=1 / 6, beta=0.5),
    "HardSigmoid": lambda builder, _: builder.add_node(
        "HardSigmoid", builder.get_input(), alpha=builder.get_constant(1).item(), beta=builder.get_constant(2).item()
    ),
    "Clamp": lambda builder, attributes: builder.add_node(
        "Clip", builder.get_input(), *(builder.add_constant(np.float32(attributes[key])) for key in ("min", "max"))
    ),
    "Transpose": lambda builder, _: builder.add_node(
        "Transpose", builder.get_input(), perm=builder.get_constant(1).tolist()
    ),
    "BatchNormInference": lambda builder, attributes: builder.add_node(
        "BatchNormalization", *builder.get_inputs(), epsilon=attributes["epsilon"]
    ),
}
