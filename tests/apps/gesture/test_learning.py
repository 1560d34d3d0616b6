import json

import numpy as np
import pytest

from benchmarks.gesture_scripts import DOWN, Script
from edgepose.apps.gesture import GestureRecognizer, Learner, load_gestures
from edgepose.errors import InputError

SALUTE, TEAPOT = (DOWN, (95, 230)), ((45, -45), (45, -45))


def make_held_poses(seed, *poses, hold_s=2.0):
    script = Script(np.random.default_rng(seed))
    for pose in poses:
        script.move_arms(*pose, 0.6)
        script.wait(hold_s)
    script.move_arms(DOWN, DOWN, 0.6)
    return script.iterate_frames()


def learn_gesture(name, frames):
    learner = Learner(name)
    for _, poses in frames:
        learner.add(poses)
    return learner.learn()[0]


def test_learned_pose_generalizes_to_other_people():
    path = learn_gesture("salute", make_held_poses(0, SALUTE)).save()
    path.rename(path.with_suffix(".JSON"))  # as a FAT card may name it
    learn_gesture("чайник", make_held_poses(0, TEAPOT)).save()
    for seed in range(1, 13):
        recognizer = GestureRecognizer(learned=load_gestures())
        frames = make_held_poses(seed, TEAPOT, SALUTE[::-1], ((90, 90), (90, 90)), SALUTE, hold_s=1.0)
        names = [event.name for time_s, poses in frames for event in recognizer.update(poses, time_s)]
        assert [name for name in names if name in ("salute", "чайник")] == ["чайник", "salute"], seed


@pytest.mark.parametrize(
    ("poses", "reason"),
    [([(DOWN, DOWN)], "standing at rest"), ([SALUTE, TEAPOT, SALUTE[::-1]], "differ too much")],
)
def test_learn_rejects_resting_or_inconsistent_examples(poses, reason):
    with pytest.raises(InputError, match=reason):
        learn_gesture("odd", make_held_poses(0, *poses))


def test_long_clip_is_subsampled():
    assert learn_gesture("salute", make_held_poses(1, SALUTE, hold_s=70)).features["right_wrist"].required


@pytest.mark.parametrize("name", ["wave", "OK", "../up", "two words", "", "x" * 41])
def test_learner_rejects_invalid_or_built_in_name(name):
    with pytest.raises(InputError, match="name"):
        Learner(name)


@pytest.mark.parametrize(
    ("change", "words"),
    [({"version": 2}, "upgrade"), ({"kind": "foot"}, "body, hand"), ({"kind": "hand"}, "features must be among")],
)
def test_invalid_file_error_names_path(change, words):
    path = learn_gesture("salute", make_held_poses(0, SALUTE)).save()
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=f"salute.json.*{words}"):
        load_gestures()
