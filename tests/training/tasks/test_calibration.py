import numpy as np
import pytest

pytest.importorskip("scipy")

from edgepose.keypoints.decoders import calibrate_scores, sigmoid
from edgepose.training.tasks.calibration import fit_score_calibration

LOGITS = np.random.default_rng(0).normal(2, 1.5, (400, 3))


def average_joints(scores):
    return scores.mean(1)


def test_fit_inverts_a_distortion_of_the_scores():
    biases = np.array([4.0, 5.0, 3.0])
    calibration = fit_score_calibration(sigmoid((LOGITS - biases) / 2), sigmoid(LOGITS), average_joints)
    assert calibration.scale == pytest.approx(2, abs=0.2)
    np.testing.assert_allclose(calibration.biases, biases, atol=0.4)


def test_calibrated_scores_are_left_unchanged():
    calibration = fit_score_calibration(sigmoid(LOGITS), sigmoid(LOGITS), average_joints)
    np.testing.assert_allclose([calibration.scale - 1, *calibration.biases], 0, atol=1e-2)


def test_inaccurate_model_still_accepts_its_subjects_and_rejects_backgrounds():
    scores, qualities = np.repeat([0.2, 0.02], 20)[:, None], np.repeat([0.25, 0.0], 20)[:, None]
    calibrated = calibrate_scores(scores, fit_score_calibration(scores, qualities, lambda scores: scores[:20, 0]))
    assert calibrated[:20].min() >= 0.69
    assert calibrated[20:].max() < 0.3


def test_no_detections_give_the_identity():
    calibration = fit_score_calibration(np.zeros((0, 1)), np.zeros((0, 1)), average_joints)
    assert (calibration.scale, calibration.biases) == (1, (0,))
