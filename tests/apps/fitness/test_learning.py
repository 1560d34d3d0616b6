import numpy as np
import pytest

from edgepose.apps.fitness import ExerciseLearner
from edgepose.errors import InputError
from tests.apps.fitness.bodies import iterate_frames, make_deadlifts, make_motion, project_joints, run_workout


def learn_exercise(*people, name="Dead lift"):
    learner = ExerciseLearner(name)
    for poses, time_s in iterate_frames(*people, fps=15):
        learner.add(poses, time_s)
    return learner.learn()


def test_learned_exercise_is_recognized_in_another_view_and_tempo(home):
    bystander = project_joints(make_motion("squat", [0] * 4, fps=15), distance_m=3)
    learned = learn_exercise(bystander, project_joints(make_deadlifts(4), 70))
    assert (learned.repetition_count, learned.save()) == (4, home / "config/exercises/dead_lift.toml")
    routine = np.concatenate([make_deadlifts(3, period_s=3), make_motion("squat", 3, fps=15)])
    workout = run_workout(project_joints(routine, 20), fps=15)
    assert (workout.totals, workout.unrecognized.movements) == ({"dead_lift": 3, "squat": 3}, [])


@pytest.mark.parametrize("count", [0, 2])
def test_learn_rejects_too_few_repetitions(count):
    with pytest.raises(InputError, match=f"found {count} repetitions, and 3 are needed"):
        learn_exercise(project_joints(make_deadlifts(count), 70))


@pytest.mark.parametrize("name", ["squat", "Push-up", "any", "../up", "", "x" * 41])
def test_learner_rejects_invalid_or_built_in_name(name):
    with pytest.raises(InputError, match="name"):
        ExerciseLearner(name)


def test_add_rejects_clip_past_max_duration():
    learner, (poses, _) = ExerciseLearner("long"), next(iterate_frames(project_joints(make_deadlifts(1))))
    learner.add(poses, 0)
    with pytest.raises(InputError, match="300 s"):
        learner.add(poses, 301)
