import platform
import re

import pytest

from edgepose import PoseEstimator, hardware, settings
from edgepose.errors import DependencyError, InputError
from edgepose.hardware import detect_board, find_board, get_user_board_directory, load_boards
from edgepose.model_store import directory
from edgepose.runtimes.engines import Engine
from edgepose.settings import RuntimeSettings, save_settings
from tests.boards.trees import TREES, build_device_tree
from tests.support import PORTRAIT, ROOT, assert_refused, run_cli


def add_board(name, text):
    get_user_board_directory().mkdir(parents=True, exist_ok=True)
    (get_user_board_directory() / name).write_bytes(text if isinstance(text, bytes) else text.encode())


@pytest.mark.parametrize("name", TREES)
def test_detect_board_recognizes_each_board(fake_board, name):
    fake_board(name)
    assert detect_board().name == name


@pytest.mark.parametrize(
    ("architecture", "files", "name"),
    [
        ("aarch64", build_device_tree("raspberrypi,400", "brcm,bcm2711"), "rpi4"),
        ("aarch64", build_device_tree("raspberrypi,5-compute-module", "brcm,bcm2712"), "rpi5"),
        ("aarch64", build_device_tree("raspberrypi,3-model-b-plus", "brcm,bcm2837"), "aarch64"),
        ("aarch64", build_device_tree("nvidia,p3450-0000", "nvidia,tegra210"), "jetson-nano"),
        ("aarch64", build_device_tree("radxa,rock-5b", "rockchip,rk3588"), "aarch64"),
        ("x86_64", {"proc/cpuinfo": "model name\t: Intel(R) Core(TM) i3-10100 CPU\n"}, "x86-64"),
        ("AMD64", {}, "x86-64"),
        ("riscv64", {}, "unknown"),
    ],
)
def test_detect_board_falls_back_to_chip_then_architecture(fake_board, monkeypatch, architecture, files, name):
    fake_board(files=files)
    monkeypatch.setattr(platform, "machine", lambda: architecture)
    assert detect_board().name == name


def test_board_target_matches_its_runtime():
    targets = {name: find_board(name).target for name in ("rpi5", "n100", "orin-nx")}
    assert targets == {"rpi5": "tflite", "n100": "openvino", "orin-nx": "tensorrt"}
    with pytest.raises(InputError, match=r"unknown board 'rpi6'; choose from .*rpi5"):
        find_board("rpi6")


def test_documented_board_file_loads_with_bom_and_crlf(fake_board):
    text = re.search(r"```toml\n(.*?)```", (ROOT / "docs" / "boards.md").read_text("utf-8"), re.S)[1]
    add_board("rock5b.TOML", text.replace("\n", "\r\n").encode("utf-8-sig"))
    fake_board(files=build_device_tree("radxa,rock-5b", "rockchip,rk3588"))
    assert (detect_board().name, detect_board().threads) == ("rock5b", 4)


def test_user_board_file_wins_ties_and_overrides_by_name(fake_board):
    fake_board("rpi5")
    add_board("any.toml", f'title = "Any"\n[match]\nmachine = ["{platform.machine()}"]')
    assert detect_board().name == "rpi5"
    add_board("kiosk.toml", 'title = "Kiosk"\n[match]\ncompatible = ["raspberrypi,5-*"]')
    add_board("rpi4.toml", 'title = "Mine"')
    assert detect_board().name == "kiosk"
    assert load_boards()["rpi4"].title == "Mine"


def test_environment_variable_overrides_detection(fake_board, monkeypatch):
    fake_board("rpi4")
    monkeypatch.setenv("EDGEPOSE_BOARD", "orin-nx")
    assert detect_board().name == "orin-nx"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("title = ", "not valid TOML"),
        ("", "title is missing"),
        ('title = "x"\nthreads = 0', "threads must be from 1"),
        ('title = "x"\nruntime = "cuda"', "runtime must be one of litert"),
        ('title = "x"\nthread = 2', "unknown key 'thread'"),
        ('title = "x"\n[match]\ncompatible = "a,b"', "match.compatible must be a list"),
        ('title = "x"\n[camera]\nfps = 0', "camera: .*fps above 0"),
        ('title = "x"\nversion = 2', "upgrade edgepose"),
    ],
)
def test_invalid_board_file_error_names_file_and_cause(text, cause):
    add_board("mine.toml", text)
    with pytest.raises(InputError, match=rf"mine\.toml.*{cause}"):
        detect_board()


def test_boards_command_lists_boards_and_prints_advice(fake_board):
    fake_board("jetson-nano")
    add_board("door.toml", 'title = "Door"\ncamera.source = "rtsp://admin:SECRET@camera/live"')
    process = run_cli("boards")
    assert "rtsp://..." in process.stdout and "SECRET" not in process.stdout
    assert all(name in process.stdout for name in (*TREES, "x86-64", "aarch64", "* jetson-nano", "Python is 3.6"))
    add_board("mine.toml", "title = ")
    assert_refused(run_cli("boards"), "mine.toml", "TOML")


def test_thread_count_precedence_is_argument_settings_board(fake_board, monkeypatch):
    fake_board("rpi4")
    monkeypatch.setattr(settings, "count_usable_cores", lambda: 4)
    assert PoseEstimator().model.threads == 3
    monkeypatch.setattr(settings, "count_usable_cores", lambda: 2)
    assert PoseEstimator().model.threads == 1
    save_settings(RuntimeSettings(threads=2))
    assert (PoseEstimator().model.threads, PoseEstimator(threads=1).model.threads) == (2, 1)


def test_api_and_cli_use_board_runtime_unless_settings_are_saved(fake_board):
    pytest.importorskip("openvino")
    fake_board("n100")
    model = PoseEstimator().model
    assert model.runtime.name == "openvino"
    assert str(model) in run_cli("run", PORTRAIT).stdout
    save_settings(RuntimeSettings(runtime="litert"))
    assert PoseEstimator().model.runtime.name == "litert"


def test_auto_falls_back_when_board_runtime_is_missing_or_broken(fake_board, monkeypatch):
    fake_board("n100")
    really_open = directory.open_runtime

    def open_runtime(name, *arguments, **options):
        if name != "litert":
            raise DependencyError("a library is missing")
        return really_open(name, *arguments, **options)

    monkeypatch.setattr(directory, "open_runtime", open_runtime)
    for installed in (lambda engine: engine.name == "litert", lambda engine: True):
        monkeypatch.setattr(Engine, "is_installed", property(installed))
        assert PoseEstimator().model.runtime.name == "litert"
    with pytest.raises(DependencyError):
        PoseEstimator(runtime="openvino")


def test_unreadable_kernel_file_reads_as_empty(fake_board):
    (fake_board() / "proc" / "cpuinfo").mkdir(parents=True)
    assert hardware.read_hardware_identity().cpu == ""
