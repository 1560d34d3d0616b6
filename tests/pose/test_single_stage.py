"""A whole-frame network in the estimator and the tracker."""

import numpy as np
import pytest

from edgepose import PoseEstimator, PoseTracker
from edgepose.files import compute_sha256
from edgepose.keypoints.skeleton import COCO
from edgepose.keypoints.specs import Decoding
from edgepose.model_store.directory import ModelDirectory
from edgepose.model_store.manifest import Artifact, Manifest
from tests.converters.tiny import onnx
from tests.keypoints.decoders.test_whole_frame import BOXES, PEOPLE, SPEC, render_yolo

FRAME = np.random.default_rng(0).integers(0, 256, (512, 768, 3), np.uint8)  # twice the network's input


@pytest.fixture
def estimator(tmp_path):
    """A YOLO-shaped network that reports the same three people for any input."""
    describe, path = onnx.helper.make_tensor_value_info, tmp_path / "model.onnx"
    rows = onnx.numpy_helper.from_array(render_yolo()["output0"].astype(np.float32), "rows")
    nodes = [onnx.helper.make_node("Identity", ["rows"], ["predictions"])]
    graph = onnx.helper.make_graph(
        nodes, "yolo", [describe("image", 1, (1, 256, 384, 3))], [describe("predictions", 1, None)], [rows]
    )
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 13)], ir_version=8), path)
    artifact = Artifact("onnx", "fp32", path.name, compute_sha256(path))
    ModelDirectory(tmp_path, Manifest("yolo", "pose", Decoding("yolo_pose"), SPEC, COCO, artifacts=(artifact,))).save()
    return PoseEstimator(tmp_path, "onnxruntime")


def count_runs(estimator, monkeypatch):
    calls, run_crop = [], estimator.network.run_crop
    monkeypatch.setattr(estimator.network, "run_crop", lambda *arguments: calls.append(1) or run_crop(*arguments))
    return calls


def test_estimator_returns_every_person_from_one_run(estimator, monkeypatch):
    calls = count_runs(estimator, monkeypatch)
    poses = estimator(FRAME)
    np.testing.assert_allclose(poses.keypoints, 2 * PEOPLE, atol=0.01)
    np.testing.assert_allclose(poses.boxes, 2 * BOXES, atol=0.01)
    assert len(calls) == 1


def test_estimator_returns_one_pose_for_each_given_box(estimator):
    assert len(estimator(FRAME, boxes=[[0, 0, 5, 5], *(2 * BOXES)])) == 4


def test_tracker_keeps_ids_with_one_run_for_each_frame(estimator, monkeypatch):
    tracker, calls = PoseTracker(estimator, max_people=5), count_runs(estimator, monkeypatch)
    results = [tracker.update(FRAME, index / 30) for index in range(12)]
    assert len(calls) == 12
    assert len(results[-1]) == 3 and list(results[-1].ids) == list(results[5].ids)
