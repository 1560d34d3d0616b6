"""docs/model-folder.md is enough to use a model directory."""

import json
from dataclasses import fields

import cv2
import numpy as np
import pytest

from edgepose import PoseEstimator
from edgepose.keypoints.decoders import DECODERS, POSE_DECODERS, decode_boxes
from edgepose.keypoints.specs import Decoding, ImageInput
from edgepose.model_store.directory import SHIPPED_MODELS_DIRECTORY
from edgepose.model_store.manifest import Artifact, Manifest
from edgepose.records import to_record
from tests.converters import port
from tests.support import PORTRAIT, ROOT

PAGE = (ROOT / "docs" / "model-folder.md").read_text(encoding="utf-8")
SPEC = ImageInput(96, 128)
MAP = (1, 16, 12)
CASES = [
    (Decoding("heatmap_offsets"), {"heatmaps": (*MAP, 5), "offsets": (*MAP, 10), "scores": (*MAP, 5)}),
    (Decoding("heatmap", {"heatmaps": "out"}, "NCHW"), {"out": (1, 40, 16, 12)}),
    (Decoding("heatmap", alignment="corner"), {"heatmaps": (*MAP, 40)}),
    (Decoding("heatmap", alignment="align_corners"), {"heatmaps": (*MAP, 40)}),
    (Decoding("heatmap_logits"), {"heatmaps": (*MAP, 40)}),
    (Decoding("simcc"), {"simcc_x": (1, 40, 24), "simcc_y": (1, 40, 32)}),
    (Decoding("simcc"), {"simcc_x": (1, 5, 96), "simcc_y": (1, 5, 128), "scores": (1, 5, 1)}),
    (Decoding("integral"), {"heatmaps": (*MAP, 5)}),
    (Decoding("integral", depth_m=2.0), {"heatmaps": (*MAP, 5), "scores": (*MAP, 5), "depths": (*MAP, 5)}),
    (Decoding("volume", depth_m=2.0), {"volumes": (*MAP, 48)}),
    (Decoding("coordinates", order="yx", units="unit"), {"keypoints": (1, 1, 5, 3)}),
    (Decoding("coordinates"), {"keypoints": (1, 10), "scores": (1, 5)}),
    (Decoding("coordinates"), {"keypoints": (1, 5, 2)}),
]


def generate_noise(shapes):
    rng = np.random.default_rng(0)
    return {name: rng.normal(0.2, 0.7, shape).astype(np.float32) for name, shape in shapes.items()}


def test_page_documents_every_key_and_decoder():
    keys = [field.name for kind in (Manifest, Artifact, Decoding, ImageInput) for field in fields(kind)]
    assert [key for key in (*keys, *DECODERS) if not any(form in PAGE for form in (f"{key}`", f"`{key}."))] == []
    assert {decoding.kind for decoding, _ in CASES} == set(POSE_DECODERS)


@pytest.mark.parametrize(("decoding", "shapes"), CASES, ids=[decoding.kind for decoding, _ in CASES])
def test_port_matches_pose_decoder(decoding, shapes):
    outputs = generate_noise(shapes)
    expected = np.column_stack(
        [values for values in POSE_DECODERS[decoding.kind](outputs, decoding, SPEC) if values is not None]
    )
    np.testing.assert_allclose(port.decode(outputs, to_record(decoding), np.array([96, 128])), expected, atol=2e-3)


def test_port_matches_box_decoder():
    outputs, decoding = generate_noise({"centers": (*MAP, 1), "distances": (*MAP, 4)}), Decoding("center_boxes")
    expected = np.column_stack(decode_boxes(outputs, decoding, SPEC))
    np.testing.assert_allclose(port.decode(outputs, to_record(decoding), np.array([96, 128])), expected, atol=2e-3)


@pytest.mark.parametrize("name", ["small", "base"])
def test_port_reproduces_the_reference(name):
    model = port.Model(SHIPPED_MODELS_DIRECTORY / name)
    files = model.manifest["reference"]
    outputs = model.run(cv2.imread(str(SHIPPED_MODELS_DIRECTORY / name / files["input"]))[..., ::-1])
    actual = port.decode(outputs, model.manifest["decoding"], model.size)
    expected = np.array(json.loads((SHIPPED_MODELS_DIRECTORY / name / files["result"]).read_text())["keypoints"])
    is_confident = expected[:, 2] > 0.5
    assert is_confident.sum() >= 5
    assert np.linalg.norm(actual[is_confident, :2] - expected[is_confident, :2], axis=1).mean() < 2


@pytest.mark.parametrize("padding", [(0, 0, 50, 300), (200, 20, 0, 0)], ids=["landscape", "portrait"])
def test_port_finds_the_same_person(padding):
    frame = cv2.copyMakeBorder(cv2.imread(str(PORTRAIT)), *padding, cv2.BORDER_CONSTANT)
    [actual] = port.find_poses(
        port.Model(SHIPPED_MODELS_DIRECTORY / "detector"),
        port.Model(SHIPPED_MODELS_DIRECTORY / "small"),
        frame[..., ::-1],
    )
    expected = PoseEstimator("small", "litert")(frame)
    is_confident = expected.keypoint_scores[0] > 0.5
    assert is_confident.sum() >= 5
    assert np.median(np.linalg.norm(actual[is_confident, :2] - expected.keypoints[0, is_confident], axis=1)) < 3
