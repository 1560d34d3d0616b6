"""The ONNX source."""

from collections import Counter
from collections.abc import Hashable
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from edgepose.converters.graph import onnx_graph
from edgepose.converters.sources.metadata import find_license
from edgepose.converters.sources.source import GraphStats, ModelSource, Size, measure_channel_stats, resolve_input_shape
from edgepose.errors import ModelError, summarize_error
from edgepose.quantization.channels import ChannelGraph, Convolution
from edgepose.runtimes.protocol import Tensors

# Operators that commute with a positive per-channel gain on their first input.
_HOMOGENEOUS = {"Relu", "LeakyRelu", "PRelu", "MaxPool", "AveragePool", "GlobalAveragePool", "Resize", "Identity"}
_QUANTIZED = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "ConvInteger"}


class OnnxSource(ModelSource):
    """A float ONNX model.

    Args:
        path: The file that the model came from.
        model: The graph, which is modified.
        size: The input's width and height, if the graph leaves them dynamic.

    Raises:
        ModelError: If the graph is quantized, or does not run on one image.
    """

    def __init__(self, path: Path, model: onnx.ModelProto, size: Size | None) -> None:
        super().__init__(path)
        if any(node.op_type in _QUANTIZED for node in model.graph.node):
            raise ModelError(f"{path} is already quantized; convert the float model that it was made from")
        self._license = find_license((entry.key, entry.value) for entry in model.metadata_props)
        self.input_shape = _fix_input_shape(model, path, size)
        self._model = onnx_graph.normalize_graph(model, path)
        try:
            self._original = onnx_graph.load_runtime(self._model)
        except ModelError as error:
            reason = summarize_error(error.__cause__ or error)[:300]
            raise ModelError(f"{path} does not run on an input of {self.input_shape}: {reason}") from error

    def run(self, tensor: np.ndarray) -> Tensors:
        return self._original.run({next(iter(self._original.inputs)): tensor})

    def read_license(self) -> str:
        return self._license

    def to_onnx(self) -> onnx.ModelProto:
        return onnx.ModelProto.FromString(self._model.SerializeToString())

    def to_tflite(self) -> bytes:
        from edgepose.converters.graph import onnx2tf, onnx_to_tflite

        try:
            return onnx_to_tflite.translate_model(self._model)
        except NotImplementedError:
            return onnx2tf.translate_model(self._model, self.path)

    def find_onnx2tf_reason(self) -> str | None:
        from edgepose.converters.graph.onnx_to_tflite import translate_model

        try:
            translate_model(self._model)
        except NotImplementedError as error:
            return str(error)
        return None

    def collect_stats(self, samples: np.ndarray) -> GraphStats:
        graph = self._model.graph
        shapes = {name: shape for name, shape in onnx_graph.get_float_shapes(self._model).items() if len(shape) > 1}
        shuffles = onnx_graph.find_channel_shuffles(self._model)
        for shuffle in shuffles:
            del shapes[shuffle.nodes[0].output[0]], shapes[shuffle.nodes[1].output[0]]
        stored = [name for name in onnx_graph.list_stored_tensors(self._model) if name in shapes]
        stats = measure_channel_stats(onnx_graph.create_observer(self._model, stored, samples)(), axis=1)
        channel_counts = {name: len(stats[name].peak) if name in stats else shape[1] for name, shape in shapes.items()}
        layer_names: dict[Hashable, str] = {graph.input[0].name: graph.input[0].name}
        for node in graph.node:
            is_fused = node.op_type in onnx_graph.FUSED_ACTIVATIONS and node.input[0] in layer_names
            layer_names.update(dict.fromkeys(node.output, layer_names[node.input[0]] if is_fused else node.name))
        return GraphStats(_build_channel_graph(graph, channel_counts, shuffles), stats, layer_names)

    def set_weights(self, channel_graph: ChannelGraph) -> None:
        graph = self._model.graph
        constants = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if layer := channel_graph.convolutions.get(node.name):
                kernel = constants[node.input[1]]
                kernel.CopyFrom(numpy_helper.from_array(layer.kernel.T.reshape(kernel.dims), kernel.name))
                node.input[2:] = [f"{node.name}/equalized_bias"]
                graph.initializer.append(numpy_helper.from_array(layer.bias, node.input[2]))
        used_names = {name for node in graph.node for name in node.input}
        for bias in [tensor for tensor in graph.initializer if tensor.name not in used_names and len(tensor.dims) == 1]:
            graph.initializer.remove(bias)


def load_source(path: Path, size: Size | None) -> OnnxSource:
    """Loads an `.onnx` file. `size` is the input's width and height, if the file leaves them dynamic."""
    return OnnxSource(path, onnx_graph.read_model(path), size)


def _fix_input_shape(model: onnx.ModelProto, path: Path, size: Size | None) -> tuple[int, ...]:
    graph, constants = model.graph, {tensor.name for tensor in model.graph.initializer}
    for weight in [tensor for tensor in graph.input if tensor.name in constants]:  # older exporters list weights here
        graph.input.remove(weight)
    if len(graph.input) != 1:
        names = [tensor.name for tensor in graph.input]
        raise ModelError(f"{path} has the inputs {names}; a pose model takes one image")
    axes = graph.input[0].type.tensor_type.shape.dim
    shape = resolve_input_shape(path, tuple(axis.dim_value if axis.dim_value > 0 else None for axis in axes), size)
    for axis, value in zip(axes, shape, strict=True):
        axis.dim_value = value
    del graph.value_info[:]
    for output in graph.output:
        for axis in output.type.tensor_type.shape.dim:
            axis.Clear()
    return shape


def _build_channel_graph(
    graph: onnx.GraphProto, channel_counts: dict[str, int], shuffles: list[onnx_graph.ChannelShuffle]
) -> ChannelGraph:
    """`channel_counts` has an entry for every float tensor with a channel axis."""
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    use_counts = Counter(name for node in graph.node for name in node.input)
    result = ChannelGraph()
    result.pin_tensor(graph.input[0].name, channel_counts.get(graph.input[0].name, 0))
    shuffle_of_node = {node.name: shuffle for shuffle in shuffles for node in shuffle.nodes}
    for node in graph.node:
        kind, source, target = node.op_type, next(iter(node.input), ""), node.output[0]
        attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        has_channels = all(channel_counts.get(name) for name in (source, target))
        keeps_channels = has_channels and channel_counts[source] == channel_counts[target]
        parameters = [constants.get(name) for name in node.input[1:]]
        has_constant_parameters = all(values is not None for values in parameters)
        is_depthwise = keeps_channels and attributes.get("group", 1) == channel_counts[source] > 1
        if shuffle := shuffle_of_node.get(node.name):
            result.channels[shuffle.nodes[2].output[0]] = result.channels[shuffle.nodes[0].input[0]][shuffle.order]
        elif (
            kind == "Conv"
            and has_channels
            and has_constant_parameters
            and use_counts[node.input[1]] == 1
            and (is_depthwise or attributes.get("group", 1) == 1)
        ):
            kernel, bias = constants[node.input[1]], [*parameters, np.zeros(channel_counts[target], np.float32)][1]
            kernel = kernel.reshape(*kernel.shape[:2], -1).T
            result.convolutions[node.name] = Convolution(source, target, kernel, np.asarray(bias), is_depthwise)
            result.add_tensor(target, channel_counts[target])
        elif kind in _HOMOGENEOUS and keeps_channels and len(node.output) == 1:
            result.channels[target] = result.channels[source]
        elif kind == "Clip" and keeps_channels and has_constant_parameters and parameters[:-1] == [0]:
            result.channels[target], result.ceilings[target] = result.channels[source], float(np.asarray(parameters[1]))
        elif kind == "Add" and keeps_channels and channel_counts.get(node.input[1]) == channel_counts[target]:
            result.channels[target] = result.channels[source]
            result.tie_channels(result.channels[source], result.channels[node.input[1]])
        elif kind == "Split" and attributes.get("axis") == 1 and all(map(channel_counts.get, (source, *node.output))):
            ends = np.cumsum([channel_counts[name] for name in node.output])
            result.channels.update(zip(node.output, np.split(result.channels[source], ends[:-1]), strict=True))
        elif kind == "Concat" and attributes["axis"] == 1 and all(map(channel_counts.get, node.input)):
            result.channels[target] = np.concatenate([result.channels[name] for name in node.input])
        else:
            for name in (*node.input, *node.output):
                result.pin_tensor(name, channel_counts.get(name, 0))
    for output in graph.output:
        result.pin_tensor(output.name)
    return result
