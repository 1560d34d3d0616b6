"""Scripted keypoint sequences of each body gesture, varied in body, size, view, speed, noise and frame rate.

Lengths are in shoulder widths, with x towards the person's left and y up, from between the shoulders.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from edgepose.keypoints.poses import Poses

# An arm is its upper arm's and its forearm's directions: degrees from straight down, positive away from the body.
Arm = tuple[float, float]
DOWN: Arm = (8, 4)
EASINGS: tuple[Callable[[float], float], ...] = (
    lambda x: x,
    lambda x: x * x * (3 - 2 * x),
    lambda x: x**3 * (10 - 15 * x + 6 * x * x),
)
_HEAD = [(0, 0.5), (0.09, 0.6), (-0.09, 0.6), (0.2, 0.55), (-0.2, 0.55)]


@dataclass
class Script:
    """A person whose movements are added one after another. A state is (left elbow, right elbow, wrists, tilt)."""

    rng: np.random.Generator
    time_s: float = 0.0
    steps: list[tuple[float, float, Callable[[float], np.ndarray]]] = field(default_factory=list)

    def __post_init__(self) -> None:
        rng = self.rng
        self.upper, self.fore, self.torso = rng.uniform((0.7, 0.62, 1.25), (0.92, 0.82, 1.6))
        self.ease = EASINGS[rng.integers(len(EASINGS))]
        self.fps, self.noise = float(rng.choice([10, 15, 24, 30, 60])), rng.uniform(0, 0.04)
        self.size_px, self.from_behind = rng.uniform(30, 250), rng.random() < 0.2
        self.legs_seen = rng.random() < 0.7
        self._angles = np.array([DOWN, DOWN], float)
        self._state = self._compute_state(self._angles)
        self.wait(rng.uniform(0.5, 1.0))

    def _compute_state(self, angles: np.ndarray) -> np.ndarray:
        directions = np.stack([np.sin(np.radians(angles)), -np.cos(np.radians(angles))], -1)
        elbows = (0.5, 0) + self.upper * directions[:, 0]
        limbs = np.concatenate([elbows, elbows + self.fore * directions[:, 1]])
        return np.concatenate([limbs * [(1, 1), (-1, 1), (1, 1), (-1, 1)], [(0, 0)]])

    def _add_step(self, duration_s: float, get_state: Callable[[float], np.ndarray]) -> None:
        self.steps.append((self.time_s, duration_s, get_state))
        self.time_s += duration_s
        self._state = get_state(1.0)

    def _interpolate_to(self, target: np.ndarray, duration_s: float) -> None:
        start = self._state
        self._add_step(duration_s, lambda x: start + (target - start) * self.ease(x))

    def wait(self, duration_s: float) -> None:
        self._interpolate_to(self._state, duration_s)

    def move_arms(self, left: Arm, right: Arm, duration_s: float, swing: bool = False) -> None:
        """Move in straight lines, as through the front; or `swing` through arcs at the sides."""
        start, end = self._angles, np.array([left, right], float)
        self._angles = end
        if swing:
            self._add_step(duration_s, lambda x: self._compute_state(start + (end - start) * self.ease(x)))
        else:
            self._interpolate_to(self._compute_state(end), duration_s)

    def move_arm(self, side: int, arm: Arm, duration_s: float, swing: bool = False) -> None:
        self.move_arms(*((arm, DOWN) if side == 0 else (DOWN, arm)), duration_s, swing)

    def move_wrist(self, side: int, x: float, y: float, duration_s: float) -> None:
        """Put a wrist in front of the body, with the elbow low."""
        target = self._state.copy()
        target[side], target[2 + side] = ((0.6 - 1.2 * side + x) / 2, min(y / 2 - 0.45, -0.2)), (x, y)
        self._interpolate_to(target, duration_s)

    def oscillate_forearm(self, side: int, upper: float, degrees: float, hertz: float, cycles: int) -> None:
        def get_state(x: float) -> np.ndarray:
            arm = upper, 180 + degrees * math.sin(2 * math.pi * cycles * x)
            return self._compute_state(np.array((arm, DOWN) if side == 0 else (DOWN, arm)))

        self._add_step(cycles / hertz, get_state)

    def tilt_body(self, degrees: float, duration_s: float) -> None:
        """Turn the whole body about the feet."""
        target = self._state.copy()
        target[4, 0] = degrees
        self._interpolate_to(target, duration_s)

    def iterate_frames(self) -> Iterator[tuple[float, Poses]]:
        rng, torso = self.rng, self.torso
        legs = [(x, -torso * factor) for factor in (1, 1.8, 2.6) for x in (0.3, -0.3)]
        for index in range(int(self.time_s * self.fps)):
            time_s = (index + rng.uniform(0, 0.1)) / self.fps
            start_s, duration_s, get_state = next(step for step in reversed(self.steps) if step[0] <= time_s)
            state = get_state(min((time_s - start_s) / duration_s, 1.0))
            points = np.concatenate([_HEAD, [(0.5, 0), (-0.5, 0)], state[:4], legs]) + np.array([0, 2.6 * torso])
            cos, sin = math.cos(math.radians(state[4, 0])), math.sin(math.radians(state[4, 0]))
            points = points @ [[cos, -sin], [sin, cos]] + rng.normal(0, self.noise, points.shape)
            pixels = (points * (-1 if self.from_behind else 1, -1) + (6, 7)) * self.size_px
            scores = np.where(rng.random(17) < 0.01, 0.1, 0.9)
            scores[11:] *= self.legs_seen
            box = np.concatenate([pixels.min(0), pixels.max(0)])
            yield time_s, Poses(pixels[None], scores[None], box[None], np.array([0.9]), ids=np.array([1]))


def add_gesture(name: str, script: Script, side: int = 0, dwell_s: float = 1.2) -> float:
    """Add a gesture and the return to rest. Gives the time at which the gesture is complete."""
    uniform, swing = script.rng.uniform, script.rng.random() < 0.5
    pace_s = uniform(0.3, 1.2)
    up = (uniform(90, 170), uniform(160, 185))
    if name == "wave":
        upper, hertz = uniform(35, 130), uniform(1.0, min(3.0, script.fps / 5))
        script.move_arm(side, (upper, 180), pace_s)
        done_s = script.time_s + 2 / hertz  # there and back, twice
        script.oscillate_forearm(side, upper, uniform(20, 40), hertz, int(script.rng.integers(2, 7)))
    elif name.startswith("swipe"):
        half, y = uniform(0.6, 1.1) * (1 if name == "swipe_left" else -1), uniform(-0.7, 0.2)
        middle = uniform(0, 0.4) * (1 - 2 * side)
        script.move_wrist(side, middle - half, y, uniform(0.5, 1.0))
        script.wait(uniform(0.05, 0.5))
        script.move_wrist(side, middle + half, y + uniform(-0.15, 0.15), uniform(0.25, 0.8))
        done_s = script.time_s
        script.wait(uniform(0.05, 0.5))
    elif name == "select":
        script.move_wrist(side, uniform(0, 1.1) * (1 - 2 * side), uniform(-0.45, 0.25), pace_s)
        done_s = script.time_s + dwell_s
        script.wait(dwell_s + uniform(0.4, 2))
    elif name == "fall":
        script.legs_seen = True
        script.tilt_body(uniform(78, 90) * (1 - 2 * side), uniform(0.4, 1.2))
        done_s = script.time_s
        script.wait(uniform(1, 3))
        script.tilt_body(0, 2.5)
    else:
        level, folded = (uniform(80, 100),) * 2, (uniform(-18, -8), uniform(-115, -85))
        if name == "hand_raised":
            script.move_arm(side, up, pace_s, swing)
        else:
            both = {"both_hands_up": up, "t_pose": level, "arms_crossed": folded}[name]
            script.move_arms(both, both, pace_s, swing)
        done_s = script.time_s
        script.wait(uniform(0.6, 3))
    script.move_arms(DOWN, DOWN, uniform(0.4, 1.0), swing and name in ("hand_raised", "both_hands_up", "t_pose"))
    script.wait(0.6)
    return done_s
