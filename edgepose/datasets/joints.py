"""Builds skeletons from the joint names in label files, and matches the joints of two skeletons."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edgepose.keypoints.skeleton import COCO, DEFAULT_SIGMA, Skeleton, normalize_joint_name

MAX_JOINTS = 256
# MPII and PoseTrack take this fraction of the head box's diagonal as the head size.
HEAD_SIZE_FRACTION = 0.6
_HEAD_TO_FOOT = (slice(0, 5), slice(5, 7), slice(11, 13), slice(13, 17))  # COCO's face, shoulders, hips and legs
_MAX_FACE_FRACTION = 0.15  # the face's radius over the distance from the head to the farthest group
_NUMBERED = re.compile(r"((left|right)_)?((joint|point|new_point)_?)?\d+")
# CrowdPose gives its head and neck the shoulders' tolerance.
_SIGMAS = {**dict(zip(COCO.joints, COCO.sigmas, strict=True)), "head": 0.079, "head_top": 0.079, "neck": 0.079}
_LIMBS = (
    *((COCO.joints[start], COCO.joints[end]) for start, end in COCO.limbs),
    ("head", "neck"), ("head_top", "neck"), ("neck", "thorax"), ("thorax", "pelvis"),
)  # fmt: skip

CROWDPOSE_JOINTS = (*COCO.joints[5:], "head", "neck")
_LEGS = ("right_ankle", "right_knee", "right_hip", "left_hip", "left_knee", "left_ankle")
_ARMS = ("right_wrist", "right_elbow", "right_shoulder", "left_shoulder", "left_elbow", "left_wrist")
MPII_JOINTS = (*_LEGS, "pelvis", "thorax", "neck", "head_top", *_ARMS)
LSP_JOINTS = (*_LEGS, *_ARMS, "neck", "head_top")


def validate_flips(flips: Any, joint_count: int) -> None:
    """Raise `ValueError` unless `flips` is empty or pairs up `joint_count` joints."""
    if not flips:
        return
    if not isinstance(flips, list | tuple) or len(flips) != joint_count or not all(isinstance(i, int) for i in flips):
        raise ValueError(f"flip_idx must have one integer for each of the {joint_count} joints")
    if any(other not in range(joint_count) or flips[other] != joint for joint, other in enumerate(flips)):
        raise ValueError("flip_idx must pair the joints, counting from 0")


def build_skeleton(
    joints: Sequence[str],
    limbs: Sequence[tuple[int, int]] = (),
    sigmas: Sequence[float] = (),
    flips: Sequence[int] = (),
) -> Skeleton:
    """Build a skeleton from a label file's description. Standard joint names supply whatever it omits.

    Args:
        joints: The names.
        limbs: Pairs of joint indices.
        sigmas: The OKS constant of each joint.
        flips: Each joint's index after a horizontal flip. The identity, which Roboflow writes by default, is ignored.

    Returns:
        The skeleton.

    Raises:
        ValueError: A value is invalid, or there are more than `MAX_JOINTS` joints.
    """
    if len(joints) > MAX_JOINTS:
        raise ValueError(f"it has {len(joints)} joints, and the limit is {MAX_JOINTS}")
    if not all(0 < sigma < 10 for sigma in sigmas):
        raise ValueError("sigmas must be positive numbers, such as 0.07")
    validate_flips(flips, len(joints))
    names = [normalize_joint_name(joint) for joint in joints]
    if tuple(names) == COCO.joints:
        return Skeleton(COCO.joints, COCO.limbs, tuple(sigmas) or COCO.sigmas)
    if not limbs:
        limbs = [(names.index(start), names.index(end)) for start, end in _LIMBS if start in names and end in names]
    if len(joints) == len(COCO) and _are_numbered(joints):
        sigmas = sigmas or COCO.sigmas  # as in pycocotools and Ultralytics
    sigmas = sigmas or [_SIGMAS.get(name, DEFAULT_SIGMA) for name in names]
    skeleton = Skeleton(tuple(joints), tuple(limbs), tuple(sigmas))
    if tuple(flips) in ((), tuple(range(len(joints))), skeleton.flip_indices):
        return skeleton
    return replace(skeleton, flips=tuple(flips))


def is_numbered_coco(skeleton: Skeleton, keypoints: np.ndarray, visibility: np.ndarray) -> bool:
    """Return whether 17 numbered joints without mirror pairs are COCO's, judging by the labels' geometry.

    Args:
        skeleton: The labels' skeleton.
        keypoints: (N, K, 2) pixels.
        visibility: (N, K); 0 for an unlabeled joint.

    Returns:
        True if the median distance from the head grows from the face to the shoulders to the hips to the legs.
    """
    if len(skeleton) != len(COCO) or not has_numbered_joints(skeleton) or skeleton.flip_indices != tuple(range(17)):
        return False
    face_counts = (visibility[:, :5] > 0).sum(1)
    heads = keypoints[:, :5].sum(1) / np.maximum(face_counts, 1)[:, None]
    distances = np.linalg.norm(keypoints - heads[:, None], axis=2)
    is_known = (visibility > 0) & (face_counts > 0)[:, None]
    distances /= np.maximum((distances * is_known).max(1, keepdims=True, initial=0), 1e-6)
    groups = [distances[:, joints][is_known[:, joints]] for joints in _HEAD_TO_FOOT]
    medians = [np.median(group) for group in groups if group.size]
    return len(medians) >= 2 and bool((np.diff(medians) > 0).all()) and medians[0] < _MAX_FACE_FRACTION * medians[-1]


def has_numbered_joints(skeleton: Skeleton) -> bool:
    """Return whether the joint names are only numbers, as YOLO, CVAT and Roboflow leave them."""
    return _are_numbered(skeleton.joints)


def _are_numbered(joints: Sequence[str]) -> bool:
    return all(_NUMBERED.fullmatch(normalize_joint_name(name)) for name in joints)


def match_joints(labels: Skeleton, model: Skeleton) -> tuple[list[int], list[int]]:
    """Return the indices in each skeleton of their shared joints: by name, or in order if one has numbered joints."""
    if len(labels) == len(model) and (has_numbered_joints(labels) or has_numbered_joints(model)):
        return list(range(len(labels))), list(range(len(model)))
    model_indices = {normalize_joint_name(joint): index for index, joint in enumerate(model.joints)}
    pairs = [
        (index, model_indices[name])
        for index, name in enumerate(map(normalize_joint_name, labels.joints))
        if name in model_indices
    ]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
