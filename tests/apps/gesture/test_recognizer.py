from dataclasses import replace

import cv2
import numpy as np
import pytest

from benchmarks.gesture_scripts import DOWN, Script, add_gesture
from benchmarks.gestures import run_scripts
from edgepose.apps.gesture import GestureRecognizer
from edgepose.apps.gesture.learned import BODY_GESTURES
from edgepose.errors import InputError, ModelError
from edgepose.keypoints.poses import Poses
from edgepose.keypoints.skeleton import Skeleton

UP = (160, 175)


def make_clean_script(**changes):
    script = Script(np.random.default_rng(0))
    vars(script).update({"fps": 30, "noise": 0.005, "from_behind": False, "legs_seen": True, **changes})
    return script


def collect_events(frames, **options):
    recognizer = GestureRecognizer(**options)
    return [event for time_s, poses in frames for event in recognizer.update(poses, time_s)]


def collect_names(frames, **options):
    return [event.name for event in collect_events(frames, **options)]


@pytest.mark.parametrize("name", BODY_GESTURES)
@pytest.mark.sweep
def test_each_gesture_fires_once_within_latency_limit(name):
    is_in_time, is_only_event, _ = np.transpose(list(run_scripts(name, range(60))))
    assert is_in_time.mean() >= 0.95
    assert name != "wave" or is_only_event.mean() >= 0.88  # a wave starts as a raised hand


@pytest.mark.parametrize("from_behind", [False, True])
@pytest.mark.parametrize("name", ["hand_raised", "wave", "swipe_left", "swipe_right", "select"])
def test_sides_and_directions_are_relative_to_person(name, from_behind):
    for side, word in enumerate(["left", "right"]):
        add_gesture(name, script := make_clean_script(from_behind=from_behind), side)
        assert [event.details["side"] for event in collect_events(script.iterate_frames()) if event.name == name] == [
            word
        ]


@pytest.mark.parametrize("name", BODY_GESTURES)
def test_repeated_gesture_fires_again(name):
    script = make_clean_script()
    add_gesture(name, script)
    add_gesture(name, script)
    assert collect_names(script.iterate_frames()).count(name) == 2


def test_hold_and_cooldown_times_limit_events():
    script = make_clean_script()
    for _ in range(3):
        script.move_arm(0, UP, 0.3)
        script.wait(0.5)
        script.move_arm(0, DOWN, 0.3)
        script.wait(0.3)
    assert collect_names(script.iterate_frames()) == ["hand_raised"] * 3
    assert collect_names(script.iterate_frames(), hold_s=1.0) == []
    assert collect_names(script.iterate_frames(), cooldown_s=2.5) == ["hand_raised"] * 2


def test_transitional_postures_do_not_fire():
    script = make_clean_script()
    script.move_arms(UP, UP, 2.0, swing=True)
    script.wait(1)
    script.move_arm(0, UP, 0.5)
    script.wait(1)
    assert collect_names(script.iterate_frames()) == ["both_hands_up"]


def test_sequentially_raised_arms_fire_both_hands_up():
    script = make_clean_script()
    script.move_arm(0, UP, 0.8)
    script.move_arms(UP, UP, 0.6)
    script.wait(1)
    assert collect_names(script.iterate_frames()) == ["both_hands_up"]


@pytest.mark.parametrize("hertz", [0.7, 2.5])
def test_long_wave_with_wrist_dropout_fires_once(hertz):
    script = make_clean_script()
    script.move_arm(0, (100, 180), 0.4)
    script.oscillate_forearm(0, 100, 35, hertz, round(8 * hertz))
    script.wait(1)
    script.move_arm(0, DOWN, 0.6, swing=True)
    script.wait(1)
    frames = list(script.iterate_frames())
    for time_s, poses in frames:
        poses.keypoint_scores[0, 9] *= not 5 < time_s < 5.4
    assert collect_names(frames).count("wave") == 1


@pytest.mark.parametrize(("arm", "expected"), [((-35, -110), ["arms_crossed"]), ((-90, -100), [])])
def test_crossed_arms_may_have_their_elbows_together_but_not_swapped(arm, expected):
    script = make_clean_script()
    script.move_arms(arm, arm, 0.1)
    script.wait(1)
    assert collect_names(script.iterate_frames()) == expected


def test_return_stroke_and_slow_drift_are_not_swipes():
    script = make_clean_script()
    script.move_wrist(1, -0.9, -0.3, 0.6)
    for x, duration_s in [(0.7, 0.4), (-0.9, 0.4), (0.7, 3.0)]:
        script.move_wrist(1, x, -0.3, duration_s)
        script.wait(0.3)
    assert collect_names(script.iterate_frames()) == ["swipe_left"]


def test_slow_descent_and_scene_cut_are_not_falls():
    for duration_s in (5.0, 0.001):
        script = make_clean_script()
        script.tilt_body(90, duration_s)
        script.wait(2)
        assert collect_names(script.iterate_frames()) == []


def test_pointer_is_mirrored_and_selects_once_per_dwell():
    script = make_clean_script()
    for x, y in [(-1.2, 0.3), (0.1, -0.5)]:
        script.move_wrist(1, x, y, 1.5)
        script.wait(3)
    script.move_arms(DOWN, DOWN, 0.5)
    script.wait(1)
    recognizer, events, progress = GestureRecognizer(), [], []
    for time_s, poses in script.iterate_frames():
        events += recognizer.update(poses, time_s)
        progress += [recognizer.pointer[2]] if recognizer.pointer else []
    assert [event.name for event in events] == ["select", "select"]
    positions = [(event.details["x"], event.details["y"]) for event in events]
    np.testing.assert_allclose(positions, [(0.9, 0.1), (0.17, 0.9)], atol=0.12)
    assert min(progress) == 0 and max(progress) > 0.9
    assert recognizer.pointer is None


def test_state_is_per_person_and_expires():
    add_gesture("t_pose", one := make_clean_script())
    (other := make_clean_script()).wait(20)
    recognizer, events = GestureRecognizer(), []
    for index, ((time_s, first), (_, second)) in enumerate(
        zip(one.iterate_frames(), other.iterate_frames(), strict=False)
    ):
        arrays = [
            np.concatenate([getattr(first, name), getattr(second, name)])
            for name in ("keypoints", "keypoint_scores", "boxes", "confidence")
        ]
        events += recognizer.update(Poses(*arrays, ids=np.array([7, 9]))[[index % 2, 1 - index % 2]], time_s)
    assert [(event.name, event.id) for event in events] == [("t_pose", 7)]
    recognizer.update(Poses.empty(), time_s + 10)
    assert not recognizer._people


def test_brief_wrist_dropout_does_not_retrigger():
    script = make_clean_script()
    script.move_arm(0, UP, 0.5)
    script.wait(4)
    frames = list(script.iterate_frames())
    for time_s, poses in frames:
        poses.keypoint_scores[0, 9] *= not 2.5 < time_s < 3
    assert collect_names(frames) == ["hand_raised"]


def test_low_score_and_invalid_keypoints_do_not_fire():
    add_gesture("both_hands_up", script := make_clean_script())
    frames = list(script.iterate_frames())
    face_unseen = np.where(np.arange(17) < 5, 0.1, 0.7)[None]
    for change in (
        lambda poses: {"keypoint_scores": poses.keypoint_scores * 0.2},
        lambda poses: {"keypoints": poses.keypoints * np.nan},
        lambda poses: {"keypoints": poses.keypoints * 0},
        lambda poses: {"keypoint_scores": face_unseen, "confidence": np.array([0.4])},
    ):
        assert collect_names((time_s, replace(poses, **change(poses))) for time_s, poses in frames) == []


def test_every_photo_fires_its_static_gesture():
    script = make_clean_script()
    script.move_arms((90, 90), (90, 90), 0.2)
    script.wait(0.2)
    *_, (_, poses) = script.iterate_frames()
    recognizer = GestureRecognizer()
    for source in ("a.jpg", "b.jpg"):
        assert [(event.name, event.source) for event in recognizer.photo(poses, source=source)] == [("t_pose", source)]


def test_invalid_argument_errors_name_parameter():
    with pytest.raises(InputError, match="hold_s"):
        GestureRecognizer(hold_s=float("nan"))
    with pytest.raises(InputError, match="time_s"):
        GestureRecognizer().update(Poses.empty(), float("nan"))
    with pytest.raises(ModelError, match="left_shoulder"):
        GestureRecognizer().update(Poses.empty(Skeleton(("snout", "tail"))), 0.0)


def test_hand_that_starts_lifted_or_rests_at_the_face_does_not_select():
    script = make_clean_script()
    script.move_wrist(0, 0.7, -0.2, 0.5)
    script.wait(4)
    frames = list(script.iterate_frames())
    assert (collect_names(frames), collect_names(frames[60:])) == (["select"], [])
    script = make_clean_script()
    script.move_arm(0, (0, -140), 0.5)
    script.wait(3)
    assert collect_names(script.iterate_frames()) == []


@pytest.mark.parametrize(("amplitude", "expected"), [(0, ["select"]), (0.08, ["wave"])])
def test_image_tells_a_waving_hand_from_a_dwell_when_the_wrist_is_still(amplitude, expected):
    script = make_clean_script(size_px=80)
    script.move_wrist(0, 0.8, -0.1, 0.5)
    script.wait(2.5)
    recognizer, names, frames = GestureRecognizer(), [], list(script.iterate_frames())
    wrist = frames[-1][1].keypoints[0, 9]
    for time_s, poses in frames:
        image = np.full((720, 960, 3), 60, np.uint8)
        center = wrist + 80 * np.array([amplitude * np.sin(20 * time_s), -0.3])
        cv2.ellipse(image, center.round().astype(int).tolist(), (12, 20), 0, 0, 360, (150, 170, 210), -1)
        names += [event.name for event in recognizer.update(poses, time_s, image=image)]
    assert names == expected


def test_swipe_tolerates_low_score_wrist_outliers():
    script = make_clean_script()
    script.move_wrist(1, -0.8, -0.6, 0.6)
    start_s = script.time_s
    script.move_wrist(1, 0.5, -0.6, 0.5)
    script.wait(0.5)
    frames = list(script.iterate_frames())
    for time_s, poses in frames:
        if 0.2 < time_s - start_s < 0.3:  # a blurred wrist is predicted at shoulder height
            poses.keypoints[0, 10, 1], poses.keypoint_scores[0, 10] = poses.keypoints[0, 6, 1] - 20, 0.4
    assert collect_names(frames) == ["swipe_left"]
