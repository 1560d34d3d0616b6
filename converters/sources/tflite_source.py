"""The TFLite source. Importing a file at its stored precision needs only the base install."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from edgepose.converters.sources.metadata import read_tflite_license
from edgepose.converters.sources.source import GraphStats, ModelSource, Size, measure_channel_stats, resolve_input_shape
from edgepose.errors import ModelError, import_optional, summarize_error
from edgepose.files import quiet_stderr
from edgepose.model_store.manifest import Precision
from edgepose.quantization.channels import ChannelGraph, Convolution
from edgepose.runtimes import litert
from edgepose.runtimes.engines import open_runtime
from edgepose.runtimes.protocol import Tensors

if TYPE_CHECKING:
    from edgepose.converters.graph.flatbuffer import Flatbuffer

_CEILINGS = {0: np.inf, 1: np.inf, 3: 6.0}  # by fused activation code: none, ReLU and ReLU6
# Operators that commute with a positive per-channel gain.
_HOMOGENEOUS = {"RELU", "LEAKY_RELU", "PAD", "MAX_POOL_2D", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"}


def read_stored_precision(path: Path) -> Precision:
    """Returns the precision of a TFLite file's weights.

    Raises:
        ModelError: If the file cannot be parsed.
    """
    try:
        with quiet_stderr():
            tensors = (
                litert.import_interpreter_module().Interpreter(model_content=path.read_bytes()).get_tensor_details()
            )
    except (ValueError, RuntimeError) as error:
        raise ModelError(f"cannot parse the TFLite model {path}: {summarize_error(error)}") from error
    if any(len(tensor["quantization_parameters"]["scales"]) for tensor in tensors):
        return "int8"
    return "fp16" if any(tensor["dtype"] == np.float16 for tensor in tensors) else "fp32"


class TfliteSource(ModelSource):
    """A `.tflite` file.

    Args:
        path: The file.
        size: The expected input width and height, if the user gave them.

    Raises:
        ModelError: If the model does not take one image of a fixed size.
    """

    def __init__(self, path: Path, size: Size | None) -> None:
        super().__init__(path)
        self._runtime = open_runtime("litert", path)
        if len(self._runtime.inputs) != 1:
            raise ModelError(f"{path} has the inputs {list(self._runtime.inputs)}; a pose model takes one image")
        [(self._input_name, shape)] = self._runtime.inputs.items()
        self.input_shape = resolve_input_shape(path, shape, size)
        if min(self.input_shape[1:]) < 3:
            raise ModelError(f"{path} has a dynamic input shape that cannot be fixed; export it at one size")
        self._content = path.read_bytes()
        details = litert.read_tensor_details(path)[0][self._input_name]
        scale, zero_point = details["quantization"]
        if scale:
            limits = np.iinfo(details["dtype"])
            self.input_range = scale * (limits.min - zero_point), scale * (limits.max - zero_point)
        elif details["dtype"] == np.uint8:
            self.input_range = 0.0, 255.0

    def run(self, tensor: np.ndarray) -> Tensors:
        return self._runtime.run({self._input_name: tensor})

    def read_license(self) -> str:
        return read_tflite_license(self.path)

    def to_tflite(self) -> bytes:
        return bytes(self._parse_graph())

    def to_onnx(self) -> Any:
        tf2onnx = import_optional("tf2onnx", "convert")
        from edgepose.converters.graph import onnx_graph

        with TemporaryDirectory() as directory:
            path = Path(directory, "model.tflite")
            path.write_bytes(self._content)
            model, _ = tf2onnx.convert.from_tflite(str(path), opset=onnx_graph.OPSET)
        public_names = {
            tensor["name"]: name for side in litert.read_tensor_details(self.path) for name, tensor in side.items()
        }
        for tensor in (*model.graph.input, *model.graph.output):
            tensor.name = public_names.get(tensor.name, tensor.name)
        for names in (names for node in model.graph.node for names in (node.input, node.output)):
            names[:] = [public_names.get(name, name) for name in names]
        return onnx_graph.normalize_graph(model, self.path)

    def collect_stats(self, samples: np.ndarray) -> GraphStats:
        graph = self._parse_graph()
        stats = measure_channel_stats(graph.create_observer(samples)(), axis=-1)
        layer_names: dict[Any, str] = {tensor: graph.get_name(tensor).partition(";")[0] for tensor in stats}
        return GraphStats(_build_channel_graph(graph), stats, layer_names)

    def set_weights(self, channel_graph: ChannelGraph) -> None:
        graph = self._parse_graph()
        for operator in graph.graph.operators:
            if layer := channel_graph.convolutions.get(graph.get_name(operator.outputs[0])):
                kernel = layer.kernel if layer.depthwise else layer.kernel.transpose(2, 0, 1)
                kernel = kernel.reshape(graph.get_shape(operator.inputs[1]))
                operator.inputs[1:] = graph.add_constant(kernel), graph.add_constant(layer.bias)
        self._content = bytes(graph)

    def _parse_graph(self) -> "Flatbuffer":
        import_optional("tensorflow", "convert")
        from edgepose.converters.graph.flatbuffer import Flatbuffer

        graph = Flatbuffer(self._content)
        graph.convert_weights_to_fp32()
        return graph


load_source = TfliteSource


def _build_channel_graph(graph: Any) -> ChannelGraph:
    result = ChannelGraph()

    def count_channels(tensor: int) -> int:
        return (graph.get_shape(tensor) or (0,))[-1]

    result.pin_tensor(graph.graph.inputs[0], count_channels(graph.graph.inputs[0]))
    for operator in graph.graph.operators:
        kind, target = graph.get_operator_type(operator), operator.outputs[0]
        sources = graph.filter_activations(operator.inputs)
        ceiling = _CEILINGS.get(getattr(operator.builtinOptions, "fusedActivationFunction", 0))
        keeps_channels = bool(sources) and all(count_channels(source) == count_channels(target) for source in sources)
        is_depthwise = kind == "DEPTHWISE_CONV_2D" and keeps_channels
        is_ungrouped = kind == "CONV_2D" and count_channels(operator.inputs[1]) == count_channels(operator.inputs[0])
        if ceiling and (is_depthwise or is_ungrouped) and sources == operator.inputs[:1] and min(operator.inputs) >= 0:
            kernel, bias = map(graph.get_constant, operator.inputs[1:])
            kernel = kernel.reshape(len(kernel), -1, count_channels(sources[0]))
            kernel = kernel.transpose((1, 0, 2) if is_depthwise else (1, 2, 0))
            result.convolutions[graph.get_name(target)] = Convolution(sources[0], target, kernel, bias, is_depthwise)
            result.add_tensor(target, count_channels(target))
        elif ceiling and keeps_channels and (kind in _HOMOGENEOUS or (kind == "ADD" and len(sources) == 2)):
            result.channels[target] = result.channels[sources[0]]
            result.tie_channels(result.channels[target], result.channels[sources[-1]])
        elif kind == "CONCATENATION" and sources == operator.inputs and not keeps_channels:
            result.channels[target] = np.concatenate([result.channels[source] for source in sources])
        else:
            for tensor in (*sources, *operator.outputs):
                result.pin_tensor(tensor, count_channels(tensor))
        result.ceilings[target] = ceiling or np.inf
    for tensor in graph.graph.outputs:
        result.pin_tensor(tensor)
    return result
