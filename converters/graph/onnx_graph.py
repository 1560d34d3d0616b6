"""Reading, normalization and probing of ONNX graphs, shared by sources and targets."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import external_data_helper

from edgepose.converters.calibration.ranges import Node, Role
from edgepose.converters.graph.upsampling import fuse_nearest_upsampling
from edgepose.converters.sources.source import validate_model_file
from edgepose.errors import ConversionError, ModelError, summarize_error
from edgepose.runtimes.engines import open_runtime
from edgepose.runtimes.protocol import Runtime, Tensors

OPSET = 17  # of edgepose's own exports
MIN_OPSET = 13  # the first with per-channel quantization
LAYER_TYPES = ("Conv", "ConvTranspose", "MatMul", "Gemm")
FUSED_ACTIVATIONS = ("Relu", "Clip")
_ROLES: dict[str, Role] = {
    **dict.fromkeys(("Conv", "ConvTranspose"), "convolution"),
    **dict.fromkeys(("MatMul", "Gemm"), "dense"),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Exp", "ArgMax", "Sqrt", "ReduceL2", "LayerNormalization"), "normalizer"),
}


class ChannelShuffle(NamedTuple):
    """Three nodes that together permute a feature map's channels."""

    nodes: tuple[onnx.NodeProto, onnx.NodeProto, onnx.NodeProto]
    order: np.ndarray  # the input channel of each output channel


def read_model(path: Path) -> onnx.ModelProto:
    """Reads an ONNX file and its external weights.

    Raises:
        ModelError: If the file cannot be parsed, or its weights are missing or outside its directory.
    """
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        if not model.graph.node:
            raise ValueError("the file has no graph")
        tensors = [*model.graph.initializer, *(item.t for node in model.graph.node for item in node.attribute)]
        external = filter(external_data_helper.uses_external_data, tensors)
        locations = {external_data_helper.ExternalDataInfo(tensor).location for tensor in external}
        # onnx refuses weights with several hard links, and uv installs every file as a hard link.
        with TemporaryDirectory() as copies:
            for location in locations:
                _copy_external_data(path, location, Path(copies))
            external_data_helper.load_external_data_for_model(model, copies)
    except ModelError:
        raise
    except Exception as error:  # protobuf and onnx have their own exception types
        raise ModelError(f"cannot parse the ONNX model {path}: {summarize_error(error)}") from error
    return model


def _copy_external_data(model_path: Path, location: str, directory: Path) -> None:
    source, destination = model_path.parent / location, (directory / location).resolve()
    if not (
        source.resolve().is_relative_to(model_path.parent.resolve()) and destination.is_relative_to(directory.resolve())
    ):
        raise ModelError(f"{model_path} reads {location!r}, outside its own directory; put its weights beside it")
    validate_model_file(source)
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, destination)


def list_nodes(model: onnx.ModelProto) -> list[Node]:
    """Returns the graph's operators as format-independent nodes, in the same order."""
    return [Node(_ROLES.get(node.op_type, "other"), node.input, node.output) for node in model.graph.node]


def optimize_graph(model: onnx.ModelProto | Path, level: str) -> onnx.ModelProto:
    """Returns the graph as ONNX Runtime rewrites it at an optimization level, such as "BASIC"."""
    with TemporaryDirectory() as directory:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
        options.optimized_model_filepath, options.log_severity_level = f"{directory}/model.onnx", 4
        content = str(model) if isinstance(model, Path) else model.SerializeToString()
        onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath, load_external_data=False)


def normalize_graph(model: onnx.ModelProto, source_path: Path) -> onnx.ModelProto:
    """Folds constants and batch normalization, infers every shape, and gives every node a unique name.

    Args:
        model: A float graph with a fixed input shape.
        source_path: The file that errors name.

    Returns:
        An equivalent graph, of opset `MIN_OPSET` or later.

    Raises:
        ConversionError: If the graph has a nonstandard operator, or ONNX Runtime cannot load it.
    """
    functions = {function.name for function in model.functions}
    is_standard = [node.domain in ("", "ai.onnx") and onnx.defs.has(node.op_type) for node in model.graph.node]
    if custom := {node.op_type for node, ok in zip(model.graph.node, is_standard, strict=True) if not ok} - functions:
        raise ConversionError(
            f"{source_path} uses the unsupported operator {', '.join(sorted(custom))}, which is not standard ONNX; "
            "export the model without it"
        )
    try:
        _make_node_names_unique(model.graph)
        _upgrade_batch_norm(model.graph)
        model.ir_version = max(model.ir_version, 7)  # up to version 3, every weight must also be an input
        if min(opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")) < MIN_OPSET:
            model = onnx.version_converter.convert_version(model, MIN_OPSET)
        model = optimize_graph(model, "BASIC")
    except Exception as error:  # each library has its own exception types
        raise ConversionError(f"ONNX Runtime cannot load {source_path}: {summarize_error(error)[:300]}") from error
    standard_opsets = [opset for opset in model.opset_import if opset.domain == ""]
    del model.opset_import[:]
    model.opset_import.extend(standard_opsets)
    del model.graph.value_info[:]  # it still lists the folded tensors
    _duplicate_shared_weights(model.graph)
    _make_node_names_unique(model.graph)
    for node in model.graph.node:
        _upgrade_resize_mode(node)
    model = onnx.shape_inference.infer_shapes(model)
    # A second pass cancels the transposes around each new Resize.
    return normalize_graph(model, source_path) if fuse_nearest_upsampling(model) else model


def _make_node_names_unique(graph: onnx.GraphProto) -> None:
    used_names = {""}
    for index, node in enumerate(graph.node):
        if node.name in used_names:
            node.name = f"{node.name or node.op_type}_{index}"
        used_names.add(node.name)


def _upgrade_batch_norm(graph: onnx.GraphProto) -> None:
    """Removes `spatial=0`, which opset 9 dropped, where MXNet wrote it for an ordinary per-channel batch norm."""
    ranks = {tensor.name: len(tensor.dims) for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "BatchNormalization" and ranks.get(node.input[1]) == 1:
            for attribute in [attribute for attribute in node.attribute if attribute.name == "spatial"]:
                node.attribute.remove(attribute)


def _upgrade_resize_mode(node: onnx.NodeProto) -> None:
    """Replaces tf2onnx's nearest-resize mode, which ONNX removed and TensorRT rejects, with an equivalent one."""
    attributes = {attribute.name: attribute for attribute in node.attribute}
    if node.op_type == "Resize" and {b"tf_half_pixel_for_nn", b"floor"} <= {item.s for item in node.attribute}:
        attributes["coordinate_transformation_mode"].s = b"half_pixel"
        attributes["nearest_mode"].s = b"round_prefer_ceil"


def _duplicate_shared_weights(graph: onnx.GraphProto) -> None:
    """Exporters merge equal constants, but without VNNI, ONNX Runtime cannot load int8 layers that share one."""
    constants, used_names = {tensor.name: tensor for tensor in graph.initializer}, set()
    for node_index, node in enumerate(graph.node):
        for input_index, name in enumerate(node.input if node.op_type in LAYER_TYPES else ()):
            if name in constants and name in used_names:
                graph.initializer.append(constants[name])
                node.input[input_index] = graph.initializer[-1].name = f"{name}_{node_index}"
            used_names.add(name)


def sort_nodes(model: onnx.ModelProto) -> None:
    """Sorts the graph's nodes topologically, in place."""
    from onnxruntime.transformers.onnx_model import OnnxModel

    OnnxModel.graph_topological_sort(model.graph, is_deterministic=True)


def get_float_shapes(model: onnx.ModelProto) -> dict[str, list[int]]:
    """Returns the shapes of the input and of every computed float tensor. An unknown size is 0."""
    graph, constants = model.graph, {tensor.name for tensor in model.graph.initializer}
    types = {tensor.name: tensor.type.tensor_type for tensor in (*graph.input, *graph.value_info, *graph.output)}
    return {
        name: [size.dim_value for size in tensor_type.shape.dim]
        for name, tensor_type in types.items()
        if tensor_type.elem_type == onnx.TensorProto.FLOAT and name not in constants
    }


def list_stored_tensors(model: onnx.ModelProto) -> list[str]:
    """Returns the float activations that a runtime stores, which excludes the inputs of fused activations."""
    names = {name for node in model.graph.node if node.op_type not in FUSED_ACTIVATIONS for name in node.input}
    names |= {output.name for output in model.graph.output}
    return [name for name in get_float_shapes(model) if name in names]


def find_channel_shuffles(model: onnx.ModelProto) -> list[ChannelShuffle]:
    """Finds ShuffleNet's Reshape, Transpose and Reshape sequences in a normalized graph."""
    shapes, producers = get_float_shapes(model), {name: node for node in model.graph.node for name in node.output}
    use_counts = Counter(name for node in model.graph.node for name in node.input)
    shuffles = []
    for last in model.graph.node:
        middle = producers.get(last.input[0]) if last.op_type == "Reshape" else None
        first = producers.get(middle.input[0]) if middle and middle.op_type == "Transpose" else None
        if first is None or middle is None or first.op_type != "Reshape":
            continue
        before, grouped, after = (shapes.get(name, []) for name in (first.input[0], first.output[0], last.output[0]))
        if (
            [list(attribute.ints) for attribute in middle.attribute] == [[0, 2, 1, 3, 4]]
            and len(before) == 4
            and all(before)
            and before == after
            and before[2:] == grouped[3:]
            and use_counts[first.output[0]] == use_counts[middle.output[0]] == 1
        ):
            shuffles.append(ChannelShuffle((first, middle, last), np.arange(before[1]).reshape(grouped[1:3]).T.ravel()))
    return shuffles


def load_runtime(model: onnx.ModelProto) -> Runtime:
    """Loads a graph that is in memory on ONNX Runtime."""
    with TemporaryDirectory() as directory:
        onnx.save(model, f"{directory}/model.onnx")
        return open_runtime("onnxruntime", Path(directory, "model.onnx"))


def create_observer(model: onnx.ModelProto, names: Sequence[str], samples: np.ndarray) -> Callable[[], Iterator[Any]]:
    """Returns a function that yields, for each of `samples`, the values of the tensors in `names`."""
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    runtime = load_runtime(probe)
    return lambda: (runtime.run({model.graph.input[0].name: sample[None]}) for sample in samples)


def create_noise_injector(
    model: onnx.ModelProto, names: Sequence[str]
) -> Callable[[np.ndarray, Mapping[str, np.ndarray]], Tensors]:
    """Returns a function that runs one sample, adding the given noise to any tensors in `names` as they are read."""
    probe, noisy_names = onnx.ModelProto(), {name: f"{name}/noisy" for name in names}
    probe.CopyFrom(model)
    for node in probe.graph.node:
        node.input[:] = [noisy_names.get(name, name) for name in node.input]
    for name in names:  # an input with an initializer is optional
        probe.graph.input.append(onnx.helper.make_tensor_value_info(f"{name}/noise", onnx.TensorProto.FLOAT, None))
        probe.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros((), np.float32), f"{name}/noise"))
        probe.graph.node.append(onnx.helper.make_node("Add", [name, f"{name}/noise"], [noisy_names[name]]))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(probe.SerializeToString(), options, providers=["CPUExecutionProvider"])
    image, output_names = model.graph.input[0], [output.name for output in model.graph.output]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(image.type.tensor_type.elem_type)

    def run_perturbed(sample: np.ndarray, noise: Mapping[str, np.ndarray]) -> Tensors:
        feeds = {image.name: sample[None].astype(dtype)} | {f"{name}/noise": values for name, values in noise.items()}
        outputs = zip(output_names, session.run(output_names, feeds), strict=True)
        return {name: values.astype(np.float32) + noise.get(name, 0) for name, values in outputs}

    return run_perturbed
