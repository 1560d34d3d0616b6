from dataclasses import replace

import numpy as np
import pytest

from edgepose import Poses
from edgepose.apps.gesture import GestureRecognizer
from edgepose.datasets.synthetic.exercises import synthesize_exercise
from tests.apps.fitness.bodies import iterate_frames, project_joints

FPS = 15
STANDING, CROUCHING = synthesize_exercise("squat", np.array([0.0, 1.0]))
PLANK, PRONE = synthesize_exercise("push_up", np.array([0.0, 1.0]))
SUPINE = synthesize_exercise("sit_up", np.zeros(1))[0]


def make_frames(*steps):
    """Each step is a posture, and the time that the body takes to reach it from the previous one."""
    joints = [STANDING] * FPS
    for posture, duration_s in steps:
        joints += list(np.linspace(joints[-1], posture, round(duration_s * FPS) + 1)[1:])
    return list(iterate_frames(project_joints(np.array(joints), 80), fps=FPS))


def collect_fall_times(frames):
    recognizer = GestureRecognizer()
    return [event.time_s for frame in frames for event in recognizer.update(*frame) if event.name == "fall"]


def test_fall_fires_once_until_the_person_has_risen():
    fall = [(SUPINE, 0.6), (SUPINE, 4), (STANDING, 2), (STANDING, 1)]
    assert len(collect_fall_times(make_frames(*fall, *fall))) == 2


def test_fall_is_confirmed_after_the_person_is_lost():
    frames = make_frames((SUPINE, 0.6), (SUPINE, 2))
    lost = [
        (poses if time_s < 1.5 else replace(Poses.empty(), ids=np.zeros(0, int)), time_s) for poses, time_s in frames
    ]
    assert collect_fall_times(lost) == [pytest.approx(2.5, abs=0.3)]


def test_fall_survives_an_id_change_during_the_descent():
    frames = make_frames((SUPINE, 0.6), (SUPINE, 2))
    assert (
        len(collect_fall_times((replace(poses, ids=poses.ids + (time_s > 1.4)), time_s) for poses, time_s in frames))
        == 1
    )


def test_slide_to_the_floor_is_confirmed_by_staying_down():
    assert len(collect_fall_times(make_frames((SUPINE, 1.4), (SUPINE, 2)))) == 1
    assert not collect_fall_times(make_frames((SUPINE, 1.4), (STANDING, 1.4), (STANDING, 1)))


@pytest.mark.parametrize("steps", [
    pytest.param([(PLANK, 0.5), (PLANK, 0.4), (PRONE, 0.4), (PLANK, 0.5), (STANDING, 0.6)] * 3, id="burpees"),
    pytest.param([(CROUCHING, 0.4), (CROUCHING, 3)], id="crouch"),
    pytest.param([(CROUCHING, 0.5), (CROUCHING, 0.7), (SUPINE, 1.2), (SUPINE, 3)], id="lying down in stages"),
])  # fmt: skip
def test_controlled_descent_is_not_a_fall(steps):
    assert not collect_fall_times(make_frames(*steps))
