"""The OpenVINO IR target."""

import io
from collections import Counter
from pathlib import Path
from typing import Any

import openvino

from edgepose.converters.calibration import ranges
from edgepose.converters.targets import onnx as onnx_target
from edgepose.converters.targets.job import ExportedFiles, ExportJob
from edgepose.errors import import_optional
from edgepose.runtimes.openvino import get_compile_options

_ROLES: dict[str, ranges.Role] = {
    **{f"{group}Convolution{kind}": "convolution" for group in ("", "Group") for kind in ("", "BackpropData")},
    **dict.fromkeys(("Softmax", "LogSoftmax", "Exp", "TopK", "Sqrt", "ReduceL2", "MVN"), "normalizer"),
    "MatMul": "dense",
}
_LAYER_TYPES = ("Convolution", "Deconvolution", "FullyConnected", "MatMul")

probe_graph = onnx_target.probe_graph


def export_model(job: ExportJob) -> ExportedFiles:
    """Writes `model_PRECISION.xml` and its `.bin`."""
    model = openvino.convert_model(io.BytesIO(job.source.to_onnx().SerializeToString()))
    if job.precision == "int8":
        model = _quantize_model(model, job)
    return _save_model(model, job.precision, job.directory)


def import_int8(path: Path, directory: Path) -> ExportedFiles:
    """Writes the IR of an int8 ONNX file into `directory`."""
    return _save_model(openvino.convert_model(path), "int8", directory)


def count_slow_operators(path: Path, precision: str) -> Counter[str]:
    """Counts the layers of an int8 graph that this machine's CPU plugin computes in float."""
    if precision != "int8":
        return Counter()
    compiled = openvino.Core().compile_model(str(path), "CPU", get_compile_options("CPU", precision, 1))
    details = [operator.get_rt_info() for operator in compiled.get_runtime_model().get_ops()]
    layers = [(detail["layerType"].astype(str), detail["runtimePrecision"].astype(str)) for detail in details]
    return Counter(f"{kind} in float" for kind, dtype in layers if kind in _LAYER_TYPES and dtype not in ("i8", "u8"))


def _quantize_model(model: Any, job: ExportJob) -> Any:
    nncf, estimators = (import_optional(name, "convert") for name in ("nncf", "nncf.quantization.range_estimator"))
    dtype = model.input().get_element_type().to_dtype()
    return nncf.quantize(
        model,
        nncf.Dataset(list(job.samples), lambda sample: sample[None].astype(dtype)),
        preset=nncf.QuantizationPreset.MIXED,
        subset_size=len(job.samples),
        ignored_scope=nncf.Scope(
            names=[*_list_float_tail(model), *_list_producers(model, job.float_tensors)], validate=False
        ),
        # The biases are already corrected, and NNCF's default ranges clip heatmap peaks.
        advanced_parameters=nncf.AdvancedQuantizationParameters(
            disable_bias_correction=True,
            activations_range_estimator_params=estimators.RangeEstimatorParametersSet.MINMAX,
        ),
    )


def _list_float_tail(model: Any) -> list[str]:
    operators = model.get_ordered_ops()
    nodes = [
        ranges.Node(
            _ROLES.get(operator.get_type_name(), "other"),
            [value.get_node().get_name() for value in operator.input_values()],
            [operator.get_name()],
        )
        for operator in operators
    ]
    return [operators[index].get_friendly_name() for index in sorted(ranges.find_float_tail(nodes))]


def _list_producers(model: Any, tensors: frozenset[str]) -> list[str]:
    """Returns the operators behind named ONNX tensors. One ONNX node may have become several, linked without names."""
    selected: dict[str, None] = {}
    for operator in reversed(model.get_ordered_ops()):
        names = {name for output in operator.outputs() for name in output.get_names()}
        consumers = [port.get_node() for output in operator.outputs() for port in output.get_target_inputs()]
        if names & tensors if names else any(consumer.get_friendly_name() in selected for consumer in consumers):
            selected[operator.get_friendly_name()] = None
    return list(selected)


def _save_model(model: Any, precision: str, directory: Path) -> ExportedFiles:
    path = directory / f"model_{precision}.xml"
    openvino.save_model(model, str(path), compress_to_fp16=precision == "fp16")
    return ExportedFiles(path.name, (path.with_suffix(".bin").name,))
