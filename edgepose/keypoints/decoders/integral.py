"""Soft-argmax decoders, in 2D and 3D."""

from functools import partial
from typing import Any

import numpy as np

from edgepose.keypoints.decoders.base import (
    DecodedPose,
    Decoder,
    get_optional_output,
    get_output,
    propose_by_name,
    propose_single_map,
    sigmoid,
)
from edgepose.keypoints.decoders.graph import (
    Roles,
    Tensor,
    list_cell_centers,
    transpose_maps,
)
from edgepose.keypoints.specs import Decoding, ImageInput
from edgepose.runtimes.protocol import Tensors

# Probability mass within this fraction of the input's side from the soft-argmax counts toward the score.
SCORE_RADIUS_FRACTION = 1 / 16


def decode_integral(outputs: Tensors, decoding: Decoding, spec: ImageInput) -> DecodedPose:
    """Averages the position, and any maps of score logits and depths, under each heatmap's softmax."""
    mass = _compute_softmax(get_output(outputs, decoding, "heatmaps").transpose(2, 0, 1))
    points, scores = _compute_expectation(mass, spec)
    if (logits := get_optional_output(outputs, decoding, "scores")) is not None:
        scores = sigmoid(np.einsum("kyx,yxk->k", mass, logits))
    if decoding.depth_m is None:
        return DecodedPose(points, scores)
    depths = np.einsum("kyx,yxk->k", mass, get_output(outputs, decoding, "depths"))
    return DecodedPose(points, scores, depths * decoding.depth_m)


def decode_volume(outputs: Tensors, decoding: Decoding, spec: ImageInput) -> DecodedPose:
    """Takes the soft-argmax in 3D. Each joint has consecutive channels as depth bins, as many as the map has rows."""
    volumes = get_output(outputs, decoding, "volumes")
    rows, columns, _ = volumes.shape
    mass = _compute_softmax(volumes.transpose(2, 0, 1).reshape(-1, rows, rows, columns))
    points, scores = _compute_expectation(mass.sum(1), spec)
    if decoding.depth_m is None:
        return DecodedPose(points, scores)
    return DecodedPose(points, scores, (mass.sum((2, 3)) @ (np.arange(rows) + 0.5) / rows - 0.5) * decoding.depth_m)


def _compute_softmax(logits: np.ndarray) -> np.ndarray:
    """Returns the softmax over all axes except the first."""
    flat = np.ascontiguousarray(logits).reshape(len(logits), -1)
    mass = np.exp(flat - flat.max(1, keepdims=True))
    return (mass / mass.sum(1, keepdims=True)).reshape(logits.shape)


def _compute_expectation(mass: np.ndarray, spec: ImageInput) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean of each of (K, rows, columns) distributions, and the probability mass near that mean."""
    _, rows, columns = mass.shape
    xs, ys = (np.arange(columns) + 0.5) / columns, (np.arange(rows) + 0.5) / rows
    x, y = mass.sum(1) @ xs, mass.sum(2) @ ys
    near_x, near_y = np.abs(xs - x[:, None]) <= SCORE_RADIUS_FRACTION, np.abs(ys - y[:, None]) <= SCORE_RADIUS_FRACTION
    near_mass = (near_y[:, None] @ mass @ near_x[:, :, None]).ravel()
    return np.stack([x * spec.width, y * spec.height], 1), near_mass.clip(0, 1)


def _build_expectation_graph(tf: Any, mass: Tensor, rows: int, columns: int) -> tuple[Tensor, Tensor]:
    """Returns the mean of each of the (K, cells) distributions, and the probability near that mean."""
    centers = list_cell_centers(rows, columns)
    points = tf.matmul(mass, centers)
    distance = tf.maximum(tf.abs(centers[:, 0] - points[:, :1]), tf.abs(centers[:, 1] - points[:, 1:]))
    return points, tf.reduce_sum(mass * tf.cast(distance <= SCORE_RADIUS_FRACTION, tf.float32), 1)


def _build_integral_graph(tf: Any, roles: Roles, decoding: Decoding, spec: ImageInput) -> tuple[Tensor, Tensor]:
    mass = tf.nn.softmax(transpose_maps(tf, roles["heatmaps"]))
    points, scores = _build_expectation_graph(tf, mass, *roles["heatmaps"].shape[:2])
    if "scores" in roles:
        scores = tf.sigmoid(tf.reduce_sum(mass * transpose_maps(tf, roles["scores"]), 1))
    return points, scores


def _build_volume_graph(tf: Any, roles: Roles, decoding: Decoding, spec: ImageInput) -> tuple[Tensor, Tensor]:
    rows, columns, channels = roles["volumes"].shape
    mass = tf.nn.softmax(tf.reshape(transpose_maps(tf, roles["volumes"]), (channels // rows, -1)))
    return _build_expectation_graph(tf, tf.reduce_sum(tf.reshape(mass, (-1, rows, rows * columns)), 1), rows, columns)


# Any single map fits the shapes of these two, so the user or the output name must select them.
INTEGRAL = Decoder(
    "integral",
    "pose",
    ("heatmaps",),
    decode_integral,
    partial(propose_single_map, "integral", "heatmaps"),
    _build_integral_graph,
    is_automatic=False,
)
VOLUME = Decoder(
    "volume", "pose", ("volumes",), decode_volume, partial(propose_by_name, "volume", ("volumes",)), _build_volume_graph
)
