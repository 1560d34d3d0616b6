"""The description of a third-party model is chosen by measurement."""

import cv2
import numpy as np
import pytest

from edgepose import PoseEstimator
from edgepose.converters.report import CheckError
from edgepose.datasets.read import read_dataset
from edgepose.errors import InputError, ModelError
from edgepose.model_store.directory import ModelDirectory
from tests.converters.tiny import onnx, run_conversion, write_onnx_model
from tests.support import PORTRAIT, ROOT, require_shared_file

IMAGENET_STD = (58.395, 57.12, 57.375)


def convert_to_manifest(model, out, **options):
    run_conversion(model, "onnx", out, "fp32", **options)
    return ModelDirectory.read(out).manifest


def estimate_joints(model):
    return PoseEstimator(model)(cv2.imread(str(PORTRAIT)), boxes=[[20, 15, 365, 512]]).keypoints[0]


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        ("heatmap", {"kind": "heatmap", "layout": "NCHW", "outputs": {"heatmaps": "maps"}}),
        ("simcc", {"kind": "simcc", "outputs": {"simcc_x": "along", "simcc_y": "down"}}),
        ("xy", {"kind": "coordinates", "order": "xy", "units": "pixels"}),
        ("yx", {"kind": "coordinates", "order": "yx", "units": "unit"}),
    ],
)
def test_decoding_is_inferred_from_outputs(head, expected, tmp_path, out):
    manifest = convert_to_manifest(write_onnx_model(tmp_path / "tiny.onnx", head), out)
    assert {key: getattr(manifest.decoding, key) for key in expected} == expected
    assert (manifest.input.width, manifest.input.height, manifest.input.layout) == (48, 64, "NCHW")
    assert manifest.license == ""
    x, y = estimate_joints(out)[0].astype(int)
    blue, _, red = cv2.blur(cv2.imread(str(PORTRAIT)), (31, 31))[y, x].tolist()
    assert red > blue + 60  # the first joint is on the orange suit


def test_given_normalization_is_validated_and_applied(model, tmp_path, out):
    convert_to_manifest(model, tmp_path / "raw")
    scaled = write_onnx_model(tmp_path / "scaled.onnx", gain=1)
    with pytest.raises(InputError, match="multiply both by 255"):
        convert_to_manifest(scaled, out, description={"input": {"mean": [0.5] * 3, "std": [0.2] * 3}})
    convert_to_manifest(scaled, out, description={"input": {"std": [255] * 3}})
    np.testing.assert_allclose(estimate_joints(out), estimate_joints(tmp_path / "raw"), atol=0.05)


def test_documented_manifest_works_with_bom_and_crlf(tmp_path, out):
    text = (ROOT / "docs" / "importing.md").read_text(encoding="utf-8").split("```json\n")[1].split("```")[0]
    path = tmp_path / "hand.json"
    path.write_bytes(text.replace("stage_2", "maps").replace("\n", "\r\n").encode("utf-8-sig"))
    model = write_onnx_model(tmp_path / "hand.onnx", gain=1)
    manifest = convert_to_manifest(model, out, manifest=path, description={"name": "mine"})
    assert (manifest.name, manifest.license, manifest.detector, manifest.input.box_margin) == ("mine", "MIT", None, 1.4)
    assert PoseEstimator(out).skeleton.joints == ("wrist", "thumb", "index", "little")


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ({"skeleton": {"joints": ["a", "b"]}}, "the 4 joints"),
        ({"decoding": {"kind": "simcc"}}, "cannot tell how to decode"),
        ({"decoding": {"kind": "magic"}}, "must be one of heatmap_offsets"),
        ({"decoding": {"outputs": {"heatmaps": "absent"}}}, "cannot tell how to decode"),
        ({"input": {"color": "CMYK"}}, "BGR, RGB"),
        ({"input": {"layout": "NHWC"}}, "layout is NHWC"),
        ({"input": {"width": 96, "height": 96}}, "fixed input of 48x64"),
        ({"colour": "RGB"}, "unknown key 'colour'"),
        ({"detector": "small"}, "a detector model is needed"),
    ],
)
def test_invalid_description_is_named(description, message, model, out):
    with pytest.raises((InputError, ModelError), match=message):
        convert_to_manifest(model, out, description=description)


def test_model_that_finds_no_pose_fails_unless_allowed(tmp_path, out):
    model = write_onnx_model(tmp_path / "blind.onnx", gain=0)
    with pytest.raises(CheckError, match=r"no stable pose.*--allow-untrained"):
        convert_to_manifest(model, out)
    assert not out.exists()
    assert not run_conversion(model, "onnx", out, "fp32", allow_untrained=True).comparison.steady


def test_license_is_read_from_onnx_metadata(model, out):
    graph = onnx.load(model)
    graph.metadata_props.add(key="license", value="AGPL-3.0\nLicense")
    onnx.save(graph, model)
    assert convert_to_manifest(model, out).license == "AGPL-3.0 License"


def test_movenet_needs_no_options(out):
    movenet = require_shared_file("peers/movenet_lightning_int8.tflite")
    report = run_conversion(movenet, "tflite", out)
    assert report.precision == "int8" and "ARG_MAX" in report.slow_operators
    assert np.linalg.norm(estimate_joints(out) - estimate_joints("small"), axis=1)[:7].mean() < 20
    with pytest.raises(InputError, match=r"already quantized.*--to tflite"):
        run_conversion(movenet, "onnx", out)


def test_old_onnx_gets_its_normalization_and_a_wrong_one_is_refused(tmp_path, out):
    model = require_shared_file("peers/ultralight_simplepose.onnx")
    manifest = convert_to_manifest(model, out)
    assert (manifest.input.color, manifest.input.std, manifest.decoding.alignment) == ("RGB", IMAGENET_STD, "corner")
    with pytest.raises(CheckError, match=r"as described it scores.*mean 123\.675"):
        convert_to_manifest(model, tmp_path / "wrong", description={"input": {"std": [1] * 3, "color": "RGB"}})


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("filename", "target", "boxes", "min_ap", "words"),
    [
        ("yolo11n_pose_int8.tflite", "tflite", "detector", 0.50, "yolo_pose"),
        ("posenet_075_353_481_quant.tflite", "tflite", "truth", 0.30, "posenet"),
        ("tinypose_256_192.xml", "openvino", "truth", 0.592, "heatmap (corner)"),
        ("pefm_hourglass.tflite", "tflite", "truth", 0.05, "BGR"),
    ],
)
def test_public_model_reaches_its_accuracy_without_options(filename, target, boxes, min_ap, words, out):
    from edgepose.evaluation.report import evaluate

    report = run_conversion(require_shared_file(f"peers/{filename}"), target, out)
    assert words in report.description and report.license.startswith("AGPL") == filename.startswith("yolo")
    dataset = read_dataset(require_shared_file("data/val/single.json"))
    assert evaluate(PoseEstimator(out, report.runtime), dataset, boxes=boxes).record["ap"] >= min_ap
