"""Frame sources: photos, video files, cameras and streams. `opening.open_source` selects one by name."""

from dataclasses import dataclass

from edgepose.errors import InputError
from edgepose.keypoints.image import MAX_SIDE_PX


@dataclass(frozen=True)
class SourceOptions:
    """How a source is opened.

    Args:
        rotate: Clockwise degrees, applied after the file's own orientation: 0, 90, 180 or 270.
        size: A camera's frame width and height.
        fps: A camera's frame rate. For a video it replaces the timestamps, and it makes a directory one clip.
        exposure_ms: A camera's exposure time. None selects automatic exposure.
        reconnect_s: How long to retry a camera or stream whose frames have stopped.

    Raises:
        InputError: If a value is out of range.
    """

    rotate: int = 0
    size: tuple[int, int] | None = None
    fps: float | None = None
    exposure_ms: float | None = None
    reconnect_s: float = 30.0

    def __post_init__(self) -> None:
        if self.rotate not in (0, 90, 180, 270):
            raise InputError(f"rotate must be 0, 90, 180 or 270, not {self.rotate!r}")
        if self.size is not None and not all(16 <= side <= MAX_SIDE_PX for side in self.size):
            raise InputError(f"a camera's width and height must be from 16 to {MAX_SIDE_PX}, not {self.size}")
        for name, value, maximum in (("fps", self.fps, 1000), ("exposure_ms", self.exposure_ms, 10_000)):
            if value is not None and not 0 < value <= maximum:
                raise InputError(f"{name} must be above 0 and at most {maximum}, not {value!r}")
        if not self.reconnect_s >= 0:
            raise InputError(f"reconnect_s must be 0 or more, not {self.reconnect_s!r}")
