"""Video files."""

from collections.abc import Iterator
from pathlib import Path

import av

from edgepose.errors import SourceError, summarize_error
from edgepose.media.codecs.decoder import NoVideoError, VideoDecoder, raise_if_out_of_memory
from edgepose.media.frames import Frame, Source


class VideoFileSource(Source):
    """Every frame of a video file as a player displays it. Damage is skipped and reported in `problems`.

    Args:
        path: The file.
        fps: A frame rate that replaces the file's timestamps.

    Raises:
        SourceError: If the file is not a video, or exceeds the size limits.
    """

    def __init__(self, path: Path, fps: float | None = None) -> None:
        super().__init__(str(path))
        try:
            self._decoder = VideoDecoder(f"file:{path}", self.name)
        except (av.FFmpegError, NoVideoError) as error:
            if isinstance(error, av.FFmpegError):
                raise_if_out_of_memory(error)
            raise self._make_unreadable_error() from error
        self.files, self._forced_fps = [path], fps
        self.fps, self.frame_count = fps or self._decoder.fps, self._decoder.frame_count

    def _make_unreadable_error(self) -> SourceError:
        return SourceError(f"cannot read {self.name}: it is truncated, damaged, or not a photo or a video")

    def __iter__(self) -> Iterator[Frame]:
        index, time_s, integrity = 0, 0.0, self._decoder.integrity
        try:
            for frames in self._decoder.iterate_packets():
                for image, time_s in frames:
                    yield Frame(image, index, index / self._forced_fps if self._forced_fps else time_s, self.name)
                    index += 1
                self._report_damage()
        except av.FFmpegError as error:
            raise_if_out_of_memory(error)
            self.problems.append(f"{self.name} is damaged after {time_s:.1f} s: {summarize_error(error)}")
        if not index:
            raise self._make_unreadable_error()
        if integrity.finish():
            self.problems[:] = [f"{self.name} is truncated: it ends after {index} frames, at {time_s:.1f} s"]
        self._report_damage()

    def _report_damage(self) -> None:
        if (time_s := self._decoder.integrity.damaged_at_s) is not None and not self.problems:
            self.problems.append(f"{self.name} is damaged near {time_s:.1f} s: frames are missing or corrupt")

    def close(self) -> None:
        self._decoder.close()
