"""Each graph decoder gives the result of its Python decoder."""

import numpy as np
import pytest

from edgepose.keypoints.decoders import DECODERS, POSE_DECODERS, decode_boxes
from edgepose.keypoints.decoders.center_boxes import MAX_BOX_COUNT
from edgepose.keypoints.skeleton import COCO
from edgepose.keypoints.specs import Decoding, ImageInput, ScoreCalibration
from edgepose.model_store.manifest import Manifest
from edgepose.pose.candidate import compute_body_box

pytest.importorskip("tensorflow")
from edgepose.converters.standalone.stages import build_postprocessing, build_preprocessing

SPEC, SIZE, MAP = ImageInput(96, 128, box_margin=1.2), np.array([96, 128]), (1, 16, 12)
CASES = [
    (Decoding("heatmap_offsets"), {"heatmaps": (*MAP, 5), "offsets": (*MAP, 10), "scores": (*MAP, 5)}),
    (Decoding("heatmap", {"heatmaps": "out"}, "NCHW"), {"out": (1, 40, 16, 12)}),
    (Decoding("heatmap_logits"), {"heatmaps": (*MAP, 40)}),
    (Decoding("simcc"), {"simcc_x": (1, 40, 24), "simcc_y": (1, 40, 32)}),
    (Decoding("simcc"), {"simcc_x": (1, 5, 96), "simcc_y": (1, 5, 128), "scores": (1, 5, 1)}),
    (Decoding("integral"), {"heatmaps": (*MAP, 5)}),
    (Decoding("integral"), {"heatmaps": (*MAP, 5), "scores": (*MAP, 5), "depths": (*MAP, 5)}),
    (Decoding("heatmap", score_calibration=ScoreCalibration(0.7, (1.0, 0.0, -1.0))), {"heatmaps": (*MAP, 3)}),
    (Decoding("volume"), {"volumes": (*MAP, 48)}),
    (Decoding("coordinates", order="yx", units="unit"), {"keypoints": (1, 1, 5, 3)}),
    (Decoding("coordinates"), {"keypoints": (1, 10), "scores": (1, 5)}),
    (Decoding("coordinates"), {"keypoints": (1, 5, 2)}),
]


def generate_outputs(shapes):
    random = np.random.default_rng(0)
    return {name: random.normal(0.2, 0.7, shape).astype(np.float32) for name, shape in shapes.items()}


def run_postprocessing(decoding, outputs, task="pose"):
    manifest = Manifest("test", task, decoding, SPEC, COCO)
    function = build_postprocessing(manifest, {name: values.shape for name, values in outputs.items()})
    return {name: tensor.numpy()[0] for name, tensor in function(*outputs.values()).items()}


def test_cases_cover_every_graph_decoder():
    expected = {kind for kind, decoder in DECODERS.items() if decoder.build_graph}
    assert {decoding.kind for decoding, _ in CASES} | {"center_boxes"} == expected


@pytest.mark.parametrize(("decoding", "shapes"), CASES, ids=[decoding.kind for decoding, _ in CASES])
def test_keypoints_match_python_decoder(decoding, shapes):
    outputs = generate_outputs(shapes)
    expected = POSE_DECODERS[decoding.kind](outputs, decoding, SPEC)
    keypoints = run_postprocessing(decoding, outputs)["keypoints"]
    np.testing.assert_allclose(keypoints[:, :2] * SIZE, expected.points, atol=0.01)
    np.testing.assert_allclose(keypoints[:, 2], expected.scores, atol=1e-4)


def test_boxes_match_python_decoder():
    outputs, decoding = generate_outputs({"centers": (*MAP, 1), "distances": (*MAP, 4)}), Decoding("center_boxes")
    boxes, scores = decode_boxes(outputs, decoding, SPEC)
    actual = run_postprocessing(decoding, outputs, "detector")
    np.testing.assert_allclose(actual["boxes"] * np.tile(SIZE, 2), boxes[:MAX_BOX_COUNT], atol=0.01)
    np.testing.assert_allclose(actual["scores"], scores[:MAX_BOX_COUNT], atol=1e-4)


@pytest.mark.parametrize("visible_count", [0, 1, 3, 17])
def test_next_box_is_the_crop_around_the_body_box(visible_count):
    points = np.random.default_rng(0).uniform(500, 560, (17, 2))
    scores = np.where(np.arange(17) < visible_count, 0.9, 0.1)
    outputs = {"keypoints": np.c_[points, scores][None].astype(np.float32)}
    low, high = np.reshape(compute_body_box(points.tolist(), scores.tolist(), (2000, 2000)), (2, 2)) / SIZE
    half_side = (high - low).max() * SPEC.box_margin / 2
    expected = np.r_[(low + high) / 2 - half_side, (low + high) / 2 + half_side]
    np.testing.assert_allclose(run_postprocessing(Decoding("coordinates"), outputs)["next_box"], expected, atol=1e-3)


def test_preprocessing_applies_color_normalization_and_layout():
    spec = ImageInput(2, 1, "NCHW", "BGR", (10, 20, 30), (1, 2, 4))
    tensor = build_preprocessing(spec, np.dtype(np.float32))(np.uint8([[[[50, 40, 30], [30, 20, 10]]]]))["tensor"]
    assert tensor.numpy().tolist() == [[[[20, 0]], [[10, 0]], [[5, 0]]]]
