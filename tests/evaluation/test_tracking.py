import json

import cv2
import numpy as np
import pytest

from edgepose import PoseEstimator
from edgepose.datasets.read import read_dataset
from edgepose.errors import InputError
from edgepose.evaluation.report import evaluate, score_predictions
from edgepose.evaluation.results import read_results
from edgepose.keypoints.skeleton import COCO
from tests.support import PORTRAIT

pytest.importorskip("motmetrics")
pytest.importorskip("pycocotools")
FRAME_COUNT = 10


def make_pose(frame, x, track_id):
    return {"image_id": frame, "category_id": 1, "keypoints": [x, 20, 1, x, 80, 1], "track_id": track_id, "score": 1}


def write_labels(directory, joints, annotations, labeled_frames=range(FRAME_COUNT)):
    images = [
        {"id": frame, "vid_id": "walk", "file_name": f"{frame:06d}.jpg", "is_labeled": frame in labeled_frames}
        | {"ignore_regions_x": [[600, 700, 600]], "ignore_regions_y": [[0, 0, 100]]}
        for frame in range(FRAME_COUNT + 1)
    ]
    record = {"categories": [{"id": 1, "name": "person", "keypoints": joints}], "images": images}
    (directory / "labels.json").write_text(json.dumps(record | {"annotations": annotations}))
    return directory / "labels.json"


@pytest.fixture
def score(tmp_path):
    """Scores results against two people who stand at x = 50 and x = 300 for ten frames."""
    truth = [make_pose(frame, x, x) for frame in range(FRAME_COUNT) for x in (50, 300)]
    dataset = read_dataset(write_labels(tmp_path, ["head", "foot"], truth), check_images=False)

    def score_results(results):
        (tmp_path / "results.json").write_text(json.dumps(results))
        return score_predictions(dataset, read_results(tmp_path / "results.json", dataset)).record

    return score_results


def make_perfect_results():
    """The last frame is unlabeled."""
    return [make_pose(frame, x, f"id{x}") for frame in range(FRAME_COUNT + 1) for x in (50, 300)]


def test_perfect_tracks(score):
    record = score(make_perfect_results())
    assert (record["mota"], record["idf1"], record["id_switches"]) == (1, 1, 0)


def test_swapped_ids(score):
    record = score([make_pose(frame, x, int((x == 50) == (frame < 6))) for frame in range(10) for x in (50, 300)])
    assert (record["mota"], record["idf1"], record["id_switches"]) == (pytest.approx(0.9), pytest.approx(0.6), 2)


def test_misses_and_false_positives(score):
    record = score([*make_perfect_results()[3:], make_pose(0, 500, 9)])
    assert (record["track_misses"], record["track_false_positives"], record["mota"]) == (3, 1, pytest.approx(0.8))


@pytest.mark.parametrize(("x", "false_positive_count"), [(610, 0), (690, 1)], ids=["polygon", "its bounding box"])
def test_ignore_region_follows_its_polygon(score, x, false_positive_count):
    record = score([*make_perfect_results(), make_pose(0, x, 9) | {"score": 2}])
    assert record["track_false_positives"] == false_positive_count
    assert (record["ap"] == pytest.approx(1)) == (not false_positive_count)


def test_untracked_and_invalid_results(score):
    assert "mota" not in score([pose | {"track_id": None} for pose in make_perfect_results()])
    with pytest.raises(InputError, match="track_id is missing, or repeated"):
        score([make_pose(0, 50, 1), make_pose(0, 300, 1)])


def test_model_is_tracked_through_unlabeled_frames(tmp_path):
    estimator, image, annotations = PoseEstimator(), cv2.imread(str(PORTRAIT)), []
    for frame in range(FRAME_COUNT + 1):
        cv2.imwrite(str(tmp_path / f"{frame:06d}.jpg"), np.roll(image, 2 * frame, 1))
    poses = estimator(image)
    for frame in (6, 8, 10):
        keypoints = np.c_[poses.keypoints[0] + (2 * frame, 0), poses.keypoint_scores[0] > 0.6].ravel().tolist()
        annotations.append({"image_id": frame, "category_id": 1, "keypoints": keypoints, "track_id": 0, "area": 1e5})
    record = evaluate(estimator, read_dataset(write_labels(tmp_path, COCO.joints, annotations, (6, 8, 10)))).record
    assert (record["photos"], record["mota"], record["idf1"]) == (3, 1, 1)
