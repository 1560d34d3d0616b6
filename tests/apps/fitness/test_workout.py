import numpy as np
import pytest

from edgepose.apps.fitness import Workout
from edgepose.spatial.angles import get_angle_names, joint_angles
from tests.apps.fitness.bodies import (
    iterate_frames,
    make_deadlifts,
    make_motion,
    make_phases,
    project_joints,
    run_workout,
)


def get_repetitions(workout):
    return [event.details for event in workout.events if event.kind == "repetition"]


def get_sets(workout):
    return [(record["exercise"], record["count"]) for record in workout.to_record()["athletes"][0]["sets"]]


def make_routine(*parts):
    return project_joints(np.concatenate([make_motion(name, depths, fps=10) for name, depths in parts]), 60)


def shift_keypoints(keypoints, x, zoom=1.0):
    return keypoints * (zoom, zoom, 1) + (x, 0, 0)


def test_rest_ends_set():
    workout = run_workout(make_routine(("squat", [1, 1, 1, *[0] * 7, 1, 1])), fps=10)
    assert get_sets(workout) == [("squat", 3), ("squat", 2)]
    assert workout.athletes[0].sets[1].rest_before_s == pytest.approx(14.5, abs=0.6)
    assert [event.kind[0] for event in workout.events] == list("rrrsrrsw")
    assert workout.events[-1].details["totals"] == {"squat": 5}


def test_changing_exercise_without_a_rest_loses_no_repetition():
    parts = [("squat", 3), ("lunge", 3), ("biceps_curl", 2), ("squat", 2)]
    workout = run_workout(make_routine(*parts), fps=10)
    assert get_sets(workout) == parts
    assert workout.totals == {"squat": 5, "lunge": 3, "biceps_curl": 2}


def test_single_arm_movement_around_set_is_not_counted():
    drink = "biceps_curl", [0, 0, 0, 1, 0, 0, 0]
    assert run_workout(make_routine(drink, ("squat", [1, 1, 0, 0, 0]), drink), fps=10).totals == {"squat": 2}


def test_recognition_is_limited_to_selected_exercises():
    keypoints = make_routine(("squat", 2), ("biceps_curl", 2))
    assert run_workout(keypoints, exercise=["squat", "push_up"], fps=10).totals == {"squat": 2}


def test_phase_durations_match_movement():
    joints = np.concatenate([make_motion("squat", 1, 6, wait_s=0)[:90], make_motion("squat", 1, 2, wait_s=0)[30:]])
    (repetition,) = get_repetitions(run_workout(project_joints(joints), exercise="squat"))
    assert repetition["out_s"] > 1.8 * repetition["back_s"]
    assert 2.5 < repetition["duration_s"] <= 4


@pytest.mark.parametrize("bearing_deg", [0, 45, 90])
def test_knee_angle_is_accurate_from_any_view(bearing_deg):
    joints = make_motion("squat", 1)
    truth = joint_angles(joints)[:, get_angle_names().index("left_knee")]
    (repetition,) = get_repetitions(run_workout(project_joints(joints, bearing_deg), exercise="squat"))
    assert repetition["angles_from"] == "3d"
    assert repetition["turn_deg"] == pytest.approx(truth.min(), abs=20)
    assert repetition["rest_deg"] > 145


def test_partial_repetition_gets_cue_and_undersized_one_is_not_counted():
    workout, shown_cues = Workout("biceps_curl"), set()
    for frame in iterate_frames(project_joints(make_motion("biceps_curl", [1, 1, 0.6, 1]), 60)):
        workout.update(*frame)
    cues = [repetition.cues for repetition in workout.athletes[0].sets[0].repetitions]
    assert cues == [(), (), ("Half repetition: use your full range",), ()]
    workout = Workout("squat")
    for frame in iterate_frames(project_joints(make_motion("squat", [1, 1, 0.54, 0]), 60)):
        workout.update(*frame)
        shown_cues.update(workout.get_cues(workout.get_displayed_person()))
    assert (workout.totals, shown_cues) == ({"squat": 2}, {"Not counted: use your full range"})


@pytest.mark.parametrize(("depth", "cues"), [(1, []), (0.52, ["Squat lower"])])
def test_shallow_squat_gets_depth_cue(depth, cues):
    repetitions = get_repetitions(run_workout(project_joints(make_motion("squat", [depth] * 2), 90), exercise="squat"))
    assert [repetition["cues"] for repetition in repetitions] == [cues] * 2


@pytest.mark.parametrize("name", ["plank", "push_up"])
@pytest.mark.parametrize(("bearing_deg", "drop_m", "cues"), [
    (90, 0, []), (90, 0.12, ["Lift your hips"]), (270, 0.12, ["Lift your hips"]), (90, -0.17, ["Lower your hips"]),
    (10, 0.12, []),
])  # fmt: skip
def test_hip_sag_cue_requires_side_view(name, bearing_deg, drop_m, cues):
    joints = make_motion(name, 2, fps=15)
    joints[:, 11:13, 1] -= drop_m
    workout = run_workout(project_joints(joints, bearing_deg, 0.5), exercise=name, fps=15)
    assert list(workout.athletes[0].sets[0].cues) == cues


@pytest.mark.parametrize("exercise", [None, "plank"])
def test_plank_duration_excludes_breaks(exercise):
    plank, standing = make_motion("plank", 4, fps=10), make_motion("squat", [0], fps=10)
    workout = run_workout(
        project_joints(np.concatenate([standing, plank, standing, plank]), 80), exercise=exercise, fps=10
    )
    assert workout.held_s == {"plank": pytest.approx(18, abs=1.5)}
    assert (get_sets(workout), workout.totals, workout.exercise) == ([("plank", 0)] * 2, {}, "plank")


def test_pause_between_push_ups_is_not_timed_as_plank():
    workout = run_workout(make_routine(("push_up", [1, 1, 0, 0, 0, 1])), fps=10)
    assert (get_sets(workout), workout.held_s) == ([("push_up", 3)], {})


def test_two_people_keep_their_own_counts_and_the_nearer_is_the_main_athlete():
    near, far = (
        project_joints(make_motion("squat", 3)),
        shift_keypoints(project_joints(make_motion("squat", 5, 1.2)), 500, 0.4),
    )
    workout = run_workout(far, near)
    assert [(athlete.id, athlete.totals) for athlete in workout.athletes] == [(2, {"squat": 3}), (1, {"squat": 5})]
    assert workout.totals == {"squat": 3}


@pytest.mark.parametrize("gap", [0, 150])
@pytest.mark.parametrize(("second_id", "totals"), [(1, [{"squat": 5}]), (2, [{"squat": 3}, {"squat": 2}])])
def test_totals_follow_track_ids(second_id, totals, gap):
    first, second = project_joints(make_motion("squat", 3)), project_joints(make_motion("squat", 2))
    workout = run_workout((1, 0, first), (second_id, len(first) + gap, second))
    assert [athlete.totals for athlete in workout.athletes] == totals


@pytest.mark.parametrize(("color", "gap", "totals"), [
    ((45, 45, 190), 0, [{"squat": 5}]),
    ((200, 160, 40), 0, [{"squat": 3}, {"squat": 2}]),
    ((45, 45, 190), 80, [{"squat": 3}, {"squat": 2}]),
])  # fmt: skip
def test_new_id_continues_a_set_only_if_immediate_and_similar(color, gap, totals):
    first, second = (project_joints(make_motion("squat", count, fps=10), 30 * count) for count in (3, 2))
    images, workout = [np.full((480, 640, 3), bgr, np.uint8) for bgr in ((40, 40, 200), color)], Workout()
    for poses, time_s in iterate_frames((1, 0, first), (2, len(first) + gap, second), fps=10):
        workout.update(poses, time_s, images[2 in poses.ids])
    workout.finish()
    assert [athlete.totals for athlete in workout.athletes] == totals


def test_athletes_merge_once_the_average_appearance_matches():
    first, second = (project_joints(make_motion("squat", count, fps=10)) for count in (3, 6))
    red, blue = (np.full((480, 640, 3), bgr, np.uint8) for bgr in ((40, 40, 200), (200, 160, 40)))
    workout, max_athlete_count = Workout(), 0
    for poses, time_s in iterate_frames((1, 0, first), (2, len(first), second), fps=10):
        workout.update(poses, time_s, blue if 7 <= time_s < 12 else red)
        max_athlete_count = max(max_athlete_count, len(workout.athletes))
    workout.finish()
    assert (max_athlete_count, len(workout.athletes), get_sets(workout)) == (2, 1, [("squat", 3), ("squat", 6)])


def test_brief_occlusion_loses_no_repetition():
    keypoints = project_joints(make_motion("push_up", 3), 90)
    assert run_workout((1, 0, keypoints[:100]), (1, 112, keypoints[112:])).totals == {"push_up": 3}


@pytest.mark.parametrize("bearing_deg", [0, 50, 90])
def test_unknown_movement_is_reported_as_unrecognized(bearing_deg):
    joints = np.concatenate([make_motion("squat", 3, fps=15), make_deadlifts(4)])
    record = run_workout(project_joints(joints, bearing_deg), fps=15).to_record()
    assert record["totals"] == {"squat": 3}
    assert [(movement["id"], movement["count"]) for movement in record["unrecognized"]] == [(1, 4)]


def test_push_ups_inside_burpees_are_not_counted():
    push_up, standing = make_motion("push_up", 1, 1.5, fps=15, wait_s=0.3), make_motion("squat", [0], 0.5, fps=15)
    transition = np.linspace(standing[0], push_up[0], 9)
    joints = np.concatenate([standing, transition, push_up, transition[::-1]] * 4)
    workout = run_workout(project_joints(joints, 80), fps=15)
    assert (workout.totals, [movement.count for movement in workout.unrecognized.movements]) == ({}, [4])


def test_partial_cue_never_contradicts_the_reported_angles():
    keypoints = project_joints(make_motion("squat", 3, wait_s=0), 90)
    keypoints[60:120, :, 1] -= 62 * make_phases(1, wait_s=0)[:, None]  # a handheld camera follows the second descent
    repetitions = get_repetitions(run_workout(keypoints, exercise="squat"))
    assert repetitions[1]["range"] < 0.72 * min(repetitions[0]["range"], 1)
    assert [repetition["cues"] for repetition in repetitions] == [[]] * 3


def test_two_ambiguous_squats_do_not_open_lunge_set():
    keypoints = project_joints(make_motion("squat", 7, wait_s=0))
    keypoints[180:300, 13, 1] += 30 * make_phases(2, wait_s=0)
    assert run_workout(keypoints).totals == {"squat": 7}


def test_events_are_chronological():
    times_s = [event.time_s for event in run_workout(make_routine(("squat", 2), ("biceps_curl", 2)), fps=10).events]
    assert len(times_s) == 7 and times_s == sorted(times_s)


def test_departed_people_are_removed():
    visit = project_joints(make_motion("squat", [0], fps=5))
    workout = run_workout(*((index + 1, 40 * index, visit) for index in range(20)), fps=5, length=850)
    assert not workout.registry.people
