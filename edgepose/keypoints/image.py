"""Input images: BGR arrays, or the YUV planes of a large video frame."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import cv2
import numpy as np

from edgepose.errors import InputError

MAX_SIDE_PX = 16384


@dataclass(frozen=True, eq=False)
class YuvImage:
    """A 4:2:0 frame from which inference converts only the pixels that it samples.

    Converting a whole 4K frame takes a third as long as decoding it, and the networks read about 1% of its pixels.

    Args:
        planes: The uint8 Y plane, and the U and V planes at half its width and height.
        convert_samples: Converts (H, W, 3) YUV samples to BGR.
        get_bgr: Returns the whole frame as a BGR array.
    """

    planes: tuple[np.ndarray, ...]
    convert_samples: Callable[[np.ndarray], np.ndarray]
    get_bgr: Callable[[], np.ndarray]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the BGR array."""
        return *self.planes[0].shape, 3


Image = np.ndarray | YuvImage
_Image = TypeVar("_Image", bound=Image)


def sample_image(image: Image, sample: Callable[[np.ndarray, int], np.ndarray]) -> np.ndarray:
    """Applies a geometric operation to either kind of image.

    Args:
        image: The image.
        sample: Takes an array and the number of image pixels per element along each axis, which is 2 for a chroma
            plane and otherwise 1. It returns the same height and width for both.

    Returns:
        The samples as (H, W, 3) BGR uint8.
    """
    if isinstance(image, np.ndarray):
        return sample(image, 1)
    luma, *chroma = image.planes
    return image.convert_samples(cv2.merge([sample(luma, 1), *(sample(plane, 2) for plane in chroma)]))


def check_image(image: _Image) -> _Image:
    """Validates an image and makes it contiguous.

    Args:
        image: A BGR uint8 array of shape (height, width, 3), or a `YuvImage`.

    Returns:
        `image`, or a contiguous copy of it.

    Raises:
        InputError: If the type, dtype or shape is wrong, or a side exceeds `MAX_SIDE_PX`.
    """
    if isinstance(image, YuvImage):
        return image
    if not isinstance(image, np.ndarray):
        raise InputError(f"image must be a numpy array, as cv2.imread returns, got {type(image).__name__}")
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise InputError(f"image must be BGR uint8 of shape (height, width, 3), got {image.dtype} {image.shape}")
    if max(image.shape) > MAX_SIDE_PX:
        raise InputError(f"image must be at most {MAX_SIDE_PX} pixels on each side, got shape {image.shape}")
    return np.ascontiguousarray(image)  # type: ignore[return-value]
