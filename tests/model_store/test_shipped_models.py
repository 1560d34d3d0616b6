"""The model directories that ship in the package."""

import json
import os
import subprocess
import sys
import zlib

import numpy as np
import pytest

from edgepose import PoseEstimator, read_photo
from edgepose.converters.targets.tflite import count_slow_operators
from edgepose.datasets.read import read_dataset
from edgepose.files import compute_sha256
from edgepose.model_store.directory import MANIFEST_FILENAME, SHIPPED_MODELS_DIRECTORY, ModelDirectory
from edgepose.model_store.reference import check_reference
from edgepose.runtimes import litert
from edgepose.runtimes.engines import ENGINES
from tests.runtimes.rtx import build_without_gpu
from tests.support import PORTRAIT, require_shared_file, run_cli

MODELS = {
    file.parent.name: ModelDirectory.read(file.parent)
    for file in sorted(SHIPPED_MODELS_DIRECTORY.glob(f"[!.]*/{MANIFEST_FILENAME}"))
}
IMAGE_MODELS = [name for name, model in MODELS.items() if model.manifest.input]
CARD = (SHIPPED_MODELS_DIRECTORY / "README.md").read_text(encoding="utf-8")
CPU_RUNTIMES = ["litert", "openvino", "onnxruntime"]


def find_artifact(name, kind):
    return next(item for item in MODELS[name].manifest.artifacts if item.format == kind)


def require_runtime(runtime):
    if not ENGINES[runtime].is_installed:
        pytest.skip(f"needs {runtime}")


@pytest.mark.parametrize("runtime", CPU_RUNTIMES)
@pytest.mark.parametrize("name", MODELS)
def test_shipped_model_reproduces_its_reference_on_every_runtime(name, runtime):
    require_runtime(runtime)
    model = MODELS[name]
    assert model.manifest.reference is not None
    check_reference(model.path, model.manifest, model.load(runtime).runtime)


@pytest.mark.parametrize("runtime", CPU_RUNTIMES)
def test_running_imports_no_tensorflow(runtime):
    require_runtime(runtime)
    code = (
        "import sys, edgepose; sys.modules['tensorflow'] = sys.modules['keras'] = None;"
        f"print(len(edgepose.PoseEstimator(runtime={runtime!r})(edgepose.read_photo({str(PORTRAIT)!r}))))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "1\n"


@pytest.mark.parametrize(
    "name", [name if name == "small" else pytest.param(name, marks=pytest.mark.slow) for name in IMAGE_MODELS]
)
def test_tensorrt_builds_each(name):
    assert build_without_gpu(MODELS[name].verify_artifact(find_artifact(name, "tensorrt")))


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_shipped_model_stays_on_xnnpack_and_takes_plain_pixels(name):
    path = MODELS[name].verify_artifact(find_artifact(name, "tflite"))
    assert not count_slow_operators(path, "int8")
    assert [item["quantization"] for item in litert.read_tensor_details(path)[0].values()] == [(1.0, -128)]


@pytest.mark.parametrize("name", MODELS)
def test_shipped_model_was_made_from_its_own_weights_and_is_on_the_card(name):
    manifest = MODELS[name].manifest
    assert manifest.source_sha256 == compute_sha256(SHIPPED_MODELS_DIRECTORY / name / "weights.npz")
    row = next(line for line in CARD.splitlines() if line.startswith(f"| `{name}` |"))
    for item in manifest.artifacts if manifest.input else ():
        assert f"{100 * item.accuracy['ap']:.1f}" in row


def test_openvino_is_right_on_a_processor_without_vnni(tmp_path):
    require_runtime("openvino")
    older = {**os.environ, "ONEDNN_MAX_CPU_ISA": "AVX2", "EDGEPOSE_SYSROOT": str(tmp_path)}
    result = run_cli("run", PORTRAIT, "--runtime", "openvino", "--json", "-", env=older)
    actual = np.array(json.loads(result.stdout)["people"][0]["keypoints"])
    exact = PoseEstimator("small", "litert")(read_photo(PORTRAIT))
    assert np.abs(actual[:, 2] - exact.keypoint_scores[0]).mean() < 0.03


def test_they_leave_room_in_a_60_mb_wheel():
    assert sum(len(zlib.compress(item.read_bytes(), 1)) for item in SHIPPED_MODELS_DIRECTORY.glob("[!.]*/*")) < 58e6


@pytest.mark.parametrize("runtime", CPU_RUNTIMES)
def test_small_has_its_recorded_accuracy(runtime):
    require_runtime(runtime)
    pytest.importorskip("pycocotools")
    from edgepose.evaluation.report import evaluate

    estimator = PoseEstimator("small", runtime)
    ap = evaluate(estimator, read_dataset(require_shared_file("data/val/single.json"))).record["ap"]
    assert ap == pytest.approx(estimator.model.artifact.accuracy["ap"], abs=0.01)
    assert ap > 0.546
