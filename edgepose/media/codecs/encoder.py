"""Encodes timed BGR frames as a video file that stays playable if the process is killed or a write fails."""

import io
import os
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

import av
import cv2
import numpy as np

from edgepose.hardware import count_usable_cores
from edgepose.media.codecs.decoder import raise_if_out_of_memory

_TIME_BASE = Fraction(1, 90_000)
_KEY_FRAME_INTERVAL_S = 2
_MAX_THREADS = 4
_BITS_PER_PIXEL = 0.12  # for the encoders that have no constant-quality mode: 3.3 Mbit/s at 720p30
_BT601_COLORSPACE = 6  # what OpenCV converts to; players assume BT.709 for an untagged HD file


class Codec(NamedTuple):
    """An FFmpeg encoder with its options."""

    name: str
    options: dict[str, str]
    pixel_format: str = "yuv420p"


# Lookahead would hold frames in memory and lose them on a kill. At this CRF, ultrafast makes files the size of
# superfast's default in half the time.
_X264 = Codec("libx264", {"preset": "ultrafast", "tune": "zerolatency", "crf": "25"})
# Each is tried, in order, where its device exists.
HARDWARE_H264_CODECS = {
    "/dev/nvidiactl": Codec("h264_nvenc", {"tune": "ll", "delay": "0"}),
    "/dev/video11": Codec("h264_v4l2m2m", {}),  # Raspberry Pi Zero 2 W, 3 and 4
    "/dev/dri/renderD128": Codec("h264_qsv", {"preset": "veryfast", "async_depth": "1"}, "nv12"),
    "/System/Library/Frameworks/VideoToolbox.framework": Codec("h264_videotoolbox", {"realtime": "1"}),
}


class Container(NamedTuple):
    """An FFmpeg muxer with its options, and the codec that it is given."""

    name: str
    options: dict[str, str]
    codec: Codec = _X264


# A kill loses at most half a second. A hybrid MP4 is written in fragments, and indexed as a plain one on close.
_MP4 = {"movflags": "hybrid_fragmented+empty_moov+default_base_moof", "frag_duration": "500000"}
_MATROSKA = {"cluster_time_limit": "500"}
CONTAINERS = {
    ".mp4": Container("mp4", _MP4),
    ".m4v": Container("mp4", _MP4),
    ".mov": Container("mov", _MP4),
    ".mkv": Container("matroska", _MATROSKA),
    ".webm": Container("webm", _MATROSKA, Codec("libvpx", {"deadline": "realtime", "cpu-used": "8"})),
    ".avi": Container("avi", {}, Codec("mjpeg", {"qmin": "4", "qmax": "4"}, "yuvj420p")),
}


class _GuardedFile:
    """The muxer's output. It holds back the first write error, which FFmpeg would drop, and ignores later writes."""

    def __init__(self, file: BinaryIO) -> None:
        self.error: OSError | None = None
        self.seek, self.tell, self._file = file.seek, file.tell, file

    def write(self, data: bytes) -> int:
        remaining = memoryview(data)
        try:
            while remaining and self.error is None:
                remaining = remaining[self._file.write(remaining) :]
        except OSError as error:
            self.error = error
        return len(data)


class VideoEncoder:
    """Writes frames with their own timestamps. Every failure is an `OSError` or a `MemoryError`.

    Args:
        file: An unbuffered, seekable, empty file. The caller closes it.
        container: A value of `CONTAINERS`.
        size: The frames' width and height, both even.
        fps: The nominal frame rate.
    """

    def __init__(self, file: BinaryIO, container: Container, size: tuple[int, int], fps: float) -> None:
        self._file, self._output, self._valid_bytes = file, _GuardedFile(file), 0
        options = {**container.options, "flush_packets": "1"}
        self._container = av.open(self._output, "w", container.name, container_options=options)
        codec, rate = container.codec, Fraction(fps).limit_denominator(1001) or Fraction(1, 1000)
        self._stream = cast("av.VideoStream", self._container.add_stream(codec.name, rate, options=dict(codec.options)))
        self._context = context = self._stream.codec_context
        context.width, context.height, context.pix_fmt = *size, codec.pixel_format
        self._has_constant_rate = container.name == "avi"
        self._time_base = context.time_base = 1 / rate if self._has_constant_rate else _TIME_BASE
        context.gop_size, context.max_b_frames = round(_KEY_FRAME_INTERVAL_S * fps) + 1, 0
        context.thread_count = min(max(1, count_usable_cores() - 2), _MAX_THREADS)
        context.colorspace = _BT601_COLORSPACE
        if "crf" not in codec.options:
            context.bit_rate = round(_BITS_PER_PIXEL * size[0] * size[1] * min(max(fps, 10), 60))
        self._pts, self._duration = -1, round(1 / rate / self._time_base)

    def write(self, image: np.ndarray, time_s: float) -> None:
        """Encodes the (H, W, 3) BGR `image` at `time_s` seconds from the first frame."""
        pts = round(time_s / self._time_base)
        if self._has_constant_rate and pts < self._pts:  # less than one frame early is jitter, and is kept
            return
        frame = av.VideoFrame.from_numpy_buffer(cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420), "yuv420p")
        frame.pts = self._pts = max(pts, self._pts + 1)
        frame.time_base = self._time_base
        self._encode(frame)

    def close(self) -> None:
        """Flushes the encoder and writes the index. After a failure, the file ends at its last complete fragment."""
        try:
            self._encode(None)
        finally:
            with suppress(av.FFmpegError):
                self._container.close()
            if self._output.error is not None:
                with suppress(OSError):
                    self._file.truncate(self._valid_bytes)
        if self._output.error is not None:
            raise self._output.error

    def _encode(self, frame: av.VideoFrame | None) -> None:
        try:
            for packet in self._stream.encode(frame):
                packet.duration = self._duration
                self._container.mux(packet)
        except av.FFmpegError as error:
            raise_if_out_of_memory(error)
            raise OSError(f"the {self._context.name} encoder failed ({error.strerror})") from error
        if self._output.error is not None:
            raise self._output.error
        self._valid_bytes = self._file.tell()


def select_container(path: Path, size: tuple[int, int], fps: float) -> Container:
    """Chooses the muxer and the encoder for an output.

    Args:
        path: The output file, whose suffix is a key of `CONTAINERS`.
        size: The frames' width and height.
        fps: The nominal frame rate.

    Returns:
        The container, with a hardware H.264 encoder if one is present and passes a round trip at these settings.
    """
    container = CONTAINERS[path.suffix.lower()]
    if container.codec is _X264:
        for device, codec in HARDWARE_H264_CODECS.items():
            if os.access(device, os.R_OK) and _passes_round_trip(container._replace(codec=codec), size, fps):
                return container._replace(codec=codec)
    return container


def _passes_round_trip(container: Container, size: tuple[int, int], fps: float) -> bool:
    """Returns whether three test frames decode with the right count, times and colors."""
    image, times_s, file = np.full((size[1], size[0], 3), (200, 120, 40), np.uint8), [0, 1 / fps, 4 / fps], io.BytesIO()
    image[: size[1] // 2, : size[0] // 2] = (40, 120, 200)
    try:
        encoder = VideoEncoder(file, container, size, fps)
        try:
            for time_s in times_s:
                encoder.write(image, time_s)
        finally:
            encoder.close()
        with av.open(io.BytesIO(file.getvalue()), "r") as decoded:
            frames = list(decoded.decode(video=0))
            return (
                len(frames) == len(times_s)
                and np.allclose([frame.time or 0.0 for frame in frames], times_s, atol=0.002)
                and cv2.absdiff(frames[-1].to_ndarray(format="bgr24"), image).mean() < 8
            )
    except (OSError, ValueError, MemoryError, av.FFmpegError, cv2.error):
        return False
