"""Fits a model's scores to the scale that the estimator's and the tracker's fixed thresholds assume."""

from collections.abc import Callable

import numpy as np

from edgepose.errors import import_optional
from edgepose.keypoints.decoders import compute_logits, sigmoid
from edgepose.keypoints.specs import ScoreCalibration

SCALE_RANGE = (0.5, 2.0)  # a larger scale would amplify the rounding error of int8 scores
MAX_BIAS = 12.0
# Gaussian priors keep the fit stable on a handful of images: on the scale around 1, on the shared bias around 0,
# and on each joint's bias around the shared one.
SCALE_PRECISION, SHARED_BIAS_PRECISION, JOINT_BIAS_PRECISION = 1.0, 0.1, 4.0
# (quantile, score): the validation subjects' scores must reach these, as those of the shipped models do.
OPERATING_POINTS = ((0.1, 0.5), (0.5, 0.7))


def fit_score_calibration(
    scores: np.ndarray, qualities: np.ndarray, get_subject_scores: Callable[[np.ndarray], np.ndarray]
) -> ScoreCalibration:
    """Fits Platt scaling, then raises the bias if the thresholds would still reject the validation subjects.

    Args:
        scores: (N, K) uncalibrated scores in 0..1.
        qualities: (N, K) what each score should be: its keypoint similarity or IoU, and 0 for a false detection.
        get_subject_scores: Reduces (N, K) scores to the one score that decides whether each true subject is reported.

    Returns:
        One scale, and a bias for each of the K columns.
    """
    logits = compute_logits(scores.astype(np.float64))

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scale, shared_bias, biases = parameters[0], parameters[1], parameters[2:]
        calibrated = scale * logits + shared_bias + biases
        errors = sigmoid(calibrated) - qualities
        gradient = np.concatenate([[(errors * logits).sum(), errors.sum()], errors.sum(0)])
        deviations = parameters - identity
        loss = (np.logaddexp(0, calibrated) - calibrated * qualities).sum() + precisions @ deviations**2 / 2
        return loss, gradient + precisions * deviations

    column_count = scores.shape[1]
    identity = np.array([1.0, *[0.0] * (1 + column_count)])
    precisions = np.array([SCALE_PRECISION, SHARED_BIAS_PRECISION, *[JOINT_BIAS_PRECISION] * column_count])
    bounds = [SCALE_RANGE, *[(-MAX_BIAS, MAX_BIAS)] * (1 + column_count)]
    fitted = import_optional("scipy.optimize", "train").minimize(compute_loss, identity, jac=True, bounds=bounds).x
    scale, biases = fitted[0], fitted[1] + fitted[2:]

    quantiles, minimums = zip(*OPERATING_POINTS, strict=True)
    for shift in np.arange(0, MAX_BIAS, 0.1):
        subject_scores = get_subject_scores(sigmoid(scale * logits + biases + shift))
        if not len(subject_scores) or (np.quantile(subject_scores, quantiles) >= minimums).all():
            break
    return ScoreCalibration(round(float(scale), 3), tuple((biases + shift).round(3).tolist()))
