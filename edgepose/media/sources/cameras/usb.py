"""USB and built-in cameras, through OpenCV."""

import os
import sys
from pathlib import Path

import cv2

from edgepose.errors import SourceError
from edgepose.hardware import get_system_root
from edgepose.media.limits import sanitize_fps
from edgepose.media.sources.cameras.live import READ_TIMEOUT_S, Capture
from edgepose.media.sources.cameras.modes import CaptureRequest

_MANUAL_EXPOSURE = 1  # V4L2's value; its exposure times are in tenths of a millisecond
_PROBE_SIDE_PX = 10_000
_OTHER_CAMERAS_HINT = "a Raspberry Pi camera is `picamera`, and a Jetson's is `csi`"


def resolve_stable_device(text: str) -> int | Path:
    """Maps a camera index or path to its by-id link, which survives replugging. Outside Linux, returns the index."""
    if sys.platform != "linux" and text.isdigit():
        return int(text)
    device = get_system_root() / (f"dev/video{int(text)}" if text.isdigit() else text.lstrip("/"))
    links = sorted((get_system_root() / "dev/v4l/by-id").glob("*"))
    return device if device.is_symlink() else next((link for link in links if link.resolve() == device), device)


class UsbCameraConnection:
    """An open UVC or built-in camera.

    Args:
        device: The result of `resolve_stable_device`.
        request: The frame size, rate and exposure. The driver selects its nearest size.

    Raises:
        SourceError: If the device is absent, busy or forbidden, or rejects the exposure.
    """

    frame_count: int | None = None

    def __init__(self, device: int | Path, request: CaptureRequest) -> None:
        self._capture = capture = _open_capture(device)
        self._previous_exposure_mode: float | None = None
        # Uncompressed, most webcams manage 10 frames a second at 720p.
        capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
        # A driver answers with its nearest size, and its largest has the sensor's aspect ratio.
        self._set_frame_size(
            request.size if request.exact else request.get_output_size(self._set_frame_size((_PROBE_SIDE_PX,) * 2))
        )
        capture.set(cv2.CAP_PROP_FPS, request.fps)
        self.fps = sanitize_fps(capture.get(cv2.CAP_PROP_FPS))
        if request.exposure_ms is not None:
            self._previous_exposure_mode = capture.get(cv2.CAP_PROP_AUTO_EXPOSURE)
            capture.set(cv2.CAP_PROP_AUTO_EXPOSURE, _MANUAL_EXPOSURE)
            if not capture.set(cv2.CAP_PROP_EXPOSURE, max(1, round(10 * request.exposure_ms))):
                self.close()
                raise SourceError("it does not take an exposure time; leave out --exposure-ms")
        self._has_read_frame = False

    def _set_frame_size(self, size: tuple[int, ...]) -> tuple[int, int]:
        sides = cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT
        for side, pixels in zip(sides, size, strict=True):
            self._capture.set(side, pixels)
        width, height = (int(self._capture.get(side)) for side in sides)
        return (width, height) if min(width, height) > 0 else (16, 9)

    def read(self) -> Capture:
        for _ in range(10):  # a saturated bus corrupts occasional frames
            if not self._capture.grab():
                break
            decoded, image = self._capture.retrieve()
            if decoded:
                self._has_read_frame = True
                return image, self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
        raise SourceError(
            "its frames stopped"
            if self._has_read_frame
            else f"it gives no frames: it is in use, or {_OTHER_CAMERAS_HINT}"
        )

    def close(self) -> None:
        if self._previous_exposure_mode is not None:  # the driver keeps the setting after the device is closed
            self._capture.set(cv2.CAP_PROP_AUTO_EXPOSURE, self._previous_exposure_mode)
        self._capture.release()


def _open_capture(device: int | Path) -> cv2.VideoCapture:
    if isinstance(device, int):
        capture = cv2.VideoCapture(device)
    elif not device.exists():
        raise SourceError(f"there is no {device}; `edgepose doctor` lists the cameras ({_OTHER_CAMERAS_HINT})")
    elif not os.access(device, os.R_OK | os.W_OK):
        raise SourceError("permission denied; run `sudo usermod -aG video $USER` and log in again")
    else:
        os.environ.setdefault("OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT", str(round(READ_TIMEOUT_S)))
        capture = cv2.VideoCapture(str(device), cv2.CAP_V4L2)
    if not capture.isOpened():
        raise SourceError(f"it is absent, in use or not a webcam ({_OTHER_CAMERAS_HINT})")
    return capture
