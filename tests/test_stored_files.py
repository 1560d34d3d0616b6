"""Files that release 0.1.0 wrote still open.

`stored_0.1.0.tar.xz` holds that release's output, and in `expected.json` its results on those files. To keep it
small, each weight array repeats 13 values; keys, shapes and dtypes are as written. The run's paths start with `/data`.
A change that fails a test here needs a migration, not a new archive.
"""

import json
import shutil
import tarfile
from importlib.util import find_spec

import numpy as np
import pytest

import edgepose
from edgepose.apps.fitness import Workout, save_workout
from edgepose.apps.gesture import GestureRecognizer, load_gestures
from edgepose.datasets.read import read_dataset
from edgepose.datasets.synthetic.exercises import synthesize_exercise
from tests.support import PORTRAIT, ROOT, run_cli

requires_keras = pytest.mark.skipif(find_spec("keras") is None, reason="requires the train extra")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    with tarfile.open(ROOT / "tests/stored_0.1.0.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(scope="module")
def expected(stored):
    return json.loads((stored / "expected.json").read_text())


def make_poses(keypoints):
    box = np.hstack([keypoints.min(0) - 20, keypoints.max(0) + 20])
    return edgepose.Poses(keypoints[None], np.ones((1, 17)), box[None], np.ones(1), ids=np.array([1]))


def collect_key_paths(value, prefix=()):
    if isinstance(value, list):
        return {path for item in value for path in collect_key_paths(item, prefix)}
    if isinstance(value, dict):
        return {path for key, item in value.items() for path in collect_key_paths(item, (*prefix, key))} | {prefix}
    return {prefix}


def test_model_directory_gives_the_same_keypoints(stored, expected):
    estimator = edgepose.PoseEstimator(stored / "model")
    poses = estimator(edgepose.read_photo(PORTRAIT), boxes=np.array([[20, 20, 370, 500]]))
    np.testing.assert_allclose(poses.keypoints, expected["keypoints"], atol=1)


@requires_keras
@pytest.mark.parametrize(
    "name",
    ["run", "lifter"]
    + [pytest.param(name, marks=pytest.mark.slow) for name in ("detector", "mobilehumanpose-int8", "lite-hrnet-18")],
)
def test_checkpoint_gives_the_same_outputs(name, stored, expected):
    from edgepose.networks.checkpoint import load_network

    model = load_network(stored / name).model
    shape = (1, *model.inputs[0].shape[1:])
    outputs = model(np.linspace(0.5, 1 if name == "lifter" else 255, np.prod(shape), dtype=np.float32).reshape(shape))
    for key, statistics in expected["outputs"][name].items():
        assert [np.mean(outputs[key]), np.std(outputs[key])] == pytest.approx(statistics, abs=1e-4), key


@requires_keras
def test_interrupted_run_resumes(stored, tmp_path):
    run = shutil.copytree(stored / "run", tmp_path / "run")
    options = run / "options.json"
    options.write_text(options.read_text().replace("/data", tmp_path.as_posix()))
    shutil.copy(stored / "keypoints.json", tmp_path)
    (tmp_path / "images").mkdir()
    for index in range(4):
        shutil.copy(PORTRAIT, tmp_path / f"images/{index}.jpg")
    earlier = json.loads((run / "history.json").read_text())["points"]

    result = run_cli("train", "--resume", "--out", run)

    assert result.returncode == 0, result.stderr
    points = json.loads((run / "history.json").read_text())["points"]
    assert [point["step"] for point in points] == [*(point["step"] for point in earlier), 3]
    assert [point["validation"] for point in points[:-1]] == [point["validation"] for point in earlier]


def test_model_labelled_annotations_load(stored, tmp_path):
    for index in range(4):
        shutil.copy(PORTRAIT, tmp_path / f"{index}.jpg")
    assert read_dataset(stored / "keypoints.json", tmp_path).people.scores.shape == (4, 17)


def test_learned_gesture_is_recognized(stored, expected, home):
    shutil.copytree(stored / "gestures", home / "data/gestures")
    recognizer, poses = GestureRecognizer(learned=load_gestures()), make_poses(np.array(expected["salute"], float))
    assert "salute" in [event.name for frame in range(60) for event in recognizer.update(poses, frame / 30)]


def test_workout_record_keeps_every_stored_key(stored):
    """Only users' programs read workouts, so the writer must keep to the stored schema."""
    times_s, workout = np.arange(150) / 30, Workout("squat")
    joints = synthesize_exercise("squat", (1 - np.cos(np.pi * (times_s - 0.5).clip(0, 4))) / 2)
    camera = edgepose.Camera.from_look_at((3.5, 1.1, 2), (0, 0.9, 0))
    for keypoints, time_s in zip(camera.project(joints), times_s, strict=True):
        workout.update(make_poses(keypoints), time_s)
    workout.finish()
    save_workout(workout, stored / "current.json")

    current, earlier = (json.loads((stored / name).read_text()) for name in ("current.json", "workout.json"))
    assert collect_key_paths(earlier) <= collect_key_paths(current)
    assert (current["version"], current["totals"]) == (earlier["version"], earlier["totals"])


def test_profile_report_is_compared(stored, tmp_path):
    result = run_cli("profile", "--compare", stored / "profile.json", "--html", tmp_path / "report.html")
    assert result.returncode == 0, result.stderr
    assert "Generic x86-64" in result.stdout and "22.4" in result.stdout
    assert "22.4" in (tmp_path / "report.html").read_text(encoding="utf-8")
