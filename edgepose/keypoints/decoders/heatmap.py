"""Top-down heatmap decoders: peaks refined by offset maps, or by the DARK method."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from edgepose.keypoints.decoders.base import (
    ALIGNMENTS,
    NEIGHBOR_OFFSETS,
    DecodedPose,
    Decoder,
    get_cell_transform,
    get_output,
    propose_by_name,
    propose_single_map,
    sigmoid,
)
from edgepose.keypoints.decoders.graph import (
    Roles,
    Tensor,
    find_peak_indices,
    gather_flat,
    transpose_maps,
)
from edgepose.keypoints.specs import Decoding, ImageInput
from edgepose.runtimes.protocol import Tensors

_OFFSET_ROLES = ("heatmaps", "offsets", "scores")
DARK_OFFSETS = np.arange(-5, 6)
# Maps a patch of 11 cells to its middle three, blurred with a sigma of 1.5 cells.
DARK_BLUR = np.exp(-0.5 * ((DARK_OFFSETS - NEIGHBOR_OFFSETS[:, None]) / 1.5) ** 2)
# The background of a Gaussian heatmap is near 0, so a lower median indicates logits.
_MAX_LOGIT_MEDIAN = -1.0


def decode_heatmap_offsets(outputs: Tensors, decoding: Decoding, spec: ImageInput) -> DecodedPose:
    """Decodes each joint from the 3x3 cells around its peak, which also gives the score.

    Each cell votes for its center plus its offset, weighted by the softmax of the nine. The peak cell alone would make
    a joint jump whenever a neighbor overtook it.
    """
    heatmaps = get_output(outputs, decoding, "heatmaps")
    rows, columns, joint_count = heatmaps.shape
    neighbors, centers = _list_neighborhoods(rows, columns)
    peak_cells = heatmaps.reshape(-1, joint_count).argmax(0)
    indices = neighbors.take(peak_cells, 0) * joint_count + np.arange(joint_count)[:, None]
    logits = heatmaps.take(indices)
    weights = np.exp(logits - logits[:, 4:5])
    votes = get_output(outputs, decoding, "offsets").reshape(-1, 2).take(indices, 0) + centers.take(peak_cells, 0)
    points = (weights[:, None] @ votes)[:, 0] / weights.sum(1, keepdims=True)
    points *= (spec.width / columns, spec.height / rows)
    return DecodedPose(points, sigmoid(get_output(outputs, decoding, "scores").take(indices[:, 4])))


@cache
def _list_neighborhoods(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns, for each cell, the (9,) indices and (9, 2) centers of its 3x3 neighborhood, clamped to the map."""
    row, column = np.indices((rows, columns)).reshape(2, -1, 1)
    row, column = (
        (row + NEIGHBOR_OFFSETS.repeat(3)).clip(0, rows - 1),
        (column + np.tile(NEIGHBOR_OFFSETS, 3)).clip(0, columns - 1),
    )
    return row * columns + column, np.stack([column, row], 2).astype(np.float32) + 0.5


def decode_heatmap(outputs: Tensors, decoding: Decoding, spec: ImageInput) -> DecodedPose:
    """Decodes Gaussian heatmaps, whose peak value is the score."""
    points, peaks = _refine_peaks(outputs, decoding, spec, logits=False)
    return DecodedPose(points, peaks.clip(0, 1))


def decode_heatmap_logits(outputs: Tensors, decoding: Decoding, spec: ImageInput) -> DecodedPose:
    """Decodes the logarithms of Gaussian heatmaps, whose peak value is the logit of the score."""
    points, peaks = _refine_peaks(outputs, decoding, spec, logits=True)
    return DecodedPose(points, sigmoid(peaks))


def _refine_peaks(
    outputs: Tensors, decoding: Decoding, spec: ImageInput, logits: bool
) -> tuple[np.ndarray, np.ndarray]:
    """DARK (Zhang et al., 2020): blurs around each peak, and takes one Newton step on the logarithm."""
    maps = get_output(outputs, decoding, "heatmaps")
    rows, columns, joint_count = maps.shape
    joints = np.arange(joint_count)
    row, column = np.divmod(maps.reshape(-1, joint_count).argmax(0), columns)
    peaks = maps[row, column, joints]
    ys, xs = (row[:, None] + DARK_OFFSETS).clip(0, rows - 1), (column[:, None] + DARK_OFFSETS).clip(0, columns - 1)
    patches = maps[ys[:, :, None], xs[:, None], joints[:, None, None]]
    patches = np.exp(patches - peaks[:, None, None]) if logits else patches
    log = np.log(np.maximum(DARK_BLUR @ patches @ DARK_BLUR.T, 1e-10)).transpose(1, 2, 0)
    dx, dy = (log[1, 2] - log[1, 0]) / 2, (log[2, 1] - log[0, 1]) / 2
    dxx, dyy = log[1, 2] + log[1, 0] - 2 * log[1, 1], log[2, 1] + log[0, 1] - 2 * log[1, 1]
    dxy = (log[2, 2] + log[0, 0] - log[0, 2] - log[2, 0]) / 4
    determinant = dxx * dyy - dxy**2
    determinant[(determinant < 1e-9) | (dxx >= 0)] = np.inf  # no step where the map has no local maximum
    step = np.stack([dxy * dy - dyy * dx, dxy * dx - dxx * dy], 1) / determinant[:, None]
    scale, shift = get_cell_transform(decoding, spec, rows, columns)
    return (np.stack([column, row], 1) + step.clip(-1.5, 1.5)) * scale + shift, peaks


def _build_heatmap_offsets_graph(tf: Any, roles: Roles, decoding: Decoding, spec: ImageInput) -> tuple[Tensor, Tensor]:
    rows, columns, joint_count = roles["heatmaps"].shape
    neighbors, centers = _list_neighborhoods(rows, columns)
    peaks, joints = find_peak_indices(tf, transpose_maps(tf, roles["heatmaps"])), np.arange(joint_count, dtype=np.int32)
    indices = tf.gather((neighbors * joint_count).astype(np.int32), peaks) + joints[:, None]
    weights = tf.nn.softmax(gather_flat(tf, roles["heatmaps"], indices))
    votes = tf.gather(tf.reshape(roles["offsets"], (-1, 2)), indices) + tf.gather(centers, peaks)
    points = tf.reduce_sum(weights[..., None] * votes, 1) / np.array([columns, rows], np.float32)
    return points, tf.sigmoid(gather_flat(tf, roles["scores"], peaks * joint_count + joints))


def _build_heatmap_graph(
    tf: Any, roles: Roles, decoding: Decoding, spec: ImageInput, logits: bool
) -> tuple[Tensor, Tensor]:
    rows, columns, joint_count = roles["heatmaps"].shape
    maps = transpose_maps(tf, roles["heatmaps"])
    peaks, peak_values = find_peak_indices(tf, maps), tf.reduce_max(maps, 1)
    row, column = np.indices((rows, columns), np.int32).reshape(2, -1, 1)
    row_starts = tf.gather(((row + DARK_OFFSETS).clip(0, rows - 1) * columns).astype(np.int32), peaks)
    patch_columns = tf.gather((column + DARK_OFFSETS).clip(0, columns - 1).astype(np.int32), peaks)
    row_starts += np.arange(joint_count, dtype=np.int32)[:, None] * rows * columns
    patches = gather_flat(tf, maps, tf.reshape(row_starts[:, :, None] + patch_columns[:, None], (joint_count, -1)))
    patches = tf.exp(patches - peak_values[:, None]) if logits else patches
    blurred = tf.matmul(patches, np.kron(DARK_BLUR, DARK_BLUR).T.astype(np.float32))
    top_left, top, top_right, left, center, right, bottom_left, bottom, bottom_right = tf.unstack(
        tf.math.log(tf.maximum(blurred, 1e-10)), axis=1
    )
    dx, dy, dxx, dyy = (right - left) / 2, (bottom - top) / 2, right + left - 2 * center, bottom + top - 2 * center
    dxy = (bottom_right + top_left - top_right - bottom_left) / 4
    determinant = dxx * dyy - dxy * dxy
    factor = tf.cast((determinant >= 1e-9) & (dxx < 0), tf.float32) / tf.maximum(determinant, 1e-9)
    step = tf.clip_by_value(tf.stack([dxy * dy - dyy * dx, dxy * dx - dxx * dy], 1) * factor[:, None], -1.5, 1.5)
    scale, shift = (
        np.float32(pair / (spec.width, spec.height)) for pair in get_cell_transform(decoding, spec, rows, columns)
    )
    points = (tf.gather(np.hstack([column, row]).astype(np.float32), peaks) + step) * scale + shift
    return points, tf.sigmoid(peak_values) if logits else tf.clip_by_value(peak_values, 0, 1)


def _propose_heatmap(outputs: Tensors, spec: ImageInput, logits: bool) -> list[Decoding]:
    proposals = propose_single_map("heatmap_logits" if logits else "heatmap", "heatmaps", outputs, spec)
    return [
        replace(decoding, alignment=alignment)
        for decoding in proposals
        if (np.median(get_output(outputs, decoding, "heatmaps")) < _MAX_LOGIT_MEDIAN) == logits
        for alignment in ALIGNMENTS
    ]


HEATMAP_OFFSETS = Decoder(
    "heatmap_offsets",
    "pose",
    _OFFSET_ROLES,
    decode_heatmap_offsets,
    partial(propose_by_name, "heatmap_offsets", _OFFSET_ROLES),
    _build_heatmap_offsets_graph,
)
HEATMAP = Decoder(
    "heatmap",
    "pose",
    ("heatmaps",),
    decode_heatmap,
    partial(_propose_heatmap, logits=False),
    partial(_build_heatmap_graph, logits=False),
)
HEATMAP_LOGITS = Decoder(
    "heatmap_logits",
    "pose",
    ("heatmaps",),
    decode_heatmap_logits,
    partial(_propose_heatmap, logits=True),
    partial(_build_heatmap_graph, logits=True),
)
