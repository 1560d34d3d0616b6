"""Helpers for the graph forms of decoders, which `convert --standalone` appends to a network.

A graph form uses TensorFlow operators that have static shapes and TFLite built-ins. It receives that module as its
first argument, because a board must not import it. The outputs follow by role, without a batch axis and with feature
maps as (rows, columns, channels). For a pose it returns (K, 2) points in 0..1 of the input, and (K,) scores.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from edgepose.keypoints.specs import Decoding, ImageInput

Tensor = Any
Roles = dict[str, Tensor]
GraphBuilder = Callable[[Any, Roles, Decoding, ImageInput], tuple[Tensor, Tensor]]


def transpose_maps(tf: Any, maps: Tensor) -> Tensor:
    """Converts (rows, columns, K) to (K, cells). LiteRT vectorizes a reduction over the last axis only."""
    return tf.transpose(tf.reshape(maps, (-1, maps.shape[-1])))


def find_peak_indices(tf: Any, values: Tensor) -> Tensor:
    """Returns the index of the maximum of each row."""
    return tf.argmax(values, 1, output_type=tf.int32)


def gather_flat(tf: Any, values: Tensor, indices: Tensor) -> Tensor:
    """Returns the elements of the flattened `values` at `indices`."""
    return tf.gather(tf.reshape(values, (-1,)), indices)


def list_cell_centers(rows: int, columns: int) -> np.ndarray:
    """Returns (cells, 2) x and y in 0..1."""
    return ((np.indices((rows, columns))[::-1].reshape(2, -1).T + 0.5) / (columns, rows)).astype(np.float32)
