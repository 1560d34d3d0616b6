"""Keras sources: an edgepose checkpoint, or a `.keras` file."""

import json
import re
import zipfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from edgepose.converters.sources.source import MAX_MODEL_BYTES, GraphStats, ModelSource, Size, resolve_input_shape
from edgepose.errors import ConversionError, ModelError, import_optional, summarize_error
from edgepose.quantization import equalization
from edgepose.quantization.channels import ChannelGraph
from edgepose.quantization.folding import GraphNode, fold_batch_norm, rebuild_model
from edgepose.runtimes.protocol import Tensors

# These hold bytecode, a pickle or another framework's graph. Some Keras versions load them even in safe mode.
_EXECUTABLE_CLASSES = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}


class KerasSource(ModelSource):
    """A Keras model on the TensorFlow backend.

    Args:
        path: The file that holds the weights.
        model: A functional model with one input and a dictionary of outputs.
        is_quantization_aware: Whether it was trained with fake quantization.
    """

    def __init__(self, path: Path, model: keras.Model, is_quantization_aware: bool = False) -> None:
        super().__init__(path)
        self.is_quantization_aware = is_quantization_aware
        self.input_shape = (1, *model.inputs[0].shape[1:])
        self._signature = [tf.TensorSpec(self.input_shape, tf.float32, model.inputs[0].name)]
        self._original = self._freeze_model(model)
        self._model = model

    @cached_property
    def _folded(self) -> keras.Model:
        """The model to export. A conversion that reuses an int8 file never needs it."""
        return fold_batch_norm(self._model)

    def run(self, tensor: np.ndarray) -> Tensors:
        return {name: np.asarray(values, np.float32) for name, values in self._original(tensor.astype("f4")).items()}

    def collect_stats(self, samples: np.ndarray) -> GraphStats:
        model = self._folded
        tensor_stats = equalization.collect_stats(model, samples)
        return GraphStats(equalization.build_channel_graph(model), tensor_stats, equalization.get_tensor_names(model))

    def set_weights(self, channel_graph: ChannelGraph) -> None:
        equalization.set_weights(self._folded, channel_graph)

    def to_tflite(self) -> bytes:
        function = self._freeze_model(rebuild_model(self._folded, _replace_upsampling)).get_concrete_function()
        try:
            return tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module()).convert()
        except Exception as error:  # the converter's exception type is private
            if operators := re.search(r"(?:TF Select|Custom) ops: (.+)", str(error)):
                raise ConversionError(
                    f"{self.path} uses {operators[1].strip()}, which TFLite does not support; "
                    "replace that operator, or choose another target"
                ) from error
            raise

    def to_onnx(self) -> Any:
        tf2onnx = import_optional("tf2onnx", "convert")
        from onnx import numpy_helper

        from edgepose.converters.graph import onnx_graph

        function = self._freeze_model(rebuild_model(self._folded, _replace_upsampling))
        model, _ = tf2onnx.convert.from_function(function, self._signature, opset=onnx_graph.OPSET)
        # Tensors that a layer keeps outside its weights, as Normalization does, are exported as extra inputs.
        captures = {inner.name: outer.numpy() for outer, inner in function.get_concrete_function().graph.captures}
        for extra_input in [tensor for tensor in model.graph.input if tensor.name in captures]:
            model.graph.input.remove(extra_input)
            model.graph.initializer.append(numpy_helper.from_array(captures[extra_input.name], extra_input.name))
        return onnx_graph.normalize_graph(model, self.path)

    def _freeze_model(self, model: keras.Model) -> Any:
        """Returns the model as a function with constant weights, which exports much faster than a SavedModel."""
        groups = model.trainable_variables, model.non_trainable_variables
        state = [[variable.numpy() for variable in variables] for variables in groups]
        return tf.function(
            lambda tensor: model.stateless_call(*state, tensor, training=False)[0], self._signature, autograph=False
        )


def _replace_upsampling(node: GraphNode, inputs: list[Any]) -> Any:
    """Replaces nearest `UpSampling2D`, which Keras exports as tile operators that are slow on every target."""
    layer = node.operation
    is_nearest = isinstance(layer, keras.layers.UpSampling2D) and layer.interpolation == "nearest"
    if is_nearest and layer.data_format == "channels_last":
        return keras.layers.Resizing(*node.outputs[0].shape[1:3], "nearest", name=layer.name)(inputs[0])
    return node.call(inputs)


def load_source(path: Path, size: Size | None) -> KerasSource:
    """Loads a `.keras` file without running any code that it holds.

    Args:
        path: The file.
        size: The input's width and height, if the file leaves them dynamic.

    Raises:
        ModelError: If the file is damaged, holds code, or does not take one image.
    """
    _reject_executable_objects(path)
    try:
        model = keras.saving.load_model(path, compile=False, safe_mode=True)
        inputs = model.inputs
    except Exception as error:  # Keras propagates whatever its parsers raise
        raise ModelError(f"Keras cannot load {path}: {summarize_error(error)[:300]}") from error
    if len(inputs) != 1:
        raise ModelError(f"{path} has {len(inputs)} inputs; a pose model takes one image")
    image = keras.Input(resolve_input_shape(path, tuple(inputs[0].shape), size)[1:], name="image")
    graph = getattr(model, "_functional", None) or model
    outputs = graph(keras.tree.map_structure(lambda _: image, graph.input))
    if not isinstance(outputs, dict):
        outputs = dict(zip(graph.output_names, keras.tree.flatten(outputs), strict=True))
    return KerasSource(path, keras.Model(image, outputs))


def _reject_executable_objects(path: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_MODEL_BYTES:
                raise ModelError(f"cannot read {path}: it unpacks to over {MAX_MODEL_BYTES // 2**20} MB, the limit")
            archive.getinfo("model.weights.h5")
            configs = list(_iterate_object_configs(json.loads(archive.read("config.json"))))
    except (OSError, KeyError, ValueError, RecursionError, zipfile.BadZipFile) as error:
        raise ModelError(f"cannot parse the Keras 3 model {path}: {summarize_error(error)}") from error
    for config in configs:
        class_name, module = str(config["class_name"]), str(config.get("module", "keras"))
        is_builtin = module.partition(".")[0] == "keras" or (module, class_name) == ("builtins", "function")
        if class_name in _EXECUTABLE_CLASSES or not is_builtin:
            raise ModelError(
                f"{path} holds a {class_name} object, and loading that would run its code; "
                "build the model from Keras's own layers, or export it to ONNX"
            )


def _iterate_object_configs(config: Any) -> Iterator[dict[str, Any]]:
    if isinstance(config, dict):
        if "class_name" in config:
            yield config
        config = [value for key, value in config.items() if key != "compile_config"]
    if isinstance(config, list):
        for item in config:
            yield from _iterate_object_configs(item)
