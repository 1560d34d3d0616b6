"""COCO-WholeBody (133 joints) and Halpe (26 or 136). Their files do not name the feet, face and hand joints."""

from itertools import pairwise

from edgepose.datasets.dataset import Dataset
from edgepose.datasets.formats.coco.reader import Entry, get_entries, read_coco
from edgepose.datasets.formats.source import LabelSource
from edgepose.keypoints.skeleton import COCO

_SIDES = ("left", "right")
_FOOT_PARTS = ("big_toe", "small_toe", "heel")
_FINGERS = ("thumb", "index", "middle", "ring", "pinky")
_HAND_PARTS = ("hand_root", *(f"{finger}_{number}" for finger in _FINGERS for number in range(1, 5)))
_HANDS = tuple(f"{side}_{part}" for side in _SIDES for part in _HAND_PARTS)
# The 68 iBUG landmarks, as runs of (first, last) that a horizontal flip reverses.
_MIRRORED_FACE_RUNS = ((0, 16), (17, 26), (31, 35), (48, 54), (55, 59), (60, 64), (65, 67))
_FACE_FLIPS = {index: first + last - index for first, last in _MIRRORED_FACE_RUNS for index in range(first, last + 1)}
_EYE_PAIRS = ((36, 45), (37, 44), (38, 43), (39, 42), (40, 47), (41, 46))
_FACE_FLIPS |= dict(_EYE_PAIRS) | {second: first for first, second in _EYE_PAIRS}
_FACE = tuple(f"face_{index}" for index in range(68))

WHOLEBODY_JOINTS = (*COCO.joints, *(f"{side}_{part}" for side in _SIDES for part in _FOOT_PARTS), *_FACE, *_HANDS)
HALPE_JOINTS = (
    *COCO.joints, "head", "neck", "pelvis", *(f"{side}_{part}" for part in _FOOT_PARTS for side in _SIDES),
    *_FACE, *_HANDS,
)  # fmt: skip
_WHOLEBODY_PARTS = {"foot": 6, "face": 68, "lefthand": 21, "righthand": 21}

# The OKS constants of each dataset's own evaluation, in thousandths, after COCO's 17.
_WHOLEBODY_SIGMAS = (
    68, 66, 66, 92, 94, 94,
    42, 43, 44, 43, 40, 35, 31, 25, 20, 23, 29, 32, 37, 38, 43, 41, 45, 13, 12, 11, 11, 12, 12, 11, 11, 13, 15,
    9, 7, 7, 7, 12, 9, 8, 16, 10, 17, 11, 9, 11, 9, 7, 13, 8, 11, 12, 10, 34, 8, 8, 9, 8, 8, 7, 10, 8, 9, 9, 9,
    7, 7, 8, 11, 8, 8, 8, 10, 8,
    *(29, 22, 35, 37, 47, 26, 25, 24, 35, 18, 24, 22, 26, 17, 21, 21, 32, 20, 19, 22, 31) * 2,
)  # fmt: skip
_HALPE_SIGMAS = (80,) * 3 + (89,) * 6 + (15,) * 110


def _list_limbs() -> list[tuple[str, str]]:
    limbs = [(COCO.joints[start], COCO.joints[end]) for start, end in COCO.limbs]
    limbs += [("head", "neck"), ("neck", "pelvis")]
    for side in _SIDES:
        limbs += [(f"{side}_ankle", f"{side}_{part}") for part in _FOOT_PARTS]
        for finger in _FINGERS:
            chain = [f"{side}_hand_root", *(f"{side}_{finger}_{number}" for number in range(1, 5))]
            limbs += pairwise(chain)
    return limbs


def _get_counterpart(joint: str) -> str:
    side, _, part = joint.partition("_")
    if side == "face":
        return f"face_{_FACE_FLIPS.get(int(part), part)}"
    return f"{_SIDES[side == 'left']}_{part}" if side in _SIDES else joint


def _describe_skeleton(joints: tuple[str, ...], sigmas: tuple[int, ...]) -> Entry:
    """Return the skeleton's keys of a COCO category."""
    return {
        "keypoints": list(joints),
        "skeleton": [[joints.index(a), joints.index(b)] for a, b in _list_limbs() if a in joints and b in joints],
        "sigmas": [*COCO.sigmas, *(sigma / 1000 for sigma in sigmas)][: len(joints)],
        "flip_idx": [joints.index(_get_counterpart(joint)) for joint in joints],
    }


def _read_with_skeleton(source: LabelSource, joints: tuple[str, ...], sigmas: tuple[int, ...]) -> Dataset:
    for category in get_entries(source.record, "categories", source.path):
        category.update(_describe_skeleton(joints, sigmas))
    return read_coco(source)


def _binarize_flags(keypoints: list[object]) -> list[object]:
    """Face and hand flags are confidences, and any positive one counts as labeled."""
    keypoints[2::3] = [2 * (flag > 0) if isinstance(flag, int | float) else flag for flag in keypoints[2::3]]
    return keypoints


def read_coco_wholebody(source: LabelSource) -> Dataset:
    """Read COCO-WholeBody, which stores each part's keypoints under its own key. Raise `LabelError` if invalid."""
    for entry in get_entries(source.record, "annotations", source.path):
        keypoints = entry.get("keypoints")
        if not isinstance(keypoints, list) or len(keypoints) != 3 * len(COCO):
            continue
        for part, joint_count in _WHOLEBODY_PARTS.items():
            values = entry.pop(f"{part}_kpts", None)
            if not isinstance(values, list) or not values or not entry.get(f"{part}_valid", True):
                values = [0] * 3 * joint_count
            keypoints += values if part == "foot" else _binarize_flags(values)
    return _read_with_skeleton(source, WHOLEBODY_JOINTS, _WHOLEBODY_SIGMAS)


def read_halpe(source: LabelSource) -> Dataset:
    """Read Halpe, whose category lists no joints. Raise `LabelError` if it is invalid."""
    face_start = 3 * HALPE_JOINTS.index(_FACE[0])
    for entry in get_entries(source.record, "annotations", source.path):
        if isinstance(keypoints := entry.get("keypoints"), list):
            keypoints[face_start:] = _binarize_flags(keypoints[face_start:])
    return _read_with_skeleton(source, HALPE_JOINTS[: source.keypoint_count], _HALPE_SIGMAS)
