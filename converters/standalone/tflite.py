"""Joins a TFLite network with its preprocessing and postprocessing."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.lite.python import schema_py_generated as schema

from edgepose.converters.graph.flatbuffer import Flatbuffer
from edgepose.converters.standalone import metadata
from edgepose.converters.standalone.stages import INPUT_NAME, build_postprocessing, build_preprocessing
from edgepose.model_store.manifest import Manifest
from edgepose.runtimes.litert import read_tensor_details


def build_standalone(network_path: Path, manifest: Manifest) -> bytes:
    """Builds a standalone TFLite file.

    Args:
        network_path: The converted network.
        manifest: Its description.

    Returns:
        The file's content, with metadata.
    """
    graph = Flatbuffer(network_path.read_bytes())
    inputs, outputs = read_tensor_details(network_path)
    [network_input] = inputs.values()
    image = _prepend_preprocessing(graph, network_input, manifest)
    sources = {f"output_{index}": _dequantize(graph, details) for index, details in enumerate(outputs.values())}
    shapes = {name: tuple(details["shape"].tolist()) for name, details in outputs.items()}
    operators, results = _import_function(graph, build_postprocessing(manifest, shapes), sources)
    graph.graph.operators += operators
    results = dict(sorted(results.items()))
    graph.set_signature({INPUT_NAME: image}, results)
    for index, tensor in enumerate(graph.graph.tensors):
        tensor.shapeSignature = None
        if tensor.name.decode() in (INPUT_NAME, *results):
            tensor.name += b"_%d" % index
    for name, index in {INPUT_NAME: image, **results}.items():
        graph.graph.tensors[index].name = name.encode()
    _set_metadata(graph, metadata.build_metadata(manifest, list(results)))
    return metadata.append_joint_names(bytes(graph), manifest)


def _prepend_preprocessing(graph: Flatbuffer, details: dict[str, Any], manifest: Manifest) -> int:
    """Returns the index of the new uint8 input."""
    spec, target, (scale, zero_point) = manifest.input, details["index"], details["quantization"]
    assert spec is not None
    takes_pixels = (spec.layout, spec.color, spec.mean, spec.std) == ("NHWC", "RGB", (0, 0, 0), (1, 1, 1))
    if takes_pixels and details["dtype"] == np.uint8 and scale in (0, 1) and not zero_point:
        return target
    image = graph.add_tensor((1, spec.height, spec.width, 3))
    tensor = graph.graph.tensors[image]
    tensor.type = schema.TensorType.UINT8
    if takes_pixels and (scale or details["dtype"] == np.float32):
        tensor.quantization = schema.QuantizationParametersT()
        tensor.quantization.scale, tensor.quantization.zeroPoint = [1.0], [0]
        operators = [graph.create_operator("QUANTIZE" if scale else "DEQUANTIZE", [image], target)]
    else:
        function = build_preprocessing(spec, np.dtype(np.float32 if scale else details["dtype"]))
        operators, results = _import_function(graph, function, {INPUT_NAME: image})
        if scale:
            operators.append(graph.create_operator("QUANTIZE", [results["tensor"]], target))
        else:
            operators[-1].outputs = [target]
    graph.graph.operators[:0] = operators
    return image


def _dequantize(graph: Flatbuffer, details: dict[str, Any]) -> int:
    """Returns the index of a float tensor that holds a network output."""
    if details["dtype"] == np.float32:
        return details["index"]
    result, kind = graph.add_tensor(details["shape"].tolist()), "DEQUANTIZE" if details["quantization"][0] else "CAST"
    graph.graph.operators.append(graph.create_operator(kind, [details["index"]], result))
    return result


def _import_function(graph: Flatbuffer, function: Any, inputs: dict[str, int]) -> tuple[list[Any], dict[str, int]]:
    """Converts a `tf.function`, and copies its tensors into `graph`.

    Returns:
        The function's operators, which read the tensors `inputs` of `graph`, and its output tensors by name.
    """
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function()], tf.Module())
    other = Flatbuffer(converter.convert())
    [signature] = other.model.signatureDefs
    indices = {-1: -1} | {entry.tensorIndex: inputs[entry.name.decode()] for entry in signature.inputs}
    for index, tensor in enumerate(other.graph.tensors):
        if index not in indices:
            indices[index], tensor.buffer = len(graph.graph.tensors), tensor.buffer + len(graph.model.buffers)
            graph.graph.tensors.append(tensor)
    for operator in other.graph.operators:
        operator.opcodeIndex += len(graph.model.operatorCodes)
        operator.inputs = [indices[index] for index in operator.inputs]
        operator.outputs = [indices[index] for index in operator.outputs]
        operator.debugMetadataIndex = -1
    graph.model.buffers += other.model.buffers
    graph.model.operatorCodes += other.model.operatorCodes
    return other.graph.operators, {entry.name.decode(): indices[entry.tensorIndex] for entry in signature.outputs}


def _set_metadata(graph: Flatbuffer, content: bytes) -> None:
    """Replaces the network's own metadata, which describes other inputs and outputs."""
    buffer, entry = schema.BufferT(), schema.MetadataT()
    buffer.data = np.frombuffer(content, np.uint8)
    entry.name, entry.buffer = metadata.METADATA_NAME.encode(), len(graph.model.buffers)
    graph.model.buffers.append(buffer)
    graph.model.metadata = [entry]
