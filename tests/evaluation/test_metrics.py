"""Each expected value is worked out by hand, in the comment beside it."""

import math
from dataclasses import replace

import numpy as np
import pytest

from edgepose.datasets.dataset import Regions
from edgepose.datasets.joints import build_skeleton
from edgepose.evaluation import metrics
from edgepose.evaluation.average_precision import compute_box_ap, compute_keypoint_ap
from edgepose.evaluation.contact_sheet import find_worst_people
from edgepose.evaluation.report import score_predictions
from edgepose.keypoints.skeleton import Skeleton
from tests.evaluation.people import make_dataset, make_predictions

pytest.importorskip("pycocotools")
NAN = (math.nan, math.nan)
BODY = build_skeleton(["head_top", "neck", "left_shoulder", "left_elbow", "left_wrist", "right_hip", "right_knee"])
# The head is 30 long, the torso's diagonal 75 (45, 60), the upper arm 40, the forearm 20, and the box's side 200.
TRUTH = [(50, 0), (50, 30), (70, 40), (70, 80), (70, 100), (25, 100), NAN]
SHIFTS = [(0, 0), (3, 4), (0, 10), (16, 0), (0, -18), (30, 40), (7, 7)]
ERRORS = [0, 5, 10, 16, 18, 50]
POINT = Skeleton(("tip",), sigmas=(0.05,))


@pytest.fixture(scope="module")
def record():
    return score_predictions(
        make_dataset(BODY, [TRUTH]), make_predictions([np.nan_to_num(TRUTH) + SHIFTS], paired=True)
    ).record


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("pck", 5 / 6),  # within 20
        ("pckh", 3 / 6),  # within 15
        ("pdj", 3 / 6),  # within 15
        ("auc", (20 + 15 + 10 + 4 + 2 + 0) / 20 / 6),
        ("pcp", 1 / 2),  # the upper arm's 16 is within 20; the forearm's 18 is not within 10; the thigh is unlabelled
        ("head_size", "head to neck"),
    ],
)
def test_one_person(record, name, value):
    assert record[name] == pytest.approx(value)


def test_per_joint_metrics(record):
    # Area 10,000 and sigma 0.072: exp(-16^2 / (2 x 10,000 x 0.144^2))
    elbow = {"labelled": 1, "oks": 0.53941, "pck": 1, "pckh": 0, "pdj": 0, "auc": 0.2}
    assert record["joints"]["left_elbow"] == pytest.approx(elbow, abs=1e-5)
    assert record["joints"]["right_knee"] == {"labelled": 0} | dict.fromkeys(("oks", "pck", "pckh", "pdj", "auc"))


def test_auc_is_the_area_under_the_pck_curve(record):
    curve = [np.mean(np.array(ERRORS) <= 200 * fraction) for fraction in np.linspace(0, 0.1, 2001)]
    assert record["auc"] == pytest.approx(np.mean(curve), abs=1e-3)


def test_head_size_measures():
    boxed = make_dataset(BODY, [TRUTH], head_size=34.0)
    assert metrics.compute_head_sizes(boxed.people, BODY) == ([34], "head box")
    face = build_skeleton(["left_ear", "right_ear", "left_shoulder", "right_shoulder"])
    people = make_dataset(face, [[(40, 10), (60, 10), (20, 35), (80, 35)]]).people
    assert metrics.compute_head_sizes(people, face) == ([25], "face to shoulders")


def test_undefined_metric_is_null():
    record = score_predictions(make_dataset(POINT, [[(50, 50)]]), make_predictions([[(50, 50)]])).record
    assert [record[name] for name in ("pckh", "pdj", "pcp", "head_size", "ap_medium")] == [None] * 5
    assert record["pck"] == 1


def at_similarity(oks):
    return [(50 + math.sqrt(-2 * 10_000 * 0.1**2 * math.log(oks)), 50)]


def test_ap_and_ar():
    # Thresholds 0.50 to 0.70 find both people. The other five find the more confident one alone:
    # precision 1 at 51 of the 101 recall steps.
    actual = make_predictions([at_similarity(0.99), at_similarity(0.72)], confidence=[0.9, 0.8])
    record = score_predictions(make_dataset(POINT, [[(50, 50)]] * 2), actual).record
    assert (record["ap"], record["ar"]) == pytest.approx(((1 + 51 / 101) / 2, 0.75))
    assert (record["ap50"], record["ap75"], record["oks"]) == pytest.approx((1, 51 / 101, 0.855))


def test_false_positive_lowers_ap_except_in_a_crowd_region():
    dataset = make_dataset(POINT, [[(50, 50)]])
    arrays = np.array([0, 0]), np.array([[(500.0, 500.0)], [(50.0, 50.0)]]), np.array([0.9, 0.8])
    assert compute_keypoint_ap(dataset, *arrays)["ap"] == pytest.approx(0.5)
    crowd = Regions(np.array([0]), np.array([[450.0, 450, 550, 550]]), np.ones(1), np.array([True]))
    assert compute_keypoint_ap(replace(dataset, regions=crowd), *arrays)["ap"] == pytest.approx(1)


def test_nan_and_empty_predictions_score_zero():
    dataset = make_dataset(POINT, [[(50, 50)]])
    assert compute_keypoint_ap(dataset, np.array([0]), np.array([[NAN]]), np.ones(1))["ap"] == 0
    record = score_predictions(dataset, make_predictions(np.zeros((0, 1, 2)))).record
    assert (record["ap"], record["pck"], record["missed"]) == (0, 0, 1)


def test_matching_is_one_to_one_and_misses_count_as_errors():
    dataset = make_dataset(POINT, [[(50, 50)], [(56, 50)], [(90, 150)], [(50, 50)]], photos=[0, 0, 0, 1])
    actual = make_predictions([[(53, 50)], [(55, 50)], [(45, 50)]], photos=[1, 0, 0])
    assert metrics.match_predictions(dataset, actual).tolist() == [2, 1, -1, 0]
    evaluation = score_predictions(dataset, actual)
    assert (evaluation.record["pck"], evaluation.record["missed"]) == (3 / 4, 1)
    assert [row for row, _ in find_worst_people(evaluation, 3)] == [2, 0, 3]


def test_box_ap():
    # An overlap of 0.62 passes the thresholds 0.50, 0.55 and 0.60.
    figures = compute_box_ap(
        make_dataset(POINT, [[(50, 50)]]), np.array([0]), np.array([[0.0, 0, 62, 200]]), np.ones(1)
    )
    assert (figures["ap"], figures["ap50"], figures["ap75"]) == pytest.approx((0.3, 1, 0))
