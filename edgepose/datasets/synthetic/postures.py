"""Joint-angle tables from which `random_motion` samples keyframes. Angles are in degrees, for the left side."""

from typing import NamedTuple


class Leg(NamedTuple):
    flexion: float = 3  # of the hip
    abduction: float = 3
    turnout: float = 10
    knee: float = 8


class Arm(NamedTuple):
    plane: float  # of elevation: 0 is to the side, 90 to the front
    elevation: float  # 0 hangs down, 180 is overhead
    rotation: float  # external is positive
    elbow: float


class Stance(NamedTuple):
    """The legs and trunk. `pitch` (forwards) and `roll` (to the right) apply only to an activity without balance."""

    left: Leg = Leg()
    right: Leg | None = None  # None mirrors the left
    spine: float = 3  # flexion of the chest relative to the pelvis
    pitch: float = 0
    roll: float = 0
    on_left_foot: bool = False
    arms: Arm | None = None  # arms that carry weight, instead of the activity's
    weight: float = 1  # relative sampling frequency


class Activity(NamedTuple):
    stances: tuple[Stance, ...]
    arms: tuple[Arm, ...]
    weight: float  # relative sampling frequency
    balanced: bool = True  # the center of mass is placed over the feet
    turn_deg: float = 30  # deviation of the change in heading between keyframes
    two_handed: bool = False  # both hands hold one object


_HANGING = (Arm(20, 12, -20, 18), Arm(65, 25, -25, 45), Arm(-55, 28, -15, 25), Arm(10, 32, -10, 20))
_EXTENDED = (
    Arm(12, 55, 0, 18), Arm(10, 85, 10, 15), Arm(20, 75, -15, 25), Arm(50, 85, -10, 20), Arm(88, 85, -20, 15),
    Arm(75, 55, -60, 45), Arm(25, 125, 45, 20), Arm(55, 155, -25, 20), Arm(45, 150, -5, 55), Arm(70, 125, -30, 25),
    Arm(-35, 60, -5, 15), Arm(115, 70, -55, 30),
)  # fmt: skip
_BENT = (
    Arm(45, 18, -20, 90), Arm(75, 40, -30, 125), Arm(-50, 35, -15, 90), Arm(10, 80, 70, 95), Arm(40, 115, 20, 130),
    Arm(-20, 42, -70, 90), Arm(75, 35, -80, 105), Arm(25, 70, -15, 105), Arm(-60, 35, -110, 70), Arm(70, 80, -35, 90),
    Arm(15, 35, 30, 80), Arm(65, 145, -25, 100), Arm(80, 45, -25, 60),
)  # fmt: skip
_ANY_ARMS = (*_HANGING, *_EXTENDED, *_BENT)
_SUPPORT = Leg(8, -3, 15, 12)
_TWO_FEET = (
    Stance(weight=3),
    Stance(Leg(22, 3, 10, 14), Leg(-10, 3, 12, 16), weight=3),
    Stance(Leg(10, 16, 25, 14), weight=2),
    Stance(Leg(32, 8, 12, 42), spine=10, weight=2),
    Stance(Leg(42, 10, 15, 42), Leg(0, 12, 25, 22), spine=8, weight=2),
    Stance(Leg(40, 30, 35, 65)),
    Stance(Leg(50, 22, 25, 62), Leg(15, 30, 15, 8), spine=8),
    Stance(Leg(78, 6, 8, 80), Leg(-8, 4, 8, 45)),
    Stance(Leg(70, 7, 10, 20), spine=30),
    Stance(Leg(105, 14, 15, 115), spine=25, weight=0.5),
    Stance(Leg(18, -8, 35, 22), Leg(-6, -8, 35, 25)),
    Stance(Leg(-8, 8, 15, 14), spine=-20, weight=0.5),
)
_ONE_FOOT = tuple(
    Stance(support, free, spine, on_left_foot=True)
    for support, free, spine in (
        (_SUPPORT, Leg(30, 5, 25, 12), 0),
        (_SUPPORT, Leg(30, 4, 10, 65), 3),
        (Leg(18, -2, 15, 25), Leg(-12, 6, 25, 25), -3),
        (Leg(25, -2, 10, 35), Leg(-5, 3, 8, 90), 5),
        (_SUPPORT, Leg(8, 28, 35, 10), 0),
        (_SUPPORT, Leg(85, 8, 10, 95), 5),
        (Leg(0, 0, 20, 12), Leg(80, 10, 25, 12), 5),
        (Leg(12, 18, 25, 12), Leg(35, 58, 45, 14), 0),
        (_SUPPORT, Leg(45, 42, 45, 115), 0),
        (Leg(50, 0, 25, 14), Leg(-22, 12, 35, 12), -28),
        (Leg(38, 3, 25, 16), Leg(-18, 25, 45, 70), -22),
        (Leg(85, 0, 10, 14), Leg(-5, 5, 15, 10), -5),
    )
)
_LEAPS = (Stance(Leg(55, 5, 20, 25), Leg(-25, 8, 25, 30), -8, weight=0.7),)
_KNEES_UP, _KNEELING, _CROSS_LEGGED = Leg(52, 8, 8, 105), Leg(88, 6, 0, 92), Leg(75, 45, 55, 135)
_ON_HANDS, _ON_ELBOWS = Arm(82, 78, -15, 8), Arm(85, 80, -12, 88)

ACTIVITIES = {
    "standing": Activity(_TWO_FEET, (*_HANGING, *_ANY_ARMS), 2, turn_deg=20),
    "sport": Activity((*_TWO_FEET, *_ONE_FOOT, *_LEAPS), _ANY_ARMS, 2, turn_deg=40),
    "two_handed": Activity(_TWO_FEET, _HANGING, 1.2, two_handed=True),
    "dance": Activity((*_TWO_FEET, *_ONE_FOOT, *_LEAPS), (*_HANGING, *_EXTENDED), 2.5, turn_deg=55),
    "spin": Activity((*_TWO_FEET[:3], *_ONE_FOOT), (*_HANGING, *_EXTENDED), 0.7, turn_deg=160),
    "chair": Activity(
        (Stance(Leg(72, 10, 5, 88), None, 12, -12), Stance(Leg(95, 14, 5, 95), None, 20, 10),
         Stance(Leg(55, 8, 12, 40), None, 12, -22), Stance(Leg(88, -12, 30, 85), Leg(70, 0, 0, 88), 12, -15)),
        (*_HANGING, *_BENT, *_ANY_ARMS), 0.4, False, 4,
    ),
    # Crunches, leg raises, bridges, dead bugs, hollow holds and stretches.
    "supine": Activity(
        (Stance(_KNEES_UP, pitch=-90), Stance(_KNEES_UP, None, 40, -82), Stance(pitch=-90),
         Stance(Leg(75, 3, 5, 12), pitch=-90), Stance(Leg(0, 8, 5, 100), None, -5, -115),
         Stance(Leg(100, 4, 0, 100), Leg(25, 3, 5, 8), 25, -88), Stance(Leg(75), Leg(), pitch=-90),
         Stance(Leg(112, 10, 8, 100), None, 30, -30), Stance(Leg(22), None, 25, -88),
         Stance(Leg(0, 8, 5, 100), Leg(40, 3, 5, 8), -5, -115), Stance(Leg(120, 10, 5, 130), None, 20, -98),
         Stance(Leg(25, 48, 65, 115), pitch=-90), Stance(_KNEES_UP, Leg(), pitch=-90),
         Stance(Leg(85, 5, 5, 15), None, 20, -38)),
        (*_HANGING, *_ANY_ARMS), 1.4, False, 4,
    ),
    # Planks, push-ups, mountain climbers, bird dogs, back extensions and the child's pose.
    "prone": Activity(
        (Stance(pitch=72, arms=_ON_HANDS), Stance(pitch=82, arms=_ON_ELBOWS),
         Stance(pitch=84, arms=Arm(-25, 45, -10, 105)), Stance(Leg(100, 8, 0, 110), Leg(12), 10, 76, arms=_ON_HANDS),
         Stance(_KNEELING, pitch=80, arms=_ON_HANDS), Stance(_KNEELING, Leg(-8), pitch=80, arms=_ON_HANDS),
         Stance(Leg(-12), None, -45, 72, arms=Arm(80, 38, -15, 25)),
         Stance(Leg(-12, 6), None, -20, 88, arms=Arm(50, 160, -20, 15)),
         Stance(Leg(95, 5, 0, 12), pitch=132, arms=Arm(75, 165, -40, 8)),
         Stance(Leg(135, 12, 5, 150), None, 25, 85, arms=Arm(70, 160, -30, 15)),
         Stance(_KNEELING, Leg(85, 50, 0, 90), pitch=80, arms=_ON_HANDS),
         Stance(Leg(-5, 3, 0, 95), pitch=62, arms=_ON_HANDS), Stance(pitch=90)),
        _HANGING, 1.3, False, 4,
    ),
    # Side planks and side-lying leg raises.
    "side": Activity(
        (Stance(roll=72), Stance(Leg(5, 40), Leg(), roll=85), Stance(Leg(50, 0, 0, 90), roll=88),
         Stance(Leg(45, 35, 30, 95), Leg(45, 0, 0, 90), roll=85)),
        _ANY_ARMS, 0.6, False, 4,
    ),
    "floor_sitting": Activity(
        (Stance(_CROSS_LEGGED, None, 18, -8), Stance(Leg(72, 8, 10, 10), None, 25, -15),
         Stance(Leg(80, 35, 20, 8), None, 30, -5), Stance(Leg(95, 8, 5, 90), None, 20, -38),
         Stance(Leg(0, 6, 0, 92)), Stance(Leg(70, 8, 0, 152), None, 10), Stance(Leg(88, 6, 5, 90), Leg(-5, 3, 0, 90))),
        _ANY_ARMS, 0.8, False, 6,
    ),
}  # fmt: skip
