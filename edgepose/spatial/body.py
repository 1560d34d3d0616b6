"""A linear map between COCO's 17 joints and 17 body segments, which separates bone lengths from posture.

Arrays are (..., 3, 17), so one matrix product converts in either direction.
"""

import numpy as np

from edgepose.keypoints.skeleton import COCO

# Standing height over the sum of shin, thigh, spine and neck.
_HEIGHT_RATIO = 1.137

# The twelve joints from the shoulders down. The five before them are the face.
BODY = slice(5, 17)
TORSO = [5, 6, 11, 12]


def _select_joint(name: str) -> np.ndarray:
    return np.eye(len(COCO))[COCO.index(name)]


def _select_midpoint(part: str) -> np.ndarray:
    return (_select_joint(f"left_{part}") + _select_joint(f"right_{part}")) / 2


_LIMBS = {
    "upper_arm": ("shoulder", "elbow"),
    "forearm": ("elbow", "wrist"),
    "thigh": ("hip", "knee"),
    "shin": ("knee", "ankle"),
}
_SEGMENTS = {
    "root": _select_midpoint("hip"),
    "spine": _select_midpoint("shoulder") - _select_midpoint("hip"),
    "neck": _select_midpoint("ear") - _select_midpoint("shoulder"),
    "nose": _select_joint("nose") - _select_midpoint("ear"),
    "brow": _select_midpoint("eye") - _select_midpoint("ear"),
    **{
        f"{part}s": _select_joint(f"left_{part}") - _select_joint(f"right_{part}")
        for part in ("eye", "ear", "shoulder", "hip")
    },
    **{
        f"{side}_{limb}": _select_joint(f"{side}_{end}") - _select_joint(f"{side}_{start}")
        for limb, (start, end) in _LIMBS.items()
        for side in ("left", "right")
    },
}
SEGMENTS = tuple(_SEGMENTS)
TO_SEGMENTS = np.array(list(_SEGMENTS.values()), np.float32).T
TO_JOINTS = np.linalg.inv(TO_SEGMENTS)


def make_segment_table(default: float = 0.0, **values: float) -> np.ndarray:
    """Build a per-segment array.

    Args:
        default: Value of the segments that `values` omits.
        **values: Values by segment name. A limb is named without its side and sets both sides.

    Returns:
        (17,) float32 in the order of `SEGMENTS`.
    """
    names = [name.removeprefix("left_").removeprefix("right_") for name in SEGMENTS]
    return np.array([values.get(name, default) for name in names], np.float32)


_HEIGHT_WEIGHTS = _HEIGHT_RATIO * make_segment_table(spine=1, neck=1, thigh=0.5, shin=0.5)


def compute_standing_height(lengths: np.ndarray) -> np.ndarray:
    """Estimate standing height from (..., 17) segment lengths, in the same unit."""
    return lengths @ _HEIGHT_WEIGHTS
