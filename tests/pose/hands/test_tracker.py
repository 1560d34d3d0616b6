import io
import zipfile

import cv2
import numpy as np
import pytest

import edgepose
from benchmarks.gestures import make_moving_frames
from edgepose.errors import InputError, ModelError
from edgepose.pose.hands import HandTracker
from edgepose.pose.hands.importing import add_hand_models, find_hand_model
from tests.support import PORTRAIT, require_hands_wheel, require_shared_file


def create_archive(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as file:
        for name, member in members.items():
            file.writestr(name, member)
    return b"\0\0" + content.getvalue()  # Google pads a .task file, to align the models in it


@pytest.fixture
def models():
    with zipfile.ZipFile(require_hands_wheel()) as wheel:
        return {
            "hand_detector.tflite": wheel.read("mediapipe/modules/palm_detection/palm_detection_lite.tflite"),
            "hand_landmarks_detector.tflite": wheel.read("mediapipe/modules/hand_landmark/hand_landmark_lite.tflite"),
        }


@pytest.fixture
def palm():
    """A right hand, close up."""
    add_hand_models(require_hands_wheel())
    return edgepose.read_photo(require_shared_file("data/gestures/palm/palm_00010.jpg"))


def test_missing_models_error_has_install_hint():
    with pytest.raises(ModelError, match=r"pip download mediapipe.*edgepose models add hands"):
        HandTracker()


@pytest.mark.parametrize("form", ["task", "nested task", "directory", "directory with a task"])
def test_each_published_form_installs(tmp_path, models, form):
    files = {
        "directory": models,
        "nested task": {"a.task": create_archive({"hand_landmarker.task": create_archive(models)})},
    }.get(form, {"hand_landmarker.task": create_archive(models)})
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    directories = add_hand_models(tmp_path if form.startswith("directory") else tmp_path / name)
    assert [directory.manifest.task for directory in directories] == ["palm", "hand"]
    assert len(HandTracker().photo(np.zeros((90, 120, 3), np.uint8))) == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "No such file"), (b"<html>", "not a valid"), (create_archive({"pose.tflite": b""}), "does not hold")],
    ids=["absent", "no archive", "another archive"],
)
def test_invalid_file_is_rejected(tmp_path, content, message):
    if content:
        (tmp_path / "a.task").write_bytes(content)
    with pytest.raises(InputError, match=message):
        add_hand_models(tmp_path / "a.task")


def test_corrupt_models_preserve_installed_models(tmp_path, models):
    before = add_hand_models(require_hands_wheel())[1]
    for content in (b"junk", models["hand_detector.tflite"]):
        (tmp_path / "a.task").write_bytes(create_archive(models | {"hand_landmarks_detector.tflite": content}))
        with pytest.raises(ModelError, match="damaged or of another kind"):
            add_hand_models(tmp_path / "a.task")
    assert find_hand_model() == before


def test_joints_and_side_are_equivariant_to_flip_and_rotation(palm):
    tracker, (height, width) = HandTracker(), palm.shape[:2]
    original, mirrored = tracker.photo(palm), tracker.photo(cv2.flip(palm, 1))
    rotated = tracker.photo(cv2.rotate(palm, cv2.ROTATE_90_CLOCKWISE))
    x, y = original.keypoints[0].T
    assert np.abs(mirrored.keypoints[0] - np.stack([width - x, y], 1)).mean() < 4
    assert np.abs(rotated.keypoints[0] - np.stack([height - y, x], 1)).mean() < 4
    assert (original.sides, mirrored.sides, rotated.sides) == (("right",), ("left",), ("right",))
    assert (original.people, original[0].sides, original[[]].sides) == ((None,), ("right",), ())
    x, y, z = original.keypoints_3d[0].T
    assert np.abs(rotated.keypoints_3d[0] - np.stack([-y, x, z], 1)).mean() < 0.005


def test_tracked_hand_keeps_id_with_few_detector_runs(palm, monkeypatch):
    tracker, calls = HandTracker(), []
    detect_hands = tracker._detect_hands
    monkeypatch.setattr(tracker, "_detect_hands", lambda *arguments: calls.append(1) or detect_hands(*arguments))
    frames = make_moving_frames(palm, 30)
    frames[15] = 128
    ids = [tracker.update(frame, index / 30).ids.tolist() for index, frame in enumerate(frames)]
    assert ids[:16] == [[1]] * 15 + [[]] and ids[-5:] == [[1]] * 5
    assert len(calls) <= 8


def test_wrists_locate_distant_hands(palm):
    people, tracker, counts = edgepose.PoseTracker(), HandTracker(), {"alone": 0, "with wrists": 0}
    for name in ("fist/fist_00000", "fist/fist_00002", "call/call_00004", "four/four_00014", "stop/stop_00006"):
        photo = edgepose.read_photo(require_shared_file(f"data/gestures/{name}.jpg"))
        frame = cv2.copyMakeBorder(photo, 744, 0, 800, 784, cv2.BORDER_CONSTANT, value=(120, 120, 120))
        boxes = [(800, 744, 1136, 1080)]
        counts["alone"] += len(tracker.photo(frame)) > 0
        counts["with wrists"] += len(tracker.photo(frame, people.estimator(frame, boxes))) > 0
    assert counts["with wrists"] >= max(3, counts["alone"] + 1)


@pytest.mark.system
def test_openvino_agrees_with_litert(palm):
    pytest.importorskip("openvino")
    on_litert, on_openvino = (HandTracker(runtime).photo(palm).keypoints for runtime in ("litert", "openvino"))
    np.testing.assert_allclose(on_litert, on_openvino, atol=2)


def test_unsupported_runtime_error_lists_supported_runtimes(palm):
    with pytest.raises(ModelError, match="litert or openvino"):
        HandTracker("onnxruntime")


def test_portrait_has_no_hands(palm):
    assert len(HandTracker().photo(edgepose.read_photo(PORTRAIT))) == 0


def test_video_uses_the_lite_model_and_agrees_with_a_photo(palm):
    tracker = HandTracker()
    assert tracker.video_network.model.artifact.file == "hand_landmark_lite.tflite"
    assert np.abs(tracker.update(palm, 0.0).keypoints - tracker.photo(palm).keypoints).mean() < 4


def test_raised_wrist_is_searched_at_once_and_then_with_backoff(palm, monkeypatch):
    tracker, search_times_s, frame = HandTracker(), [], np.zeros((720, 1280, 3), np.uint8)
    poses = edgepose.PoseEstimator()(frame, boxes=[(0, 0, 100, 100)])
    poses.keypoint_scores[:] = 1
    poses.keypoints[0, 5:11] = [(650, 300), (600, 300), (650, 350), (600, 350), (650, 400), (600, 400)]

    def detect_palms(image, crop, min_score):
        if crop.center_y < 300:
            search_times_s.append(time_s)
        return []

    monkeypatch.setattr(tracker.detector, "detect_palms", detect_palms)
    for time_s in np.arange(0, 3, 1 / 30):
        poses.keypoints[0, 9, 1] = 280 if time_s > 0.5 else 400
        tracker.update(frame, time_s, poses)
    assert search_times_s[0] < 0.65 and 4 <= len(search_times_s) <= 6
