"""Jetson CSI cameras and other GStreamer sources. pip's OpenCV has no GStreamer, so frames come from a process."""

import json
import os
import re
import select
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from ctypes.util import find_library
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np

from edgepose.errors import DependencyError, SourceError
from edgepose.media.sources.cameras.live import OPEN_TIMEOUT_S, READ_TIMEOUT_S, Capture
from edgepose.media.sources.cameras.modes import CaptureRequest, SensorMode, Size, scale_size, select_sensor_mode

_ARGUS_MODE = re.compile(r"GST_ARGUS: (\d+) x (\d+) FR = (\d+\.\d+)")


def _find_launcher() -> str:
    if path := shutil.which("gst-launch-1.0"):
        return path
    raise DependencyError("cannot find gst-launch-1.0: run `sudo apt install gstreamer1.0-tools`")


def _get_script_command() -> list[str]:
    if library := find_library("gstreamer-1.0"):
        return [sys.executable, "-I", "-S", str(Path(__file__).with_name("gstreamer_launcher.py")), library]
    raise DependencyError("cannot find GStreamer: run `sudo apt install gstreamer1.0-plugins-base`")


def _get_environment() -> dict[str, str]:
    return {**os.environ, "LC_ALL": "C"}  # its messages and numbers are parsed


def _extract_error(log: str, default: str) -> str:
    if missing := re.search(r'no element "([\w-]+)"', log):
        return f"GStreamer has no element {missing[1]}" + " (it comes with JetPack)" * missing[1].startswith("nv")
    if "No cameras available" in log or "Invalid camera device" in log:
        return "Argus does not list it; check the ribbon cable, and choose the sensor with jetson-io"
    # Only the start of a message is shown: what follows a quote or a URL can be a password from the pipeline.
    match = re.search(r"(?:ERROR: from element \S+|erroneous pipeline:|Error generated\. \S+) ([^\"'\n/]+)", log)
    return match[1].strip(" .:") if match else default


class GstreamerConnection:
    """Reads raw frames from a GStreamer process.

    Args:
        elements: The pipeline's arguments, which end in BGRx frames of `size`.
        size: The width and height that the pipeline produces.
        crop_size: The width and height of the center crop that is returned.
        fps: The nominal frame rate.
        is_user_pipeline: Whether `elements` are the user's. They may then hold a password, so they are kept out of
            the process's arguments, and a clean exit is the end of the source rather than a lost connection.
    """

    frame_count: int | None = None

    def __init__(
        self, elements: list[str], size: Size, crop_size: Size, fps: float | None, is_user_pipeline: bool = False
    ) -> None:
        self.fps, self._may_end, self._wait_s = fps, is_user_pipeline, OPEN_TIMEOUT_S
        self._raw = np.empty((size[1], size[0], 4), np.uint8)
        left, top = (size[0] - crop_size[0]) // 2, (size[1] - crop_size[1]) // 2
        self._cropped = self._raw[top : top + crop_size[1], left : left + crop_size[0]]
        command = _get_script_command() if is_user_pipeline else [_find_launcher(), "-q"]
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        # Frames get a pipe of their own, because Argus prints to standard output.
        self._pipe, writer = os.pipe()
        os.set_blocking(writer, False)  # a blocked write would keep the process from shutting down cleanly
        elements = [*elements, "!", "fdsink", f"fd={writer}", f"sync={str(is_user_pipeline).lower()}"]
        try:
            self._process = subprocess.Popen(
                command if is_user_pipeline else [*command, *elements],
                stdin=subprocess.PIPE if is_user_pipeline else subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._log,
                pass_fds=[writer],
                env=_get_environment(),
                start_new_session=True,  # Ctrl-C must reach only this process
            )
        finally:
            os.close(writer)
        if self._process.stdin:
            with suppress(BrokenPipeError), self._process.stdin as stdin:  # `read` reports an early exit
                stdin.write(json.dumps(elements).encode())

    def read(self) -> Capture | None:
        missing = self._raw.data.cast("B")
        while missing.nbytes:
            if not select.select([self._pipe], [], [], self._wait_s)[0]:
                raise self._make_error("no frame came")
            count = os.readv(self._pipe, [missing])
            if not count:
                if self._wait_for_exit() == 0 and self._may_end:
                    return None
                raise self._make_error("the pipeline ended")
            missing = missing[count:]
        self._wait_s = READ_TIMEOUT_S
        return cv2.cvtColor(self._cropped, cv2.COLOR_BGRA2BGR), None

    def _wait_for_exit(self) -> int:
        try:
            return self._process.wait(READ_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            return self._process.wait()

    def _make_error(self, default: str) -> SourceError:
        return SourceError(_extract_error(os.pread(self._log.fileno(), 2**16, 0).decode(errors="replace"), default))

    def close(self) -> None:
        self._process.send_signal(signal.SIGINT)  # after SIGKILL, Argus would keep the camera open
        self._wait_for_exit()
        os.close(self._pipe)
        self._log.close()


def get_first_element(description: str) -> str:
    """Returns the name of the first element in a pipeline `description`, without its properties."""
    return re.split(r"[^\w-]", description.strip(), maxsplit=1)[0]


def open_pipeline(description: str, request: CaptureRequest) -> GstreamerConnection:
    """Starts a user's GStreamer pipeline.

    Args:
        description: A `gst-launch-1.0` description that ends in raw video.
        request: The frame size, to which the video is letterboxed.

    Returns:
        The connection.

    Raises:
        SourceError: If `description` has an unclosed quote.
        DependencyError: If GStreamer is not installed.
    """
    try:
        elements = shlex.split(description)
    except ValueError as error:
        raise SourceError("the pipeline has an unclosed quote") from error
    caps = "video/x-raw,format=BGRx,width={},height={},pixel-aspect-ratio=1/1".format(*request.size)
    elements += ["!", "videoconvert", "!", "videoscale", "!", caps]
    return GstreamerConnection(elements, request.size, request.size, request.fps, is_user_pipeline=True)


def open_csi(number: int, request: CaptureRequest) -> GstreamerConnection:
    """Opens a Jetson CSI camera through Argus.

    Args:
        number: The sensor id.
        request: The frame size, rate and exposure.

    Returns:
        The connection.

    Raises:
        SourceError: If Argus does not list the sensor.
    """
    camera = ["nvarguscamerasrc", f"sensor-id={number}"]
    modes = _query_argus_modes(camera)
    mode = select_sensor_mode(modes, request)
    camera.append(f"sensor-mode={modes.index(mode)}")
    if request.exposure_ms is not None:
        camera.append('exposuretimerange="{0} {0}"'.format(round(1e6 * request.exposure_ms)))
    # nvvidconv stretches to any size, so it is given the sensor's aspect ratio and the frame is cropped afterwards.
    crop_size = request.get_output_size(mode.size)
    covering = scale_size(mode.size, max(crop_size[0] / mode.size[0], crop_size[1] / mode.size[1]))
    size = max(covering[0], crop_size[0] + crop_size[0] % 2), max(covering[1], crop_size[1] + crop_size[1] % 2)
    rate = Fraction(min(request.fps, round(mode.fps))).limit_denominator(1001)
    sensor_caps = "video/x-raw(memory:NVMM),width={},height={},framerate={}/{}".format(
        *mode.size, *rate.as_integer_ratio()
    )
    output_caps = "video/x-raw,format=BGRx,width={},height={}".format(*size)
    return GstreamerConnection(
        [*camera, "!", sensor_caps, "!", "nvvidconv", "!", output_caps], size, crop_size, float(rate)
    )


def _query_argus_modes(camera: list[str]) -> list[SensorMode]:
    """Parses the modes that Argus prints for a one-frame capture. It lists no crops, so binning is inferred."""
    command = [_find_launcher(), *camera, "num-buffers=1", "!", "fakesink"]
    try:
        completed = subprocess.run(
            command, capture_output=True, text=True, errors="replace", env=_get_environment(), timeout=OPEN_TIMEOUT_S
        )
    except subprocess.TimeoutExpired as error:
        raise SourceError("Argus does not answer; run `sudo systemctl restart nvargus-daemon`") from error
    modes = [((int(width), int(height)), float(fps)) for width, height, fps in _ARGUS_MODE.findall(completed.stdout)]
    if not modes:
        raise SourceError(_extract_error(completed.stderr + completed.stdout, "Argus lists no sensor modes"))
    full_size = max(size for size, _ in modes)
    binning_factors = [max(1, int(1.01 * min(full_size[0] / size[0], full_size[1] / size[1]))) for size, _ in modes]
    return [
        SensorMode(size, fps, scale_size(size, factor))
        for (size, fps), factor in zip(modes, binning_factors, strict=True)
    ]
