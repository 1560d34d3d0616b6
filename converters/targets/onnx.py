"""The ONNX target, for ONNX Runtime on a CPU."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization

from edgepose.converters.calibration import ranges
from edgepose.converters.calibration.sensitivity import ProbedGraph
from edgepose.converters.graph import onnx_graph, saturation
from edgepose.converters.graph.input_layer import bypass_input_rescaling
from edgepose.converters.targets.job import ExportedFiles, ExportJob

_FLOAT_LAYERS = {"Conv", "FusedConv", "NhwcFusedConv", "ConvTranspose", "MatMul", "Gemm", "FusedGemm", "FusedMatMul"}


def export_model(job: ExportJob) -> ExportedFiles:
    """Writes `model_PRECISION.onnx`."""
    model, path = job.source.to_onnx(), job.directory / f"model_{job.precision}.onnx"
    if job.precision == "int8":
        # Unsigned activations are twice as fast as signed ones on a CPU.
        quantize_model(model, job, path, activation_type=quantization.QuantType.QUInt8)
        quantized = onnx.load(path)
        bypass_input_rescaling(quantized.graph)
        saturation.mark_headroom(quantized)
        onnx.save(quantized, path)
    else:
        onnx.save(_convert_weights_to_fp16(model) if job.precision == "fp16" else model, path)
    return ExportedFiles(path.name)


def import_int8(path: Path, directory: Path) -> ExportedFiles:
    """Copies an int8 ONNX file into `directory`, with any external weights embedded."""
    onnx.save(onnx_graph.read_model(path), directory / path.name)
    return ExportedFiles(path.name)


def count_slow_operators(path: Path, precision: str) -> Counter[str]:
    """Counts the layers of an int8 graph that ONNX Runtime computes in float."""
    nodes = onnx_graph.optimize_graph(path, "EXTENDED").graph.node if precision == "int8" else ()
    return Counter(f"{node.op_type} in float" for node in nodes if node.op_type in _FLOAT_LAYERS)


def quantize_model(
    model: onnx.ModelProto, job: ExportJob, path: Path, extra_options: dict[str, Any] | None = None, **options: Any
) -> None:
    """Writes a Q/DQ int8 graph with measured ranges, and with the decoding operators in float.

    Args:
        model: The normalized float graph.
        job: Supplies the calibration samples, and further tensors to keep in float.
        path: The file to write.
        extra_options: The `extra_options` of ONNX Runtime's `quantize_static`.
        **options: Its other arguments.
    """
    extra_options, nodes = extra_options or {}, onnx_graph.list_nodes(model)
    is_symmetric = extra_options.get("ActivationSymmetric", False)
    tensor_ranges = job.memoize("ranges", lambda: _choose_ranges(model, job.samples, is_symmetric))
    float_nodes = ranges.find_float_tail(nodes) | {
        index for index, node in enumerate(nodes) if job.float_tensors.intersection(node.outputs)
    }
    overrides = {
        name: [{"rmin": np.float32(low), "rmax": np.float32(high)}] for name, (low, high) in tensor_ranges.items()
    }
    overrides |= saturation.choose_kernel_ranges(model)  # for TensorRT too, so that both files can share their kernels
    # Given a graph in memory, the quantizer would write its temporary files into the working directory.
    onnx.save(model, path)
    quantization.quantize_static(
        path,
        path,
        _SingleSampleReader(model, job.samples[:1]),
        per_channel=True,
        nodes_to_exclude=[model.graph.node[index].name for index in float_nodes],
        extra_options={**extra_options, "TensorQuantOverrides": overrides},
        **options,
    )
    quantized = onnx.load(path)
    del quantized.graph.value_info[:]
    onnx.save(quantized, path)


def probe_graph(job: ExportJob, samples: np.ndarray) -> ProbedGraph:
    """Instruments the source's ONNX graph for sensitivity analysis on `samples`."""
    model = job.source.to_onnx()
    names, tensor_ranges = (
        onnx_graph.list_stored_tensors(model),
        job.cache.get("ranges") or _choose_ranges(model, samples),
    )
    return ProbedGraph(
        onnx_graph.list_nodes(model),
        str,
        {name: tensor_ranges[name] for name in names},
        onnx_graph.create_observer(model, names, samples),
        onnx_graph.create_noise_injector(model, names),
    )


def _choose_ranges(model: onnx.ModelProto, samples: np.ndarray, is_symmetric: bool = False) -> dict[str, ranges.Range]:
    observe = onnx_graph.create_observer(model, list(onnx_graph.get_float_shapes(model)), samples)
    ports = {tensor.name for tensor in (*model.graph.input, *model.graph.output)}
    return ranges.choose_ranges(observe, ports | ranges.find_result_tensors(onnx_graph.list_nodes(model)), is_symmetric)


def _convert_weights_to_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    """Stores weights as float16, cast once at load time, because most processors have no float16 arithmetic."""
    for tensor in model.graph.initializer:
        values = numpy_helper.to_array(tensor)
        if values.dtype == np.float32 and values.size > 64:
            name, fp16_name = tensor.name, f"{tensor.name}/fp16"
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), fp16_name))
            cast = helper.make_node("Cast", [fp16_name], [name], fp16_name, to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, cast)
    return model


class _SingleSampleReader(quantization.CalibrationDataReader):
    """The quantizer requires a calibration pass, although every range is overridden."""

    def __init__(self, model: onnx.ModelProto, sample: np.ndarray) -> None:
        image = model.graph.input[0]
        self._feeds = [{image.name: sample.astype(helper.tensor_dtype_to_np_dtype(image.type.tensor_type.elem_type))}]

    def get_next(self) -> Any:
        return self._feeds.pop() if self._feeds else None
