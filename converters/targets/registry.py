"""The table of conversion targets.

To add a target, write a module that implements `Exporter`, and add its record to `TARGETS`. This module imports
nothing heavy, so the command line's help can read it.
"""

from collections import Counter
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol, cast

from edgepose.errors import InputError
from edgepose.runtimes.engines import silence_telemetry

if TYPE_CHECKING:
    import numpy as np

    from edgepose.converters.calibration.sensitivity import ProbedGraph
    from edgepose.converters.targets.job import ExportedFiles, ExportJob

GraphFormat = Literal["tflite", "onnx"]


class Exporter(Protocol):
    """The functions of a target's module."""

    def export_model(self, job: "ExportJob") -> "ExportedFiles":
        """Writes the model into `job.directory`."""

    def count_slow_operators(self, path: Path, precision: str) -> Counter[str]:
        """Counts, by name, the operators of an exported file that miss the runtime's fast path."""

    def import_int8(self, path: Path, directory: Path) -> "ExportedFiles":
        """Writes the target's form of an int8 file into `directory`. Required if `Target.int8_source` is set."""

    def probe_graph(self, job: "ExportJob", samples: "np.ndarray") -> "ProbedGraph":
        """Instruments the float graph that `export_model` quantizes. Required with `Target.has_mixed_precision`."""


@dataclass(frozen=True)
class Target:
    """One value of `convert --to`.

    Attributes:
        name: The `format` of its artifacts in `model.json`, and the name of its module in this package.
        runtime: The runtime that executes its files on a device. `--to` accepts this name too.
        graph_format: The float graph that its exporter reads from the source model.
        libraries: The modules that its exporter imports.
        precisions: The precisions that it can write. The first is the default.
        int8_source: The artifact format whose int8 file it can reuse without calibration.
        check_runtime: The runtime that verifies its files on a workstation, if `runtime` cannot.
        has_mixed_precision: Whether its exporter honors `ExportJob.float_tensors`.
        standalone_builder: For `convert --standalone`, the `module:function` that takes a converted network's path and
            its manifest, and returns the file's content.
    """

    name: str
    runtime: str
    graph_format: GraphFormat
    libraries: tuple[str, ...] = ()
    precisions: tuple[str, ...] = ("int8", "fp16", "fp32")
    int8_source: str | None = None
    check_runtime: str | None = None
    has_mixed_precision: bool = True
    standalone_builder: str | None = None

    def load_exporter(self) -> Exporter:
        """Imports the target's module, and with it the target's libraries."""
        if self.libraries:
            silence_telemetry()
        return cast(Exporter, import_module(f"edgepose.converters.targets.{self.name}"))


_ONNX_LIBRARIES = ("onnx", "onnxruntime")
TARGETS = {
    target.name: target
    for target in (
        Target(
            "tflite",
            "litert",
            "tflite",
            int8_source="tflite",
            standalone_builder="edgepose.converters.standalone.tflite:build_standalone",
        ),
        Target("openvino", "openvino", "onnx", (*_ONNX_LIBRARIES, "openvino"), int8_source="onnx"),
        Target(
            "onnx",
            "onnxruntime",
            "onnx",
            _ONNX_LIBRARIES,
            int8_source="onnx",
            standalone_builder="edgepose.converters.standalone.onnx:build_standalone",
        ),
        Target("tensorrt", "tensorrt", "onnx", _ONNX_LIBRARIES, int8_source="tensorrt", check_runtime="onnxruntime"),
        Target("ncnn", "ncnn", "tflite", ("ncnn",), int8_source="tflite", has_mixed_precision=False),
    )
}


def find_target(name: str) -> Target:
    """Returns the target with this name or runtime name, ignoring case.

    Raises:
        InputError: If there is no such target.
    """
    for target in TARGETS.values():
        if name.lower() in (target.name, target.runtime):
            return target
    raise InputError(f"unknown target {name!r}; choose from {', '.join(TARGETS)}")
