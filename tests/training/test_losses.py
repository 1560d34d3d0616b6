"""Outputs that minimise a loss must decode to the labels: that ties each loss to its decoder."""

import numpy as np
import pytest

pytest.importorskip("tensorflow")

import tensorflow as tf

from edgepose.keypoints.decoders import DECODERS, decode_boxes
from edgepose.keypoints.specs import Decoding, ImageInput
from edgepose.training.losses import DEPTH_SPAN_M, get_loss_function

SPEC = ImageInput(96, 128)
TARGETS = {
    "points": [[30.3, 70.9], [60.2, 21.5], [50, 50]],
    "weights": [1, 1, 0],
    "tolerances": [6, 6, 6],
    "depths": [0.3, 0.9, 0],
    "depth_weights": [1, 0, 0],
    "boxes": [[10, 20, 50, 110], [60, 10, 90, 40], [0, 0, 0, 0]],
    "labels": [1, -1, 0],
}
SHAPES = {
    "heatmap_offsets": {"heatmaps": (16, 12, 3), "offsets": (16, 12, 6), "scores": (16, 12, 3)},
    "heatmap_logits": {"heatmaps": (32, 24, 3)},
    "simcc": {"simcc_x": (3, 96), "simcc_y": (3, 128), "scores": (3, 1)},
    "integral": {"heatmaps": (16, 12, 3), "depths": (16, 12, 3), "scores": (16, 12, 3)},
    "volume": {"volumes": (16, 12, 3 * 16)},
}


def minimize_loss(kind, shapes, steps=300):
    targets = {name: tf.constant([values], tf.float32) for name, values in TARGETS.items()}

    @tf.function(autograph=False)
    def gradients(outputs):
        return dict(
            zip(
                outputs, tf.gradients(get_loss_function(kind, SPEC)(outputs, targets), [*outputs.values()]), strict=True
            )
        )

    outputs = {name: np.zeros((1, *shape), np.float32) for name, shape in shapes.items()}
    power = dict.fromkeys(outputs, 0.0)
    for step in range(steps):
        for name, gradient in gradients(outputs).items():
            power[name] = 0.9 * power[name] + 0.1 * gradient.numpy() ** 2
            outputs[name] -= 0.15 * (1 - step / steps) * gradient.numpy() / (np.sqrt(power[name]) + 1e-12)
    return outputs


@pytest.mark.parametrize("kind", SHAPES)
def test_pose_loss_minimum_decodes_to_targets(kind):
    has_depth = kind in ("integral", "volume")
    decoding = Decoding(kind, depth_m=DEPTH_SPAN_M if has_depth else None)
    joints = DECODERS[kind](minimize_loss(kind, SHAPES[kind]), decoding, SPEC)
    np.testing.assert_allclose(joints.points[:2], TARGETS["points"][:2], atol=0.3)
    assert joints.scores[:2].min() > 0.5
    assert joints.scores[2] < 0.1  # a joint outside the frame is not invented
    if has_depth:
        np.testing.assert_allclose(joints.depth_m[:2], [0.3, 0], atol=0.05)  # the masked depth was not learned


def test_box_loss_minimum_decodes_to_targets():
    outputs = minimize_loss("center_boxes", {"centers": (16, 12, 1), "distances": (16, 12, 4)})
    boxes, _ = decode_boxes(outputs, Decoding("center_boxes"), SPEC, min_score=0.6)
    np.testing.assert_allclose(boxes, TARGETS["boxes"][:1], atol=0.5)
    assert outputs["centers"][0, 3, 9, 0] == 0  # an ignored region taught nothing
    assert outputs["centers"][0, 14, 10, 0] < -3
