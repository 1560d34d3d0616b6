"""PoseNet's multi-person decoder (PersonLab, Papandreou et al., 2018): heatmaps, offsets and displacement fields."""

import itertools

import numpy as np

from edgepose.keypoints.decoders.base import (
    MIN_PERSON_SCORE,
    DecodedPeople,
    Decoder,
    build_decoding,
    find_peaks,
    get_optional_output,
    get_output,
    infer_map_layout,
    sigmoid,
)
from edgepose.keypoints.specs import Decoding, ImageInput
from edgepose.runtimes.protocol import Tensors

JOINT_COUNT = 17
# The (parent, child) COCO joints of each displacement channel.
EDGES = (
    (0, 1), (1, 3), (0, 2), (2, 4), (0, 5), (5, 7), (7, 9), (5, 11),
    (11, 13), (13, 15), (0, 6), (6, 8), (8, 10), (6, 12), (12, 14), (14, 16),
)  # fmt: skip
_EDGE_DEPTHS = np.array([0, 1, 0, 1, 0, 1, 2, 1, 2, 3, 0, 1, 2, 1, 2, 3])  # of the parent, from the nose
MAX_ROOT_COUNT = 64
SUPPRESSION_RADIUS_CELLS = 0.75
REFINEMENT_STEP_COUNT = 3
_MIN_ROOT_LOGIT = -0.85  # a score of 0.3


def decode_posenet(outputs: Tensors, decoding: Decoding, spec: ImageInput) -> DecodedPeople:
    """Grows one pose from each heatmap peak along the displacement fields, and suppresses the duplicates."""
    logits, offsets, forward = (
        get_output(outputs, decoding, role) for role in ("heatmaps", "offsets", "displacements")
    )
    if (backward := get_optional_output(outputs, decoding, "backward_displacements")) is None:
        forward, backward = np.split(forward, 2, axis=2)
    # The first and last cells are centered on the first and last pixels. Positions are (y, x) in cells until the end.
    stride = (np.array([spec.height, spec.width]) - 1) / (np.array(logits.shape[:2]) - 1)
    offsets, forward, backward = (
        np.ascontiguousarray(_to_vector_field(values, count) / stride.astype(np.float32))
        for values, count in ((offsets, JOINT_COUNT), (forward, len(EDGES)), (backward, len(EDGES)))
    )
    rows, columns, root_joints = find_peaks(logits, _MIN_ROOT_LOGIT, MAX_ROOT_COUNT)
    roots = np.arange(len(rows))
    positions, is_placed = np.zeros((len(roots), JOINT_COUNT, 2)), np.zeros((len(roots), JOINT_COUNT), bool)
    positions[roots, root_joints] = np.stack([rows, columns], 1) + offsets[rows, columns, root_joints]
    is_placed[roots, root_joints] = True

    # Each pose grows from its root up the tree to the nose, and then down, one level of the tree at a time.
    parents, children = np.array(EDGES).T
    steps = [(backward, children, parents, depth) for depth in range(_EDGE_DEPTHS.max(), -1, -1)]
    steps += [(forward, parents, children, depth) for depth in range(_EDGE_DEPTHS.max() + 1)]
    for field, sources, targets, depth in steps:
        poses, edges = np.nonzero(is_placed[:, sources] & ~is_placed[:, targets] & (depth == _EDGE_DEPTHS))
        points = positions[poses, sources[edges]]
        points = points + _interpolate(field, points, edges)
        for _ in range(REFINEMENT_STEP_COUNT):
            points = points + _interpolate(offsets, points, targets[edges])
        positions[poses, targets[edges]], is_placed[poses, targets[edges]] = points, True

    scores = _interpolate(sigmoid(logits)[..., None], positions, np.arange(JOINT_COUNT))[..., 0]
    kept, person_scores = _suppress_duplicates(positions, scores)
    return DecodedPeople.from_joints((positions[kept] * stride)[..., ::-1] + 0.5, scores[kept], person_scores)


def _to_vector_field(values: np.ndarray, count: int) -> np.ndarray:
    """Converts `count` y channels followed by `count` x channels to (rows, columns, count, 2)."""
    return values.reshape(*values.shape[:2], 2, count).swapaxes(2, 3)


def _interpolate(field: np.ndarray, points: np.ndarray, channels: int | np.ndarray) -> np.ndarray:
    """Samples a (rows, columns, channels, values) field bilinearly at (..., 2) points, clamped to its edges."""
    rows, columns, channel_count, value_count = field.shape
    points = np.minimum(np.maximum(points, 0), (rows - 1.001, columns - 1.001))
    cells = points.astype(int)
    fraction = points - cells
    first = (cells[..., 0] * columns + cells[..., 1]) * channel_count + channels
    corner_steps = np.array([[0, 1], [columns, columns + 1]]) * channel_count
    corners = field.reshape(-1, value_count).take(first[..., None, None] + corner_steps, 0)
    sides = corners[..., 0, :, :] + (corners[..., 1, :, :] - corners[..., 0, :, :]) * fraction[..., :1, None]
    return sides[..., 0, :] + (sides[..., 1, :] - sides[..., 0, :]) * fraction[..., 1:]


def _suppress_duplicates(positions: np.ndarray, scores: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Keeps poses greedily. Each is scored by its joints that no better pose has taken."""
    remaining, kept, person_scores = scores.copy(), [], []
    while len(remaining):
        # The mean of the better half of the joints, so that a partly visible person counts.
        totals = np.sort(remaining, axis=1)[:, JOINT_COUNT // 2 :].mean(1)
        best = int(totals.argmax())
        if totals[best] <= MIN_PERSON_SCORE:
            break
        kept.append(best)
        person_scores.append(totals[best])
        remaining[np.linalg.norm(positions - positions[best], axis=2) < SUPPRESSION_RADIUS_CELLS] = 0
        remaining[best] = 0
    return kept, np.array(person_scores)


def _propose_posenet(outputs: Tensors, spec: ImageInput) -> list[Decoding]:
    names: dict[int, list[str]] = {}
    for name, values in outputs.items():
        if values.ndim == 4:
            names.setdefault(values.shape[3 if infer_map_layout(values.shape, spec) == "NHWC" else 1], []).append(name)
    if not (JOINT_COUNT in names and 2 * JOINT_COUNT in names):
        return []
    shared = {"heatmaps": names[JOINT_COUNT][0], "offsets": names[2 * JOINT_COUNT][0]}
    fields = [{"displacements": name} for name in names.get(4 * len(EDGES), [])] + [
        {"displacements": forward, "backward_displacements": backward}
        for forward, backward in itertools.permutations(names.get(2 * len(EDGES), []), 2)
    ]
    return [build_decoding("posenet", shared | field, outputs, spec) for field in fields]


POSENET = Decoder("posenet", "people", ("heatmaps", "offsets", "displacements"), decode_posenet, _propose_posenet)
