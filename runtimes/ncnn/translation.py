"""Translation of a TFLite graph to ncnn's format. The runtime and the `ncnn` conversion target share it."""

from typing import NamedTuple

from ai_edge_litert import schema_py_generated as schema

from edgepose.runtimes.ncnn.graph import Blob, TranslatedGraph
from edgepose.runtimes.ncnn.operators import RULES

_OPERATOR_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_CASTS = ("QUANTIZE", "DEQUANTIZE")


class NcnnModel(NamedTuple):
    """The contents of a `.param` and a `.bin` file, and their precision, which is the TFLite file's."""

    param: str
    weights: bytes
    precision: str


def translate_tflite(content: bytes) -> NcnnModel:
    """Translates a TFLite graph. Inputs and outputs keep their names and axis order, and hold real values.

    Args:
        content: The TFLite file.

    Returns:
        The ncnn model.

    Raises:
        ValueError: If the file is not TFLite, or has an operator that ncnn cannot run.
    """
    if not schema.Model.ModelBufferHasIdentifier(content, 0):
        raise ValueError("the file is not a TFLite model")
    graph = TranslatedGraph(content)
    subgraph = graph.subgraph
    codes = [_OPERATOR_NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)] for code in graph.model.operatorCodes]
    if unsupported := {codes[operator.opcodeIndex] for operator in subgraph.operators} - {*RULES, *_CASTS}:
        raise ValueError(f"the operator {', '.join(sorted(unsupported))} has no ncnn translation")
    dtypes = set(map(graph.get_dtype, range(len(subgraph.tensors))))
    graph.precision = "int8" if dtypes & {"int8", "uint8"} else "fp16" if "float16" in dtypes else "fp32"
    inputs, outputs = _name_tensors(graph, "inputs"), _name_tensors(graph, "outputs")
    for name, index in inputs.items():
        sizes = dict(enumerate(graph.get_shape(index)[:0:-1]))
        graph.blobs[index] = Blob(graph.writer.add_layer("Input", [], sizes, name), graph.get_row_major_axes(index))
    for operator in subgraph.operators:
        kind, source, result = codes[operator.opcodeIndex], operator.inputs[0], operator.outputs[0]
        if kind not in _CASTS:
            try:
                graph.blobs[result] = RULES[kind](graph, operator)
            except ValueError as error:
                raise ValueError(f"the operator {kind} has no ncnn translation here: {error}") from error
        elif source in graph.blobs:
            graph.blobs[result] = graph.blobs[source]
        else:
            graph.constant_aliases[result] = source
    for name, index in outputs.items():
        graph.writer.add_layer("Noop", [graph.get_blob_name(index, graph.get_row_major_axes(index))], output=name)
    return NcnnModel(*graph.writer.serialize(), graph.precision)


def _name_tensors(graph: TranslatedGraph, side: str) -> dict[str, int]:
    """Returns the index of each input or output by its name in the signature, or else by the tensor's name."""
    if graph.model.signatureDefs:
        return {entry.name.decode(): entry.tensorIndex for entry in getattr(graph.model.signatureDefs[0], side)}
    return {graph.subgraph.tensors[index].name.decode(): index for index in getattr(graph.subgraph, side)}
