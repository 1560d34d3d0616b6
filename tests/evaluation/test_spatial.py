import json

import cv2
import numpy as np
import pytest

from benchmarks import demo_clip
from edgepose.datasets.read import read_dataset
from edgepose.datasets.validation import LabelError
from edgepose.evaluation.report import score_predictions
from edgepose.evaluation.results import read_results
from edgepose.keypoints.skeleton import COCO
from tests.spatial.scenes import center_on_hips, motion, squatter
from tests.support import assert_refused, run_cli

pytest.importorskip("pycocotools")

WORLD = motion()[0][0]
TRUTH = demo_clip.CAMERA.to_camera(WORLD)
HIPS = TRUTH[11:13].mean(0)
KEYPOINTS = np.c_[demo_clip.CAMERA.project(WORLD) / demo_clip.OVERSAMPLING, np.full(17, 2)].ravel().tolist()


def write_labels(directory, **keys):
    focal = demo_clip.CAMERA.focal_px / demo_clip.OVERSAMPLING
    record = {
        "categories": [{"id": 1, "name": "person", "keypoints": COCO.joints}],
        "images": [{"id": 1, "file_name": "a.png", "intrinsics": [focal, focal, 360, 270]}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "keypoints": KEYPOINTS, **keys}],
    }
    cv2.imwrite(str(directory / "a.png"), squatter())
    (directory / "labels.json").write_text(json.dumps(record))
    return directory / "labels.json"


def score_results(directory, labels, **keys):
    dataset = read_dataset(write_labels(directory, **labels), directory)
    (directory / "results.json").write_text(json.dumps([{"image_id": 1, "keypoints": KEYPOINTS, "score": 1, **keys}]))
    return score_predictions(dataset, read_results(directory / "results.json", dataset)).record


ABSOLUTE = {"keypoints_3d": TRUTH.tolist()}
SPLIT = {"keypoints_3d": center_on_hips(TRUTH).tolist(), "position": HIPS.tolist()}


@pytest.mark.parametrize("labels", [ABSOLUTE, SPLIT])
@pytest.mark.parametrize("results", [ABSOLUTE, SPLIT])
def test_ground_truth_scores_perfectly_in_both_coordinate_frames(tmp_path, labels, results):
    record = score_results(tmp_path, labels, **results)
    assert max(record[key] for key in ("mpjpe_mm", "pa_mpjpe_mm", "n_mpjpe_mm")) < 0.01
    assert [record[key] for key in ("pck_3d", "pck_3d_absolute", "auc_3d", "coverage_3d")] == [1] * 4


def test_3d_metrics_equal_analytic_values(tmp_path):
    joints = center_on_hips(TRUTH)
    joints[9, 0] += 0.202
    joints[10, 2] += 0.102
    record = score_results(
        tmp_path, ABSOLUTE, keypoints_3d=[None, *joints[1:].tolist()], position=(HIPS + 0.5).tolist()
    )
    assert record["mpjpe_mm"] == pytest.approx(304 / 16, abs=0.01)
    assert record["pck_3d"] == pytest.approx(15 / 17)
    assert record["auc_3d"] == pytest.approx((14 + 10 / 31) / 17)
    assert (record["pck_3d_absolute"], record["coverage_3d"]) == (0, pytest.approx(16 / 17))


def test_root_relative_labels_give_depth_but_no_absolute_pck(tmp_path):
    assert score_results(tmp_path, {"keypoints_3d": SPLIT["keypoints_3d"]}, **SPLIT)["pck_3d_absolute"] is None
    people = read_dataset(write_labels(tmp_path, **ABSOLUTE), tmp_path).people
    np.testing.assert_allclose(people.depth_m[0], center_on_hips(TRUTH)[:, 2], atol=1e-6)


@pytest.mark.parametrize(("joints", "words"), [((1000 * TRUTH).tolist(), "in meters"), ([[0, 0, 1]], "51 numbers")])
def test_invalid_3d_labels_are_rejected(tmp_path, joints, words):
    with pytest.raises(LabelError, match=words):
        read_dataset(write_labels(tmp_path, keypoints_3d=joints), tmp_path)


def test_a_model_and_its_saved_results_from_the_command_line(tmp_path):
    options = ["eval", "--annotations", write_labels(tmp_path, **ABSOLUTE), "--images", tmp_path, "--json", "-"]
    result = run_cli(*options, "--save-results", tmp_path / "saved.json")
    assert result.returncode == 0 and "PA-MPJPE" in result.stderr, result.stderr
    record = json.loads(result.stdout)
    assert record["pa_mpjpe_mm"] < record["mpjpe_mm"] < 120
    again = json.loads(run_cli(*options, "--results", tmp_path / "saved.json").stdout)
    assert again["mpjpe_mm"] == pytest.approx(record["mpjpe_mm"], abs=0.1)
    write_labels(tmp_path)
    assert_refused(run_cli(*options, "--3d"), "keypoints_3d")
