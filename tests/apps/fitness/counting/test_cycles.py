import numpy as np
import pytest

from edgepose import Poses, Skeleton
from edgepose.apps.fitness import Workout
from edgepose.datasets.synthetic.exercises import synthesize_exercise
from edgepose.errors import InputError, ModelError
from edgepose.keypoints.skeleton import COCO
from tests.apps.fitness.bodies import (
    COUNTED,
    LEGS,
    iterate_frames,
    make_motion,
    make_phases,
    make_random_set,
    project_joints,
    run_workout,
    swap_sides,
)

LEFT_ARM, RIGHT_ARM = [7, 9], [8, 10]


@pytest.mark.parametrize("name", COUNTED)
@pytest.mark.parametrize("bearing_deg", [0, 50, 90, 180])
def test_each_exercise_is_recognized_and_counted_from_any_view(name, bearing_deg):
    workout = run_workout(project_joints(make_motion(name, 3, fps=15), bearing_deg), fps=15)
    assert workout.totals == {name: 3}
    assert [event.details["count"] for event in workout.events if event.kind == "repetition"] == [1, 2, 3]


@pytest.mark.parametrize("name", COUNTED)
@pytest.mark.sweep
def test_random_sets_are_counted_exactly_and_never_overcounted(name):
    exact = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        repetitions = int(rng.integers(1, 4))
        keypoints, fps = make_random_set(name, rng, repetitions)
        counted = run_workout(keypoints, exercise=name, fps=fps).totals[name]
        assert counted <= repetitions
        exact += counted == repetitions
    assert exact >= 9


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.sweep
def test_count_is_invariant_to_mirroring_scaling_and_translation(seed):
    rng = np.random.default_rng(seed)
    keypoints, fps = make_random_set(COUNTED[seed], rng, 3)
    zoom = rng.uniform(0.3, 4)
    moved = swap_sides(keypoints * (-zoom, zoom, 1) + (2000, rng.uniform(0, 300), 0), slice(None))
    assert run_workout(moved, fps=fps).totals == run_workout(keypoints, fps=fps).totals == {COUNTED[seed]: 3}


@pytest.mark.parametrize("seed", range(6))
def test_random_keypoints_give_consistent_record(seed):
    rng = np.random.default_rng(seed)
    keypoints = project_joints(make_motion(COUNTED[seed], 4, fps=15), noise_px=rng.choice([5, 20, 80]), seed=seed)
    keypoints[..., 2] = rng.random(keypoints.shape[:2])
    keypoints[:, 1:][rng.random((len(keypoints), 16)) < 0.02] = np.nan
    keypoints[rng.random(len(keypoints)) < 0.05, :, :2] = 7
    workout = run_workout(keypoints, fps=15)
    repetitions = [
        repetition
        for athlete in workout.athletes
        for exercise_set in athlete.sets
        for repetition in exercise_set.repetitions
    ]
    assert len(repetitions) == sum(workout.totals.values()) == sum(e.kind == "repetition" for e in workout.events)
    assert all(repetition.start_s <= repetition.turn_s <= repetition.end_s for repetition in repetitions)


@pytest.mark.parametrize(("name", "period_s", "fps"), [
    ("push_up", 0.5, 10), ("push_up", 0.5, 120), ("jumping_jack", 0.8, 5), ("squat", 14, 10), ("squat", 30, 4),
    ("biceps_curl", 1, 24),
])  # fmt: skip
@pytest.mark.sweep
def test_count_is_independent_of_tempo_and_frame_rate(name, period_s, fps):
    assert run_workout(project_joints(make_motion(name, 5, period_s, fps), 40), fps=fps).totals == {name: 5}


@pytest.mark.parametrize("exercise", [None, "squat"])
@pytest.mark.parametrize(("start_s", "end_s", "expected"), [(0, 2, 1), (0, 1.65, 1), (0, 3, 1), (1, 6, 2), (0.4, 4, 2)])
def test_trimmed_clip_counts_complete_cycles(exercise, start_s, end_s, expected):
    keypoints = project_joints(make_motion("squat", 3, wait_s=0))[int(30 * start_s) : int(30 * end_s)]
    assert run_workout(keypoints, exercise=exercise).totals == {"squat": expected}


@pytest.mark.parametrize("name", ["biceps_curl", "shoulder_press"])
@pytest.mark.parametrize(("lag_s", "expected"), [(0, 3), (0.2, 3), (1, 6)])
def test_simultaneous_arms_count_once_and_alternating_arms_twice(name, lag_s, expected):
    phase = make_phases(3, wait_s=1.5)
    joints = synthesize_exercise(name, phase)
    joints[:, RIGHT_ARM] = synthesize_exercise(name, np.roll(phase, int(30 * lag_s)))[:, RIGHT_ARM]
    assert run_workout(project_joints(joints, 20)).totals == {name: expected}


def test_one_arm_counts_through_swaps_of_left_and_right_in_a_side_view():
    joints = make_motion("biceps_curl", 4)
    joints[:, RIGHT_ARM] = joints[0, RIGHT_ARM]
    keypoints = swap_sides(project_joints(joints, 90), np.arange(len(joints)) // 11 % 2 == 1)
    assert run_workout(keypoints).totals == {"biceps_curl": 4}


@pytest.mark.parametrize("name", ["biceps_curl", "shoulder_press", "pull_up", "push_up"])
def test_count_needs_only_required_joints(name):
    keypoints = project_joints(make_motion(name, 3), 30)
    keypoints[:, :5, 2] = keypoints[:, 11:, 2] = 0.1
    assert run_workout(keypoints).totals == {name: 3}


@pytest.mark.parametrize("bearing_deg", [0, 90])
def test_lunge_is_recognized_without_ankles_or_knee_height(bearing_deg):
    keypoints = project_joints(make_motion("lunge", 3), bearing_deg)
    keypoints[:, 15:, 2] = 0.1
    knees = keypoints[:, 13:15]
    knees[..., 1] = knees[..., 1].min(1, keepdims=True)
    if bearing_deg == 0:
        knees[..., 0] += make_phases(3)[:, None] * (knees[..., 0].mean(1, keepdims=True) - knees[..., 0])
    assert run_workout(keypoints).totals == {"lunge": 3}


def test_range_threshold_adapts_to_small_repetitions():
    joints = make_motion("push_up", [0.5, 0.5, 0.36, 0.5, 0.36, 0.5])
    assert run_workout(project_joints(joints, 90, noise_px=0.3), exercise="push_up").totals == {"push_up": 6}


def test_low_score_wrist_outliers_do_not_split_repetition():
    keypoints = project_joints(make_motion("biceps_curl", 4, period_s=3, fps=10, wait_s=0), 90)
    keypoints[60:90, 7:11] = keypoints[0, 7:11]
    keypoints[66:72, 7:11] = keypoints[76:82, 7:11] = keypoints[15, 7:11]
    keypoints[60:90, 7:11, 2] = 0.5
    assert run_workout(keypoints, fps=10).totals == {"biceps_curl": 4}


@pytest.mark.parametrize("fps", [10, 30])
@pytest.mark.parametrize("name", ["shoulder_press", "biceps_curl"])
def test_brief_arm_dropout_does_not_split_repetition(name, fps):
    keypoints = project_joints(make_motion(name, 3, period_s=5, fps=fps, wait_s=0), 60)
    lost = np.abs(np.arange(len(keypoints)) / fps % 5 - 2.5) < 0.22
    keypoints[lost, 7:11] = keypoints[0, 7:11]
    assert run_workout(keypoints, exercise=name, fps=fps).totals == {name: 3}


@pytest.mark.parametrize("rest_s", [0.4, 2])
def test_lasting_sudden_return_completes_repetition(rest_s):
    phase = np.concatenate([make_phases(2, wait_s=0), make_phases(1, wait_s=0)[:35], np.zeros(int(30 * rest_s))])
    assert run_workout(project_joints(synthesize_exercise("shoulder_press", phase), 60)).totals == {"shoulder_press": 3}


def test_low_score_legs_pause_counting_with_reason():
    keypoints = project_joints(make_motion("squat", 3))
    keypoints[:, LEGS, 2] = 0.2
    workout = run_workout(keypoints, exercise="squat")
    assert workout.totals == {"squat": 0}
    assert workout.paused_s == {"Paused: cannot see your knees": pytest.approx(6, abs=0.5)}


@pytest.mark.parametrize("exercise", [None, "biceps_curl"])
def test_swinging_arm_is_not_counted(exercise):
    joints = make_motion("biceps_curl", [0] * 5, 1.1)
    swing = np.radians(55) * np.sin(np.arange(len(joints)) / 5)
    along = np.stack([0 * swing, -np.cos(swing), np.sin(swing)], 1)[:, None]
    joints[:, LEFT_ARM] = joints[:, [5]] + along * [[0.3], [0.56]]
    assert not run_workout(project_joints(joints, 90), exercise=exercise).athletes


def test_spike_and_half_cycle_are_not_counted():
    assert not run_workout(project_joints(make_motion("squat", 1, period_s=0.2)), exercise="squat").athletes
    assert not run_workout(
        project_joints(synthesize_exercise("squat", np.linspace(-1, 2, 90).clip(0, 1))), exercise="squat"
    ).athletes


@pytest.mark.parametrize("sway_m", [0, 0.15])
def test_shoulder_taps_are_not_counted_as_push_ups(sway_m):
    joints = make_motion("plank", 4, rng=np.random.default_rng(0))
    joints[:, LEFT_ARM] += make_phases(4)[:, None, None] * [[[0, 0.05, 0], [0, 0.45, 0]]]
    keypoints = project_joints(joints, 70)
    keypoints[..., 1] += make_phases(4)[:, None] * sway_m * 140  # a camera in the hand
    assert run_workout(keypoints, exercise="push_up").totals == {"push_up": 0}


@pytest.mark.parametrize("name", COUNTED)
def test_selected_exercise_ignores_other_exercises(name):
    other = "squat" if name in ("biceps_curl", "shoulder_press", "pull_up", "push_up") else "shoulder_press"
    assert run_workout(project_joints(make_motion(other, 3, fps=15), 40), exercise=name, fps=15).totals == {name: 0}


def test_rule_violation_counts_only_inside_set():
    keypoints = project_joints(make_motion("squat", 5, wait_s=0))
    for turn in (150, 270):
        keypoints[turn - 8 : turn + 8, 5:7, 1] = keypoints[turn - 8 : turn + 8, 11:13, 1] + 10
    assert run_workout(keypoints, exercise="squat").totals == {"squat": 4}


def test_joints_are_found_by_name():
    workout, backwards = Workout("squat"), Skeleton(COCO.joints[::-1])
    for poses, time_s in iterate_frames(project_joints(make_motion("squat", 2))):
        arrays = poses.keypoints[:, ::-1], poses.keypoint_scores[:, ::-1], poses.boxes, poses.confidence
        workout.update(Poses(*arrays, backwards, poses.ids), time_s)
    assert workout.totals == {"squat": 2}
    with pytest.raises(ModelError, match="no joint"):
        workout.update(Poses(*arrays, Skeleton(tuple("abcdefghijklmnopq")), poses.ids), 99)


def test_update_rejects_missing_ids_and_decreasing_time():
    poses, _ = next(iterate_frames(project_joints(make_motion("squat", 1))))
    workout = Workout()
    workout.update(poses, 5)
    for time_s in (4, float("nan")):
        with pytest.raises(InputError, match="time_s"):
            workout.update(poses, time_s)
    with pytest.raises(InputError, match="PoseTracker"):
        workout.update(Poses(poses.keypoints, poses.keypoint_scores, poses.boxes, poses.confidence), 6)
