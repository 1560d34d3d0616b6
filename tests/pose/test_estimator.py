import subprocess
import sys

import cv2
import numpy as np
import pytest

import edgepose
from edgepose.errors import InputError
from edgepose.keypoints.decoders import DecodedPose
from edgepose.keypoints.poses import MIN_VISIBLE_SCORE
from edgepose.pose.candidate import PoseCandidate
from tests.support import PORTRAIT, require_shared_file

NOSE = 226, 122


@pytest.fixture(scope="module")
def estimator():
    return edgepose.PoseEstimator("small", "litert")


@pytest.fixture(scope="module")
def portrait():
    return edgepose.read_photo(PORTRAIT)


def test_portrait_has_correct_sides_and_no_visible_legs(estimator, portrait):
    poses = estimator(portrait)
    assert len(poses) == 1
    assert poses.ids is None
    assert np.linalg.norm(poses.keypoints[0, 0] - NOSE) < 10
    left, right = (poses.keypoints[0, poses.skeleton.index(f"{side}_shoulder"), 0] for side in ("left", "right"))
    assert left > right
    assert (poses.keypoint_scores[0, :7] > 0.6).all()
    assert (poses.keypoint_scores[0, 13:] < MIN_VISIBLE_SCORE).all()


@pytest.mark.parametrize(("left", "top", "scale"), [(700, 0, 1), (0, 700, 1), (33, 71, 0.4), (0, 0, 5)])
def test_coordinates_are_in_source_pixels(estimator, portrait, left, top, scale):
    image = cv2.copyMakeBorder(cv2.resize(portrait, None, fx=scale, fy=scale), top, 0, left, 0, cv2.BORDER_CONSTANT)
    nose = (estimator(image).keypoints[0, 0] - (left, top)) / scale
    assert np.linalg.norm(nose - NOSE) < 12


def test_each_box_gets_one_pose_in_order(estimator, portrait):
    boxes = [[900, 900, 950, 990], [10, 0, 365, 512], [5, 5, 5, 5], [10, 0, 365, 512]]
    poses = estimator(portrait, boxes=boxes)
    assert poses.boxes.tolist() == boxes
    assert poses.confidence[1] == poses.confidence[3] > poses.confidence[0]
    assert np.isfinite(poses.keypoints).all()
    assert len(estimator(portrait, boxes=[])) == 0


@pytest.mark.parametrize("shape", [(360, 640, 3), (1, 1, 3)])
def test_blank_image_gives_empty_result(estimator, shape):
    poses = estimator(np.full(shape, 128, np.uint8))
    assert (poses.keypoints.shape, poses.boxes.shape) == ((0, 17, 2), (0, 4))


def test_noncontiguous_view_matches_copy(estimator, portrait):
    view = portrait[:, ::-1]
    np.testing.assert_array_equal(estimator(view).keypoints, estimator(view.copy()).keypoints)


@pytest.mark.parametrize(
    "image",
    [None, "photo.jpg", np.zeros((9, 9), np.uint8), np.zeros((9, 9, 4), np.uint8), np.zeros((9, 9, 3)),
     np.zeros((0, 9, 3), np.uint8), np.zeros((1, 20000, 3), np.uint8)],
)  # fmt: skip
def test_invalid_image_raises_input_error(estimator, image):
    with pytest.raises(InputError, match="image"):
        estimator(image)


@pytest.mark.parametrize("boxes", [[[1, 2, 3]], [[0, 0, np.nan, 5]], [[50, 50, 10, 90]], "all", [[1, 2, 3, 4], [1]]])
def test_invalid_boxes_raise_input_error(estimator, portrait, boxes):
    with pytest.raises(InputError, match="boxes"):
        estimator(portrait, boxes=boxes)


def test_running_loads_no_heavy_library_and_prints_nothing():
    code = (
        f"import sys, edgepose; edgepose.PoseEstimator()(edgepose.read_photo({str(PORTRAIT)!r}));"
        "assert not {'tensorflow', 'keras', 'scipy', 'aiohttp', 'openvino'} & set(sys.modules)"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (process.returncode, process.stdout, process.stderr) == (0, "", "")


@pytest.mark.slow
@pytest.mark.parametrize(("model", "min_ap"), [("small", 0.545), ("base", 0.568)])
def test_accuracy_on_whole_photos(model, min_ap):
    pytest.importorskip("pycocotools")
    from edgepose.datasets.read import read_dataset
    from edgepose.evaluation.report import evaluate

    dataset = read_dataset(require_shared_file("data/val/single.json"), require_shared_file("data/val/images"))
    assert evaluate(edgepose.PoseEstimator(model), dataset, "detector").record["ap"] > min_ap


@pytest.mark.parametrize(
    ("size", "height", "left"), [((1920, 1080), 90, 1500), ((2880, 540), 130, 1400), ((540, 2880), 130, 200)]
)
def test_distant_person_is_found_once_in_large_image(estimator, portrait, size, height, left):
    image = np.full((size[1], size[0], 3), 150, np.uint8)
    image[300 : 300 + height, left : left + height] = cv2.resize(
        portrait, (height, height), interpolation=cv2.INTER_AREA
    )
    image[:, left + round(0.72 * height) :] = 150  # The model shuttle beside her resembles a person at this size.
    poses = estimator(image)
    assert len(poses) == 1
    assert np.linalg.norm((poses.keypoints[0, 0] - (left, 300)) * 512 / height - NOSE) < 20


def test_fog_does_not_change_the_pose(estimator, portrait):
    poses = estimator(cv2.convertScaleAbs(portrait, alpha=0.2, beta=160))
    assert len(poses) == 1
    assert np.abs(poses.keypoints[0, :7] - estimator(portrait).keypoints[0, :7]).max() < 12


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotated_person_has_the_upright_pose(estimator, portrait, quarter_turns):
    points = estimator(np.rot90(portrait, quarter_turns)).keypoints[0, :7]
    for _ in range(quarter_turns):
        points = np.stack([len(portrait) - points[:, 1], points[:, 0]], 1)
    assert np.abs(points - estimator(portrait).keypoints[0, :7]).mean() < 15


def test_min_confidence_bounds_reported_confidence(estimator, portrait):
    confidence = estimator(portrait).confidence[0]
    for offset, expected_count in [(-0.01, 1), (0.01, 0)]:
        filtered = edgepose.PoseEstimator("small", "litert", min_confidence=float(confidence) + offset)
        assert len(filtered(portrait)) == expected_count
    assert len(filtered(portrait, boxes=[[0, 0, 5, 5]])) == 1


@pytest.mark.parametrize("min_confidence", [-0.1, 50, "0.5", float("nan")])
def test_invalid_min_confidence_raises_input_error(min_confidence):
    with pytest.raises(InputError, match="min_confidence"):
        edgepose.PoseEstimator(min_confidence=min_confidence)


def test_legs_below_the_top_edge_have_a_higher_presence(estimator):
    scores = np.r_[np.zeros(11), np.full(6, 0.6)]
    pose, size = DecodedPose(np.zeros((17, 2)), scores, None), (400, 300)
    at_top, at_bottom = (PoseCandidate(pose, (100, top, 200, top + 200), 0.6, 0.3) for top in (0, 100))
    assert estimator.search.compute_presence(at_top, size) > estimator.config.min_presence_score
    assert estimator.search.compute_presence(at_bottom, size) < estimator.config.min_presence_score
