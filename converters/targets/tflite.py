"""The TFLite target. TensorFlow is imported only when a graph has to change."""

import shutil
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from edgepose.converters.calibration import ranges
from edgepose.converters.calibration.sensitivity import ProbedGraph
from edgepose.converters.targets.job import ExportedFiles, ExportJob
from edgepose.errors import import_optional
from edgepose.files import quiet_stderr
from edgepose.runtimes.litert import import_interpreter_module

if TYPE_CHECKING:
    from edgepose.converters.graph.flatbuffer import Flatbuffer

# These move values without arithmetic, so all their tensors must have one scale.
_SHARED_SCALE_OPERATORS = {
    "CONCATENATION", "SPLIT", "SPLIT_V", "SLICE", "STRIDED_SLICE", "RESHAPE", "TRANSPOSE", "PACK", "UNPACK", "PAD",
    "GATHER", "MAX_POOL_2D", "AVERAGE_POOL_2D", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "DEPTH_TO_SPACE",
}  # fmt: skip


def export_model(job: ExportJob) -> ExportedFiles:
    """Writes `model_PRECISION.tflite`."""
    graph, path = _build_graph(job), job.directory / f"model_{job.precision}.tflite"
    if job.precision == "fp16":
        graph.convert_weights_to_fp16()
    path.write_bytes(_quantize_graph(graph, job) if job.precision == "int8" else bytes(graph))
    return ExportedFiles(path.name)


def import_int8(path: Path, directory: Path) -> ExportedFiles:
    """Copies an int8 TFLite file into `directory`."""
    shutil.copyfile(path, directory / path.name)
    return ExportedFiles(path.name)


def count_slow_operators(path: Path, precision: str) -> Counter[str]:
    """Counts the operators that XNNPACK leaves to LiteRT's own kernels."""
    with quiet_stderr():
        interpreter = import_interpreter_module().Interpreter(model_content=path.read_bytes())
        interpreter.allocate_tensors()
    # A delegate is listed after the operators that it replaces, so it is the last producer of each of its tensors.
    producers = {tensor: entry for entry in interpreter._get_ops_details() for tensor in entry["outputs"].tolist()}
    executed, pending = {}, [output["index"] for output in interpreter.get_output_details()]
    while pending:
        operator = producers.get(pending.pop())
        if operator is not None and operator["index"] not in executed:
            executed[operator["index"]] = operator["op_name"]
            pending += operator["inputs"].tolist()
    # A delegate lists the float32 form of a float16 weight among its inputs, although it reads the weight itself.
    ignored = ("DELEGATE", "DEQUANTIZE") if precision == "fp16" else ("DELEGATE",)
    return Counter(name for name in executed.values() if name not in ignored)


def probe_graph(job: ExportJob, samples: np.ndarray) -> ProbedGraph:
    """Instruments the source's TFLite graph for sensitivity analysis on `samples`."""
    graph = _build_graph(job)
    tensor_ranges = _choose_ranges(graph, job)
    observe, run_perturbed = graph.create_observer(samples), graph.create_noise_injector(list(tensor_ranges))
    return ProbedGraph(graph.list_nodes(), graph.get_name, tensor_ranges, observe, run_perturbed)


def _build_graph(job: ExportJob) -> "Flatbuffer":
    import_optional("tensorflow", "convert")
    from edgepose.converters.graph import xnnpack
    from edgepose.converters.graph.flatbuffer import Flatbuffer

    graph = Flatbuffer(job.memoize("tflite", job.source.to_tflite))
    xnnpack.rewrite_operators(graph, int8=job.precision == "int8")
    return graph


def _list_float_operators(graph: "Flatbuffer", job: ExportJob) -> set[int]:
    nodes = graph.list_nodes()
    names = [map(graph.get_name, node.outputs) for node in nodes]  # type: ignore[arg-type]
    return ranges.find_float_tail(nodes) | {
        index for index in range(len(nodes)) if job.float_tensors.intersection(names[index])
    }


def _takes_raw_pixels(graph: "Flatbuffer", job: ExportJob) -> bool:
    """A pixel differs from its int8 value in one bit, so the runtime needs no arithmetic to quantize such an input."""
    return job.samples.dtype == np.uint8 and graph.is_float(graph.graph.inputs[0])


def _choose_ranges(graph: "Flatbuffer", job: ExportJob) -> dict[int, ranges.Range]:
    [image], float_operators = graph.graph.inputs, _list_float_operators(graph, job)
    unclipped = {image, *graph.graph.outputs} | ranges.find_result_tensors(graph.list_nodes())
    tensor_ranges = dict(
        job.memoize("ranges", lambda: ranges.choose_ranges(graph.create_observer(job.samples), unclipped))
    )
    if _takes_raw_pixels(graph, job):
        tensor_ranges[image] = (0.0, 255.0)
    quantized = [operator for index, operator in enumerate(graph.graph.operators) if index not in float_operators]
    _merge_shared_ranges(graph, quantized, tensor_ranges)
    return tensor_ranges


def _quantize_graph(graph: "Flatbuffer", job: ExportJob) -> bytes:
    import tensorflow as tf
    from tensorflow.lite.python.convert import mlir_quantize

    for tensor, (low, high) in _choose_ranges(graph, job).items():
        graph.set_range(tensor, low, high)
    float_operators = [graph.graph.operators[index] for index in sorted(_list_float_operators(graph, job))]
    reads_input_in_float = any(graph.graph.inputs[0] in operator.inputs for operator in float_operators)
    # This is the second half of TFLiteConverter. Calling it directly allows custom ranges and float operators.
    return mlir_quantize(
        bytes(graph),
        input_data_type=tf.int8 if _takes_raw_pixels(graph, job) and not reads_input_in_float else tf.float32,
        denylisted_nodes=[graph.get_name(tensor) for operator in float_operators for tensor in operator.outputs],
    )


def _merge_shared_ranges(graph: "Flatbuffer", operators: list[Any], tensor_ranges: dict[int, ranges.Range]) -> None:
    """Widens tensors that share a scale to their union. The quantizer would take the first range, and clip the rest."""
    groups: dict[int, set[int]] = {}
    for operator in operators:
        if graph.get_operator_type(operator) in _SHARED_SCALE_OPERATORS:
            members = [tensor for tensor in (*operator.inputs, *operator.outputs) if tensor in tensor_ranges]
            group = set(members).union(*(groups.get(tensor, ()) for tensor in members))
            groups.update(dict.fromkeys(group, group))
    for tensor, group in groups.items():
        lows, highs = zip(*(tensor_ranges[member] for member in group), strict=True)
        tensor_ranges[tensor] = min(lows), max(highs)
