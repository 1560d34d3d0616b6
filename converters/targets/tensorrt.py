"""The TensorRT target: ONNX with its precision in the graph. The board builds the engine at first use."""

from collections import Counter
from pathlib import Path

import onnx
from onnxruntime.quantization import QuantType
from onnxruntime.transformers.float16 import convert_float_to_float16

from edgepose.converters.calibration import ranges
from edgepose.converters.graph import onnx_graph
from edgepose.converters.targets import onnx as onnx_target
from edgepose.converters.targets.job import ExportedFiles, ExportJob
from edgepose.errors import ConversionError

# TensorRT accepts only zero points of 0 and float biases, and fuses each convolution with the following Q node.
_INT8_OPTIONS = {
    "ActivationSymmetric": True,
    "WeightSymmetric": True,
    "QuantizeBias": False,
    "OpTypesToExcludeOutputQuantization": ["Conv"],
}
# The operators that could occur in a vision model and that TensorRT's parser rejects.
_UNSUPPORTED = {"CenterCropPad", "Col2Im", "Compress", "Det", "MaxRoiPool", "MaxUnpool", "Multinomial", "Unique"}

import_int8, probe_graph = onnx_target.import_int8, onnx_target.probe_graph


def export_model(job: ExportJob) -> ExportedFiles:
    """Writes `tensorrt_PRECISION.onnx`.

    Raises:
        ConversionError: If the graph has an operator that TensorRT does not support.
    """
    model, path = job.source.to_onnx(), job.directory / f"tensorrt_{job.precision}.onnx"
    if unsupported := _UNSUPPORTED.intersection(node.op_type for node in model.graph.node):
        raise ConversionError(
            f"{job.source.path} uses {', '.join(sorted(unsupported))}, which TensorRT does not support; "
            "replace that operator, or choose another target"
        )
    if job.precision == "int8":
        options = {"activation_type": QuantType.QInt8, "op_types_to_quantize": ["Conv"]}
        onnx_target.quantize_model(model, job, path, _INT8_OPTIONS, **options)
    else:
        onnx.save(_convert_to_fp16(model) if job.precision == "fp16" else model, path)
    return ExportedFiles(path.name)


def count_slow_operators(path: Path, precision: str) -> Counter[str]:
    """Counts the layers of an int8 graph whose input is not quantized, which TensorRT computes in float."""
    nodes = onnx.load(path, load_external_data=False).graph.node if precision == "int8" else ()
    quantized = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    layers = [node for node in nodes if node.op_type in onnx_graph.LAYER_TYPES]
    return Counter(f"{node.op_type} in float" for node in layers if node.input[0] not in quantized)


def _convert_to_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    tail = [model.graph.node[index].name for index in ranges.find_float_tail(onnx_graph.list_nodes(model))]
    # The defaults would clamp weights to 1e-7..1e4, which hides an overflow from the check.
    limits = {"min_positive_val": 5.96e-8, "max_finite_val": 65504.0}
    model = convert_float_to_float16(model, keep_io_types=True, op_block_list=[], node_block_list=tail, **limits)
    onnx_graph.sort_nodes(model)
    return model
