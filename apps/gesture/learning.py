"""Learns a static gesture from example frames."""

from typing import Any

import numpy as np

from edgepose.apps.gesture.body.geometry import JointSelector, normalize_joints
from edgepose.apps.gesture.learned import (
    BODY_FEATURES,
    HAND_FEATURES,
    Feature,
    Features,
    Kind,
    LearnedGesture,
    extract_body_features,
    extract_hand_features,
    validate_name,
)
from edgepose.apps.gesture.signs import measure_hand
from edgepose.errors import InputError
from edgepose.keypoints.poses import Poses

MIN_EXAMPLES = 3
MAX_EXAMPLES = 600
_MIN_TOLERANCE = {"body": 0.45, "hand": 0.35}
_MAX_TOLERANCE = {"body": 0.7, "hand": 0.55}
# Standing with the arms down, in the order of BODY_FEATURES.
_REST_POSTURE = np.array([
    (0.6, -0.8), (-0.6, -0.8), (0.6, -1.45), (-0.6, -1.45),
    (0.3, -2.5), (-0.3, -2.5), (0.3, -3.6), (-0.3, -3.6), (0.0, -1.4),
])  # fmt: skip
_REST_RADIUS = np.array([0.55, 0.55, 0.65, 0.65, 0.8, 0.8, 1.1, 1.1, 0.6])


class Learner:
    """Collects examples with `add`, then fits a gesture with `learn`. Frames before and after the pose are ignored.

    Args:
        name: The name of the gesture's events.
        kind: "body" or "hand".

    Raises:
        InputError: If `name` is invalid or built in.
    """

    def __init__(self, name: str, kind: Kind = "body") -> None:
        validate_name(name)
        self.name, self.kind = name, kind
        self._names = BODY_FEATURES if kind == "body" else HAND_FEATURES
        self._examples: list[list[Any]] = []
        self._frame_count, self._stride = 0, 1

    def add(self, poses: Poses) -> None:
        """Adds the largest person of one frame's poses or, for a hand gesture, the highest of its hands."""
        features = self._extract_features(poses) if len(poses) else None
        if features is None:
            return
        if self._frame_count % self._stride == 0:
            self._examples.append([features[name] or (np.nan, np.nan) for name in self._names])
        self._frame_count += 1
        if len(self._examples) == MAX_EXAMPLES:  # subsample a long clip evenly
            self._examples, self._stride = self._examples[::2], self._stride * 2

    def learn(self) -> tuple[LearnedGesture, float]:
        """Fits a gesture to the largest cluster of examples.

        Returns:
            The gesture, and the fraction of all examples that it matches.

        Raises:
            InputError: If the examples are too few, too close to a resting posture or too varied.
        """
        if len(self._examples) < MIN_EXAMPLES:
            subject = "a hand" if self.kind == "hand" else "a person with both shoulders in view"
            raise InputError(
                f"cannot learn {self.name}: {len(self._examples)} frames show {subject}, and {MIN_EXAMPLES} are needed"
            )
        examples = np.array(self._examples)  # (N, features, 2)
        examples = examples[self._is_displaced(examples).any(1)]
        if len(examples) < max(MIN_EXAMPLES, 0.15 * len(self._examples)):
            raise InputError(
                f"cannot learn {self.name}: the pose is too similar to standing at rest; "
                "keep the limbs that make it in view, or add --hands for a hand sign"
            )
        distances = np.nan_to_num(np.linalg.norm(examples[:, None] - examples, axis=3)).max(2)
        is_neighbor = distances < _MAX_TOLERANCE[self.kind]
        cluster = examples[is_neighbor[is_neighbor.sum(1).argmax()]]
        gesture = self._fit_gesture(cluster) if len(cluster) >= max(MIN_EXAMPLES, 0.5 * len(examples)) else None
        if gesture is None:
            raise InputError(f"cannot learn {self.name}: the examples differ too much; hold one pose still throughout")
        matched = [gesture.compute_distance(self._to_features(example)) < 1 for example in np.array(self._examples)]
        return gesture, float(np.mean(matched))

    def _extract_features(self, poses: Poses) -> Features | None:
        if self.kind == "hand":
            row = int(poses.boxes[:, 3].argmin())
            points_3d = None if poses.keypoints_3d is None else poses.keypoints_3d[row].tolist()
            return extract_hand_features(measure_hand(poses.keypoints[row].tolist(), points_3d))
        row = int((poses.boxes[:, 2:] - poses.boxes[:, :2]).max(1).argmax())
        body = normalize_joints(JointSelector(poses.skeleton).select_joints(poses)[row])
        return body and extract_body_features(body)

    def _to_features(self, example: np.ndarray) -> Features:
        return {name: None if np.isnan(x) else (x, y) for name, (x, y) in zip(self._names, example, strict=True)}

    def _is_displaced(self, values: np.ndarray) -> np.ndarray:
        """Returns which features differ from the resting posture."""
        if self.kind == "hand":
            return np.ones(values.shape[:-1], bool)
        return np.linalg.norm(values - _REST_POSTURE, axis=-1) > _REST_RADIUS

    def _fit_gesture(self, examples: np.ndarray) -> LearnedGesture | None:
        """Requires only the displaced limbs, so that a gesture learned standing also matches a seated person."""
        features = {}
        required = self._is_displaced(examples).mean(0) >= 0.5
        for index, name in enumerate(self._names):
            visible = examples[~np.isnan(examples[:, index, 0]), index]
            is_resting_leg = not required[index] and not name.endswith(("elbow", "wrist"))
            if len(visible) < 0.5 * len(examples) or (is_resting_leg and not required[4:].any()):
                continue
            center = np.median(visible, 0)
            spread = np.percentile(np.linalg.norm(visible - center, axis=1), 90)
            tolerance = np.clip(2 * spread, _MIN_TOLERANCE[self.kind], _MAX_TOLERANCE[self.kind])
            if not required[index]:
                tolerance = max(tolerance, _REST_RADIUS[index])
            x, y = center.round(3).tolist()
            features[name] = Feature((x, y), round(float(tolerance), 3), bool(required[index]))
        return LearnedGesture(self.name, self.kind, features) if required.any() else None
