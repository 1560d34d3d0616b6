"""The mapping between an image and a network's input, shared by training, calibration and inference."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from edgepose.keypoints.image import Image, YuvImage, sample_image
from edgepose.keypoints.specs import ImageInput

MIN_VALUE_RANGE = 160  # of 255; ordinary photos exceed it and are left unchanged
MAX_CONTRAST_GAIN = 4.0  # bounds the amplification of noise on a blank wall
RANGE_ROW_COUNT = 24  # sampled to measure the range


class Crop(NamedTuple):
    """An image region, resampled to `width` x `height`. Coordinates are continuous: pixel i covers [i, i + 1)."""

    center_x: float
    center_y: float
    scale: float  # image pixels per crop pixel
    width: int
    height: int
    angle: float = 0.0  # radians from the image's x axis to the crop's, clockwise on screen
    flip: bool = False
    stretch_contrast: bool = False  # whether `warp` expands a narrow range of values, as in fog or dim light

    @classmethod
    def from_box(
        cls,
        box: Sequence[float] | np.ndarray,
        spec: ImageInput,
        margin: float | None = None,
        angle: float = 0.0,
        stretch_contrast: bool = False,
    ) -> "Crop":
        """Creates the smallest crop of the input's aspect ratio that contains a box and its margin.

        Args:
            box: Left, top, right and bottom, in image pixels.
            spec: The network's input.
            margin: The crop's size relative to the box's. Defaults to `spec.box_margin`.
            angle: The crop's rotation, in radians. The box is axis-aligned in the image.
            stretch_contrast: The field of that name.

        Returns:
            The crop.
        """
        left, top, right, bottom = box.tolist() if isinstance(box, np.ndarray) else box
        width, height = right - left, bottom - top
        if angle:
            cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
            width, height = width * cos + height * sin, width * sin + height * cos
        scale = (margin or spec.box_margin) * max(width / spec.width, height / spec.height, 1e-3)
        center_x, center_y = (left + right) / 2, (top + bottom) / 2
        if not angle:  # A shift of under a pixel lets `warp` use a resize, which is faster than an affine warp.
            center_x += _align_edge(center_x - scale * spec.width / 2, scale)[2]
            center_y += _align_edge(center_y - scale * spec.height / 2, scale)[2]
        return cls(center_x, center_y, scale, spec.width, spec.height, angle, False, stretch_contrast)

    @classmethod
    def letterbox(cls, image: Image, spec: ImageInput) -> "Crop":
        """Creates the crop that contains the whole image, centered and padded with black."""
        return cls.from_box((0, 0, image.shape[1], image.shape[0]), spec, margin=1.0)

    def get_matrix(self, offset: float = 0.0) -> np.ndarray:
        """Returns the (2, 3) affine map from crop to image. With `offset` 0.5 it maps pixel indices, as in OpenCV."""
        cos, sin = self.scale * math.cos(self.angle), self.scale * math.sin(self.angle)
        a, c = (-cos, -sin) if self.flip else (cos, sin)
        x, y = offset - self.width / 2, offset - self.height / 2
        return np.array(
            [[a, -sin, self.center_x - offset + a * x - sin * y], [c, cos, self.center_y - offset + c * x + cos * y]]
        )

    def warp(self, image: Image) -> np.ndarray:
        """Returns the crop's (height, width, 3) pixels, which are black outside the image."""
        if isinstance(image, YuvImage):
            return self._warp_planes(image)
        center_x, center_y, scale, width, height, angle, flip, stretch_contrast = self
        left, pad_left, shift_x = _align_edge(center_x - scale * width / 2, scale)
        top, pad_top, shift_y = _align_edge(center_y - scale * height / 2, scale)
        columns, rows = width - pad_left, height - pad_top
        region = image[top : top + math.ceil(rows * scale) + 1, left : left + math.ceil(columns * scale) + 1]
        is_aligned = not angle and not flip and abs(shift_x) + abs(shift_y) < 1e-6
        if not is_aligned or scale < 0.05 or min(rows, columns) < 1 or min(region.shape[:2]) < scale:
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            pixels = cv2.warpAffine(image, self.get_matrix(0.5), (width, height), flags=flags)
        else:
            if 1 < scale < 3:  # Most rows are read, and a sequential copy is faster than the strided reads of resize.
                region = region.copy()
            region = cv2.resize(region, None, fx=1 / scale, fy=1 / scale)[:rows, :columns]
            pad_bottom, pad_right = rows - region.shape[0], columns - region.shape[1]
            border = cv2.BORDER_CONSTANT | cv2.BORDER_ISOLATED
            pixels = cv2.copyMakeBorder(region, pad_top, pad_bottom, pad_left, pad_right, border)
        if stretch_contrast and region.size:
            _stretch_contrast(pixels, region)
        return pixels

    def _warp_planes(self, image: YuvImage) -> np.ndarray:
        def warp_plane(plane: np.ndarray, step: int) -> np.ndarray:
            crop = self._replace(center_x=self.center_x / step, center_y=self.center_y / step, scale=self.scale / step)
            flags, black = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, 0 if step == 1 else 128
            return cv2.warpAffine(
                plane, crop.get_matrix(0.5), (self.width, self.height), flags=flags, borderValue=black
            )

        pixels = sample_image(image, warp_plane)
        if self.stretch_contrast:
            half_size = np.array([self.width, self.height]) * self.scale / 2
            corners = np.array([self.center_x, self.center_y]) + np.array([-half_size, half_size])
            (left, top), (right, bottom) = corners.clip(0, image.shape[1::-1]).astype(int).tolist()
            if min(right - left, bottom - top) >= 2:

                def sample_rows(plane: np.ndarray, step: int) -> np.ndarray:
                    region = plane[top // step : bottom // step, left // step : right // step]
                    return cv2.resize(region, (self.width, RANGE_ROW_COUNT), interpolation=cv2.INTER_NEAREST)

                _stretch_contrast(pixels, sample_image(image, sample_rows))
        return pixels

    def to_image(self, points: np.ndarray) -> np.ndarray:
        """Maps (..., 2) crop pixels to image pixels."""
        center_x, center_y, scale, width, height, angle, flip, _ = self
        if not angle and not flip:
            return points * scale + (center_x - scale * width / 2, center_y - scale * height / 2)
        matrix = self.get_matrix()
        return points @ matrix[:, :2].T + matrix[:, 2]

    def from_image(self, points: np.ndarray) -> np.ndarray:
        """Maps (..., 2) image pixels to crop pixels."""
        matrix = self.get_matrix()
        return (points - matrix[:, 2]) @ matrix[:, :2] / self.scale**2


def _stretch_contrast(pixels: np.ndarray, content: np.ndarray) -> None:
    """Expands `pixels` in place if `content`, the same region without padding, has a narrow range of values."""
    rows = content[:: len(content) // RANGE_ROW_COUNT + 1]
    low, high, _, _ = cv2.minMaxLoc(rows.reshape(len(rows), -1))
    if 0 < high - low < MIN_VALUE_RANGE:
        # The mapping is continuous at a gain of 1, and its offset is negative, so the padding stays black.
        gain = min(MIN_VALUE_RANGE / (high - low), MAX_CONTRAST_GAIN)
        new_low = low * (255 - gain * (high - low)) / (255 - (high - low))
        cv2.addWeighted(pixels, gain, pixels, 0, new_low - gain * low, pixels)


def _align_edge(edge: float, scale: float) -> tuple[int, int, float]:
    """Returns, for one axis, the first image pixel, its index in the crop, and the shift that aligns their edges."""
    image_index, crop_index = (round(edge), 0) if edge >= 0 else (0, round(-edge / scale))
    return image_index, crop_index, image_index - crop_index * scale - edge


def to_tensor(pixels: np.ndarray, spec: ImageInput) -> np.ndarray:
    """Converts a warped BGR crop to a batch of one: uint8 if the network takes raw pixels, else float32."""
    if spec.color == "RGB":
        pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    if spec.mean != (0, 0, 0) or spec.std != (1, 1, 1):
        values = (np.arange(256)[:, None, None] - np.array(spec.mean)) / np.array(spec.std)
        pixels = cv2.LUT(pixels, values.astype(np.float32))
    return np.ascontiguousarray(pixels.transpose(2, 0, 1))[None] if spec.layout == "NCHW" else pixels[None]
