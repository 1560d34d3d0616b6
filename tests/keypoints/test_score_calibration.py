import numpy as np
import pytest

from edgepose.errors import InputError
from edgepose.keypoints.decoders import DECODERS, decode_boxes, sigmoid
from edgepose.keypoints.specs import Decoding, ImageInput, ScoreCalibration
from edgepose.records import from_record, to_record

SPEC = ImageInput(32, 32)


def test_joint_scores_are_calibrated_and_positions_are_not():
    heatmaps = np.full((1, 4, 4, 2), -9, np.float32)
    heatmaps[0, 1, 2] = -1, -2
    raw, calibrated = (
        DECODERS["heatmap_logits"]({"heatmaps": heatmaps}, Decoding("heatmap_logits", score_calibration=value), SPEC)
        for value in (None, ScoreCalibration(2.0, (3.0, 4.0)))
    )
    np.testing.assert_allclose(calibrated.scores, sigmoid(np.array([1.0, 0.0])), atol=1e-5)
    np.testing.assert_array_equal(calibrated.points, raw.points)


def test_box_threshold_applies_to_calibrated_scores():
    outputs = {"centers": np.full((1, 4, 4, 1), -9, np.float32), "distances": np.zeros((1, 4, 4, 4), np.float32)}
    outputs["centers"][0, 1, 1] = -3
    assert not len(decode_boxes(outputs, Decoding("center_boxes"), SPEC)[1])
    decoding = Decoding("center_boxes", score_calibration=ScoreCalibration(1.0, (3.0,)))
    np.testing.assert_allclose(decode_boxes(outputs, decoding, SPEC)[1], [0.5], atol=1e-5)


def test_calibration_is_stored_only_if_present_and_is_validated():
    assert "score_calibration" not in to_record(Decoding("heatmap"))
    with pytest.raises(InputError, match="scale must be above 0"):
        from_record(Decoding, {"kind": "heatmap", "score_calibration": {"scale": 0, "biases": [1]}}, "model.json")
