"""Each decoder recovers joints from outputs that were worked out from them."""

import numpy as np
import pytest

from edgepose.keypoints.decoders import DECODERS, decode_boxes
from edgepose.keypoints.specs import Decoding, ImageInput

SPEC = ImageInput(192, 256)
POINTS = np.random.default_rng(0).uniform((30, 30), (162, 226), (5, 2))
DEPTHS_M = np.linspace(-0.5, 0.5, 5)


def render_log_gaussians(rows=64, columns=48, sigma_px=8):
    y, x = np.indices((rows, columns))[..., None] + 0.5
    squares = (x * 192 / columns - POINTS[:, 0]) ** 2 + (y * 256 / rows - POINTS[:, 1]) ** 2
    return -squares / (2 * sigma_px**2)


def decode(kind, outputs, /, **options):
    batch = {name: np.asarray(values, np.float32)[None] for name, values in outputs.items()}
    return DECODERS[kind](batch, Decoding(kind, **options), SPEC)


def render_bins(axis, count):
    return np.exp(-(((np.arange(count) + 0.5) / 2 - POINTS[:, axis, None]) ** 2) / 18)


def render_volumes():
    depth = -((((np.arange(32) + 0.5) / 32 - 0.5) * 2 - DEPTHS_M[:, None]) ** 2) / 0.01
    return (render_log_gaussians(32, 24, 6)[..., None] + depth).reshape(32, 24, -1)


CASES = {
    "heatmap": ({"heatmaps": 0.8 * np.exp(render_log_gaussians())}, 0.8),
    "heatmap_logits": ({"heatmaps": render_log_gaussians()}, 0.5),
    "simcc": ({"simcc_x": render_bins(0, 384), "simcc_y": 0.6 * render_bins(1, 512)}, 0.6),
    "integral": ({"heatmaps": render_log_gaussians(), "scores": np.full((64, 48, 5), np.log(3))}, 0.75),
    "volume": ({"volumes": render_volumes()}, 0.95),
    "coordinates": ({"keypoints": np.c_[POINTS, np.full(5, 0.4)]}, 0.4),
}


@pytest.mark.parametrize("kind", CASES)
def test_positions_are_found_between_cells(kind):
    outputs, score = CASES[kind]
    joints = decode(kind, outputs)
    np.testing.assert_allclose(joints.points, POINTS, atol=0.1)
    np.testing.assert_allclose(joints.scores, score, atol=0.06)
    assert joints.depth_m is None


@pytest.mark.parametrize("kind", CASES)
@pytest.mark.parametrize("fill", [np.zeros, lambda shape: np.random.default_rng(1).normal(0, 30, shape)])
def test_constant_and_random_outputs_give_finite_joints(kind, fill):
    joints = decode(kind, {name: fill(values.shape) for name, values in CASES[kind][0].items()})
    assert np.isfinite(joints.points).all()
    assert ((joints.scores >= 0) & (joints.scores <= 1)).all()


def test_channels_first_maps_under_another_name():
    maps = np.exp(render_log_gaussians()).transpose(2, 0, 1)
    joints = decode("heatmap", {"out": maps}, outputs={"heatmaps": "out"}, layout="NCHW")
    np.testing.assert_allclose(joints.points, POINTS, atol=0.1)


def test_movenet_rows_are_y_x_score_in_units_of_the_input():
    joints = decode("coordinates", {"keypoints": [[[0.5, 0.25, 0.9], [1, 0, 0.1]]]}, order="yx", units="unit")
    np.testing.assert_allclose(joints.points, [[48, 128], [0, 256]])
    np.testing.assert_allclose(joints.scores, [0.9, 0.1])


def test_depth_is_in_meters():
    maps = {"heatmaps": render_log_gaussians(), "depths": np.ones((64, 48, 1)) * DEPTHS_M / 2}
    for joints in (decode("integral", maps, depth_m=2.0), decode("volume", {"volumes": render_volumes()}, depth_m=2.0)):
        np.testing.assert_allclose(joints.depth_m, DEPTHS_M, atol=0.005)


def test_soft_argmax_between_two_peaks_scores_low():
    maps = np.full((64, 48, 1), -20.0)
    maps[10, 10] = maps[50, 40] = 0
    assert decode("integral", {"heatmaps": maps}).scores[0] < 0.01


def test_peak_neighbors_vote_by_softmax_weight():
    maps = {"heatmaps": np.zeros((32, 24, 1)), "offsets": np.zeros((32, 24, 2)), "scores": np.zeros((32, 24, 1))}
    maps["heatmaps"][3, 5], maps["offsets"][3, 5] = 30 + np.log(3), (0.25, -0.5)  # for (46, 24)
    maps["heatmaps"][3, 6] = maps["heatmaps"][20, 20] = 30  # for (52, 28); and too far away to vote
    np.testing.assert_allclose(decode("heatmap_offsets", maps).points, [[47.5, 25]], atol=1e-4)


def test_adjacent_cells_give_one_box():
    centers = np.full((1, 32, 24, 1), -9.0)
    centers[0, 10, 10:12, 0] = 2, 1
    outputs = {"centers": centers, "distances": np.zeros((1, 32, 24, 4))}
    boxes, _ = decode_boxes(outputs, Decoding("center_boxes"), SPEC)
    np.testing.assert_allclose(boxes, [[52, 52, 116, 116]])
