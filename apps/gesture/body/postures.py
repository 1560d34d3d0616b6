"""Predicates of the built-in static body gestures.

A predicate returns None if its joints are not visible. `hysteresis` widens its bounds while the posture is held.
"""

from collections.abc import Callable
from functools import partial

from edgepose.apps.gesture.body.geometry import Body

RAISED_HEIGHT = 0.45  # a wrist's height above the shoulders: about the height of the nose

GestureKey = tuple[str, str | None]  # a gesture and its side
Predicate = Callable[[Body, float], bool | None]


def _is_wrist_raised(side: int, body: Body, hysteresis: float) -> bool | None:
    wrist, elbow = body.wrists[side], body.elbows[side]
    if wrist is None:
        return None if elbow is None or elbow[1] > -0.4 else False
    return (
        body.is_upright
        and wrist[1] > RAISED_HEIGHT - hysteresis
        and (elbow is None or wrist[1] > elbow[1] + 0.2 - hysteresis)
    )


def _is_hand_raised(side: int, body: Body, hysteresis: float) -> bool | None:
    return (
        _is_wrist_raised(side, body, hysteresis)
        and body.is_higher_wrist(side, 0.4 - hysteresis)
        and not _is_wrist_raised(1 - side, body, 0.0)
    )


def _are_both_hands_up(body: Body, hysteresis: float) -> bool | None:
    left, right = _is_wrist_raised(0, body, hysteresis), _is_wrist_raised(1, body, hysteresis)
    return False if left is False or right is False else left and right


def _is_t_pose(body: Body, hysteresis: float) -> bool | None:
    for outward, wrist, elbow in zip((1, -1), body.wrists, body.elbows, strict=True):
        if wrist is None:
            return None
        reach = outward * wrist[0] - abs(body.apparent_width) / 2
        if (
            reach < 0.9 - hysteresis
            or abs(wrist[1]) > 0.36 * reach + hysteresis
            or (elbow and abs(elbow[1]) > 0.4 + hysteresis)
        ):
            return False
    return body.is_frontal


def _are_arms_crossed(body: Body, hysteresis: float) -> bool | None:
    (left, right), (left_elbow, right_elbow) = body.wrists, body.elbows
    if not (left and right and left_elbow and right_elbow):
        return None
    # Elbows may meet; if they cross too, the network has swapped the arms.
    overlap, elbows_apart = right[0] - left[0], left_elbow[0] - right_elbow[0]
    is_crossed = overlap > 0.15 - hysteresis and elbows_apart > max(0.45 - overlap, -0.3) - hysteresis
    is_centered = left[0] < 0.15 + hysteresis and right[0] > -0.15 - hysteresis
    is_lifted = all(
        max(elbow[1] - 0.42, -1.15) - hysteresis < wrist[1] < RAISED_HEIGHT + hysteresis
        for wrist, elbow in ((left, left_elbow), (right, right_elbow))
    )
    return body.is_frontal and is_crossed and is_centered and is_lifted


BOTH_HANDS_UP: GestureKey = ("both_hands_up", None)
HAND_RAISED: tuple[GestureKey, GestureKey] = (("hand_raised", "left"), ("hand_raised", "right"))
POSTURES: dict[GestureKey, Predicate] = {
    BOTH_HANDS_UP: _are_both_hands_up,
    HAND_RAISED[0]: partial(_is_hand_raised, 0),
    HAND_RAISED[1]: partial(_is_hand_raised, 1),
    ("t_pose", None): _is_t_pose,
    ("arms_crossed", None): _are_arms_crossed,
}


def detect_postures(body: Body) -> list[GestureKey]:
    """Returns the postures that a single frame shows."""
    return [key for key, predicate in POSTURES.items() if predicate(body, 0.0)]
