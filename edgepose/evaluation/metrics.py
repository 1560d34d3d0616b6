"""Per-joint metrics.

`errors` is always (N, K) pixels: NaN for an unlabeled joint, and infinite if its person has no prediction.
"""

from typing import Literal

import numpy as np

from edgepose.datasets.dataset import Dataset, People
from edgepose.datasets.joints import normalize_joint_name
from edgepose.evaluation.predictions import Predictions
from edgepose.keypoints.skeleton import COCO, Skeleton

PCK_THRESHOLD = 0.1  # of the box's longer side
PCKH_THRESHOLD = 0.5  # of the head's size
PDJ_THRESHOLD = 0.2  # of the torso's diagonal
PCP_THRESHOLD = 0.5  # of the limb's length
MIN_MATCH_OKS = 0.1
_PCP_LIMBS = (("shoulder", "elbow"), ("elbow", "wrist"), ("hip", "knee"), ("knee", "ankle"))
HeadSize = Literal["head box", "head to neck", "face to shoulders"]


def compute_joint_errors(people: People, keypoints: np.ndarray) -> np.ndarray:
    """Compute `errors` from (N, K, 2) `keypoints`, which are NaN for a person with no prediction."""
    distances = np.linalg.norm(keypoints - people.keypoints, axis=-1)
    return np.where(people.visibility > 0, np.where(np.isnan(distances), np.inf, distances), np.nan)


def compute_similarity(errors: np.ndarray, areas: np.ndarray, skeleton: Skeleton) -> np.ndarray:
    """Compute COCO's per-joint keypoint similarity, from 0 to 1. Its mean over a person's joints is the OKS."""
    return np.exp(-(errors**2) / (2 * areas[:, None] * (2 * np.array(skeleton.sigmas)) ** 2))


def compute_nanmean(values: np.ndarray, axis: int | None = None) -> np.ndarray:
    """Compute `np.nanmean` without its warning for an all-NaN slice."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis) / (~np.isnan(values)).sum(axis)


def _normalize_errors(errors: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return errors / np.where(sizes > 0, sizes, np.nan)[:, None]


def is_within_threshold(errors: np.ndarray, sizes: np.ndarray, threshold: float) -> np.ndarray:
    """Test each joint's error against a fraction of its person's size.

    Args:
        errors: (N, K) pixels.
        sizes: (N,) reference lengths in pixels.
        threshold: Fraction of the reference length.

    Returns:
        (N, K): 1 if within the threshold, 0 if not, NaN if the error or size is unknown.
    """
    relative = _normalize_errors(errors, sizes)
    return np.where(np.isnan(relative), np.nan, relative <= threshold)


def compute_box_sizes(people: People) -> np.ndarray:
    """Return the (N,) longer side of each person's box."""
    return (people.boxes[:, 2:] - people.boxes[:, :2]).max(1)


def compute_pck(people: People, keypoints: np.ndarray, threshold: float = PCK_THRESHOLD) -> float:
    """Compute the fraction of labeled joints within `threshold` times the box size of (N, K, 2) `keypoints`."""
    return float(
        compute_nanmean(
            is_within_threshold(compute_joint_errors(people, keypoints), compute_box_sizes(people), threshold)
        )
    )


def compute_auc(errors: np.ndarray, sizes: np.ndarray, threshold: float = PCK_THRESHOLD) -> np.ndarray:
    """Compute each joint's term of the exact area under the PCK curve from 0 to `threshold`, normalized to 0..1."""
    return np.maximum(1 - _normalize_errors(errors, sizes) / threshold, 0)


def _get_mean_point(people: People, skeleton: Skeleton, *names: str) -> np.ndarray:
    """Return the (N, 2) mean of the named joints that are labeled."""
    joints = [index for index, joint in enumerate(skeleton.joints) if normalize_joint_name(joint) in names]
    return compute_nanmean(np.where(people.visibility[:, joints, None] > 0, people.keypoints[:, joints], np.nan), 1)


def _compute_distance(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    return np.linalg.norm(start - end, axis=-1)


def compute_torso_sizes(people: People, skeleton: Skeleton) -> np.ndarray:
    """Return the (N,) distance from left shoulder to right hip, or the other diagonal if one is unlabeled."""
    first, second = (
        _compute_distance(
            _get_mean_point(people, skeleton, f"{upper}_shoulder"), _get_mean_point(people, skeleton, f"{lower}_hip")
        )
        for upper, lower in (("left", "right"), ("right", "left"))
    )
    return np.where(np.isnan(first), second, first)


def compute_head_sizes(people: People, skeleton: Skeleton) -> tuple[np.ndarray, HeadSize]:
    """Return (N,) head sizes and the name of the best measure that the labels allow. Only `head box` is MPII's."""
    if people.head_sizes is not None:
        return people.head_sizes, "head box"
    segment = _compute_distance(
        _get_mean_point(people, skeleton, "head", "head_top"), _get_mean_point(people, skeleton, "neck")
    )
    if not np.isnan(segment).all():
        return segment, "head to neck"
    shoulders = (
        _get_mean_point(people, skeleton, "left_shoulder") + _get_mean_point(people, skeleton, "right_shoulder")
    ) / 2
    return _compute_distance(_get_mean_point(people, skeleton, *COCO.joints[:5]), shoulders), "face to shoulders"


def compute_pcp(errors: np.ndarray, people: People, skeleton: Skeleton) -> np.ndarray:
    """Compute strict PCP, (N, limbs), over the arm and leg segments, or over all limbs if there are none."""
    joint_indices = {normalize_joint_name(joint): index for index, joint in enumerate(skeleton.joints)}
    named = [(f"{side}_{start}", f"{side}_{end}") for side in ("left", "right") for start, end in _PCP_LIMBS]
    limbs = [
        (joint_indices[start], joint_indices[end])
        for start, end in named
        if start in joint_indices and end in joint_indices
    ] or skeleton.limbs
    starts, ends = np.array(limbs, int).reshape(-1, 2).T
    lengths = _compute_distance(people.keypoints[:, starts], people.keypoints[:, ends])
    max_errors = np.maximum(errors[:, starts], errors[:, ends])
    return is_within_threshold(max_errors.reshape(-1, 1), lengths.ravel(), PCP_THRESHOLD).reshape(max_errors.shape)


def compute_oks_matrix(people: People, keypoints: np.ndarray, skeleton: Skeleton) -> np.ndarray:
    """Compute the (M, N) OKS of (M, K, 2) `keypoints` with N people; 0 for a person with no labeled joint."""
    errors = compute_joint_errors(people, keypoints[:, None])
    return np.nan_to_num(compute_nanmean(compute_similarity(errors, people.areas, skeleton), 2))


def match_predictions(dataset: Dataset, predictions: Predictions) -> np.ndarray:
    """Match predictions to labeled people greedily by OKS.

    Args:
        dataset: The labels.
        predictions: Poses with the same joints.

    Returns:
        (N,) row in `predictions` for each labeled person, or -1.
    """
    if predictions.is_aligned:
        return np.arange(len(dataset.people))
    rows = np.full(len(dataset.people), -1)
    order = predictions.image_indices.argsort(kind="stable")
    image_indices, starts = np.unique(predictions.image_indices[order], return_index=True)
    for image_index, candidates in zip(image_indices.tolist(), np.split(order, starts[1:]), strict=False):
        people, first = dataset.people.of(image_index), dataset.people.get_row_slice(image_index).start
        scores = compute_oks_matrix(people, predictions.keypoints[candidates], dataset.skeleton)
        while scores.size and scores.max() >= MIN_MATCH_OKS:
            candidate, person = np.unravel_index(scores.argmax(), scores.shape)
            rows[first + person] = candidates[candidate]
            scores[candidate] = scores[:, person] = 0
    return rows


def get_matched_keypoints(dataset: Dataset, predictions: Predictions) -> np.ndarray:
    """Return the (N, K, 2) prediction matched to each labeled person; NaN where there is none."""
    missed = np.full((1, len(dataset.skeleton), 2), np.nan)
    return np.concatenate([predictions.keypoints, missed])[match_predictions(dataset, predictions)]
