"""The OpenVINO IR source. Importing a file at its stored precision needs only the `openvino` extra."""

from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import numpy as np

from edgepose.converters.sources.metadata import find_license
from edgepose.converters.sources.source import GraphStats, ModelSource, Size, resolve_input_shape
from edgepose.errors import ModelError, import_optional
from edgepose.model_store.manifest import Precision
from edgepose.quantization.channels import ChannelGraph
from edgepose.runtimes.engines import open_runtime
from edgepose.runtimes.openvino import detect_stored_precision
from edgepose.runtimes.protocol import Tensors


def read_stored_precision(path: Path) -> Precision:
    """Returns the precision of an IR's weights.

    Raises:
        ModelError: If the files cannot be parsed.
    """
    return cast(Precision, detect_stored_precision(_read_model(path)))


class OpenVinoSource(ModelSource):
    """An `.xml` file and the `.bin` beside it. OpenVINO runs it; an export first translates it to ONNX.

    Args:
        path: The `.xml` file.
        size: The input's width and height, if the file leaves them dynamic.

    Raises:
        ModelError: If the model cannot be parsed, or does not take one image.
    """

    def __init__(self, path: Path, size: Size | None) -> None:
        super().__init__(path)
        self._model = _read_model(path)
        if len(self._model.inputs) != 1:
            raise ModelError(f"{path} has {len(self._model.inputs)} inputs; a pose model takes one image")
        axes = self._model.input().get_partial_shape()
        self.input_shape = resolve_input_shape(
            path, tuple(axis.get_length() if axis.is_static else None for axis in axes), size
        )
        self._model.reshape(list(self.input_shape))
        with TemporaryDirectory() as directory:
            self._runtime = open_runtime("openvino", self.copy_files(Path(directory, "model.xml"))[0])

    def run(self, tensor: np.ndarray) -> Tensors:
        return self._runtime.run(dict.fromkeys(self._runtime.inputs, tensor))

    def read_license(self) -> str:
        key = ["model_info", "license"]
        return find_license(
            [("license", self._model.get_rt_info(key).astype(str))] if self._model.has_rt_info(key) else []
        )

    def copy_files(self, path: Path) -> list[Path]:
        import_optional("openvino", "openvino").save_model(self._model, str(path), compress_to_fp16=False)
        return [path, path.with_suffix(".bin")]

    def to_onnx(self) -> Any:
        return self._translation.to_onnx()

    def to_tflite(self) -> bytes:
        return self._translation.to_tflite()

    def find_onnx2tf_reason(self) -> str | None:
        return self._translation.find_onnx2tf_reason()

    def collect_stats(self, samples: np.ndarray) -> GraphStats:
        return self._translation.collect_stats(samples)

    def set_weights(self, channel_graph: ChannelGraph) -> None:
        self._translation.set_weights(channel_graph)

    @cached_property
    def _translation(self) -> ModelSource:
        for library in ("onnx", "onnxruntime"):
            import_optional(library, "convert")
        from edgepose.converters.graph.openvino_ir import translate_model
        from edgepose.converters.sources.onnx_source import OnnxSource

        [input_name], output_names = self._runtime.inputs, list(self._runtime.outputs)
        return OnnxSource(self.path, translate_model(self._model, input_name, output_names, self.path), None)


load_source = OpenVinoSource


def _read_model(path: Path) -> Any:
    try:
        return import_optional("openvino", "openvino").Core().read_model(str(path), str(path.with_suffix(".bin")))
    except RuntimeError as error:
        reason = [
            line for line in str(error).splitlines() if line.strip() and not line.startswith(("Exception", "Check"))
        ]
        raise ModelError(f"cannot parse the OpenVINO model {path}: {' '.join(reason)[:300]}") from error
