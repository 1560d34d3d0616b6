"""The table of model file formats that `convert` reads. It imports nothing heavy."""

from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from edgepose.converters.targets.registry import GraphFormat
from edgepose.runtimes.engines import silence_telemetry


@dataclass(frozen=True)
class SourceFormat:
    """One kind of model file.

    Attributes:
        suffix: The file name's suffix.
        module: The module in this package. It defines `load_source(path, size)`, and with `native_target` also
            `read_stored_precision(path)`.
        libraries: The modules that loading it imports.
        export_libraries: For each graph format, the further modules that exporting to it imports.
        native_target: The target whose files have this format. At the stored precision, they are copied unchanged.
        companion_suffixes: The suffixes of the files of the same stem that belong to the model.
    """

    suffix: str
    module: str
    libraries: tuple[str, ...] = ()
    export_libraries: dict[GraphFormat, tuple[str, ...]] = field(default_factory=dict)
    native_target: str | None = None
    companion_suffixes: tuple[str, ...] = ()

    def load_module(self) -> Any:
        """Imports the format's module, and with it the format's libraries."""
        if {"onnxruntime", "openvino"}.intersection(self.libraries):
            silence_telemetry()
        return import_module(f"edgepose.converters.sources.{self.module}")


KERAS = SourceFormat(".keras", "keras_source", ("tensorflow", "keras"), {"onnx": ("tf2onnx",)})
SOURCE_FORMATS = {
    source_format.suffix: source_format
    for source_format in (
        KERAS,
        SourceFormat(".onnx", "onnx_source", ("onnx", "onnxruntime"), {"tflite": ("tensorflow",)}),
        SourceFormat(
            ".xml",
            "openvino_source",
            ("openvino",),
            {"tflite": ("tensorflow",)},
            native_target="openvino",
            companion_suffixes=(".bin",),
        ),
        SourceFormat(".tflite", "tflite_source", (), {"onnx": ("tf2onnx",)}, native_target="tflite"),
    )
}
