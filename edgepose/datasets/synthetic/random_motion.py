"""Random, anatomically plausible motion: keyframes from `postures`, a spline in joint angles, forward kinematics.

Motion capture sets have few subjects and activities. This adds dance, sport, sitting and floor exercises. +y is up,
the body faces +z at heading 0, and its left is +x.
"""

import numpy as np

from edgepose.datasets.mocap import RATE_HZ
from edgepose.datasets.synthetic.exercises import LENGTHS_M
from edgepose.datasets.synthetic.postures import ACTIVITIES, Activity, Stance
from edgepose.keypoints.skeleton import COCO
from edgepose.spatial.body import SEGMENTS, TO_JOINTS

CLIP_FRAMES = 60
_KEYFRAME_INTERVAL_S = (0.4, 1.6)
_KEYFRAME_COUNT = int(CLIP_FRAMES / RATE_HZ / _KEYFRAME_INTERVAL_S[0]) + 5
_SYMMETRIC_ARMS_PROBABILITY = 0.45
_HOLD_PROBABILITY = 0.3  # that a keyframe repeats the previous one's table row

# A keyframe's channels: each group's standard deviations around its table row, in degrees.
_DEVIATIONS = {
    "legs": (9, 5, 11, 10) * 2,
    "arms": (17, 15, 22, 15) * 2,
    "pelvis": (4, 4),  # pitch, roll
    "chest": (10, 11, 16),  # flexion, side bend, twist
    "head": (13, 7, 20),
    "grip": (40, 38, 25),  # azimuth and elevation of a two-handed hold, and its reach in percent
    "support": (0, 0),  # fraction of the weight on the left foot; whether both feet are on the floor
}
_OFFSETS = np.cumsum([len(group) for group in _DEVIATIONS.values()])[:-1]
_MIRROR_X = np.array([-1, 1, 1], np.float32)
# The fraction of body mass assigned to each joint, by side.
_MASSES = {"ear": 0.04, "shoulder": 0.115, "elbow": 0.025, "wrist": 0.015, "hip": 0.19, "knee": 0.075, "ankle": 0.04}
_JOINT_MASSES = np.array([_MASSES.get(name.rpartition("_")[2], 0) for name in COCO.joints], np.float32)
_ANKLES = [COCO.index("left_ankle"), COCO.index("right_ankle")]


def make_rotations(axis: int, angles: np.ndarray) -> np.ndarray:
    """Return (N, 3, 3) rotations by (N,) `angles` in radians about coordinate `axis`."""
    first, second = (axis + 1) % 3, (axis + 2) % 3
    rotations = np.zeros((len(angles), 3, 3), np.float32)
    rotations[:, axis, axis] = 1
    rotations[:, first, first] = rotations[:, second, second] = np.cos(angles)
    rotations[:, second, first], rotations[:, first, second] = np.sin(angles), -np.sin(angles)
    return rotations


def _normalize(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)


def _reject(vectors: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """Remove the component along the unit vectors `axis`."""
    return vectors - (vectors * axis).sum(-1, keepdims=True) * axis


def _rotate(rotations: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (rotations @ vectors[..., None])[..., 0]


def _tabulate_stance(stance: Stance, is_mirrored: bool) -> list[float]:
    legs = (stance.left, stance.right or stance.left)[:: -1 if is_mirrored else 1]
    support = (float(not is_mirrored), 0.0) if stance.on_left_foot else (0.5, 1.0)
    roll = -stance.roll if is_mirrored else stance.roll
    return [*legs[0], *legs[1], *[0] * 8, stance.pitch, roll, stance.spine, *[0] * 6, -15, 70, *support]


def _sample_keyframes(activity: Activity, clip_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return (clips, keyframes, channels)."""
    shape = clip_count, _KEYFRAME_COUNT

    def choose(count: int, probabilities: np.ndarray | None = None) -> np.ndarray:
        indices = rng.choice(count, shape, p=probabilities)
        return np.where(rng.random(shape) < _HOLD_PROBABILITY, np.roll(indices, 1, 1), indices)

    weights = np.array([stance.weight for stance in activity.stances], float)
    stances = choose(len(weights), weights / weights.sum())
    # A body on its side stays on that side; one on its feet may change legs.
    sides = choose(2) if activity.balanced else np.zeros(shape, int)
    table = np.array([[_tabulate_stance(stance, side) for stance in activity.stances] for side in (False, True)])
    keyframes = table[sides, stances]
    left, right = choose(len(activity.arms)), choose(len(activity.arms))
    right = np.where(rng.random((clip_count, 1)) < _SYMMETRIC_ARMS_PROBABILITY, left, right)
    arms = np.array(activity.arms, float)[np.stack([left, right], 2)].reshape(*shape, 8)
    fixed_arms = np.tile([stance.arms or (np.nan,) * 4 for stance in activity.stances], 2)[stances]
    keyframes[..., _OFFSETS[0] : _OFFSETS[1]] = np.where(np.isnan(fixed_arms), arms, fixed_arms)
    deviations = np.concatenate(list(_DEVIATIONS.values())) * (1.0 if activity.balanced else 0.65)
    return keyframes + deviations * rng.standard_normal(keyframes.shape)


def _interpolate(keyframes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sample a Catmull-Rom spline at a random speed. Return (clips * CLIP_FRAMES, channels)."""
    low, high = np.log(_KEYFRAME_INTERVAL_S)
    interval_s = np.exp(rng.uniform(low, high, (len(keyframes), 1)))
    position = rng.random(interval_s.shape) + np.arange(CLIP_FRAMES) / RATE_HZ / interval_s
    index, t = position.astype(int), (position % 1)[..., None]
    a, b, c, d = (keyframes[np.arange(len(keyframes))[:, None], index + offset] for offset in range(4))
    values = b + 0.5 * t * (c - a + t * (2 * a - 5 * b + 4 * c - d + t * (3 * (b - c) + d - a)))
    return values.reshape(-1, keyframes.shape[2]).astype(np.float32)


def _pose_limb(rotation: np.ndarray, bend: np.ndarray, bend_sign: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the directions of a limb's two bones. The joint between them is a hinge that cannot hyperextend."""
    bend = np.abs(bend).clip(0, np.radians(155))[:, None]
    return -rotation[..., 1], bend_sign * np.sin(bend) * rotation[..., 2] - np.cos(bend) * rotation[..., 1]


def _pose_gripping_arm(azimuth: np.ndarray, elevation: np.ndarray, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two-bone inverse kinematics from the left shoulder to a point in front of the chest, elbow down and out."""
    upper_m, lower_m, width_m = (LENGTHS_M[SEGMENTS.index(n)] for n in ("left_upper_arm", "left_forearm", "shoulders"))
    direction = (make_rotations(1, azimuth.clip(-1.3, 1.3)) @ make_rotations(0, -elevation.clip(-1.1, 1.5)))[..., 2]
    target = direction * (0.54 * np.degrees(reach).clip(45, 100)[:, None] / 100) - (width_m / 2 - 0.04, 0, 0)
    distance_m = np.linalg.norm(target, axis=1, keepdims=True).clip(0.15, 0.99 * (upper_m + lower_m))
    axis = _normalize(target)
    cosine = (upper_m**2 + distance_m**2 - lower_m**2) / (2 * upper_m * distance_m)
    upper = cosine * axis + np.sqrt(1 - cosine**2) * _normalize(_reject(np.array([0.6, -1, 0]), axis))
    return upper, _normalize(distance_m * axis - upper_m * upper)


def _compute_joints(angles: np.ndarray, two_handed: bool) -> np.ndarray:
    """Forward kinematics from (N, channels) radians to (N, 17, 3) meters relative to the mid-hip."""
    legs, arms, (pitch, roll), trunk, neck, grip, _ = np.split(angles.T, _OFFSETS)
    pelvis = make_rotations(0, pitch) @ make_rotations(2, roll)
    waist = pelvis @ make_rotations(0, 0.55 * trunk[0]) @ make_rotations(2, 0.55 * trunk[1])
    chest = pelvis @ make_rotations(0, trunk[0]) @ make_rotations(2, trunk[1]) @ make_rotations(1, trunk[2])
    head = chest @ make_rotations(1, neck[2]) @ make_rotations(0, neck[0]) @ make_rotations(2, neck[1])
    directions = {
        "root": np.zeros((len(angles), 3)),
        "spine": waist[..., 1],
        "neck": (chest + head) @ np.array([0, 1, 0.1]),
        "nose": head @ np.array([0, -0.22, 1]),
        "brow": head @ np.array([0, 0.18, 1]),
        "eyes": head[..., 0],
        "ears": head[..., 0],
        "shoulders": chest[..., 0],
        "hips": pelvis[..., 0],
    }
    for side, offset, mirror in (("left", 0, np.ones(3, np.float32)), ("right", 4, _MIRROR_X)):
        flexion, abduction, turnout, knee = legs[offset : offset + 4]
        plane, elevation, rotation, elbow = arms[offset : offset + 4]
        hip = make_rotations(0, -flexion) @ make_rotations(2, abduction) @ make_rotations(1, turnout)
        shoulder = make_rotations(1, -plane) @ make_rotations(2, elevation) @ make_rotations(1, plane + rotation)
        arm = _pose_gripping_arm(mirror[0] * grip[0], *grip[1:]) if two_handed else _pose_limb(shoulder, elbow, 1)
        bones = zip(("thigh", "shin", "upper_arm", "forearm"), (*_pose_limb(hip, knee, -1), *arm), strict=True)
        for (name, direction), parent in zip(bones, (pelvis, pelvis, chest, chest), strict=True):
            directions[f"{side}_{name}"] = _rotate(parent, direction * mirror)
    segments = np.stack([_normalize(directions[name]) for name in SEGMENTS], 2) * LENGTHS_M
    return (segments @ TO_JOINTS).swapaxes(1, 2)


def _balance(joints: np.ndarray, left_fraction: np.ndarray, both_feet: np.ndarray, sway: np.ndarray) -> np.ndarray:
    """Rotate each pose until its center of mass is over its support, with both feet level if both carry weight."""
    left, right = joints[:, _ANKLES].swapaxes(0, 1)
    up = _JOINT_MASSES @ joints - (right + left_fraction * (left - right))
    stride = left - right
    # Feet that are close together do not define a floor line.
    leveling = both_feet * (np.linalg.norm(stride, axis=1, keepdims=True) / 0.3).clip(0, 1) ** 2
    up = _normalize(up + leveling * (_reject(up, _normalize(stride)) - up) + sway)
    lateral = _normalize(_reject(np.array([1.0, 0, 0]), up))
    return joints @ np.stack([lateral, up, np.cross(lateral, up)], 2)


def synthesize_activity(activity: Activity, clip_count: int, rng: np.random.Generator) -> np.ndarray:
    """Generate clips of one activity.

    Args:
        activity: A value of `ACTIVITIES`.
        clip_count: Number of clips.
        rng: The random generator.

    Returns:
        (clip_count, CLIP_FRAMES, 17, 3) float32 meters at `RATE_HZ`.
    """
    keyframes = _sample_keyframes(activity, clip_count, rng)
    shape = (*keyframes.shape[:2], 1)
    turns_deg = activity.turn_deg * (rng.standard_normal(shape) + rng.standard_normal((clip_count, 1, 1))) / 2**0.5
    # Moving bodies lean out of static balance.
    sway = rng.normal(0, 0.045, (*keyframes.shape[:2], 3)) + np.array([0, 0, 0.03])
    path_m = (activity.balanced * rng.normal(0, 0.25, sway.shape) * (1, 0.2, 1)).cumsum(1)
    frames = _interpolate(np.concatenate([keyframes, turns_deg.cumsum(1), sway, path_m], 2), rng)
    channels, heading_deg, sway, path_m = np.split(frames, keyframes.shape[2] + np.array([0, 1, 4]), 1)
    joints = _compute_joints(np.radians(channels), activity.two_handed)
    if activity.balanced:
        joints = _balance(joints, channels[:, -2:-1].clip(0, 1), channels[:, -1:].clip(0, 1), sway)
    joints = joints @ make_rotations(1, -np.radians(heading_deg[:, 0])) + path_m[:, None]
    joints[..., 1] -= joints[..., 1].min(1, keepdims=True)
    return joints.reshape(clip_count, CLIP_FRAMES, len(COCO), 3).astype(np.float32)


def synthesize_random_clips(frame_count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Return about `frame_count` frames as (CLIP_FRAMES, 17, 3) clips of every activity, by weight."""
    clips_per_weight = frame_count / CLIP_FRAMES / sum(activity.weight for activity in ACTIVITIES.values())
    return [
        clip
        for activity in ACTIVITIES.values()
        for clip in synthesize_activity(activity, max(1, round(clips_per_weight * activity.weight)), rng)
    ]
