"""The sink that writes annotated video."""

import errno
import logging
import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import cv2

from edgepose.errors import OutputError, summarize_error
from edgepose.files import OverwritePolicy
from edgepose.media.codecs.encoder import CONTAINERS, VideoEncoder, select_container
from edgepose.media.frames import FrameResult
from edgepose.media.sinks.annotated import AnnotatedSink
from edgepose.media.sinks.outputs import open_output
from edgepose.media.sinks.overlay import render_overlay

# The free space that an optional video leaves to the other outputs, unless that is over an eighth of what there is.
MAX_RESERVE_BYTES = 16 * 2**20
_log = logging.getLogger(__name__)


class AnnotatedVideoSink(AnnotatedSink):
    """Writes each frame at its own timestamp. An odd width or height gains one pixel, as the codecs require.

    Args:
        path: The output. Its suffix selects the container and the codec.
        fps: The nominal frame rate.
        live: Whether the source is live; see `open_output`.
        mirror: Whether to flip the image and the poses horizontally.
        policy: Decides whether an existing output is replaced.
        optional: Whether the run has other outputs, which then take priority. If the disk is nearly full or a write
            fails, the video ends with an entry in `problems` and no exception. A live video is kept up to that point.

    Raises:
        OutputError: If the suffix of `path` is not supported.
    """

    def __init__(
        self,
        path: Path,
        fps: float,
        live: bool = False,
        mirror: bool = False,
        policy: OverwritePolicy | None = None,
        optional: bool = False,
    ) -> None:
        if path.suffix.lower() not in CONTAINERS:
            raise OutputError(f"cannot write {path}: a video's name must end in {', '.join(CONTAINERS)}")
        super().__init__(path, mirror, policy)
        self._fps, self._live, self._optional = fps, live, optional
        self._encoder: VideoEncoder | None = None
        self._resources = ExitStack()  # closed early if the video is abandoned
        self._reserve_bytes, self._written_s = 0, 0.0

    def _open(self, stack: ExitStack) -> None:
        stack.push(self._close)
        written_path = self._resources.enter_context(open_output(self.path, self._live, self._policy))
        self._file = self._resources.enter_context(written_path.open("wb", buffering=0))
        self._resources.push(self._close_encoder)
        self._directory = written_path.parent
        if self._optional:
            self._reserve_bytes = min(MAX_RESERVE_BYTES, shutil.disk_usage(self._directory).free // 8)
        if self._live and self._reserve_bytes and hasattr(os, "posix_fallocate"):
            with suppress(OSError):  # released with the video, in case another program has taken the free space
                placeholder = self._resources.enter_context(tempfile.TemporaryFile(dir=self._directory))  # noqa: SIM115
                os.posix_fallocate(placeholder.fileno(), 0, self._reserve_bytes)

    def _save(self, result: FrameResult) -> None:
        if self.problems:
            return
        try:
            if self._reserve_bytes and shutil.disk_usage(self._directory).free < self._reserve_bytes:
                raise OSError(errno.ENOSPC, "the disk is nearly full")
            self._encode(result)
        except OSError as error:
            if not self._optional:
                raise
            self._close(OSError, error, None)
            self._report(error)
            if self._live:
                _log.warning("%s; the other outputs continue", self.problems[0])

    def _encode(self, result: FrameResult) -> None:
        image = render_overlay(result, self._mirror)
        height, width = image.shape[:2]
        if width % 2 or height % 2:
            image = cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        if self._encoder is None:
            self._size, self._start_s = (image.shape[1], image.shape[0]), result.frame.time_s
            container = select_container(self.path, self._size, self._fps)
            self._encoder = VideoEncoder(self._file, container, self._size, self._fps)
        if image.shape[1::-1] != self._size:  # a camera can reconnect in another mode
            image = cv2.resize(image, self._size)
        self._encoder.write(image, result.frame.time_s - self._start_s)
        self._written_s = result.frame.time_s - self._start_s

    def _close_encoder(self, kind: Any, *_: Any) -> None:
        with suppress(OSError) if kind else ExitStack():
            if self._encoder is None:
                raise OSError("there were no frames")
            self._encoder.close()

    def _close(self, kind: Any, error: Any, traceback: Any) -> None:
        try:
            self._resources.__exit__(kind, error, traceback)
        except OSError as close_error:
            if not self._optional:
                raise
            self._report(close_error)

    def _report(self, error: OSError) -> None:
        outcome = f"ends after {self._written_s:.1f} s" if self._live else "was not written"
        self.problems[:] = [f"{self.path} {outcome}: {summarize_error(error)}"]
