"""Decoder for the person detector: a map of box centers, and the distances to the box edges."""

from functools import partial
from typing import Any

import cv2
import numpy as np

from edgepose.keypoints.decoders.base import Decoder, calibrate_scores, get_output, propose_by_name, sigmoid
from edgepose.keypoints.decoders.graph import (
    Roles,
    Tensor,
    find_peak_indices,
    list_cell_centers,
    transpose_maps,
)
from edgepose.keypoints.specs import Decoding, ImageInput
from edgepose.runtimes.protocol import Tensors

DISTANCE_UNIT_PX = 32
MAX_BOX_IOU = 0.5
MAX_BOX_COUNT = 10  # of the graph form
_ROLES = ("centers", "distances")


def decode_boxes(
    outputs: Tensors, decoding: Decoding, spec: ImageInput, min_score: float = 0.3, max_iou: float = MAX_BOX_IOU
) -> tuple[np.ndarray, np.ndarray]:
    """Decodes person boxes, with non-maximum suppression.

    Args:
        outputs: The detector's outputs by tensor name.
        decoding: The detector's output description.
        spec: The detector's input description.
        min_score: Cells at or below this score are dropped.
        max_iou: A box that overlaps a better one by more than this is dropped.

    Returns:
        (N, 4) xyxy boxes in input pixels and (N,) scores, by descending score.
    """
    scores = sigmoid(get_output(outputs, decoding, "centers")[..., 0])
    if decoding.score_calibration:
        scores = calibrate_scores(scores, decoding.score_calibration)
    rows, columns = np.nonzero(scores > min_score)
    centers = (np.stack([columns, rows], 1) + 0.5) * (spec.width / scores.shape[1], spec.height / scores.shape[0])
    distances = np.exp(get_output(outputs, decoding, "distances")[rows, columns]) * DISTANCE_UNIT_PX
    corners, sizes, scores = centers - distances[:, :2], distances[:, :2] + distances[:, 2:], scores[rows, columns]
    kept = np.array(cv2.dnn.NMSBoxes(np.hstack([corners, sizes]).tolist(), scores.tolist(), 0.0, max_iou), int).ravel()
    return np.hstack([corners, corners + sizes])[kept], scores[kept]


def _build_center_boxes_graph(tf: Any, roles: Roles, decoding: Decoding, spec: ImageInput) -> tuple[Tensor, Tensor]:
    """Returns the (MAX_BOX_COUNT, 4) best boxes in 0..1 and their scores.

    Non-maximum suppression is unrolled, because the operator of that name has a dynamic output shape.
    """
    centers = list_cell_centers(*roles["centers"].shape[:2]).T
    unit = DISTANCE_UNIT_PX / np.array([spec.width, spec.height] * 2, np.float32)[:, None]
    # Left and top are negated, so that one minimum gives all four edges of an intersection.
    edges = tf.exp(transpose_maps(tf, roles["distances"])) * unit + np.vstack([-centers, centers])
    areas = _build_area_graph(tf, edges)
    remaining, kept_edges, kept_scores = tf.sigmoid(tf.reshape(roles["centers"], (1, -1))), [], []
    for _ in range(MAX_BOX_COUNT):
        best = find_peak_indices(tf, remaining)
        kept_edges.append(tf.gather(edges, best, axis=1))
        kept_scores.append(tf.gather(remaining, best, axis=1))
        overlap = _build_area_graph(tf, tf.minimum(edges, kept_edges[-1]))
        limit = (areas + tf.gather(areas, best, axis=1)) * (MAX_BOX_IOU / (1 + MAX_BOX_IOU))
        remaining *= tf.cast(overlap < limit, tf.float32)
    return tf.transpose(tf.concat(kept_edges, 1)) * np.array([-1, -1, 1, 1], np.float32), tf.concat(kept_scores, 1)[0]


def _build_area_graph(tf: Any, edges: Tensor) -> Tensor:
    sides = tf.nn.relu(edges[:2] + edges[2:])
    return sides[:1] * sides[1:]


CENTER_BOXES = Decoder(
    "center_boxes",
    "boxes",
    _ROLES,
    decode_boxes,
    partial(propose_by_name, "center_boxes", _ROLES),
    _build_center_boxes_graph,
)
