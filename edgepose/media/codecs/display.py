"""Converts decoded video frames to what a player displays: upright, with square pixels, in standard dynamic range."""

import math
import threading
from collections.abc import Callable
from functools import cache, partial

import av
import av.filter
import cv2
import numpy as np

from edgepose.keypoints.image import Image, YuvImage
from edgepose.media.codecs.color import build_yuv_matrix, map_to_sdr
from edgepose.media.limits import validate_image_size

# FFmpeg's scaler keeps the exact display ratio in the sample ratio, so many files state one like 1280:1281.
_ASPECT_TOLERANCE = 0.005
_MAX_BGR_PIXELS = 1920 * 1088  # a larger frame is converted to BGR only on request
_PLANAR_FORMATS = ("yuv420p", "yuvj420p")

Filter = tuple[str, str | None]  # an FFmpeg filter's name and arguments


class DisplayConverter:
    """Applies a stream's sample aspect ratio, display matrix and color description.

    FFmpeg's filters do the work, so geometry is corrected on the YUV planes, and the output buffers are pooled.

    Args:
        sample_aspect_ratio: The width of a stored pixel divided by its height.
    """

    def __init__(self, sample_aspect_ratio: float) -> None:
        self._aspect_ratio = 1.0 if abs(sample_aspect_ratio - 1) < _ASPECT_TOLERANCE else sample_aspect_ratio
        self._size: tuple[int, int] | None = None  # with square pixels, before rotation
        self._orientation_filters: list[Filter] = []
        self._geometry = _FilterChain(self._get_geometry_filters)
        self._to_bgr = _FilterChain(lambda _: [("format", "bgr24")])
        self._was_bgr_requested = False

    def convert(self, frame: av.VideoFrame) -> Image:
        """Converts one decoded frame.

        Args:
            frame: The next frame of the stream.

        Returns:
            A contiguous (H, W, 3) BGR uint8 array, or a `YuvImage` for a frame larger than 1080p.

        Raises:
            SourceError: If the frame exceeds the size limits.
        """
        frame = self._geometry.apply(frame)
        if frame.width * frame.height <= _MAX_BGR_PIXELS:
            return self._convert_to_bgr(frame)
        convert_once = cache(partial(self._convert_to_bgr, frame))
        if self._was_bgr_requested:  # the consumer will probably ask again, so the decoding thread does the work
            self._was_bgr_requested = False
            convert_once()

        def get_bgr() -> np.ndarray:
            self._was_bgr_requested = True
            return convert_once()

        planes = tuple(
            np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)[:, : plane.width] for plane in frame.planes
        )
        matrix = build_yuv_matrix(frame)
        return YuvImage(planes, lambda samples: map_to_sdr(cv2.transform(samples, matrix), frame), get_bgr)

    def _convert_to_bgr(self, frame: av.VideoFrame) -> np.ndarray:
        return map_to_sdr(np.ascontiguousarray(self._to_bgr.apply(frame).to_ndarray()), frame)

    def _get_geometry_filters(self, frame: av.VideoFrame) -> list[Filter]:
        ratio = self._aspect_ratio
        size = round(frame.width * max(ratio, 1)), round(frame.height / min(ratio, 1))  # no detail is discarded
        validate_image_size("a frame", *size)
        # Browsers and cameras change resolution in mid-stream. Coordinates stay comparable unless the shape changes.
        if self._size is None or not math.isclose(size[0] / size[1], self._size[0] / self._size[1], rel_tol=0.02):
            self._size = size
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
            self._orientation_filters = _get_orientation_filters(np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2])
        filters = list(self._orientation_filters)
        if self._size != (frame.width, frame.height):
            filters.insert(0, ("scale", "{}:{}:flags=bilinear".format(*self._size)))
        if math.prod(self._size) > _MAX_BGR_PIXELS and (filters or frame.format.name not in _PLANAR_FORMATS):
            filters.append(("format", "|".join(_PLANAR_FORMATS)))
        return filters


class _FilterChain:
    """A filter graph with one output for each input, rebuilt from `get_filters` when the input's format changes."""

    def __init__(self, get_filters: Callable[[av.VideoFrame], list[Filter]]) -> None:
        self._get_filters, self._lock = get_filters, threading.Lock()
        self._input_format: tuple[int, int, str] | None = None
        self._graph: av.filter.Graph | None = None

    def apply(self, frame: av.VideoFrame) -> av.VideoFrame:
        with self._lock:
            if (input_format := (frame.width, frame.height, frame.format.name)) != self._input_format:
                filters = self._get_filters(frame)
                self._graph, self._input_format = _build_graph(frame, filters) if filters else None, input_format
            if self._graph is None:
                return frame
            self._graph.vpush(frame)
            return self._graph.vpull()


def _build_graph(frame: av.VideoFrame, filters: list[Filter]) -> av.filter.Graph:
    graph = av.filter.Graph()
    graph.threads = 1
    source = (
        f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/90000"
        f":colorspace={int(frame.colorspace)}:range={int(frame.color_range)}"
    )
    nodes = [graph.add(name, arguments) for name, arguments in [("buffer", source), *filters, ("buffersink", None)]]
    graph.link_nodes(*nodes).configure()
    return graph


def _get_orientation_filters(matrix: np.ndarray) -> list[Filter]:
    """Factors the (2, 2) display matrix, which maps (x, y) to (a x + c y, b x + d y), into FFmpeg filters."""
    (a, b), (c, d) = matrix.tolist()
    filters: list[Filter] = []
    if abs(b) + abs(c) > abs(a) + abs(d):
        filters.append(("transpose", "cclock_flip"))
        a, b, c, d = c, d, a, b
    filters += [(name, None) for name, scale in (("hflip", a), ("vflip", d)) if scale < 0]
    if a and abs(angle_rad := math.atan(b / a)) > math.radians(1):
        filters.append(("rotate", f"{angle_rad:f}"))
    return filters
