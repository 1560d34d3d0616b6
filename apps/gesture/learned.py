"""Learned gestures: a static pose as named features with tolerances, stored in a JSON file."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from edgepose.apps.gesture.body.geometry import SIDES, Body, Point
from edgepose.apps.gesture.signs import SIGNS, HandShape
from edgepose.errors import InputError
from edgepose.files import get_user_directory, read_json, write_json
from edgepose.records import from_record, to_record

VERSION = 1
BODY_GESTURES = (
    "hand_raised", "both_hands_up", "wave", "swipe_left", "swipe_right", "t_pose", "arms_crossed", "select", "fall",
)  # fmt: skip
BODY_FEATURES = (*(f"{side}_{part}" for part in ("elbow", "wrist", "knee", "ankle") for side in SIDES), "hips")
HAND_FEATURES = ("index", "middle", "ring", "pinky", "thumb", "pinch", "spread", "direction")
_HYSTERESIS_FACTOR = 1.3  # multiplies the tolerances of a gesture while it is held

Kind = Literal["body", "hand"]
Features = Mapping[str, Point | None]


@dataclass(frozen=True)
class Feature:
    """The expected value of one feature, and the maximum distance from it."""

    value: tuple[float, float]
    tolerance: float
    required: bool = True  # if false, it is compared only when visible

    def __post_init__(self) -> None:
        if self.tolerance <= 0:
            raise ValueError(f"tolerance must be greater than 0, got {self.tolerance}")


@dataclass(frozen=True)
class LearnedGesture:
    """A body posture or hand sign that a user taught. docs/gestures.md describes its file."""

    name: str
    kind: Kind
    features: dict[str, Feature]

    def __post_init__(self) -> None:
        validate_name(self.name)
        allowed = BODY_FEATURES if self.kind == "body" else HAND_FEATURES
        if not self.features.keys() <= set(allowed) or not any(feature.required for feature in self.features.values()):
            raise ValueError(f"features must be among {', '.join(allowed)}, and at least one must be required")

    def compute_distance(self, features: Features) -> float:
        """Returns the largest feature error, in units of its tolerance. A distance under 1 is a match."""
        max_error = 0.0
        for name, expected in self.features.items():
            if (value := features[name]) is not None:
                max_error = max(max_error, math.dist(value, expected.value) / expected.tolerance)
            elif expected.required:
                return math.inf
        return max_error

    def save(self) -> Path:
        """Writes the gesture to the user's data directory, and returns the path. Raises `OutputError` on failure."""
        path = get_gesture_path(self.name)
        record = to_record(self, VERSION)
        del record["name"]  # the file name holds it, so renaming the file renames the gesture
        write_json(path, record)
        return path


def validate_name(name: str) -> None:
    """Raises `InputError` if `name` is not a valid file stem or is a built-in gesture."""
    if not re.fullmatch(r"\w[\w-]{0,39}", name):
        raise InputError(f"a gesture's name must be 1 to 40 letters, digits, _ or -, got {name[:60]!r}")
    if name.lower() in (*BODY_GESTURES, *SIGNS):
        raise InputError(f"{name} is a built-in gesture; choose another name")


def get_gesture_path(name: str) -> Path:
    """Returns the file of the learned gesture `name`. Raises `InputError` for an invalid name."""
    validate_name(name)
    return get_user_directory("data") / "gestures" / f"{name}.json"


def load_gestures() -> list[LearnedGesture]:
    """Loads the user's learned gestures.

    Returns:
        The gestures, sorted by name.

    Raises:
        InputError: If a gesture file is invalid.
    """
    gestures = []
    for path in sorted((get_user_directory("data") / "gestures").glob("[!.]*.[jJ][sS][oO][nN]")):
        record = read_json(path)
        named = {**record, "name": path.stem} if isinstance(record, dict) else record
        gestures.append(from_record(LearnedGesture, named, path, version=VERSION))
    return gestures


def extract_body_features(body: Body) -> Features:
    """Returns the value of each of `BODY_FEATURES`."""
    return dict(zip(BODY_FEATURES, (*body.elbows, *body.wrists, *body.legs, body.hips), strict=True))


def extract_hand_features(shape: HandShape) -> Features:
    """Returns `HAND_FEATURES`, which are equal for both hands and scaled so that 0.4 is a distinct difference."""
    values = (
        *((reach, 0.0) for reach in shape.reach),
        (shape.thumb_gap, 0.6 * min(max(shape.thumb_out, -1.0), 1.0)),
        (min(shape.pinch, 0.7), 0.0),
        (2 * min(shape.spread, 0.3), 0.0),
        (0.6 * math.acos(min(max(shape.hand_up, -1.0), 1.0)), 0.0),
    )
    return dict(zip(HAND_FEATURES, values, strict=True))


def find_best_match(gestures: Sequence[LearnedGesture], features: Features, held: Collection[str] = ()) -> str | None:
    """Returns the name of the nearest matching gesture, or None. Gestures named in `held` match more easily."""
    distances = (
        (gesture.compute_distance(features) / (_HYSTERESIS_FACTOR if gesture.name in held else 1), gesture.name)
        for gesture in gestures
    )
    distance, name = min(distances, default=(math.inf, ""))
    return name if distance < 1 else None
