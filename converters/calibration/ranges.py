"""Format-independent int8 logic: which operators to quantize, and the range of each tensor."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeVar

import cv2
import numpy as np

Key = TypeVar("Key", bound=Hashable)
Range = tuple[float, float]
Role = Literal["convolution", "dense", "normalizer", "other"]
BIN_COUNT = 1024
# Clipping error is biased and affects the strongest activations, so it costs more than equal rounding error.
CLIPPING_WEIGHT = 2.0
# Below this range width, the multiplier of an integer kernel overflows.
MIN_RANGE_WIDTH = 1e-4
_RANGE_FRACTIONS = np.linspace(1, 0.3, 29)


class Node(NamedTuple):
    """An operator of any graph format. A "normalizer" is a softmax, an argmax, a norm or the like."""

    role: Role
    inputs: Sequence[Hashable]
    outputs: Sequence[Hashable]


def find_float_tail(nodes: Sequence[Node]) -> set[int]:
    """Finds the decoding operators that follow the network's last layers, which stay in float.

    They include any head that starts with a normalizer: a soft-argmax is cheap, and in int8 it returns zeros.

    Args:
        nodes: The graph, in topological order.

    Returns:
        Indices into `nodes`.
    """
    body = _find_ancestors(nodes, {index for index, node in enumerate(nodes) if node.role == "convolution"})
    decoded_tensors: set[Hashable] = set()
    layers = set()
    for index, node in enumerate(nodes):
        if index not in body and (node.role == "normalizer" or decoded_tensors.intersection(node.inputs)):
            decoded_tensors.update(node.outputs)
        elif node.role in ("convolution", "dense"):
            layers.add(index)
    return set(range(len(nodes))) - _find_ancestors(nodes, layers)


def find_result_tensors(nodes: Sequence[Node]) -> set[Hashable]:
    """Returns the tensors that leave the quantized part. Their rare peaks are the result, so they are not clipped."""
    return {tensor for index in find_float_tail(nodes) for tensor in nodes[index].inputs}


def _find_ancestors(nodes: Sequence[Node], indices: set[int]) -> set[int]:
    """Returns `indices`, and the indices of all nodes that they depend on."""
    ancestors: set[int] = set()
    required_tensors: set[Hashable] = set()
    for index in reversed(range(len(nodes))):
        if index in indices or required_tensors.intersection(nodes[index].outputs):
            ancestors.add(index)
            required_tensors.update(nodes[index].inputs)
    return ancestors


def choose_ranges(
    observe: Callable[[], Iterable[Mapping[Key, np.ndarray]]], unclipped: Iterable[Hashable], symmetric: bool = False
) -> dict[Key, Range]:
    """Chooses the quantization range with the least squared error for each tensor.

    Args:
        observe: Runs the float model and yields its tensors for each sample. It is called twice: for the extremes,
            then for histograms.
        unclipped: Tensors that keep their full observed range.
        symmetric: Whether the target requires a zero point of 0.

    Returns:
        The (low, high) range of each observed tensor.
    """
    extremes: dict[Key, Range] = {}
    for tensors in observe():
        for key, values in tensors.items():
            low, high = extremes.get(key, (0.0, MIN_RANGE_WIDTH))
            extremes[key] = min(low, float(values.min())), max(high, float(values.max()))
    clippable = [key for key in extremes.keys() - set(unclipped) if np.isfinite(extremes[key]).all()]
    histograms = {key: np.zeros(BIN_COUNT) for key in clippable}
    for tensors in observe():
        for key, histogram in histograms.items():
            low, high = extremes[key]
            edges = [low, high + (high - low) / BIN_COUNT / 8]
            histogram += cv2.calcHist([tensors[key].reshape(-1, 1)], [0], None, [BIN_COUNT], edges).ravel()
    return extremes | {key: _find_best_range(counts, *extremes[key], symmetric) for key, counts in histograms.items()}


def _find_best_range(counts: np.ndarray, low: float, high: float, symmetric: bool) -> Range:
    values = np.linspace(low, high, BIN_COUNT)
    lows, highs = _RANGE_FRACTIONS * low, _RANGE_FRACTIONS * high
    error_below = np.square(np.minimum(values - lows[:, None], 0)) @ counts
    error_above = np.square(np.maximum(values - highs[:, None], 0)) @ counts
    widths = 2 * np.maximum(highs, -lows[:, None]) if symmetric else highs - lows[:, None]
    rounded_count = counts.sum() - counts[np.abs(values).argmin()]  # zero is always on the grid
    errors = CLIPPING_WEIGHT * (error_below[:, None] + error_above) + rounded_count * (widths / 255) ** 2 / 12
    row, column = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[row]), float(highs[column])
