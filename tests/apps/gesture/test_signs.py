import cv2
import numpy as np
import pytest

import edgepose
from benchmarks.gestures import IMAGE_VARIANTS, make_moving_frames, score_signs
from edgepose.apps.gesture import GestureApp, GestureRecognizer, Learner
from edgepose.apps.gesture.signs import classify_sign, measure_hand
from edgepose.media.frames import Frame, FrameResult
from edgepose.pose.hands import HAND, Hands, HandTracker
from edgepose.pose.hands.importing import add_hand_models
from tests.support import require_hands_wheel, require_shared_file

THUMBS = {"out": (-0.95, 0.55), "tucked": (0.0, 0.75), "across": (0.3, 0.55), "pinching": (-0.55, 1.05)}


def make_hand(fingers, thumb, degrees=0, spread=0.2, mirrored=False):
    """(21, 2) pixels of a hand that points up when not turned. "o" is a finger bent to meet the thumb."""
    points = [(0, 0), *np.linspace((-0.2, 0.2), THUMBS[thumb], 4)]
    for state, x, lean in zip(fingers, (-0.3, -0.1, 0.1, 0.3), (-1.5, -0.3, 0.3, 1), strict=True):
        offsets = {
            "1": [(lean * spread * fraction, fraction) for fraction in (0.4, 0.65, 0.85)],
            "0": [(0, 0.15), (0, -0.15), (0, -0.25)],
            "o": [(-0.05, 0.3), (-0.15, 0.25), (-0.22, 0.1)],
        }[state]
        points += [(x, 1), *(np.array(offsets) + np.array([x, 1]))]
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return (np.array(points) @ [[cos, -sin], [sin, cos]] * (-80 if mirrored else 80, -80) + 300).tolist()


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize(
    ("fingers", "thumb", "angles_deg", "sign"),
    [
        ("1111", "out", (-40, 0, 40), "open_palm"),
        ("0000", "tucked", (-45, 0, 45), "fist"),
        ("0000", "out", (40, 90), "thumbs_up"),
        ("0000", "out", (-70, -110), "thumbs_down"),
        ("1100", "across", range(0, 360, 45), "victory"),
        ("o111", "pinching", (-90, 0, 90), "ok"),
        ("1000", "tucked", (-20, 0, 40), "point_up"),
        ("0001", "out", range(0, 360, 45), "call"),
        ("1001", "tucked", range(0, 360, 45), "rock"),
        ("1111", "out", (-90, 90, 180), None),  # lying or hanging
        ("0000", "tucked", (-90, 90, 180), None),
        ("1000", "tucked", (100, 180), None),
        ("1111", "across", (0,), None),  # four
        ("1110", "across", (0,), None),
        ("1100", "out", (0,), None),
    ],
)
def test_classify_sign_matches_finger_states(fingers, thumb, angles_deg, sign, mirrored):
    assert {
        classify_sign(measure_hand(make_hand(fingers, thumb, degrees, mirrored=mirrored))) for degrees in angles_deg
    } == {sign}


def test_victory_requires_spread_fingers():
    assert classify_sign(measure_hand(make_hand("1100", "across", spread=0))) is None


@pytest.mark.parametrize(("scale", "signs"), [(0.25, ["open_palm"]), (0.1, [])])
def test_hand_below_min_palm_size_has_no_sign(scale, signs):
    points = np.array([make_hand("1111", "out")]) * scale
    hands = Hands(points, np.ones((1, 21)), np.zeros((1, 4)), np.ones(1), HAND, sides=("left",), people=(None,))
    assert [event.name for event in GestureRecognizer().photo(edgepose.Poses.empty(), hands)] == signs


@pytest.fixture
def photos():
    add_hand_models(require_hands_wheel())
    return lambda name: [
        edgepose.read_photo(path) for path in sorted(require_shared_file(f"data/gestures/{name}").iterdir())
    ]


@pytest.mark.parametrize("copy", ["as they are", pytest.param("mirrored", marks=pytest.mark.slow)])
def test_accuracy_on_photos(photos, copy):
    scores = score_signs(require_shared_file("data/gestures"), IMAGE_VARIANTS[copy])
    assert {group: np.mean(outcomes) >= 0.9 for group, outcomes in scores.items()} == dict.fromkeys(scores, True)


def test_consecutive_held_signs_fire_once_each(photos):
    app, events = GestureApp(hands=HandTracker()), []
    frames = [*make_moving_frames(photos("palm")[1], 20), *make_moving_frames(photos("like")[5], 20)]
    for index, image in enumerate(frames):
        app.write(result := FrameResult(Frame(image, index, index / 15, "clip"), edgepose.Poses.empty()))
        events += result.events
    assert [(event.name, event.id, event.details["side"]) for event in events] == [
        ("open_palm", None, "left"),
        ("thumbs_up", None, "left"),
    ]
    assert (result.headline, result.hands.keypoints.shape) == ("thumbs up", (1, 21, 2))


def test_close_up_hand_does_not_fire_both_hands_up(photos):
    app, tracker = GestureApp(hands=HandTracker()), edgepose.PoseTracker()
    for image in photos("rock"):
        app.write(result := FrameResult(Frame(image, 0, 0.0, "photo", still=True), tracker.photo(image)))
        assert "both_hands_up" not in [event.name for event in result.events]


def test_learned_sign_matches_other_hands_but_not_other_shapes(photos):
    hands, learner = HandTracker(), Learner("three", "hand")
    for image in photos("three2")[:4]:
        learner.add(hands.photo(image))
    recognizer = GestureRecognizer(learned=[learner.learn()[0]])

    def count(images):
        event_lists = (recognizer.photo(edgepose.Poses.empty(), hands.photo(cv2.flip(image, 1))) for image in images)
        return sum("three" in [event.name for event in events] for events in event_lists)

    assert count(photos("three2")[4:]) >= 5
    assert count(photos("peace") + photos("palm")[:3] + photos("three")[:3]) == 0
