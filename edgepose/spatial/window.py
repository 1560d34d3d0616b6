"""The lifter's input encoding, shared by training and inference.

Keypoints are reprojected into a virtual camera that faces the person and are normalized by their spread, so the input
is nearly independent of the lens and of the position in the image.
"""

from typing import NamedTuple

import numpy as np

from edgepose.keypoints.depth import MIN_BODY_JOINTS
from edgepose.keypoints.skeleton import COCO
from edgepose.spatial.body import BODY, TORSO

# The age of each frame in the window.
LAGS_S = (0.0, 1 / 15, 1 / 6, 0.4, 0.8)
MIN_TORSO_JOINTS = 2
MIN_SPREAD = 1e-3
# The feature groups, in order, and their lengths.
FEATURE_SIZES = {
    "points": 2 * len(COCO),
    "motion": 2 * len(COCO) * (len(LAGS_S) - 1),
    "missing": len(COCO),
    "uncertainty": len(COCO),
    "direction": 2,
    "spread": 1,
    "history": 1,
}
FEATURE_COUNT = sum(FEATURE_SIZES.values())
# The gains bring each part to about unit range.
SPREAD_GAIN = 4.0
_MOTION_GAIN = np.array([3.5, 2.5, 2.0, 1.5], np.float32)[:, None, None]

_FLIP_Z = np.array([[1], [1], [-1]], np.float32)
_EYE = np.eye(3, dtype=np.float32)
_DEFAULT_DIRECTION = 1e-6 * _EYE[2]  # used when no joint is visible
_ONES = np.ones((len(COCO), 1), np.float32)
_JOINTS = np.arange(len(COCO))
_BODY_AND_TORSO_MASKS = np.stack([np.isin(_JOINTS, _JOINTS[BODY]), np.isin(_JOINTS, TORSO)], 1).astype(np.float32)
_BODY_XY_MASK = np.tile(_BODY_AND_TORSO_MASKS[:, :1], (2, 1))


class EncodedWindow(NamedTuple):
    features: np.ndarray  # (N, FEATURES) float32
    rotations: np.ndarray  # (N, 3, 3) from the camera's axes to the virtual camera's
    usable: np.ndarray  # (N,) whether enough of the body is visible


def compute_look_rotations(directions: np.ndarray) -> np.ndarray:
    """Compute the (N, 3, 3) minimal rotations that map (N, 3) unit vectors to +z."""
    halfway = directions + _EYE[2]
    return (_EYE - halfway[:, :, None] * (halfway / halfway[:, 2:])[:, None]) * _FLIP_Z


def encode_window(rays: np.ndarray, scores: np.ndarray, history_s: np.ndarray) -> EncodedWindow:
    """Encode each person's recent keypoints as a feature vector.

    Args:
        rays: (N, lags, 3, 17) float32: (x, y, 1) for a visible joint, else zeros.
        scores: (N, 17) scores of the newest frame.
        history_s: (N,) age of the oldest frame.

    Returns:
        The features, the virtual cameras' rotations, and which people have enough visible joints.
    """
    # This runs for every frame, where each numpy call costs more than its arithmetic, so sums are matrix products.
    sums = rays[:, 0] @ _BODY_AND_TORSO_MASKS
    count, torso_count = sums[:, 2, :1], sums[:, 2, 1:]
    direction = sums[..., 0] + _DEFAULT_DIRECTION
    direction /= np.sqrt((direction * direction) @ _ONES[:3])
    rotations = compute_look_rotations(direction)

    rotated = rotations[:, None] @ rays
    points = rotated[:, :, :2] / np.maximum(rotated[:, :, 2:], 0.1)
    person_count, newest = len(rays), points[:, 0].reshape(len(rays), -1)
    spread = np.sqrt((newest * newest) @ _BODY_XY_MASK / (count + 1e-6))
    usable = (count >= MIN_BODY_JOINTS) & (torso_count >= MIN_TORSO_JOINTS) & (spread > MIN_SPREAD)
    spread[~usable] = 1
    points /= spread[:, :, None, None]

    # The motion that all joints share is dropped, because a moving camera causes it too.
    visible_in_both = rays[:, 1:, 2:] * rays[:, :1, 2:]
    motion = (points[:, 1:] - points[:, :1]) * visible_in_both
    motion -= visible_in_both * (motion @ _ONES / (visible_in_both @ _ONES + 1e-6))

    visible = rays[:, 0, 2]
    parts = (
        points[:, 0].reshape(person_count, -1),
        np.tanh(motion * _MOTION_GAIN).reshape(person_count, -1),
        1 - visible,
        (2 - 2 * scores) * visible,
        2 * direction[:, :2],
        SPREAD_GAIN * spread,
        np.minimum(history_s, 1.0)[:, None],
    )
    return EncodedWindow(np.concatenate(parts, 1, dtype=np.float32), rotations, usable[:, 0])
