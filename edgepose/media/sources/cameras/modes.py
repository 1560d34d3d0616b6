"""Sensor mode selection. By default, cameras serve a small frame size by cropping the sensor's center."""

from collections.abc import Sequence
from typing import NamedTuple

Size = tuple[int, int]


class SensorMode(NamedTuple):
    """One readout mode of an image sensor."""

    size: Size
    fps: float  # the maximum
    view: Size  # the sensor's pixels that it covers


class CaptureRequest(NamedTuple):
    """The requested camera settings."""

    size: Size
    exact: bool  # otherwise `size` is a bound, and frames keep the sensor's aspect ratio
    fps: float
    exposure_ms: float | None

    def get_output_size(self, view: Size) -> Size:
        """Returns the frame size to produce from a sensor area of size `view`."""
        return self.size if self.exact else scale_size(view, min(self.size[0] / view[0], self.size[1] / view[1]))


def scale_size(size: Size, factor: float) -> Size:
    """Multiplies `size` by `factor`, rounding to the even sides that image signal processors require."""
    return 2 * round(size[0] * factor / 2), 2 * round(size[1] * factor / 2)


def select_sensor_mode(modes: Sequence[SensorMode], request: CaptureRequest) -> SensorMode:
    """Selects the mode with the widest field of view at the requested frame rate.

    Args:
        modes: The sensor's modes.
        request: The requested size and rate.

    Returns:
        The smallest such mode that has enough pixels, or else the largest.
    """
    rate = 0.98 * min(request.fps, max(mode.fps for mode in modes))
    fast = [mode for mode in modes if mode.fps >= rate]
    widest = max(mode.view[0] * mode.view[1] for mode in fast)
    wide = sorted(mode for mode in fast if mode.view[0] * mode.view[1] >= 0.95 * widest)
    return next((mode for mode in wide if mode.size[0] >= request.get_output_size(mode.view)[0]), wide[-1])
