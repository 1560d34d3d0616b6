"""Joins an ONNX network with its preprocessing and postprocessing."""

import json
from pathlib import Path
from typing import Any

import onnx
import tf2onnx
from onnx import compose, helper

from edgepose.converters.graph.onnx_graph import sort_nodes
from edgepose.converters.standalone.stages import INPUT_NAME, build_postprocessing, build_preprocessing
from edgepose.model_store.manifest import Manifest

_NETWORK_PREFIX = "network/"


def build_standalone(network_path: Path, manifest: Manifest) -> bytes:
    """Builds a standalone ONNX file.

    Args:
        network_path: The converted network.
        manifest: Its description.

    Returns:
        The file's content, with the weights inside it.
    """
    assert manifest.input is not None
    model = compose.add_prefix(onnx.load(network_path), _NETWORK_PREFIX)
    graph = model.graph
    opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    [network_input] = graph.input
    dtype = helper.tensor_dtype_to_np_dtype(network_input.type.tensor_type.elem_type)
    shapes = {
        output.name.removeprefix(_NETWORK_PREFIX): tuple(d.dim_value or 1 for d in output.type.tensor_type.shape.dim)
        for output in graph.output
    }
    before = _convert_function(build_preprocessing(manifest.input, dtype), opset, "preprocessing/")
    after = _convert_function(build_postprocessing(manifest, shapes), opset, "postprocessing/")
    links = [
        (INPUT_NAME, before.input[0].name),
        (before.output[0].name, network_input.name),
        *((source.name, target.name) for source, target in zip(graph.output, after.input, strict=True)),
        *((output.name, output.name.removeprefix("postprocessing/")) for output in after.output),
    ]
    graph.node.extend([*before.node, *after.node, *(helper.make_node("Identity", [a], [b], b) for a, b in links)])
    graph.initializer.extend([*before.initializer, *after.initializer])
    for values, replacements in ((graph.input, before.input), (graph.output, after.output)):
        del values[:]
        values.extend(helper.make_value_info(value.name.partition("/")[2], value.type) for value in replacements)
    sort_nodes(model)
    joints = json.dumps(manifest.skeleton.joints if manifest.skeleton else [])
    helper.set_model_props(model, {"model_license": manifest.license, "joints": joints})
    return model.SerializeToString()


def _convert_function(function: Any, opset: int, prefix: str) -> onnx.GraphProto:
    model, _ = tf2onnx.convert.from_function(function, function.input_signature, opset=min(opset, 18))
    return compose.add_prefix(model, prefix).graph
