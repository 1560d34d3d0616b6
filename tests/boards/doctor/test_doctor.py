import json
import re
import sys

import pytest

from edgepose.boards.doctor import cameras, health, libraries, models
from edgepose.files import get_user_directory
from edgepose.hardware import find_board, get_user_board_directory
from edgepose.model_store.directory import get_user_models_directory
from edgepose.runtimes.engines import Engine
from edgepose.settings import RuntimeSettings, save_settings
from tests.boards.trees import CPU0, MODULE_RAILS, RAPL, build_orin_tree, build_pi_tree, write_tree
from tests.support import run_cli


def format_warnings(findings):
    reported = [finding for finding in findings if finding.status in ("warning", "problem")]
    assert all(finding.fix for finding in reported)
    return "\n".join(f"{finding.text} -> {finding.fix}" for finding in reported)


def test_doctor_passes_on_healthy_pi(fake_board, tmp_path):
    fake_board("rpi5")
    process = run_cli("doctor", "--json", tmp_path / "doctor.json")
    assert process.returncode == 0, process.stdout
    assert all(text in process.stdout for text in ("Raspberry Pi 5", "LiteRT runs small", "temperature 61.3 C"))
    record = json.loads((tmp_path / "doctor.json").read_text())
    assert record["version"] == 1
    assert {"status": "ok", "topic": "throttling", "text": "none"} in record["findings"]


def test_doctor_reports_every_invalid_user_file(fake_board):
    fake_board()
    write_tree(get_user_board_directory(), {"mine.toml": "title = 5"})
    write_tree(get_user_directory("config"), {"bindings/door.toml": '[[on]]\ncommand = ["no-such-program-here"]'})
    write_tree(get_user_directory("config"), {"exercises/hop.toml": "hop"})
    write_tree(get_user_directory("data"), {"gestures/salute.json": "{"})
    process = run_cli("doctor")
    assert process.returncode == 1
    assert all(name in process.stdout for name in ("mine.toml", "door.toml", "hop.toml", "salute.json", "throttling"))
    assert len(process.stderr.splitlines()) == 1


def test_numpy_import_error_is_reported_once(fake_board, tmp_path, monkeypatch):
    fake_board()
    (tmp_path / "numpy.py").write_text("raise ImportError('libopenblas.so.0: cannot open shared object file')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    process = run_cli("doctor")
    assert (process.returncode, process.stdout.count("libopenblas")) == (1, 1)
    assert "Traceback" not in process.stderr


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (
            build_pi_tree("4-model-b", "bcm2711", "0x50005"),
            ["under-voltage, now -> use the official", "throttled, now -> use"],
        ),
        (build_pi_tree("4-model-b", "bcm2711", "0x60000"), ["throttled, since boot -> fit a heat sink"]),
        (
            build_orin_tree("p3768-0000", "p3767-0005", MODULE_RAILS, "7W"),
            ["7W; the fastest is MAXN_SUPER -> sudo nvpmodel -m 2"],
        ),
        ({f"{CPU0}/cpufreq/scaling_governor": "powersave\n"}, ["lowest clock -> echo performance"]),
    ],
)
def test_power_and_thermal_warnings_include_fixes(fake_board, files, words):
    fake_board(files=files)
    reported = format_warnings(health.check_health())
    assert all(word in reported for word in words), reported


@pytest.mark.parametrize("name", ["rpi4", "orin-nano", "n100", None])
def test_healthy_boards_have_no_warnings(fake_board, name):
    fake_board(name)
    assert format_warnings(health.check_health()) == ""


def test_unreadable_rapl_counter_suggests_chmod(fake_board):
    fake_board("n100", {f"{RAPL}/energy_uj": ""})
    assert any(finding.text == "power" and "chmod" in finding.fix for finding in health.check_health())


@pytest.mark.parametrize(
    ("environment", "system", "words"),
    [
        (["numpy 2.2.6"], ["numpy 1.24.2", "picamera2 0.3.31"], "shadows the system's 1.24.2.*'numpy==1.24.2'"),
        (["opencv-python-headless 4.12.0.88 numpy>=2"], ["numpy 1.24.2"], "needs numpy>=2.*headless<4.12'"),
        (["tflite-runtime 2.14.0", "numpy 2.0.0"], [], "does not work with numpy 2.*'numpy<2'"),
        (["opencv-python 4.10.0", "opencv-python-headless 4.10.0"], [], "overwrite each other's cv2.*uninstall"),
        (["opencv-python-headless 4.11.0.86 numpy>=1.23"], ["numpy 1.24.2", "picamera2 0.3.31"], None),
    ],
)
def test_version_conflicts_are_reported(tmp_path, monkeypatch, environment, system, words):
    for directory, packages in (("environment", environment), ("system", system)):
        for name, version, *requirements in map(str.split, packages):
            text = "\n".join(
                [
                    f"Name: {name}",
                    f"Version: {version}",
                    *(f"Requires-Dist: {requirement}" for requirement in requirements),
                ]
            )
            write_tree(tmp_path / directory, {f"{name.replace('-', '_')}-{version}.dist-info/METADATA": text})
    standard = [path for path in sys.path if path.startswith(sys.base_prefix) and "-packages" not in path]
    monkeypatch.setattr(sys, "path", [str(tmp_path / "environment"), str(tmp_path / "system"), *standard])
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    reported = format_warnings(libraries.check_libraries(find_board("rpi4")))
    assert re.search(words, reported) if words else reported == ""


def test_isolated_venv_warns_when_system_packages_are_needed(tmp_path, monkeypatch):
    (tmp_path / "pyvenv.cfg").write_text("include-system-site-packages = false\n")
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    assert "cannot see the system's TensorRT" in format_warnings(libraries.check_libraries(find_board("orin-nx")))
    assert "cannot see" not in format_warnings(libraries.check_libraries(find_board("n100")))


def test_cameras_are_listed_by_source_name(fake_board):
    files = {"sys/class/video4linux/video0/name": "vi-output, imx219 9-0010\n", "dev/video1": ""}
    root = fake_board("orin-nano", {**files, "bin/gst-inspect-1.0": "#!/bin/sh\nexit 1\n"})
    (root / "dev/v4l/by-id").mkdir(parents=True)
    (root / "dev/v4l/by-id/usb-Cam-video-index0").symlink_to("../../video1")
    reported = list(cameras.check_cameras(find_board("orin-nano")))
    listed = [finding.text for finding in reported if finding.status == "ok"]
    assert listed == ["csi:0 (imx219 9-0010)", "/dev/v4l/by-id/usb-Cam-video-index0 (video1)"]
    assert "nvarguscamerasrc" in format_warnings(reported)


@pytest.mark.parametrize(
    ("module", "status", "text"),
    [
        ("class Picamera2: global_camera_info = lambda: [{'Model': 'imx708'}]", "ok", "picamera:0 (imx708)"),
        ("class Picamera2: global_camera_info = list", "absent", "no local camera"),
        ("raise ValueError('numpy.dtype size changed')", "problem", "numpy.dtype size changed"),
    ],
)
def test_picamera2_result_is_reported(fake_board, tmp_path, monkeypatch, module, status, text):
    fake_board("rpi5")
    (tmp_path / "picamera2.py").write_text(module)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (finding,) = cameras.check_cameras(find_board("rpi5"))
    assert finding.status == status
    assert text in finding.text


def test_missing_runtime_damaged_model_and_stale_settings_are_reported(copy_model, monkeypatch):
    monkeypatch.setattr(Engine, "is_installed", property(lambda engine: engine.name == "litert"))
    assert "OpenVINO, this board's default runtime, is not installed" in format_warnings(
        models.check_runtimes(find_board("n100"))
    )
    next(copy_model(get_user_models_directory() / "mine").glob("*.tflite")).write_bytes(b"cut")
    assert "is damaged" in format_warnings(models.check_installed_models())
    save_settings(RuntimeSettings(model="gone"))
    assert "setup.json" in format_warnings(models.check_default_setup())


def test_missing_dla_compiler_names_its_package(fake_board, tmp_path, monkeypatch):
    fake_board("orin-nano")
    (tmp_path / "tensorrt.py").write_text("raise ImportError('libnvdla_compiler.so: cannot open shared object file')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tensorrt", raising=False)
    monkeypatch.setattr(Engine, "is_installed", property(lambda engine: engine.name == "tensorrt"))
    warnings = format_warnings(models.check_runtimes(find_board("orin-nano")))
    assert "-> sudo apt install nvidia-l4t-dla-compiler" in warnings
