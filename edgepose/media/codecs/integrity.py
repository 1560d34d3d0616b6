"""Finds truncation and missing data from the packets, index and duration that FFmpeg's demuxers report.

A frame count cannot do this: an intact file has fewer frames than it declares if it was trimmed without re-encoding.
"""

import os
from typing import BinaryIO

import av

UNKNOWN_FRAME_COUNT = 2**30  # what an AVI that was written to a pipe declares
_TS_SYNC_OFFSETS = {188: 0, 192: 4, 204: 0}  # of the sync byte, by packet size; M2TS puts a timestamp before it
_TS_SYNC_BYTE = b"\x47"
_MAX_TS_SCAN_BYTES = 2**24
# Matroska and AVI put only a few header bytes between packets, so a larger gap is data that the demuxer skipped.
_MAX_GAP_BYTES = 512
_MAX_TRAILER_BYTES = 32
_DURATION_TOLERANCE_S = 0.1
# How far the frames around a discontinuity can lag its packet, through reordering and decoder threads.
_DECODER_DELAY_FRAMES = 24


class IntegrityMonitor:
    """Observes the packets and frames of one container.

    Args:
        container: The open input.
        stream: The video stream being decoded.
        frame_interval_s: The nominal time between its frames.
        file: The input, opened again, if it is a local MPEG-TS file. That demuxer skips damaged packets silently.

    Attributes:
        damaged_at_s: The time of the last intact frame before the first damage, or None.
    """

    def __init__(
        self,
        container: av.container.InputContainer,
        stream: av.VideoStream,
        frame_interval_s: float,
        file: BinaryIO | None = None,
    ) -> None:
        self.damaged_at_s: float | None = None
        self._container, self._stream, self._frame_interval_s = container, stream, frame_interval_s
        self._file = file
        self._format = container.format.name.partition(",")[0]
        self._frame_count, self._time_s = 0, 0.0
        self._end_position, self._end_time_s, self._last_dts = 0, 0.0, 0
        self._discontinuity_frame: int | None = None
        self._ends_with_error = False

    def add_packet(self, packet: av.Packet, is_video: bool) -> None:
        """Records a non-empty `packet` of any stream, before it is decoded."""
        if self._format in ("matroska", "avi") and packet.pos is not None:
            if self._end_position and packet.pos - self._end_position > _MAX_GAP_BYTES:
                self._discontinuity_frame = self._frame_count
            self._end_position = max(self._end_position, packet.pos + packet.size)
            if packet.pts is not None:
                self._end_time_s = max(
                    self._end_time_s, float((packet.pts + (packet.duration or 0)) * packet.time_base)
                )
        if self._file and packet.pos is not None and packet.pos > self._end_position:
            if self._end_position and not _has_ts_sync(self._file, self._end_position, packet.pos):
                self._mark_damaged()
            self._end_position = packet.pos
        if is_video:
            self._last_dts, self._ends_with_error = packet.dts or 0, False
        if packet.is_corrupt and self._format == "mpegts":  # also set where intact segments were concatenated
            self._discontinuity_frame = self._frame_count
        elif packet.is_corrupt:
            self.add_error()

    def add_frame(self, time_s: float, is_corrupt: bool) -> None:
        """Records a decoded frame at `time_s`, and whether the decoder concealed errors in it."""
        is_near_discontinuity = (
            self._discontinuity_frame is not None
            and self._frame_count - self._discontinuity_frame < _DECODER_DELAY_FRAMES
        )
        if is_corrupt or (is_near_discontinuity and time_s - self._time_s > 1.6 * self._frame_interval_s):
            self._mark_damaged()
        self._frame_count, self._time_s = self._frame_count + 1, time_s

    def add_error(self) -> None:
        """Records a packet that could not be read or decoded."""
        self._ends_with_error = True
        self._mark_damaged()

    def finish(self) -> bool:
        """Completes `damaged_at_s` after the last packet, and returns whether the file is truncated."""
        size, duration, entries = self._container.size or 0, self._container.duration, self._stream.index_entries
        if self._format == "matroska" and duration:
            return self._end_time_s < duration / av.time_base - self._frame_interval_s - _DURATION_TOLERANCE_S
        if self._format == "matroska":  # written as a stream, so only a block's alpha plane can follow the last packet
            return size - self._end_position > _MAX_TRAILER_BYTES and "alpha_mode" not in self._stream.metadata
        if self._format == "mpegts":
            return size > 0 and all(size % packet_size for packet_size in _TS_SYNC_OFFSETS)
        if self._format == "avi" and self._last_dts + 2 < self._stream.frames < UNKNOWN_FRAME_COUNT:
            if self._ends_with_error or size - self._end_position <= _MAX_TRAILER_BYTES:  # no index follows
                return True
            if self._discontinuity_frame is not None:
                self._mark_damaged()
        return size > 0 and len(entries) > 0 and entries[-1].pos + entries[-1].size > size

    def _mark_damaged(self) -> None:
        # A broadcast is recorded from any point, so its first packets may refer to a missing key frame.
        if self.damaged_at_s is None and (self._frame_count or self._format != "mpegts"):
            self.damaged_at_s = self._time_s


def _has_ts_sync(file: BinaryIO, start: int, end: int) -> bool:
    """Returns whether each MPEG-TS packet between the packet positions `start` and `end` has its sync byte."""
    content = os.pread(file.fileno(), min(end - start, _MAX_TS_SCAN_BYTES), start)
    return any(not content[offset::size].strip(_TS_SYNC_BYTE) for size, offset in _TS_SYNC_OFFSETS.items())
