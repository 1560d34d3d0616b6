"""Whole runs of real networks."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

pytest.importorskip("keras")

import keras

import edgepose
from edgepose.converters.conversion import Request, convert
from edgepose.datasets.read import read_dataset
from edgepose.datasets.validation import LabelError
from edgepose.errors import InputError, OutputError
from edgepose.keypoints.skeleton import Skeleton
from edgepose.networks.catalog import PRESETS
from edgepose.networks.checkpoint import WEIGHTS_FILE, load_network, read_arrays
from edgepose.training.initialization import initialize_network
from edgepose.training.job import configure_keras, train
from edgepose.training.options import TrainingOptions
from edgepose.training.run_directory import PREVIEW_FILE, open_run
from edgepose.training.tasks import pose
from tests.support import assert_refused, require_shared_file, run_cli
from tests.training.figures import JOINTS, write_figures


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    return write_figures(tmp_path_factory.mktemp("figures"), depths=True)


@pytest.fixture(scope="module")
def run(labels, tmp_path_factory):
    """`small`, fine-tuned to another skeleton from the command line."""
    out = tmp_path_factory.mktemp("runs") / "figure"
    options = ["--size", "64x64", "--no-augment", "--steps", 100, "--validations", 1]
    result = run_cli(
        "train", "small", "--annotations", labels, "--images", labels.parent / "images", *options, "--out", out
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert "so the model will take the whole image" in result.stdout
    assert f"convert {out} --to tflite --calibration {labels} --images" in result.stdout
    return out


def test_small_overfits_16_images(run):
    assert json.loads((run / "history.json").read_text())["points"][-1]["validation"]["pck"] > 0.95
    assert cv2.imread(str(run / PREVIEW_FILE)).shape == (4 * 64, 8 * 64, 3)


def test_custom_skeleton_runs_in_int8_after_quantization_aware_training(run, labels, tmp_path):
    options = TrainingOptions(
        str(run), tmp_path / "aware", labels, steps=2, validations=1, keep="last", quantization_aware=True
    )
    assert train(replace(options, augment=False)).last.validation["pck"] > 0.9
    network = load_network(options.out)
    assert network.quantization_aware
    assert "--quantization-aware" in network.manifest.origin
    arguments = ["--to", "tflite", "--precision", "int8", "--calibration", labels, "--out", tmp_path / "model"]
    result = run_cli("convert", options.out, *arguments)
    assert result.returncode == 0, result.stderr
    dataset = read_dataset(labels)
    poses = edgepose.PoseEstimator(tmp_path / "model")(dataset.image(0))
    assert (len(poses), poses.skeleton.joints) == (1, JOINTS)
    assert np.linalg.norm(poses.keypoints[0] - dataset.people.keypoints[0], axis=1).mean() < 10


def test_initialization_transfers_head_channels_by_joint_name(tmp_path):
    start = initialize_network(TrainingOptions("small", tmp_path), Skeleton(("tail", "Left Wrist")))
    actual, expected = (
        item.model.get_layer("offsets").kernel.numpy() for item in (start.network, load_network("small"))
    )
    np.testing.assert_array_equal(actual[..., 2:], expected[..., 18:20])
    assert start.has_backbone
    assert not start.is_complete


def test_depth_labels_and_mixed_precision_configure_the_network(labels, tmp_path):
    options = TrainingOptions(
        "small", tmp_path, labels, head="integral", size=(64, 64), detector="none", mixed_precision=True
    )
    with configure_keras(options):
        network = pose.prepare(options, print)[0].network
    assert network.manifest.decoding.depth_m == 2.0
    assert (network.model.get_layer("stem").compute_dtype, network.model.weights[0].dtype) == ("bfloat16", "float32")
    assert keras.config.dtype_policy().name == "float32"


@pytest.mark.parametrize("cache", ["host", pytest.param("device", marks=pytest.mark.slow)])
def test_detector_overfits_16_images(labels, tmp_path, cache):
    history = train(
        TrainingOptions(
            "detector", tmp_path, labels, size=(64, 64), steps=40, validations=1, augment=False, cache=cache
        )
    )
    assert history.last.validation["ap50"] > 0.9
    assert load_network(tmp_path).manifest.task == "detector"


def _remove_image(record, directory):
    (directory / "images" / "3.png").unlink()


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (_remove_image, r"3\.png"),
        (lambda record, _: record["annotations"][6].update(keypoints=[1, 2, 2]), "7"),
        (lambda record, _: record["annotations"][8].update(keypoints=[float("nan"), 2, 2] * 4), "9"),
        (lambda record, _: record.update(annotations=[]), ""),
    ],
)
def test_invalid_labels_are_rejected_before_writing(tmp_path, corrupt, message):
    path = write_figures(tmp_path)
    record = json.loads(path.read_text())
    corrupt(record, tmp_path)
    path.write_text(json.dumps(record))
    with pytest.raises((LabelError, InputError), match=rf"keypoints\.json.*{message}"):
        train(TrainingOptions("small", tmp_path / "run", path))
    assert not (tmp_path / "run").exists()


def test_failed_overwrite_preserves_previous_run(run):
    before = read_arrays(run / WEIGHTS_FILE)
    assert_refused(
        run_cli("train", "small", "--annotations", run / "absent.json", "--out", run, "--overwrite"), "absent"
    )
    assert (run / "state.npz").exists()
    np.testing.assert_equal(read_arrays(run / WEIGHTS_FILE), before)


def test_open_run_locks_the_directory(tmp_path):
    options = TrainingOptions("small", tmp_path)
    with open_run(options), pytest.raises(OutputError, match="another run"), open_run(options, resume=True):
        pass


@pytest.mark.slow
def test_new_joints_pass_the_estimator_thresholds_after_20_steps(tmp_path):
    labels = require_shared_file("data/exports/roboflow_coco_yoga/test/fixed.json")
    train(TrainingOptions("small", tmp_path / "run", labels, steps=20))
    convert(Request(tmp_path / "run", "tflite", tmp_path / "model", calibration=labels))
    estimator, dataset = edgepose.PoseEstimator(tmp_path / "model"), read_dataset(labels)
    assert np.mean([len(estimator(dataset.image(index))) > 0 for index in range(len(dataset))]) >= 0.85


@pytest.mark.slow
def test_one_run_trains_a_detector_that_convert_includes_for_every_target(labels, tmp_path):
    options = TrainingOptions("small", tmp_path / "run", labels, size=(64, 64), steps=60, batch_size=8, augment=False)
    train(replace(options, detector="train"))
    for target in ("tflite", "onnx"):
        convert(Request(options.out, target, tmp_path / "model", "fp32", labels))
    dataset = read_dataset(labels)
    for runtime in ("litert", "onnxruntime"):
        poses = edgepose.PoseEstimator(tmp_path / "model", runtime)(dataset.image(0))
        assert np.linalg.norm(poses.keypoints[0] - dataset.people.keypoints[0], axis=1).mean() < 10


@pytest.mark.slow
@pytest.mark.timeout(7200)
@pytest.mark.parametrize("preset", [name for name in PRESETS if name != "detector"])
def test_every_preset_overfits_16_real_images(preset, tmp_path):
    source = require_shared_file("data/train/keypoints.json")
    record = json.loads(source.read_text())
    clear = {a["image_id"]: a for a in record["annotations"] if a["num_keypoints"] > 12 and max(a["bbox"][2:]) > 150}
    record["annotations"] = list(clear.values())[:16]
    labels = tmp_path / "16.json"
    labels.write_text(json.dumps(record))
    options = TrainingOptions(preset, tmp_path / "run", labels, source.parent / "images", steps=250, start="scratch")
    assert train(replace(options, augment=False, validations=1)).last.validation["pck"] > 0.95
