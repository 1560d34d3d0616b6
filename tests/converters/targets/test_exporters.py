"""Every kind of model to every target, with the real converters and engines."""

import os
import shutil

import cv2
import numpy as np
import pytest

from edgepose import PoseEstimator
from edgepose.converters.calibration import samples
from edgepose.converters.graph import onnx2tf
from edgepose.converters.report import CheckError
from edgepose.converters.sources.source import ModelSource
from edgepose.converters.targets import registry
from edgepose.datasets.read import read_dataset
from edgepose.errors import ConversionError, DependencyError
from edgepose.model_store.directory import SHIPPED_MODELS_DIRECTORY, ModelDirectory
from edgepose.model_store.reference import check_reference
from edgepose.networks.catalog import PRESETS
from edgepose.runtimes.engines import open_runtime
from tests.converters.tiny import run_conversion, write_keras_model, write_onnx_model
from tests.runtimes.rtx import build_without_gpu
from tests.support import PORTRAIT, require_shared_file

for library in ("tensorflow", "tf2onnx", "nncf", "ncnn"):
    pytest.importorskip(library)

TARGETS = list(registry.TARGETS)
ONNX_TARGETS = [name for name, target in registry.TARGETS.items() if target.graph_format == "onnx"]
PRECISIONS = ["int8", "fp16", "fp32"]
BOX = [[20, 15, 365, 512]]


@pytest.fixture(autouse=True)
def reduce_calibration_count(request, monkeypatch):
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(samples, "CALIBRATION_COUNT", 32)


@pytest.fixture(scope="module")
def keras_file(tmp_path_factory):
    return write_keras_model(tmp_path_factory.mktemp("keras") / "tiny.keras")


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """The joints of the float ONNX twin, which no Keras code has touched."""
    directory = tmp_path_factory.mktemp("twin")
    run_conversion(write_onnx_model(directory / "tiny.onnx"), "onnx", directory / "out", "fp32")
    return estimate_joints(directory / "out", "onnxruntime")


def estimate_joints(directory, runtime):
    return PoseEstimator(directory, runtime)(cv2.imread(str(PORTRAIT)), boxes=BOX).keypoints[0]


def assert_usable(out, report):
    directory = ModelDirectory.read(out)
    check_reference(out, directory.manifest, directory.load(report.runtime).runtime)
    if report.target == "tensorrt":
        assert build_without_gpu(out / directory.manifest.artifacts[-1].file)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("target", TARGETS)
def test_keras_file_converts(keras_file, target, precision, photos, expected, out):
    report = run_conversion(keras_file, target, out, precision, photos if precision == "int8" else None)
    assert report.comparison.steady and not report.slow_operators
    assert (
        np.median(np.abs(estimate_joints(out, report.runtime) - expected))
        < {"int8": 5, "fp16": 0.5, "fp32": 0.01}[precision]
    )
    assert PoseEstimator(out, report.runtime).detect_boxes(cv2.imread(str(PORTRAIT)))[1].max() > 0.5
    assert_usable(out, report)


@pytest.mark.parametrize("head", ["heatmap", "simcc", "xy"])
@pytest.mark.parametrize("target", ["tflite", *ONNX_TARGETS])
def test_onnx_file_converts_to_int8(target, head, photos, tmp_path, out):
    report = run_conversion(write_onnx_model(tmp_path / "tiny.onnx", head), target, out, "int8", photos)
    assert report.comparison.steady and report.comparison.drift.mean < 1
    assert_usable(out, report)


@pytest.mark.parametrize(("stored", "target"), [("fp16", "tflite"), ("fp32", "onnx")])
def test_float_tflite_file_converts_to_int8(keras_file, stored, target, photos, expected, tmp_path, out):
    run_conversion(keras_file, "tflite", tmp_path / "float", stored)
    report = run_conversion(tmp_path / "float" / f"model_{stored}.tflite", target, out, "int8", photos)
    assert np.median(np.abs(estimate_joints(out, report.runtime) - expected)) < 5


def test_soft_argmax_stays_in_float_in_tflite(keras_file, photos, tmp_path, out):
    import keras

    from tests.converters.tiny import CELLS, JOINTS

    maps = keras.saving.load_model(keras_file)
    flat = keras.layers.Permute((2, 1))(keras.layers.Reshape((-1, JOINTS))(maps.output))
    points = keras.layers.Dense(2, use_bias=False)
    model = keras.Model(maps.input, points(keras.layers.Softmax()(flat * 10)))
    points.kernel.assign(CELLS)
    model.save(tmp_path / "soft.keras")
    report = run_conversion(tmp_path / "soft.keras", "tflite", out, "int8", photos)
    assert report.comparison.steady and report.comparison.drift.mean < 0.3


def test_nearest_upsampling_builds_in_tensorrt(keras_file, tmp_path, out):
    import keras

    maps = keras.saving.load_model(keras_file)
    keras.Model(maps.input, keras.layers.UpSampling2D()(maps.output)).save(tmp_path / "larger.keras")
    assert_usable(out, run_conversion(tmp_path / "larger.keras", "tensorrt", out, "fp32"))


def test_equalization_preserves_low_amplitude_channel(photos, tmp_path, out, monkeypatch):
    model = write_onnx_model(tmp_path / "quiet.onnx", quiet=1 / 200)
    equalized = run_conversion(model, "onnx", out, "int8", photos).comparison
    monkeypatch.setattr(ModelSource, "prepare_for_int8", lambda self, batch: None)
    with pytest.raises(CheckError) as plain:
        run_conversion(model, "onnx", out, "int8", photos, min_agreement=1)
    assert equalized.output_error < plain.value.report.comparison.output_error / 3


@pytest.mark.parametrize("target", ["tflite", *ONNX_TARGETS])
def test_sensitive_layers_stay_in_float_when_full_int8_fails(target, photos, tmp_path, out):
    # Tanh blocks equalization, so int8 erases the low-amplitude channel.
    build_model = write_keras_model if target == "tflite" else write_onnx_model
    model = build_model(tmp_path / ("quiet.keras" if target == "tflite" else "quiet.onnx"), quiet=1e-4, between="Tanh")
    report = run_conversion(model, target, out, "int8", photos)
    assert report.comparison.agreement >= 0.9
    assert_usable(out, report)
    if target != "openvino":  # NNCF gives the input of a depthwise layer a range for each channel
        mixed = report.mixed_precision
        assert mixed.full_int8_agreement < 0.9 and (len(mixed.float_layers), mixed.layer_count) == (2, 3)
        assert (mixed.float_latency_ms is None) == (target == "tensorrt")


def test_unreachable_agreement_fails_names_the_layer_and_writes_nothing(photos, tmp_path, out):
    model = write_onnx_model(tmp_path / "quiet.onnx", quiet=1e-4, between="Tanh")
    with pytest.raises(CheckError, match="likely layers: between"):
        run_conversion(model, "onnx", out, "int8", photos, min_agreement=1)
    assert not out.exists()


def test_fp16_overflow_fails_and_names_the_layer(tmp_path, out):
    with pytest.raises(CheckError, match=r"likely layers: .*blur's weights.*--precision fp32"):
        run_conversion(write_onnx_model(tmp_path / "loud.onnx", quiet=1e-8), "onnx", out, "fp16")
    assert not out.exists()


def test_unsupported_operator_is_named(keras_file, tmp_path, out):
    import keras

    maps = keras.saving.load_model(keras_file)
    keras.Model(maps.input, keras.ops.erfinv(maps.output / 100)).save(tmp_path / "odd.keras")
    for target in ("tflite", "onnx"):
        with pytest.raises(ConversionError, match="Erfinv"):
            run_conversion(tmp_path / "odd.keras", target, out, "fp32")


@pytest.mark.parametrize("target", TARGETS)
def test_shipped_model_needs_no_calibration(target, out):
    report = run_conversion("small", target, out, "int8")
    assert report.comparison.steady and report.calibration_samples == 0 and not report.slow_operators
    assert len(PoseEstimator(out, report.runtime)(cv2.imread(str(PORTRAIT)))) == 1


@pytest.mark.parametrize("target", ["tflite", "onnx", "tensorrt"])
def test_convert_reuses_shipped_detector_installed_as_hard_links(target, tmp_path, out):
    detector = shutil.copytree(SHIPPED_MODELS_DIRECTORY / "detector", tmp_path / "cache")
    installed = shutil.copytree(detector, tmp_path / "installed", copy_function=os.link)  # as uv installs a wheel
    report = run_conversion(installed, target, out)
    assert report.calibration_samples == 0
    assert_usable(out, report)


def test_detector_converts(photos, out):
    report = run_conversion("detector", "tflite", out, "int8", photos)
    assert report.comparison.steady and report.comparison.drift.mean < 3 and not report.slow_operators


@pytest.mark.parametrize("target", TARGETS)
def test_lifter_converts(target, out):
    report = run_conversion("lifter", target, out, "fp32" if target == "tensorrt" else None)
    assert report.comparison.drift.unit == "mm" and report.comparison.drift.mean < 2
    assert_usable(out, report)


def test_onnx_to_tflite_requires_consent_to_install(tmp_path, out, home):
    model = write_onnx_model(tmp_path / "tiny.onnx", between="Softsign")
    with pytest.raises(DependencyError, match=r"onnx2tf.*Softsign.*--yes"):
        run_conversion(model, "tflite", out, "fp32")
    assert not list(home.iterdir())


def test_onnx_names_and_layout_are_restored_after_translation(keras_file, model, tmp_path, out):
    run_conversion(keras_file, "tflite", out, "fp32")  # NHWC, with other names, as onnx2tf leaves it
    file = tmp_path / "restored.tflite"
    file.write_bytes(onnx2tf.restore_onnx_interface(out / "model_fp32.tflite", model, model))
    image = {"input": np.random.default_rng(0).uniform(0, 255, (1, 3, 64, 48)).astype(np.float32)}
    actual, expected = open_runtime("litert", file).run(image), open_runtime("onnxruntime", model).run(image)
    np.testing.assert_allclose(actual["maps"], expected["maps"], atol=1e-4)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_onnx_converts_to_tflite_through_onnx2tf(photos, tmp_path, out):
    for head, precision in [("heatmap", "int8"), ("simcc", "fp16"), ("xy", "int8")]:
        model = write_onnx_model(tmp_path / "tiny.onnx", head, between="Softsign")
        report = run_conversion(model, "tflite", out, precision, photos, install_onnx2tf=True)
        assert report.comparison.steady and report.comparison.drift.mean < 1


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_small_keeps_its_accuracy(target, tmp_path):
    from edgepose.evaluation.report import evaluate

    dataset, aps = read_dataset(require_shared_file("data/val/single.json")), {}
    for precision in PRECISIONS:
        report = run_conversion(
            "small", target, tmp_path / precision, precision, require_shared_file("data/train/keypoints.json")
        )
        aps[precision] = 100 * evaluate(PoseEstimator(tmp_path / precision, report.runtime), dataset).record["ap"]
    assert aps["fp32"] - aps["fp16"] <= 0.2
    assert aps["fp32"] - aps["int8"] <= (0.5 if target == "tflite" else 1.0)


def list_preset_cases():
    for target in TARGETS:
        for precision in ("int8", "fp16"):
            for name in PRESETS:
                quick = (name, target, precision) == ("mobilehumanpose", "tflite", "int8")
                yield pytest.param(name, target, precision, marks=() if quick else pytest.mark.slow)


@pytest.mark.parametrize(("name", "target", "precision"), list(list_preset_cases()))
def test_every_preset_converts(name, target, precision, photos, tmp_path, out):
    import keras

    from edgepose.networks.checkpoint import save_network
    from edgepose.networks.presets import build_network

    keras.utils.set_random_seed(0)
    save_network(build_network(name, size=(64, 64)), tmp_path / "run")
    report = run_conversion(tmp_path / "run", target, out, precision, photos)
    assert target != "tflite" or not report.slow_operators
    assert_usable(out, report)
