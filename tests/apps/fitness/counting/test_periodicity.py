import numpy as np
import pytest

from edgepose.apps.fitness import Workout
from edgepose.datasets.synthetic.exercises import synthesize_exercise
from edgepose.errors import InputError
from tests.apps.fitness.bodies import (
    COUNTED,
    iterate_frames,
    make_motion,
    make_phases,
    project_joints,
    run_workout,
    swap_sides,
)


def count_any(keypoints, fps=15):
    return run_workout(keypoints, exercise="any", fps=fps).totals["any"]


@pytest.mark.parametrize("name", [*COUNTED, "balance", "other"])
def test_any_movement_is_counted_without_a_definition(name):
    rng = np.random.default_rng(1)
    assert count_any(project_joints(make_motion(name, 4, fps=15, rng=rng), rng.uniform(40, 140))) == 4


@pytest.mark.parametrize(("period_s", "fps"), [(0.4, 30), (1, 10), (6, 15), (22, 4)])
@pytest.mark.sweep
def test_count_is_independent_of_tempo(period_s, fps):
    assert count_any(project_joints(make_motion("squat", 5, period_s, fps), 60), fps) == 5


def test_repetitions_are_reported_live():
    workout, delays_s = Workout("any"), []
    for poses, time_s in iterate_frames(project_joints(make_motion("squat", 5, fps=15, wait_s=1.5), 60), fps=15):
        delays_s += [time_s - event.time_s for event in workout.update(poses, time_s)]
    assert len(delays_s) == 5 and max(delays_s[1:]) < 0.7


def test_alternating_limbs_are_summed():
    keypoints = project_joints(make_motion("balance", 6, fps=15, wait_s=0), 90)
    assert count_any(swap_sides(keypoints, np.arange(len(keypoints)) // 30 % 2 == 1)) == 6


def test_count_continues_after_a_change_of_view_and_movement():
    parts = [
        project_joints(make_motion(name, 3, fps=15), bearing) for name, bearing in (("squat", 0), ("biceps_curl", 80))
    ]
    assert count_any(np.concatenate(parts)) == 6


def test_noise_walking_and_distinct_movements_are_not_counted():
    standing = project_joints(make_motion("squat", [0] * 6, fps=15), noise_px=2)
    walking = project_joints(make_motion("lunge", [0.3] * 10, 0.6, fps=15), 90)
    walking[..., 0] += 9 * np.arange(len(walking))[:, None]
    distinct = np.concatenate([synthesize_exercise(name, make_phases(1, fps=15)) for name in ("squat", "jumping_jack")])
    assert [count_any(keypoints) for keypoints in (standing, walking, project_joints(distinct))] == [0, 0, 0]


def test_memory_is_bounded_by_the_longest_window():
    workout = run_workout(project_joints(make_motion("squat", [0] * 150, fps=5)), exercise="any", fps=5)
    assert len(workout.registry.people[1]._periodicity._bodies) < 700


def test_any_cannot_be_combined_with_other_exercises():
    with pytest.raises(InputError, match="cannot be combined"):
        Workout(["any", "squat"])
