"""Measurement of how much each part of a network contributes to the error of its int8 form."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from edgepose.converters.calibration.ranges import Node, Range, find_float_tail
from edgepose.runtimes.protocol import Tensors

MAX_SEGMENT_COUNT = 32


class ProbedGraph(NamedTuple):
    """An exporter's float graph, instrumented for a batch of samples."""

    nodes: Sequence[Node]
    get_name: Callable[[Any], str]  # of a tensor, as `ExportJob.float_tensors` holds it
    ranges: Mapping[Any, Range]  # of each activation that int8 rounds
    observe: Callable[[], Iterable[Mapping[Any, np.ndarray]]]  # yields those activations for each sample
    run_perturbed: Callable[[np.ndarray, Mapping[Any, np.ndarray]], Tensors]  # adds noise to some of them


class Segment(NamedTuple):
    """Consecutive nodes, and the effect of rounding their activations alone."""

    float_tensors: frozenset[str]  # the outputs of the nodes that must be float for none of them to be rounded
    loss: float
    size_fraction: float  # of all activation values, which approximates its fraction of the run time


def measure_segments(
    graph: ProbedGraph, samples: np.ndarray, measure_loss: Callable[[list[Tensors]], float]
) -> list[Segment]:
    """Simulates int8 in one segment of a graph at a time.

    Segments, unlike single layers, need few runs and add few conversions between int8 and float.

    Args:
        graph: The float graph.
        samples: The network inputs that `graph` observes.
        measure_loss: Scores the outputs for `samples` against the float outputs.

    Returns:
        The segments, by descending loss for each unit of run time.
    """
    groups = _split_nodes(graph.nodes)
    tensor_groups = [
        [tensor for node in nodes for tensor in node.outputs if tensor in graph.ranges] for nodes in groups
    ]
    computed = {tensor for node in graph.nodes for tensor in node.outputs}
    tensor_groups[0] += [tensor for tensor in graph.ranges if tensor not in computed]  # the graph's input
    outputs: list[list[Tensors]] = [[] for _ in groups]
    sizes = np.zeros(len(groups))
    for sample, activations in zip(samples, graph.observe(), strict=True):
        for index, tensors in enumerate(tensor_groups):
            noise = {tensor: _compute_rounding_error(activations[tensor], graph.ranges[tensor]) for tensor in tensors}
            outputs[index].append(graph.run_perturbed(sample, noise))
            sizes[index] = sum(values.size for values in noise.values())
    segments = [
        Segment(_list_float_tensors(graph, nodes, set(tensors)), measure_loss(results), size / sizes.sum())
        for nodes, tensors, results, size in zip(groups, tensor_groups, outputs, sizes, strict=True)
    ]
    return sorted(segments, key=lambda segment: -segment.loss / (segment.size_fraction + 1 / len(segments)))


def list_layers(graph: ProbedGraph) -> list[str]:
    """Returns the output name of each convolution and dense layer that int8 applies to."""
    tail = find_float_tail(graph.nodes)
    return [
        graph.get_name(node.outputs[0])
        for index, node in enumerate(graph.nodes)
        if index not in tail and _is_layer(node)
    ]


def _is_layer(node: Node) -> bool:
    return node.role in ("convolution", "dense")


def _split_nodes(nodes: Sequence[Node]) -> list[list[Node]]:
    """Splits the quantized nodes into groups that start at a layer, and have about equally many layers."""
    tail = find_float_tail(nodes)
    body = [node for index, node in enumerate(nodes) if index not in tail]
    layer_indices = [index for index, node in enumerate(body) if _is_layer(node)]
    starts = [0, *layer_indices[:: max(-(-len(layer_indices) // MAX_SEGMENT_COUNT), 1)][1:]]
    return [body[start:end] for start, end in zip(starts, [*starts[1:], len(body)], strict=True)]


def _list_float_tensors(graph: ProbedGraph, nodes: list[Node], tensors: set[Hashable]) -> frozenset[str]:
    consumers = [node for node in graph.nodes if tensors.intersection(node.inputs)]
    return frozenset(graph.get_name(tensor) for node in (*nodes, *consumers) for tensor in node.outputs)


def _compute_rounding_error(values: np.ndarray, value_range: Range) -> np.ndarray:
    low, high = value_range
    step = np.float32((high - low) / 255)
    return np.rint(values.clip(low, high) / step) * step - values
