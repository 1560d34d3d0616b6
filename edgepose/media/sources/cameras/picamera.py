"""Raspberry Pi cameras, through picamera2."""

from contextlib import suppress
from importlib import import_module
from typing import Any

from edgepose.errors import DependencyError, SourceError, summarize_error
from edgepose.media.sources.cameras.live import READ_TIMEOUT_S, Capture
from edgepose.media.sources.cameras.modes import CaptureRequest, SensorMode, select_sensor_mode


def _import_picamera2() -> Any:
    try:
        return import_module("picamera2").Picamera2
    except ImportError as error:
        raise DependencyError(
            f"cannot import picamera2 ({summarize_error(error)}): run `sudo apt install python3-picamera2`, "
            "and make the virtual environment with --system-site-packages"
        ) from error
    except ValueError as error:  # "numpy.dtype size changed"
        raise DependencyError(
            f"cannot import picamera2 ({summarize_error(error)}): "
            "pip has replaced the system's numpy; run `edgepose doctor`"
        ) from error


class PiCameraConnection:
    """A started picamera2 camera.

    Args:
        number: libcamera's index of the camera.
        request: The frame size, rate and exposure.

    Raises:
        SourceError: If the camera is absent or cannot start.
        DependencyError: If picamera2 cannot be imported.
    """

    frame_count: int | None = None
    fps: float | None

    def __init__(self, number: int, request: CaptureRequest) -> None:
        camera_class = _import_picamera2()
        self._camera: Any = None
        try:
            if number >= len(camera_class.global_camera_info()):
                raise SourceError(
                    "libcamera does not list it; check the ribbon cable with `rpicam-hello --list-cameras`"
                )
            self._camera = camera_class(number)
            self._camera.configure(self._build_configuration(request))
            self._camera.start()
        except Exception as error:  # picamera2 and libcamera raise built-in types of every kind
            self.close()
            raise SourceError(summarize_error(error)) from error

    def _build_configuration(self, request: CaptureRequest) -> Any:
        sensor_modes = [mode for mode in self._camera.sensor_modes if "crop_limits" in mode]
        if not sensor_modes:
            raise SourceError("it is not a Pi camera; give a USB camera by its number")
        modes = [SensorMode(mode["size"], mode["fps"], tuple(mode["crop_limits"][2:])) for mode in sensor_modes]
        mode = select_sensor_mode(modes, request)
        self.fps = fps = min(request.fps, mode.fps)
        controls: dict[str, Any] = {"FrameDurationLimits": (round(1e6 / fps),) * 2}
        if request.exposure_ms is not None:
            controls["ExposureTime"] = round(1000 * request.exposure_ms)
        return self._camera.create_video_configuration(
            main={"size": request.get_output_size(mode.view), "format": "RGB888"},  # B, G, R in memory
            sensor={"output_size": mode.size, "bit_depth": sensor_modes[modes.index(mode)]["bit_depth"]},
            controls=controls,
            buffer_count=4,
        )

    def read(self) -> Capture:
        try:
            return self._camera.capture_array("main", wait=READ_TIMEOUT_S), None
        except Exception as error:
            self._camera.cancel_all_and_flush()  # or closing would wait behind the capture that never ends
            raise SourceError(f"no frame came ({summarize_error(error)}); check the ribbon cable") from error

    def close(self) -> None:
        if self._camera is not None:
            with suppress(RuntimeError, OSError):  # a disconnected camera cannot be stopped
                self._camera.close()
