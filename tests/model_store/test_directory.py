import json
import shutil

import pytest

import edgepose
from edgepose.errors import InputError, ModelError
from edgepose.model_store.directory import SHIPPED_MODELS_DIRECTORY
from edgepose.settings import RuntimeSettings, save_settings
from tests.support import PORTRAIT, assert_refused, run_cli


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(SHIPPED_MODELS_DIRECTORY / "small", tmp_path / "my model")


def edit_manifest(directory, change):
    record = json.loads((directory / "model.json").read_text())
    change(record)
    (directory / "model.json").write_text(json.dumps(record))


def test_copied_directory_runs(directory):
    assert len(edgepose.PoseEstimator(str(directory), "tflite")(edgepose.read_photo(PORTRAIT))) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record: record.update(version=99), "upgrade edgepose"),
        (lambda record: record.pop("skeleton"), "skeleton"),
        (lambda record: record["input"].update(width="wide"), "input.width"),
        (lambda record: record["input"].update(width=64), "describes an input"),
        (lambda record: record["decoding"].update(kind="magic"), "decoding.kind"),
        (lambda record: record["decoding"].update(outputs={"heatmaps": "absent"}), "does not fit"),
        (lambda record: record["artifacts"][0].update(file="../outside.tflite"), "inside the model directory"),
        (lambda record: record.update(artifacts=[]), "edgepose convert"),
    ],
)
def test_wrong_manifest_is_named(directory, change, message):
    edit_manifest(directory, change)
    with pytest.raises(ModelError, match=message):
        edgepose.PoseEstimator(directory)


def test_damaged_or_missing_file_is_one_line(directory):
    file = next(directory.glob("*.tflite"))
    file.write_bytes(file.read_bytes()[:-9])
    assert_refused(run_cli("run", PORTRAIT, "--model", directory, "--runtime", "litert"), file.name, "damaged")
    file.unlink()
    with pytest.raises(ModelError, match="lacks"):
        edgepose.PoseEstimator(directory, "litert")


@pytest.mark.parametrize(("model", "message"), [("huge", "one of .*small"), ("detector", "a pose model is needed")])
def test_wrong_name_says_what_would_do(model, message):
    with pytest.raises(ModelError, match=message):
        edgepose.PoseEstimator(model)


def test_named_runtime_never_falls_back(directory):
    edit_manifest(
        directory, lambda record: record.update(artifacts=[a for a in record["artifacts"] if a["format"] == "tflite"])
    )
    with pytest.raises(ModelError, match="ONNX Runtime"):
        edgepose.PoseEstimator(directory, "onnx")
    with pytest.raises(InputError, match="choose from"):
        edgepose.PoseEstimator(directory, "coreml")


def test_saved_setup_fills_in_what_is_left_open():
    save_settings(RuntimeSettings("base", "litert", "int8", 2))
    assert str(edgepose.PoseEstimator().model) == "base int8 on litert, 2 threads"
    assert str(edgepose.PoseEstimator("small", threads=1).model) == "small int8 on litert, 1 thread"
