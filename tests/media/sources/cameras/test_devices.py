"""GStreamer is real. USB, Pi and Jetson hardware is mocked."""

import re
import shlex
import sys
from types import SimpleNamespace

import cv2
import pytest

from edgepose.errors import DependencyError, SourceError
from edgepose.media.sources.cameras.modes import CaptureRequest, SensorMode, select_sensor_mode
from edgepose.media.sources.opening import open_source
from tests.media.clips import PICTURE, read_all
from tests.media.streams import read_first_frames
from tests.support import ROOT, require_program, run_cli

# Raspberry Pi Camera Module 2.
IMX219 = [
    SensorMode((640, 480), 206.65, (1280, 960)),
    SensorMode((1640, 1232), 41.85, (3280, 2464)),
    SensorMode((1920, 1080), 47.57, (1920, 1080)),
    SensorMode((3280, 2464), 21.19, (3280, 2464)),
]


@pytest.mark.parametrize(
    ("size", "fps", "chosen"), [((640, 480), 30, 1), ((1920, 1080), 30, 1), ((1920, 1080), 15, 3), ((640, 480), 500, 0)]
)
def test_sensor_mode_has_widest_view_at_requested_fps(size, fps, chosen):
    assert select_sensor_mode(IMX219, CaptureRequest(size, True, fps, None)) == IMX219[chosen]


@pytest.mark.system
def test_gstreamer_yields_bgr_at_requested_size_until_eos():
    require_program("gst-launch-1.0")
    frames, problems = read_all("gst:videotestsrc pattern=red num-buffers=4", size=(161, 121))
    assert (len(frames), frames[0].image.shape, problems) == (4, (121, 161, 3), [])
    assert frames[-1].image[60, 80] == pytest.approx((0, 0, 255), abs=3)
    with pytest.raises(SourceError, match="gst:nosuch: GStreamer has no element nosuch") as raised:
        open_source("gst:nosuch user-pw=SECRET")
    assert "SECRET" not in str(raised.value)
    with pytest.raises(SourceError, match="gst:filesrc: Resource not found"):
        open_source("gst:filesrc location=/absent/SECRET")


@pytest.mark.system
def test_board_camera_may_be_a_source_file(tmp_path, monkeypatch):
    require_program("gst-launch-1.0")
    (tmp_path / "source").write_text("gst:videotestsrc num-buffers=2\n")
    (tmp_path / "board.toml").write_text(f'title = "Door"\ncamera.source = "source-file:{tmp_path}/source"')
    monkeypatch.setenv("EDGEPOSE_BOARD", str(tmp_path / "board.toml"))
    assert [frame.source for frame in read_all("camera")[0]] == ["gst:videotestsrc"] * 2


# Prints what Argus prints for an IMX219, and runs the pipeline with open elements in place of NVIDIA's.
JETSON = """#!/bin/bash
echo "$@" >> "$0.log"
for mode in "3280 x 2464 FR = 21" "3280 x 1848 FR = 28" "1920 x 1080 FR = 30" "1640 x 1232 FR = 30" "1280 x 720 FR = 60"
do echo "GST_ARGUS: $mode.000000 fps Duration = 1 ;"; done
for word; do case $word in
  nvarguscamerasrc) words+=(videotestsrc is-live=true pattern=blue num-buffers=3);;
  nvvidconv) words+=(videoconvert ! videoscale);;
  sensor-*|exposuretimerange=*) ;;
  *) words+=("${word/(memory:NVMM)/}");;
esac; done
exec REAL "${words[@]}"
"""


@pytest.mark.system
@pytest.mark.parametrize(("size", "shape"), [(None, (720, 958, 3)), ((640, 360), (360, 640, 3))])
def test_csi_uses_the_whole_sensor_and_restarts(tmp_path, monkeypatch, size, shape):
    launcher = tmp_path / "gst-launch-1.0"
    launcher.write_text(JETSON.replace("REAL", require_program("gst-launch-1.0")))
    launcher.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    frames = read_first_frames("csi:1", 4, size=size, exposure_ms=8)
    assert [frame.image.shape for frame in frames] == [shape] * 4
    assert frames[-1].image[100, 100] == pytest.approx((255, 0, 0), abs=3)
    command = (tmp_path / "gst-launch-1.0.log").read_text().splitlines()[1]
    assert 'sensor-id=1 sensor-mode=3 exposuretimerange="8000000 8000000"' in command
    assert "width=1640,height=1232,framerate=30/1" in command


@pytest.fixture
def pi_cameras(monkeypatch):
    """Every camera that was opened. Each gives two frames and then times out."""
    opened = []

    class Picamera2:
        sensor_modes = tuple(
            {"size": mode.size, "fps": mode.fps, "bit_depth": 10, "crop_limits": (0, 0, *mode.view)} for mode in IMX219
        )
        global_camera_info = staticmethod(lambda: [{"Model": "imx219"}])
        create_video_configuration = dict

        def __init__(self, number):
            assert all(camera.calls[-1] == "close" for camera in opened)
            self.calls = []
            opened.append(self)

        def configure(self, configuration):
            self.configuration = configuration

        def capture_array(self, name, wait):
            self.calls.append("capture")
            if self.calls.count("capture") > 2:
                raise TimeoutError
            return PICTURE

        def __getattr__(self, name):
            assert name in ("start", "cancel_all_and_flush", "close")
            return lambda: self.calls.append(name)

    monkeypatch.setitem(sys.modules, "picamera2", SimpleNamespace(Picamera2=Picamera2))
    return opened


def test_picamera_uses_the_whole_sensor_and_restarts(pi_cameras, monkeypatch):
    monkeypatch.setenv("EDGEPOSE_BOARD", "rpi4")
    frames = read_first_frames("camera", 3, exposure_ms=8, fps=25)
    assert [frame.source for frame in frames] == ["picamera"] * 3
    assert pi_cameras[0].calls[-2:] == ["cancel_all_and_flush", "close"] and pi_cameras[1].calls[-1] == "close"
    configuration = pi_cameras[0].configuration
    assert configuration["main"]["format"] == "RGB888"
    assert configuration["sensor"] == {"output_size": (1640, 1232), "bit_depth": 10}
    assert configuration["controls"] == {"FrameDurationLimits": (40_000, 40_000), "ExposureTime": 8000}


def test_missing_picamera_or_library_is_reported(pi_cameras, monkeypatch):
    with pytest.raises(SourceError, match="ribbon cable"):
        open_source("picamera:1")
    monkeypatch.setitem(sys.modules, "picamera2", None)
    with pytest.raises(DependencyError, match="apt install python3-picamera2"):
        open_source("picamera")


@pytest.fixture
def webcam(tmp_path, monkeypatch):
    """A 4:3 webcam at /dev/video0. Each opening gives `frames` frames."""
    link = tmp_path / "dev/v4l/by-id/usb-Webcam-video-index0"
    link.parent.mkdir(parents=True)
    link.symlink_to("../../video0")
    (tmp_path / "dev/video0").touch()
    monkeypatch.setenv("EDGEPOSE_SYSROOT", str(tmp_path))
    state = SimpleNamespace(frames=2, link=link, opened=[], settings={cv2.CAP_PROP_AUTO_EXPOSURE: 3})
    largest = {cv2.CAP_PROP_FRAME_WIDTH: 1600, cv2.CAP_PROP_FRAME_HEIGHT: 1200}

    def capture(device, backend):
        state.opened.append(device)
        left = iter(range(1, state.frames + 1))
        return SimpleNamespace(
            isOpened=lambda: True,
            set=lambda key, value: state.settings.update({key: min(value, largest.get(key, value))}) or True,
            get=lambda key: state.settings.get(key, 0),
            grab=lambda: next(left, False),
            retrieve=lambda: (True, PICTURE),
            release=lambda: None,
        )

    monkeypatch.setattr(cv2, "VideoCapture", capture)
    return state


@pytest.mark.parametrize("name", [0, "/dev/video0", "/dev/v4l/by-id/usb-Webcam-video-index0"])
def test_webcam_reopens_by_stable_path(webcam, name):
    assert len(read_first_frames(name, 3, exposure_ms=8)) == 3
    assert webcam.opened == [str(webcam.link)] * 2
    sides = cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT
    assert [webcam.settings[side] for side in sides] == [960, 720]
    assert (webcam.settings[cv2.CAP_PROP_EXPOSURE], webcam.settings[cv2.CAP_PROP_AUTO_EXPOSURE]) == (80, 3)


def test_camera_without_frames_suggests_picamera(webcam):
    webcam.frames = 0
    with pytest.raises(SourceError, match=r"gives no frames.*picamera"):
        open_source(0)
    with pytest.raises(SourceError, match=r"camera 7: there is no .*video7"):
        open_source("7")


@pytest.mark.system
def test_documented_gstreamer_command_runs(tmp_path):
    require_program("gst-launch-1.0")
    (command,) = re.findall(r'^edgepose (run "gst:.*)', (ROOT / "docs" / "cameras.md").read_text(), re.M)
    completed = run_cli(*shlex.split(command), cwd=tmp_path)
    assert (completed.returncode, completed.stderr) == (0, "")
    assert read_all(tmp_path / "test.mkv")[0][0].image.shape == (720, 1280, 3)
