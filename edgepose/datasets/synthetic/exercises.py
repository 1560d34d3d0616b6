"""Exercise repetitions, interpolated between the two end postures in a table."""

from dataclasses import dataclass, replace

import numpy as np

from edgepose.errors import InputError
from edgepose.keypoints.skeleton import COCO
from edgepose.spatial.body import SEGMENTS, TO_JOINTS, make_segment_table

# Degrees: the swing from hanging down towards the front, and the spread away from the midline.
LimbAngles = tuple[float, float]

LENGTHS_M = make_segment_table(
    spine=0.52, neck=0.19, nose=0.115, brow=0.092, eyes=0.064, ears=0.15, shoulders=0.36, hips=0.2,
    upper_arm=0.3, forearm=0.26, thigh=0.42, shin=0.41,
)  # fmt: skip
_CLEARANCE_M = 0.07


@dataclass(frozen=True)
class Posture:
    """Arms swing from the torso's line, and legs from the vertical. `lean` is forwards: 90 is prone, -90 supine."""

    lean: float = 0
    upper_arm: LimbAngles = (0, 8)
    forearm: LimbAngles = (8, 5)
    thigh: LimbAngles = (2, 3)
    shin: LimbAngles = (-2, 2)
    right_leg: tuple[LimbAngles, LimbAngles] | None = None  # where it differs from the left

    def angles(self) -> np.ndarray:
        """(9, 2) degrees: the torso, then the eight limbs in the order of `SEGMENTS`."""
        thigh, shin = self.right_leg or (self.thigh, self.shin)
        arms = (self.upper_arm, self.upper_arm, self.forearm, self.forearm)
        return np.array([(self.lean, 0), *arms, self.thigh, thigh, self.shin, shin], float)


@dataclass(frozen=True)
class Movement:
    rest: Posture
    peak: Posture  # the far end of a repetition
    anchor: str = "ankle"  # the pair of joints that stays in place


def _replace_arms(movement: Movement, upper_arm: LimbAngles, forearm: LimbAngles) -> Movement:
    rest, peak = (replace(posture, upper_arm=upper_arm, forearm=forearm) for posture in (movement.rest, movement.peak))
    return replace(movement, rest=rest, peak=peak)


_STAND = Posture()
_ARMS_OUT = Posture(0, (60, 70), (80, 60))
_SEATED = Posture(0, (10, 10), (70, -5), (85, 14), (0, 0))
_SUPINE = Posture(-89, thigh=(135, 6), shin=(42, 0))
_HIGH_PLANK = Posture(69, (60, 10), (64, 6), (-69, 2), (-70, 0))
_LOW_PLANK = Posture(81, (80, 4), (170, -10), (-79, 2), (-82, 0))
_ALL_FOURS = Posture(78, (78, 5), (80, 3), (0, 3), (-92, 0))
_SQUAT = Movement(Posture(thigh=(2, 7), shin=(-2, 6)), Posture(38, (120, 5), (128, 0), (88, 22), (-30, -4)))
_LUNGE = Movement(_STAND, Posture(6, thigh=(85, 4), shin=(-8, 0), right_leg=((-12, 2), (-98, 0))))
_SIT_UP = Movement(_SUPINE, replace(_SUPINE, lean=5), "hip")
_CURL = Movement(_STAND, Posture(0, (12, 8), (152, 3)))
_PRESS = Movement(Posture(0, (35, 58), (175, 5)), Posture(0, (170, 14), (178, 0)))
_PUSH_UP = Movement(_HIGH_PLANK, Posture(82, (-10, 40), (112, -8), (-82, 2), (-84, 0)))
_HANG = Posture(0, (174, 20), (178, 14))

# Each name's styles, the commonest first.
MOVEMENTS: dict[str, tuple[Movement, ...]] = {
    "squat": (
        _SQUAT,
        _replace_arms(_SQUAT, (25, 10), (140, -35)),
        _replace_arms(_SQUAT, (-25, 45), (165, 5)),
        Movement(_SQUAT.rest, Posture(42, (45, 8), (48, 4), (108, 28), (-36, -8))),
    ),
    "push_up": (
        _PUSH_UP,
        Movement(_HIGH_PLANK, replace(_PUSH_UP.peak, upper_arm=(-10, 65), forearm=(95, -10))),
        Movement(_HIGH_PLANK, replace(_PUSH_UP.peak, upper_arm=(-5, 14), forearm=(120, 0))),
        Movement(
            replace(_HIGH_PLANK, lean=58, upper_arm=(56, 10), forearm=(58, 6), thigh=(-56, 2), shin=(-115, 0)),
            replace(_PUSH_UP.peak, lean=77, thigh=(-75, 2), shin=(-125, 0)),
            "knee",
        ),
    ),
    "biceps_curl": (_CURL, Movement(replace(_SEATED, forearm=(10, 8)), replace(_SEATED, forearm=(150, 3)))),
    "lunge": (_LUNGE, _replace_arms(_LUNGE, (-25, 35), (40, -35))),
    "jumping_jack": (Movement(_STAND, Posture(0, (-5, 150), (-5, 185), (6, 20), (-6, 17))),),
    "sit_up": (
        _replace_arms(_SIT_UP, (30, 5), (150, -55)),
        _replace_arms(_SIT_UP, (120, 45), (245, -45)),
        Movement(_SUPINE, replace(_SIT_UP.peak, upper_arm=(85, 5), forearm=(90, 0)), "hip"),
    ),
    "pull_up": (
        Movement(_HANG, Posture(-10, (15, 38), (168, 2), (12, 3), (-15, 0)), "wrist"),
        Movement(replace(_HANG, shin=(-70, -5)), Posture(-8, (25, 12), (165, 5), (20, 3), (-65, -5)), "wrist"),
    ),
    "shoulder_press": (
        _PRESS,
        Movement(Posture(0, (30, 18), (168, 5)), _PRESS.peak),
        Movement(replace(_PRESS.rest, thigh=(85, 20), shin=(0, 0)), replace(_PRESS.peak, thigh=(85, 20), shin=(0, 0))),
    ),
    "plank": (Movement(_LOW_PLANK, _LOW_PLANK), Movement(_HIGH_PLANK, _HIGH_PLANK)),
    "balance": (
        Movement(_ARMS_OUT, replace(_ARMS_OUT, lean=-8, right_leg=((95, 10), (88, 10)))),
        Movement(_ARMS_OUT, replace(_ARMS_OUT, right_leg=((10, 65), (0, 65)))),
        Movement(_ARMS_OUT, replace(_ARMS_OUT, lean=25, right_leg=((-55, 10), (-70, 5)))),
        Movement(_STAND, Posture(75, (160, 20), (170, 10), (8, 0), (-6, 0), ((-80, 4), (-88, 2)))),
        Movement(_STAND, Posture(0, (165, 25), (180, -20), right_leg=((45, 45), (-50, -40)))),
        Movement(_STAND, replace(_ARMS_OUT, right_leg=((100, 5), (-5, 0)))),
        Movement(_STAND, Posture(25, (70, 10), (110, -20), (70, 30), (-22, 5), ((10, 42), (0, 42)))),
    ),
    "other": (
        Movement(_SEATED, replace(_SEATED, lean=25, upper_arm=(50, 15), forearm=(110, -15))),
        Movement(_STAND, Posture(80, (80, 5), (82, 3), (25, 4), (-8, 2))),
        Movement(_SUPINE, Posture(-118, (-28, 12), (-28, 8), (112, 5), (5, 0))),
        Movement(Posture(-90, thigh=(90, 4), shin=(88, 2)), Posture(-90, thigh=(170, 4), shin=(168, 2)), "hip"),
        Movement(_ALL_FOURS, replace(_ALL_FOURS, right_leg=((-90, 3), (-95, 0))), "wrist"),
        Movement(_HIGH_PLANK, Posture(130, (168, 8), (170, 5), (-35, 3), (-38, 2))),
        Movement(_HIGH_PLANK, replace(_HIGH_PLANK, right_leg=((35, 6), (-85, 0))), "wrist"),
    ),
}  # fmt: skip


def _compute_directions(angles_deg: np.ndarray, nod_deg: float) -> np.ndarray:
    """(T, 9, 2) angles to (T, 3, 17) unit segments."""
    swing, spread = np.radians(angles_deg).transpose(2, 0, 1)
    lean, head = swing[:, :1], swing[:, :1] + np.radians(nod_deg)
    # The spine, neck, nose and brow swing like limbs: straight up is half a turn, and ahead is a quarter.
    midline = np.hstack([np.pi - lean, np.pi - 0.1 - (lean + head) / 2, 1.35 - head, 1.75 - head])
    swing = np.hstack([midline, swing[:, 1:5] - lean, swing[:, 5:]])
    spread = np.hstack([np.zeros_like(midline), spread[:, 1:] * np.tile([1, -1], 4)])
    directions = np.zeros((len(swing), 3, len(SEGMENTS)))
    directions[:, 0] = make_segment_table(eyes=1, ears=1, shoulders=1, hips=1)
    swung = make_segment_table(1, root=0, eyes=0, ears=0, shoulders=0, hips=0) > 0
    directions[..., swung] = np.stack(
        [np.sin(spread), -np.cos(spread) * np.cos(swing), np.cos(spread) * np.sin(swing)], 1
    )
    return directions


def synthesize_exercise(name: str, phase: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
    """Generate an exercise. +y is up from the floor, the body faces +z, and its left is +x.

    Args:
        name: A key of `MOVEMENTS`.
        phase: (T,) from 0, at rest, to 1, at the peak.
        rng: Selects and perturbs a style. If None, the most common style is used.

    Returns:
        (T, 17, 3) meters.

    Raises:
        InputError: `name` is unknown.
    """
    if name not in MOVEMENTS:
        raise InputError(f"no movement {name!r}; choose from {', '.join(MOVEMENTS)}")
    movement = MOVEMENTS[name][0 if rng is None else rng.integers(len(MOVEMENTS[name]))]
    end_angles, nod_deg = np.array([movement.rest.angles(), movement.peak.angles()]), 0.0
    if rng is not None:
        both_sides = rng.normal(0, (3, 7, 7, 4, 4), (2, 2, 5)).swapaxes(1, 2).repeat((1, 2, 2, 2, 2), 1)
        end_angles, nod_deg = (
            end_angles + both_sides + rng.normal(0, 1.5, end_angles.shape),
            rng.normal(-0.2 * movement.peak.lean, 10),
        )
    angles = end_angles[0] + np.append(phase, 0)[:, None, None] * (end_angles[1] - end_angles[0])
    joints = ((_compute_directions(angles, nod_deg) * LENGTHS_M) @ TO_JOINTS).swapaxes(1, 2)
    anchor = [COCO.index(f"{side}_{movement.anchor}") for side in ("left", "right")]
    joints -= joints[:, anchor].mean(1, keepdims=True)
    # The last frame is the rest posture, which sets the floor; feet that move apart keep to it.
    joints -= (0, joints[-1, :, 1].min() - _CLEARANCE_M, joints[-1, :, 2].mean())
    joints[..., 1] -= np.minimum(joints[..., 1].min(1, keepdims=True) - _CLEARANCE_M / 2, 0)
    return joints[:-1]
