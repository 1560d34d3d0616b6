"""Limits on the frame sizes and rates of every source."""

from edgepose.errors import SourceError
from edgepose.keypoints.image import MAX_SIDE_PX

MAX_PIXELS = 128_000_000
DEFAULT_FPS = 30.0  # assumed where a source states no rate


def validate_image_size(name: object, width: int, height: int) -> None:
    """Rejects an image that exceeds the size limits.

    Args:
        name: The source's name, for the error message.
        width: In pixels.
        height: In pixels.

    Raises:
        SourceError: If a side exceeds `MAX_SIDE_PX` or the area exceeds `MAX_PIXELS`.
    """
    if max(width, height) > MAX_SIDE_PX or width * height > MAX_PIXELS:
        raise SourceError(
            f"cannot read {name}: it is {width}x{height} pixels; "
            f"the limit is {MAX_SIDE_PX} a side and {MAX_PIXELS // 10**6} megapixels"
        )


def sanitize_fps(fps: float) -> float | None:
    """Returns `fps`, or None if it is 0 or a clock rate, which containers report when they have no frame rate."""
    return fps if 0 < fps < 1000 else None
