"""The apps with the real models on real clips. `python -m benchmarks.app_clips` scores all of them."""

import pytest

from benchmarks.app_clips import list_clips, replay_workout, score_clip, track_clip
from edgepose import PoseEstimator
from edgepose.apps.fitness.counting.exercise import load_exercises
from tests.support import require_shared_file

SHORT_EXERCISE_CLIPS = (
    "squat_06", "push_up_07", "push_up_08", "biceps_curl_01", "lunge_02", "jumping_jack_02", "sit_up_04", "pull_up_03",
    "shoulder_press_01",
)  # fmt: skip


@pytest.fixture(scope="module")
def estimator():
    return PoseEstimator()


@pytest.fixture(scope="module")
def clips():
    require_shared_file("data/everyday/labels.csv")
    return {clip.path.stem: clip for clip in list_clips()}


def collect_failures(clips, estimator, max_fps=1000):
    return [
        (clip.path.stem, check, actual)
        for clip in clips
        for check, has_passed, actual in score_clip(clip, *track_clip(clip.path, estimator, max_fps=max_fps))
        if not has_passed
    ]


def test_one_clip_of_each_exercise_is_recognized_and_counted(clips, estimator):
    failures = collect_failures([clips[name] for name in SHORT_EXERCISE_CLIPS], estimator, max_fps=15)
    assert len({name for name, _, _ in failures} - {"push_up_08"}) <= 1, failures
    assert "push_up_08" not in [name for name, _, _ in failures]


@pytest.mark.parametrize(
    ("name", "max_fps"), [("deadlift_02", 10), ("fall_02", 15), ("idle_07", 15), ("gesture_03", 30)]
)
def test_everyday_clip_passes_its_checks(clips, estimator, name, max_fps):
    assert not collect_failures([clips[name]], estimator, max_fps)


@pytest.mark.slow
def test_slow_motion_counts_like_normal_speed(estimator):
    frames, _ = track_clip(require_shared_file("data/awkward/squats_slow_motion.mp4"), estimator)
    assert replay_workout(frames).totals == {"squat": 5}


@pytest.mark.parametrize("scene", ["treadmill", pytest.param("one_by_one", marks=pytest.mark.slow)])
def test_scene_without_exercise_counts_nothing_and_fires_no_motion_gesture(estimator, scene):
    frames, gestures = track_clip(require_shared_file(f"data/scenes/{scene}.mp4"), estimator)
    for name in (None, *(exercise.name for exercise in load_exercises())):
        assert not replay_workout(frames, name).athletes, name
    assert not {"wave", "swipe_left", "swipe_right", "fall"} & set(gestures)


@pytest.mark.slow
def test_all_clips_have_few_failures(clips, estimator):
    failures = collect_failures(clips.values(), estimator)
    assert len(failures) <= 16, failures
