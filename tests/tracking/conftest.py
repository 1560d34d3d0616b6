import pytest

import edgepose


@pytest.fixture(scope="module")
def estimator():
    return edgepose.PoseEstimator("small", "litert")


@pytest.fixture
def detector_runs(estimator, monkeypatch):
    """Every crop on which the detector has run."""
    runs, detect = [], estimator.detector.detect_crops
    monkeypatch.setattr(
        estimator.detector, "detect_crops", lambda image, crops: runs.extend(crops) or detect(image, crops)
    )
    return runs
