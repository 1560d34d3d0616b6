"""The lifter's training batches: random bodies, cameras and 2D keypoint errors applied to 3D motion."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgepose.datasets.mocap import RATE_HZ
from edgepose.datasets.synthetic.exercises import MOVEMENTS, synthesize_exercise
from edgepose.datasets.synthetic.random_motion import make_rotations, synthesize_random_clips
from edgepose.keypoints.depth import DEFAULT_HEIGHT_M, compute_mid_hip
from edgepose.keypoints.poses import MIN_VISIBLE_SCORE
from edgepose.keypoints.skeleton import COCO
from edgepose.spatial.body import (
    BODY,
    SEGMENTS,
    TO_JOINTS,
    TO_SEGMENTS,
    compute_standing_height,
    make_segment_table,
)
from edgepose.spatial.window import LAGS_S, compute_look_rotations, encode_window

Random = np.random.Generator

_GROUP_FRACTIONS = np.array([0.75, 0.06, 0.19])  # of the examples: motion capture, exercise table, random motion
_EXERCISE_FRAME_RATIO, _RANDOM_FRAME_RATIO = 0.2, 4  # synthetic frames for each captured frame
_MAX_RANDOM_FRAMES = 300_000
_EXERCISE_FRAMES = 60
_STANDING_HIP_HEIGHT_M = 0.85  # above the ankles
_DETECTED_FRACTION = 0.5  # the rest have exact joints with plain noise, as a better 2D model would give
_FRAME_RATES_HZ = np.array([5, 8, 10, 12, 15, 20, 24, 25, 30, 30, 30, 30, 60, 60])
_ROOT = SEGMENTS.index("root")
_ARMS = slice(SEGMENTS.index("left_upper_arm"), SEGMENTS.index("left_thigh"))
_LEFT_SEGMENT_INDICES = [SEGMENTS.index(name.replace("right_", "left_")) for name in SEGMENTS]

# Deviations of log length.
_LENGTH_DEVIATIONS = make_segment_table(
    0.03, neck=0.06, nose=0.08, brow=0.08, eyes=0.07, ears=0.06, shoulders=0.04, upper_arm=0.04, forearm=0.07
)
_HEAD = ("nose", "brow", "eyes", "ears")
_ARM_PAIRS = [(f"{side}_upper_arm", f"{side}_forearm") for side in ("left", "right")]
_LEG_PAIRS = [(f"{side}_thigh", f"{side}_shin") for side in ("left", "right")]
# Segments that rotate together, and the standard deviation in radians.
_ROTATION_GROUPS: dict[tuple[str, ...], float] = {
    ("spine", "neck", "shoulders", *_HEAD, *_ARM_PAIRS[0], *_ARM_PAIRS[1]): 0.09,
    ("neck", *_HEAD): 0.1,
    _HEAD: 0.14,
    ("shoulders",): 0.05,
    ("hips",): 0.06,
    **dict.fromkeys(_ARM_PAIRS, 0.26),
    **dict.fromkeys(_LEG_PAIRS, 0.15),
    **{pair[1:]: 0.17 for pair in _ARM_PAIRS},
    **{pair[1:]: 0.08 for pair in _LEG_PAIRS},
}
_ROTATION_DEVIATIONS = np.array(
    [spread * np.isin(SEGMENTS, group) for group, spread in _ROTATION_GROUPS.items()], np.float32
)
# COCO's landmarks against motion capture's joint centres, as log length: wider hips, shorter shins, a longer face.
_COCO_OFFSET = make_segment_table(
    hips=0.13, shoulders=-0.03, thigh=0.03, shin=-0.04, upper_arm=-0.03, nose=0.1, brow=0.1
)
_COCO_DEVIATIONS = make_segment_table(0.02, hips=0.07, shoulders=0.04, neck=0.08, nose=0.1, brow=0.1, ears=0.05)


class LifterBatch(NamedTuple):
    features: np.ndarray  # (N, FEATURES)
    joints: np.ndarray  # (N, 17, 3) meters in the virtual camera's coordinates
    visible: np.ndarray  # (N, 17) bool; all False if too few joints are visible


def _sample_normal(rng: Random, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def _normalize_columns(vectors: np.ndarray) -> np.ndarray:
    """(..., 3, K) columns, scaled to length 1."""
    return vectors / (np.sqrt(np.einsum("...ck,...ck->...k", vectors, vectors))[..., None, :] + 1e-9)


def _synthesize_exercise_clips(frames: int, rng: Random) -> list[np.ndarray]:
    names = [*MOVEMENTS, "balance", "balance", "other", "other", "push_up", "sit_up", "squat"]
    clips = []
    for index in range(max(len(names), frames // _EXERCISE_FRAMES)):
        cycles = rng.random() + np.arange(_EXERCISE_FRAMES) / RATE_HZ / rng.uniform(0.9, 4)
        phase = (0.5 - rng.uniform(0.5, 0.65) * np.cos(2 * np.pi * cycles)).clip(0, 1) * rng.uniform(0.7, 1.08)
        clips.append(synthesize_exercise(names[index % len(names)], phase, rng))
    return clips


def _compute_chest_axes(segments: np.ndarray) -> np.ndarray:
    across, up = segments[..., SEGMENTS.index("shoulders")], segments[..., SEGMENTS.index("spine")]
    forward = np.cross(across, up)
    return _normalize_columns(np.stack([across, np.cross(forward, across), forward], 2))


def _compute_rarity(directions: np.ndarray) -> np.ndarray:
    """Return (N,) probabilities that favor the (N, 3, K) postures far from the mean, since most frames are standing."""
    distances = np.linalg.norm(directions - directions.mean(0), axis=(1, 2)).astype(float) ** 1.5
    return distances / distances.sum()


class BatchSynthesizer:
    """Generates batches from motion capture, the exercise table and random motion.

    Args:
        sequences: (T, 17, 3) meters at `RATE_HZ`. May be empty.
        seed: Seeds the synthetic motion.
    """

    def __init__(self, sequences: Sequence[np.ndarray], seed: int = 0) -> None:
        rng, captured_count = np.random.default_rng(seed), sum(map(len, sequences))
        groups = (
            sequences,
            _synthesize_exercise_clips(int(_EXERCISE_FRAME_RATIO * captured_count), rng),
            synthesize_random_clips(min(_RANDOM_FRAME_RATIO * captured_count, _MAX_RANDOM_FRAMES), rng),
        )
        clips = [clip for group in groups for clip in group]
        group_sizes = [sum(map(len, group)) for group in groups]
        joints = np.concatenate(clips).astype(np.float32).swapaxes(1, 2)
        mirrored = joints[..., COCO.flip_indices] * np.array([[-1], [1], [1]], np.float32)
        segments = np.concatenate([joints, mirrored]) @ TO_SEGMENTS
        self._lengths = np.linalg.norm(segments, axis=1)
        self._directions, self._roots = _normalize_columns(segments), segments[..., _ROOT].copy()
        self._chests = _compute_chest_axes(segments)
        from_chest = self._chests.swapaxes(1, 2) @ self._directions
        self._arms = from_chest[..., _ARMS]
        self._frames_before = np.tile(np.concatenate([np.arange(len(clip)) for clip in clips]), 2)
        self._frames_after = np.tile(np.concatenate([np.arange(len(clip))[::-1] for clip in clips]), 2)
        group_indices = np.tile(np.repeat(np.arange(len(groups)), group_sizes), 2)
        self._is_random = group_indices == 2
        # Bone lengths are sampled by clip, so that the subjects with the longest recordings do not dominate.
        self._lengths = self._lengths[(self._frames_before == 0) & ~self._is_random]
        # Frames are drawn from these index lists, in which rare captured postures repeat.
        weights = np.ones(len(segments))
        if captured_count:
            weights[group_indices == 0] = _compute_rarity(from_chest[group_indices == 0, :, 1:])
        weights *= (_GROUP_FRACTIONS / np.maximum(np.bincount(group_indices, weights), 1e-9))[group_indices]
        self._frames = rng.choice(len(segments), 4 * len(segments), p=weights / weights.sum())
        weights *= _compute_rarity(self._arms) ** 0.5
        self._arm_frames = rng.choice(len(segments), 2 * len(segments), p=weights / weights.sum())

    def __call__(self, count: int, rng: Random) -> LifterBatch:
        """Generate `count` examples."""
        is_detected = rng.random(count) < _DETECTED_FRACTION
        frames = rng.choice(self._frames, (count, 1))
        directions, path_m, lags_s = self._sample_windows(frames, rng)
        lengths = _sample_bone_lengths(self._lengths[rng.integers(len(self._lengths), size=count)], is_detected, rng)
        # Random motion is varied already, and perturbations break its joint limits.
        strength = np.where(self._is_random[frames[:, 0]], 0.3, 0.5)
        segments = _perturb_directions(directions, lags_s, strength, rng) * lengths[:, None, None]
        segments[..., _ROOT] = path_m
        joints = (segments.reshape(-1, len(SEGMENTS)) @ TO_JOINTS).reshape(segments.shape)
        joints, distance_m = _place_in_camera(joints, lags_s, rng)
        rays = joints / np.maximum(joints[:, :, 2:], 0.2)
        scores = _sample_scores(joints[:, 0], is_detected, rng)
        rays[:, :, :2] += _sample_keypoint_errors(scores, is_detected, lags_s, rng) / distance_m[:, None, None, None]
        visible = _sample_visibility(rays[:, 0, 1], scores, rng)
        flickered = rng.random((count, len(LAGS_S), len(COCO)), np.float32) < 0.03 * is_detected[:, None, None]
        rays *= (visible[:, None] & ~(flickered & (lags_s > 0)[..., None]))[:, :, None]

        # After a scene cut or an id switch, the older frames show another person.
        cut = np.flatnonzero(rng.random(count) < 0.03)
        stale = lags_s[cut] > rng.uniform(0, LAGS_S[-1], (len(cut), 1))
        rays[cut] = np.where(stale[..., None, None], rays[cut - 1], rays[cut])

        direction = rays[:, 0, :, BODY].sum(2, keepdims=True) + np.array([[0], [0], [1e-6]], np.float32)
        truth = (compute_look_rotations(_normalize_columns(direction)[..., 0]) @ joints[:, 0]).swapaxes(1, 2)
        # The focal length often differs from the assumed one. That scales the rays, and the distance that fits them.
        zoom = np.exp(0.2 * _sample_normal(rng, count) * (rng.random(count) < 0.6), dtype=np.float32)
        rays[:, :, :2] *= zoom[:, None, None, None]
        truth[..., 2] += compute_mid_hip(truth)[..., 2] * (1 / zoom - 1)[:, None]
        features, _, usable = encode_window(rays, scores, lags_s[:, -1])
        return LifterBatch(features, truth, visible & usable[:, None])

    def _sample_windows(self, now: np.ndarray, rng: Random) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Sample windows at random frame rates and speeds: (N, lags, 3, 17) unit segments, root paths and actual
        lags.
        """
        count = len(now)
        backwards = rng.random((count, 1)) < 0.03
        available = np.where(backwards, self._frames_after[now], self._frames_before[now])
        rate_hz = rng.choice(_FRAME_RATES_HZ, (count, 1))
        frames_per_s = RATE_HZ * np.exp(rng.normal(0, 0.2, (count, 1)))
        history_s = np.where(rng.random((count, 1)) < 0.22, np.maximum(rng.uniform(-1.5, 0.8, (count, 1)), 0), 1.0)
        history_s = np.minimum(history_s, available / frames_per_s)
        lags_s = np.minimum(np.rint(np.array(LAGS_S) * rate_hz), np.floor(history_s * rate_hz)) / rate_hz
        back = np.minimum(np.rint(lags_s * frames_per_s).astype(int), available)
        frames = np.where(backwards, now + back, now - back)
        directions = self._directions[frames]
        # Some examples take the arms of another frame, in chest coordinates.
        mixed = np.flatnonzero(rng.random(count) < 0.15)
        other = rng.choice(self._arm_frames, (len(mixed), 1))
        arms = self._arms[other - np.minimum(back[mixed], self._frames_before[other])]
        directions[mixed, ..., _ARMS] = self._chests[frames[mixed]] @ arms
        return directions, self._roots[frames] - self._roots[now], lags_s.astype(np.float32)


def _sample_bone_lengths(lengths: np.ndarray, is_detected: np.ndarray, rng: Random) -> np.ndarray:
    """Perturb (N, 17) segment lengths and normalize them to the default height."""
    lengths = lengths * np.exp(_LENGTH_DEVIATIONS * _sample_normal(rng, *lengths.shape)[:, _LEFT_SEGMENT_INDICES])
    lengths *= DEFAULT_HEIGHT_M / compute_standing_height(lengths)[:, None]
    lengths *= np.exp(
        is_detected[:, None]
        * (_COCO_OFFSET + _COCO_DEVIATIONS * _sample_normal(rng, *lengths.shape)[:, _LEFT_SEGMENT_INDICES])
    )
    return lengths


def _perturb_directions(directions: np.ndarray, lags_s: np.ndarray, strength: np.ndarray, rng: Random) -> np.ndarray:
    """Rotate body parts of (N, lags, 3, 17) directions by heavy-tailed random angles, scaled by (N,) `strength`."""
    count = len(directions)
    amounts = rng.exponential(0.5, (count, 1, 1, 1)) * rng.exponential(1.5, (count, 1, 1, len(_ROTATION_GROUPS))) ** 0.7
    amounts *= strength[:, None, None, None]
    start, drift = (
        0.5 * amounts.astype(np.float32) * _sample_normal(rng, 2, count, 1, 3, len(_ROTATION_GROUPS))
    ) @ _ROTATION_DEVIATIONS
    half = start + 0.8 * lags_s[..., None, None] * drift

    def cross(vectors: np.ndarray) -> np.ndarray:
        return half[:, :, [1, 2, 0]] * vectors[:, :, [2, 0, 1]] - half[:, :, [2, 0, 1]] * vectors[:, :, [1, 2, 0]]

    # Cayley's formula, which is exact without trigonometry.
    return directions + cross(directions + cross(directions)) * (2 / (1 + (half * half).sum(2, keepdims=True)))


def _place_in_camera(joints: np.ndarray, lags_s: np.ndarray, rng: Random) -> tuple[np.ndarray, np.ndarray]:
    """Return the joints in the coordinates of random cameras, and the (N,) distances."""
    count = len(joints)

    def mix(usual: np.ndarray, probability: float, otherwise: np.ndarray) -> np.ndarray:
        return np.where(rng.random(count) < probability, usual, otherwise)

    distance_m = mix(rng.lognormal(1.25, 0.35, count), 0.85, rng.lognormal(1.3, 0.9, count)).clip(1.3, 40)
    elevation = mix(rng.normal(0.1, 0.16, count), 0.8, rng.uniform(-0.4, 0.9, count))
    # A camera at a given height has a higher elevation over a person on the floor than over one who stands.
    hip_height_m = -joints[:, 0, 1].min(1)
    elevation += 0.8 * np.arctan(np.maximum(_STANDING_HIP_HEIGHT_M - hip_height_m, 0) / distance_m)
    # Half of the cameras are about level, and the others are aimed at the person.
    below_center = mix(elevation + rng.normal(0, 0.06, count), 0.4, rng.normal(0.02, 0.12, count)).clip(-0.5, 0.5)
    roll = mix(rng.normal(0, 0.04, count), 0.87, rng.normal(0, 0.35, count))
    # Rotating the whole body approximates falls and gymnastics.
    tumble = make_rotations(0, mix(np.zeros(count), 0.98, rng.normal(0, 1.3, count)))
    spin, heading = (make_rotations(1, rng.uniform(0, 2 * np.pi, count)) for _ in range(2))
    rotation = make_rotations(2, roll) @ make_rotations(0, np.pi + elevation - below_center) @ heading @ tumble @ spin
    direction = np.stack([rng.normal(0, 0.2, count), np.tan(below_center), np.ones(count)], 1)[..., None]
    position = (_normalize_columns(direction) * distance_m[:, None, None]).astype(np.float32)
    # A body that turns shows its depth, and motion capture has too little of that.
    turning = make_rotations(1, (lags_s * mix(np.zeros(count), 0.88, rng.normal(0, 1.5, count))[:, None]).ravel())
    return rotation[:, None] @ turning.reshape(count, -1, 3, 3) @ joints + position[:, None], distance_m.astype(
        np.float32
    )


def _sample_scores(joints: np.ndarray, is_detected: np.ndarray, rng: Random) -> np.ndarray:
    """Sample (N, 17) scores for (N, 3, 17) joints. A 2D model scores the far side of the body and head lower."""
    count = len(joints)
    behind_m = np.maximum(joints[:, 2] - joints[:, 2, COCO.flip_indices], 0)
    uncertainty = 0.05 * np.exp(
        0.6 * _sample_normal(rng, count, 1) + 0.8 * _sample_normal(rng, count, len(COCO)) + 2 * behind_m
    )
    head = joints[..., 3:5].mean(2, keepdims=True)
    facing_away = (_normalize_columns(joints[..., :5] - head) * _normalize_columns(head)).sum(
        1
    ) + 0.25 * _sample_normal(rng, count, 5)
    uncertainty[:, :5] += (1.2 * facing_away + 0.2).clip(0.03, 1)
    exact = np.minimum(rng.uniform(0.75, 1.25, (count, 1)), 1)
    return np.where(is_detected[:, None], 1 - uncertainty, exact).clip(0, 1).astype(np.float32)


def _sample_keypoint_errors(scores: np.ndarray, is_detected: np.ndarray, lags_s: np.ndarray, rng: Random) -> np.ndarray:
    """Sample (N, lags, 2, 17) errors in meters. A model's errors grow as its score falls and are correlated in time."""
    count, lags = lags_s.shape
    # One frame that fills several lags has one error.
    frame = np.cumsum(np.diff(lags_s, prepend=0) > 0, 1)
    independent = _sample_normal(rng, count, lags, 2, len(COCO))[np.arange(count)[:, None], frame]
    jitter = rng.uniform(0.1, 0.6, (count, 1, 1, 1)).astype(np.float32)
    drift = np.sqrt(lags_s)[..., None, None] * _sample_normal(rng, count, 1, 2, len(COCO))
    persistent = _sample_normal(rng, count, 1, 2, len(COCO)) + 0.8 * drift + jitter * independent
    size_m = (
        0.007
        * np.exp(0.35 * _sample_normal(rng, count, 1) + 0.4 * _sample_normal(rng, count, len(COCO)))
        * (10 - 9 * scores)
    )
    size_m[:, :5] *= 0.35
    plain_m = rng.uniform(0, 0.024, (count, 1, 1, 1)).astype(np.float32)
    return np.where(is_detected[:, None, None, None], persistent * size_m[:, None, None], independent * plain_m)


def _sample_visibility(rows: np.ndarray, scores: np.ndarray, rng: Random) -> np.ndarray:
    """Sample the (N, 17) visibility after score thresholding, dropout and cropping at the image border."""
    count = len(rows)
    down = (rows - rows.min(1, keepdims=True)) / (np.ptp(rows, axis=1, keepdims=True) + 1e-9)
    bottom = np.where(rng.random((count, 1)) < 0.16, rng.uniform(0.4, 1, (count, 1)), 2)
    top = np.where(rng.random((count, 1)) < 0.05, rng.uniform(0, 0.2, (count, 1)), -1)
    dropped = rng.random(rows.shape) < np.where(rng.random((count, 1)) < 0.2, 0.12, 0)
    dropped[:, :5] |= rng.random((count, 1)) < 0.04
    return (scores >= MIN_VISIBLE_SCORE) & (down < bottom) & (down > top) & ~dropped


def generate_sample_inputs(count: int, seed: int = 0) -> np.ndarray:
    """Generate (count, FEATURE_COUNT) inputs without any data, to calibrate and verify a conversion."""
    examples = BatchSynthesizer([], seed)(2 * count + 16, np.random.default_rng(seed))
    return examples.features[examples.visible.any(1)][:count]
