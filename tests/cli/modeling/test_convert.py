import json
import subprocess
import sys

import pytest

from tests.converters.tiny import write_onnx_model, write_portraits
from tests.support import PORTRAIT, assert_refused, run_cli


@pytest.fixture
def model(tmp_path):
    return write_onnx_model(tmp_path / "tiny.onnx")


def test_conversion_prints_a_table_writes_a_report_and_runs(model, tmp_path):
    photos = write_portraits(tmp_path / "photos")
    result = run_cli(
        "convert", model, "--to", "onnxruntime", "--calibration", photos, "--out", "o", "--json", "r.json", cwd=tmp_path
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert all(word in result.stdout for word in ("agreement", "drift", "size", "latency", "fast path", "passed"))
    report = json.loads((tmp_path / "r.json").read_text())
    assert (report["version"], report["passed"], report["target"], report["precision"]) == (1, True, "onnx", "int8")
    assert report["agreement"] >= report["limits"]["agreement"] and report["latency_ms"] > 0
    assert report["size_bytes"] == (tmp_path / "o" / "model_int8.onnx").stat().st_size
    assert sorted(path.name for path in tmp_path.iterdir()) == ["o", "photos", "r.json", "tiny.onnx"]
    assert "tiny int8 on onnxruntime" in run_cli("run", PORTRAIT, "--model", tmp_path / "o", "--runtime", "onnx").stdout


def test_failed_check_prints_one_error_and_writes_report(tmp_path):
    model = write_onnx_model(tmp_path / "loud.onnx", quiet=1e-8)
    result = run_cli("convert", model, "--to", "onnx", "--precision", "fp16", "--out", tmp_path / "o", "--json", "-")
    assert result.returncode == 1 and "likely layers" in result.stderr.splitlines()[-1]
    assert json.loads(result.stdout)["passed"] is False
    assert not (tmp_path / "o").exists()


@pytest.mark.parametrize(("options", "filename"), [([], "tensorrt_fp16.onnx"), (["--to", "onnx"], "model_fp16.onnx")])
def test_board_supplies_default_target_and_precision(options, filename, model, tmp_path):
    result = run_cli("convert", model, "--board", "orin-nano", *options, "--out", tmp_path / "o")
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "o" / filename).is_file()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--to", "coreml"], ["coreml", "tflite"]),
        (["--to", "onnx", "--precision", "int4"], ["int4", "fp16"]),
        (["--to", "onnx"], ["int8 needs --calibration"]),
        (["--to", "onnx", "--calibration", "absent"], ["absent", "no such"]),
        (["--to", "onnx", "--precision", "fp32", "--json", "tiny.onnx"], ["would replace the input"]),
        (["--board", "rpi5", "--to", "tensorrt"], ["rpi5 cannot run tensorrt"]),
        (["--board", "toaster"], ["toaster", "rpi5"]),
    ],
)
def test_invalid_options_print_one_error(options, words, model, tmp_path):
    assert_refused(run_cli("convert", model, "--out", "o", *options, cwd=tmp_path), *words)


def test_missing_extra_is_named(tmp_path):
    code = "import sys; sys.modules['tensorflow'] = None; from edgepose.cli.main import main; main()"
    command = [sys.executable, "-c", code, "convert", "small", "--to", "tflite", "--out", tmp_path / "o"]
    assert_refused(subprocess.run(command, capture_output=True, text=True), "tensorflow", "[convert]")
