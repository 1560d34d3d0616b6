"""Decodes the video of a file or a network stream with PyAV."""

import errno
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import av

from edgepose.errors import SourceError
from edgepose.hardware import count_usable_cores
from edgepose.keypoints.image import Image
from edgepose.media.codecs.display import DisplayConverter
from edgepose.media.codecs.integrity import UNKNOWN_FRAME_COUNT, IntegrityMonitor
from edgepose.media.limits import DEFAULT_FPS, sanitize_fps, validate_image_size

_TEXT_CODECS = ("ansi", "bintext", "xbin", "idf")  # FFmpeg renders text files as terminal animations
# Up to this size one thread outruns the networks, and more would only add overhead, memory and latency.
_SINGLE_THREAD_PIXELS = 1280 * 720
_MAX_THREADS = 4
_MAX_CONSECUTIVE_READ_ERRORS = 100
# Before version 18, PyAV raises on metadata that is not UTF-8, as many cameras write it.
_OPEN_ARGUMENTS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("17.") else {}


class NoVideoError(SourceError):
    """The input has no video stream that can be decoded."""


def raise_if_out_of_memory(error: av.FFmpegError) -> None:
    """Raises `MemoryError` if `error` is a failed allocation or thread creation, which is no fault of the data."""
    if error.errno in (errno.ENOMEM, errno.EAGAIN):
        raise MemoryError from None


class _Clock:
    """Maps timestamps to times that start at 0 and strictly increase."""

    def __init__(self, interval_s: float) -> None:
        self._interval_s, self._time_s = interval_s, -interval_s
        self._offset_s: float | None = None

    def advance(self, timestamp_s: float | None) -> float:
        if timestamp_s is None:  # an elementary stream
            self._time_s += self._interval_s
        elif self._offset_s is None or timestamp_s + self._offset_s <= self._time_s - 1:  # first, or concatenated
            self._time_s += self._interval_s
            self._offset_s = self._time_s - timestamp_s
        elif timestamp_s + self._offset_s > self._time_s:
            self._time_s = timestamp_s + self._offset_s
        else:  # duplicated or out of order
            self._time_s += self._interval_s / 10
        return self._time_s


class VideoDecoder:
    """The main video stream of one input, as displayed frames.

    Args:
        url: An FFmpeg URL. It appears in the `av.FFmpegError` that a failed open raises, so never show that message.
        name: The input's name, for error messages.
        options: Demuxer and protocol options.
        timeouts_s: The limits for opening and for each read. None waits indefinitely.

    Attributes:
        fps: The nominal frame rate, or None.
        frame_count: An estimate, or None if the input states no length.
        has_clock: False for motion JPEG over HTTP and elementary streams, whose times are derived from `fps`.
        integrity: The damage found so far.

    Raises:
        av.FFmpegError: If the input cannot be opened.
        NoVideoError: If it holds no decodable video.
        SourceError: If its frames exceed the size limits.
    """

    def __init__(
        self,
        url: str,
        name: str,
        options: Mapping[str, str] | None = None,
        timeouts_s: tuple[float, float] | None = None,
    ) -> None:
        with ExitStack() as stack:
            container = av.open(url, "r", container_options=dict(options or {}), timeout=timeouts_s, **_OPEN_ARGUMENTS)
            self._container = stack.enter_context(container)
            self._stream = stream = _select_stream(container)
            context = stream.codec_context
            validate_image_size(name, context.width, context.height)
            is_large = context.width * context.height > _SINGLE_THREAD_PIXELS
            context.thread_type = "AUTO"
            context.thread_count = min(count_usable_cores(), 2 if timeouts_s else _MAX_THREADS) if is_large else 1
            if context.name == "mjpeg" and not timeouts_s:
                context.options = {"err_detect": "explode"}  # its only way to report a corrupt frame
            is_raw = bool(container.format.flags & av.format.Flags.no_timestamps.value)
            self.has_clock = not is_raw and container.format.name not in ("mpjpeg", "jpeg_pipe")
            # An elementary stream's average rate is the demuxer's default of 25, whatever its headers state.
            rates = (context.framerate if is_raw else stream.average_rate, stream.guessed_rate)
            self.fps = next(filter(None, (sanitize_fps(float(rate)) for rate in rates if rate)), None)
            duration_s = (container.duration or 0) / av.time_base
            frame_count = stream.frames or round(duration_s * (self.fps or 0))
            self.frame_count = frame_count if 0 < frame_count < UNKNOWN_FRAME_COUNT else None
            self._interval_s = 1 / (self.fps or DEFAULT_FPS)
            self._is_avi, self._time_base_s = container.format.name == "avi", float(stream.time_base or 0)
            path = Path(url.removeprefix("file:"))
            is_ts_file = container.format.name == "mpegts" and url.startswith("file:") and path.is_file()
            file = stack.enter_context(path.open("rb", buffering=0)) if is_ts_file else None
            self.integrity = IntegrityMonitor(container, stream, self._interval_s, file)
            self._stack = stack.pop_all()

    def iterate_packets(self) -> Iterator[list[tuple[Image, float]]]:
        """Reads to the end of the input, past any damage, which is recorded in `integrity`.

        Yields:
            For each packet, the frames that it completed, which may be none: an image and its time in seconds.

        Raises:
            av.FFmpegError: If a read fails or times out.
            MemoryError: If a frame cannot be allocated.
        """
        clock, converter = _Clock(self._interval_s), DisplayConverter(float(self._stream.sample_aspect_ratio or 1))
        for frames in self._decode_packets():
            results = []
            for frame in frames:
                time_s = clock.advance(self._get_timestamp_s(frame))
                self.integrity.add_frame(time_s, frame.is_corrupt)
                results.append((converter.convert(frame), time_s))
            yield results

    def _get_timestamp_s(self, frame: av.VideoFrame) -> float | None:
        # AVI stores only decode times. FFmpeg's guesses of the presentation times are out of order with B-frames.
        timestamp = frame.dts if self._is_avi else frame.pts
        return timestamp * self._time_base_s if self.has_clock and timestamp is not None else None

    def _decode_packets(self) -> Iterator[list[av.VideoFrame]]:
        error_count = 0
        while error_count < _MAX_CONSECUTIVE_READ_ERRORS:
            try:
                for packet in self._container.demux():
                    if not packet.size:
                        continue
                    error_count, is_video = 0, packet.stream_index == self._stream.index
                    self.integrity.add_packet(packet, is_video)
                    yield self._decode(packet) if is_video else []
                break
            except av.InvalidDataError:
                self.integrity.add_error()
                error_count += 1
        # The decoder's buffered frames go one at a time, because a 4K frame in BGR takes 25 MB.
        yield from ([frame] for frame in self._decode(None))

    def _decode(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        try:
            return self._stream.codec_context.decode(packet)
        except av.FFmpegError as error:
            raise_if_out_of_memory(error)
            self.integrity.add_error()
            return []

    def close(self) -> None:
        """Closes the input."""
        self._stack.close()


def _select_stream(container: av.container.InputContainer) -> av.VideoStream:
    """Returns the default video stream, or else the first. Cover art does not count."""
    streams = [
        stream
        for stream in container.streams.video
        if stream.codec_context is not None
        and stream.codec_context.name not in _TEXT_CODECS
        and not stream.disposition & av.stream.Disposition.attached_pic
    ]
    if not streams:
        raise NoVideoError("it has no video that FFmpeg can decode")
    return max(streams, key=lambda stream: bool(stream.disposition & av.stream.Disposition.default))
