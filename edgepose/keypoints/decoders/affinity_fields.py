"""OpenPose's bottom-up decoder (Cao et al., 2017): heatmap peaks, grouped by part affinity fields."""

from dataclasses import replace

import numpy as np

from edgepose.keypoints.decoders.base import (
    ALIGNMENTS,
    MIN_PERSON_SCORE,
    DecodedPeople,
    Decoder,
    build_decoding,
    find_peaks,
    get_cell_transform,
    get_optional_output,
    get_output,
    infer_map_layout,
)
from edgepose.keypoints.specs import Decoding, ImageInput
from edgepose.runtimes.protocol import Tensors

# The (start, end) joints of each field of OpenPose's 18-joint COCO model, in channel order.
OPENPOSE_LIMBS = (
    (1, 8), (8, 9), (9, 10), (1, 11), (11, 12), (12, 13), (1, 2), (2, 3), (3, 4), (2, 16),
    (1, 5), (5, 6), (6, 7), (5, 17), (1, 0), (0, 14), (0, 15), (14, 16), (15, 17),
)  # fmt: skip
MIN_PEAK_SCORE = 0.1
MAX_PEAK_COUNT = 512
MIN_AFFINITY = 0.05
MIN_ALIGNED_FRACTION = 0.8  # of the samples along a limb
MIN_JOINT_COUNT = 3
_LINE_FRACTIONS = np.linspace(0, 1, 10)[:, None]


def decode_affinity_fields(outputs: Tensors, decoding: Decoding, spec: ImageInput) -> DecodedPeople:
    """Connects heatmap peaks into people, in order of the fields' support for each connection."""
    limbs = np.array(decoding.limbs or OPENPOSE_LIMBS)
    joint_count, heatmaps = int(limbs.max()) + 1, get_output(outputs, decoding, "heatmaps")
    if (fields := get_optional_output(outputs, decoding, "fields")) is None:
        fields = heatmaps[..., -2 * len(limbs) :]
    if heatmaps.shape[2] < joint_count:
        raise ValueError(f"the limbs need {joint_count} heatmaps, got {heatmaps.shape[2]}")
    fields = fields.reshape(*heatmaps.shape[:2], len(limbs), 2)
    rows, columns, joints = find_peaks(heatmaps[..., :joint_count], MIN_PEAK_SCORE, MAX_PEAK_COUNT)
    cells = _refine_peaks(heatmaps, rows, columns, joints)
    groups = _group_peaks(joints.tolist(), _score_connections(cells, joints, fields, limbs))

    scale, shift = get_cell_transform(decoding, spec, *heatmaps.shape[:2])
    peak_points, peak_scores = cells * scale + shift, heatmaps[rows, columns, joints].clip(0, 1)
    points, scores = np.zeros((len(groups), joint_count, 2)), np.zeros((len(groups), joint_count))
    for person, peaks in enumerate(groups):
        points[person] = peak_points[peaks].mean(0)  # for the joints that were not found
        points[person, joints[peaks]], scores[person, joints[peaks]] = peak_points[peaks], peak_scores[peaks]
    person_scores = np.sort(scores, axis=1)[:, joint_count // 2 :].mean(1)
    order = [person for person in np.argsort(-person_scores, kind="stable") if person_scores[person] > MIN_PERSON_SCORE]
    return DecodedPeople.from_joints(points[order], scores[order], person_scores[order])


def _refine_peaks(heatmaps: np.ndarray, rows: np.ndarray, columns: np.ndarray, joints: np.ndarray) -> np.ndarray:
    """Returns (N, 2) xy cells: on each axis, the vertex of a parabola through the logarithms around the peak."""

    def sample(row_step: int, column_step: int) -> np.ndarray:
        row, column = (
            (rows + row_step).clip(0, len(heatmaps) - 1),
            (columns + column_step).clip(0, heatmaps.shape[1] - 1),
        )
        return np.log(np.maximum(heatmaps[row, column, joints], 1e-3))

    before, after = np.stack([sample(0, -1), sample(-1, 0)], 1), np.stack([sample(0, 1), sample(1, 0)], 1)
    return np.stack([columns, rows], 1) + (after - before) / (2 * (2 * sample(0, 0)[:, None] - before - after) + 1e-9)


def _score_connections(cells: np.ndarray, joints: np.ndarray, fields: np.ndarray, limbs: np.ndarray) -> list[list[int]]:
    """Returns the pairs of peak indices that a field supports, by descending line integral."""
    limb_of_pair = np.full((limbs.max() + 1,) * 2, -1)
    limb_of_pair[limbs[:, 0], limbs[:, 1]] = np.arange(len(limbs))
    starts, ends = np.nonzero(limb_of_pair[joints[:, None], joints] >= 0)
    vectors = cells[ends] - cells[starts]
    lengths = np.linalg.norm(vectors, axis=1) + 1e-6
    samples = np.rint(cells[starts, None] + _LINE_FRACTIONS * vectors[:, None]).astype(int)
    samples = samples.clip(0, np.array(fields.shape[1::-1]) - 1)
    values = fields[samples[..., 1], samples[..., 0], limb_of_pair[joints[starts], joints[ends]][:, None]]
    affinities = np.einsum("nsd,nd->ns", values, vectors / lengths[:, None])
    # A limb longer than half the map's height is penalized, as in OpenPose.
    scores = affinities.mean(1) + np.minimum(0.5 * len(fields) / lengths - 1, 0)
    supported = np.flatnonzero(((affinities > MIN_AFFINITY).mean(1) >= MIN_ALIGNED_FRACTION) & (scores > 0))
    return np.stack([starts, ends], 1)[supported[np.argsort(-scores[supported], kind="stable")]].tolist()


def _group_peaks(joints: list[int], connections: list[list[int]]) -> list[list[int]]:
    """Merges the groups of each connection's two peaks, unless both groups already have a peak for some joint."""
    groups = [{joint: peak} for peak, joint in enumerate(joints)]
    for start, end in connections:
        if groups[start].keys().isdisjoint(groups[end]):
            merged = groups[start] | groups[end]
            for peak in merged.values():
                groups[peak] = merged
    distinct = {id(group): group for group in groups if len(group) >= MIN_JOINT_COUNT}
    return [list(group.values()) for group in distinct.values()]


def _propose_affinity_fields(outputs: Tensors, spec: ImageInput) -> list[Decoding]:
    # Of several refinement stages with equal shapes, the last is the best.
    names = {
        values.shape[3 if infer_map_layout(values.shape, spec) == "NHWC" else 1]: name
        for name, values in outputs.items()
        if values.ndim == 4
    }
    if 19 in names and 38 in names:
        roles = {"heatmaps": names[19], "fields": names[38]}
    elif 19 + 38 in names:
        roles = {"heatmaps": names[19 + 38]}
    else:
        return []
    decoding = build_decoding("affinity_fields", roles, outputs, spec)
    return [replace(decoding, alignment=alignment) for alignment in ALIGNMENTS]


AFFINITY_FIELDS = Decoder("affinity_fields", "people", ("heatmaps",), decode_affinity_fields, _propose_affinity_fields)
