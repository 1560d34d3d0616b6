"""An upside-down person whom the detector finds only in the rotated image."""

import numpy as np
import pytest

import edgepose
from edgepose.pose.inference import TopDownInference
from edgepose.tracking.config import TrackerConfig
from tests.support import PORTRAIT
from tests.tracking.scenes import run_tracker


@pytest.fixture
def inverted_portrait(monkeypatch):
    no_detections = np.zeros((0, 4)), np.zeros(0)
    monkeypatch.setattr(TopDownInference, "detect_boxes", lambda self, regions: [no_detections] * len(regions))
    return np.ascontiguousarray(edgepose.read_photo(PORTRAIT)[::-1, ::-1])


def test_photo_with_no_upright_detection_is_searched_upside_down(estimator, inverted_portrait):
    poses = estimator(inverted_portrait)
    assert len(poses) == 1
    assert poses.keypoints[0, 0, 1] > poses.keypoints[0, 5:7, 1].max()


def test_inverted_track_is_confirmed_without_upright_detections(estimator, inverted_portrait):
    tracker = edgepose.PoseTracker(estimator, config=TrackerConfig(immediate_activation_score=2.0))
    results = run_tracker(tracker, [inverted_portrait] * 10, fps=10)
    assert not results[0]
    assert results[-1].ids.tolist() == [1]
