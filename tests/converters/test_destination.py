"""Creation and extension of the output directory."""

import errno
import shutil
from concurrent.futures import ThreadPoolExecutor

import cv2
import pytest

from edgepose import PoseEstimator
from edgepose.converters.destination import install_artifact
from edgepose.converters.report import CheckError
from edgepose.errors import OutputError
from edgepose.model_store.directory import SHIPPED_MODELS_DIRECTORY, ModelDirectory
from tests.converters.tiny import run_conversion, write_onnx_model
from tests.support import PORTRAIT


def list_artifacts(out):
    directory = ModelDirectory.read(out)
    assert all(map(directory.verify_artifact, directory.manifest.artifacts))
    return sorted(f"{artifact.format} {artifact.precision}" for artifact in directory.manifest.artifacts)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_same_weights_extend_directory_and_other_weights_replace_it(model, tmp_path, out):
    run_conversion(model, "onnx", out, "fp32")
    (out / "notes.txt").write_text("mine")
    for _ in range(2):
        run_conversion(model, "onnx", out, "fp16")
    assert list_artifacts(out) == ["onnx fp16", "onnx fp32"]
    run_conversion(write_onnx_model(tmp_path / "other.onnx", quiet=0.5), "onnx", out, "fp16")
    assert list_artifacts(out) == ["onnx fp16"]
    assert not (out / "model_fp32.onnx").exists() and (out / "notes.txt").read_text() == "mine"


def test_changed_description_discards_existing_artifacts(model, out):
    run_conversion(model, "onnx", out, "fp32")
    run_conversion(model, "onnx", out, "fp16", description={"input": {"color": "BGR"}})
    assert list_artifacts(out) == ["onnx fp16"]


def test_failed_check_or_full_disk_leaves_directory_unchanged(model, tmp_path, out, monkeypatch):
    run_conversion(model, "onnx", out, "fp32")
    overflowing = write_onnx_model(tmp_path / "overflowing.onnx", quiet=1e-8)
    before = read_files(tmp_path)
    with pytest.raises(CheckError):
        run_conversion(overflowing, "onnx", out, "fp16")

    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(ModelDirectory, "save", raise_disk_full)
    with pytest.raises(OutputError, match="No space left"):
        run_conversion(model, "onnx", out, "fp16")
    assert read_files(tmp_path) == before


def test_concurrent_installs_keep_every_artifact(model, tmp_path, out):
    expected = [("onnx", "fp16"), ("onnx", "fp32"), ("tensorrt", "fp16"), ("tensorrt", "fp32")]
    for index, (target, precision) in enumerate(expected):
        run_conversion(model, target, tmp_path / str(index), precision)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda index: install_artifact(ModelDirectory.read(tmp_path / str(index % 4)), out), range(16)))
    assert list_artifacts(out) == [" ".join(artifact) for artifact in expected]
    assert not list(tmp_path.glob(".*"))


def test_destination_that_would_lose_data_is_rejected(model, tmp_path, out):
    run_conversion(model, "onnx", out, "fp32")
    (tmp_path / "web").mkdir()
    (tmp_path / "web" / "model.json").write_text('{"modelTopology": {}}')
    shutil.copytree(SHIPPED_MODELS_DIRECTORY / "detector", tmp_path / "trained")
    before = read_files(tmp_path)
    for source, directory, message in [
        (model, tmp_path, "holds other files"),
        (model, model, "it is a file"),
        (model, model / "inside", "not a writable directory"),
        (model, tmp_path / "web", "not an edgepose manifest"),
        (model, tmp_path / "trained", "another model's Keras weights"),
        (out / "model_fp32.onnx", out, "would replace the input"),
    ]:
        with pytest.raises(OutputError, match=f"(?i){message}|not a directory"):
            run_conversion(source, "onnx", directory, "fp16")
    assert read_files(tmp_path) == before


def test_second_target_keeps_custom_detector_name_license_and_input(model, tmp_path, out):
    shutil.copytree(SHIPPED_MODELS_DIRECTORY / "detector", tmp_path / "finder")
    description = {"detector": str(tmp_path / "finder"), "name": "mine", "license": "MIT", "input": {"box_margin": 1.4}}
    run_conversion(model, "onnx", out, "fp32", description=description)
    shutil.rmtree(tmp_path / "finder")
    run_conversion(model, "tensorrt", out, "fp16")
    manifest = ModelDirectory.read(out).manifest
    assert (manifest.name, manifest.license, manifest.input.box_margin) == ("mine", "MIT", 1.4)
    assert list_artifacts(out) == ["onnx fp32", "tensorrt fp16"]
    estimator = PoseEstimator(out.rename(tmp_path / "moved"), "onnxruntime")
    assert estimator.detect_boxes(cv2.imread(str(PORTRAIT)))[1].max() > 0.5
    assert estimator.detector.model.directory.path.parent == tmp_path / "moved"
