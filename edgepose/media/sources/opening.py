"""Selects and opens the source that a SOURCE argument names."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2

from edgepose.errors import InputError, SourceError
from edgepose.files import read_text
from edgepose.media.frames import Frame, Source, SourceWrapper
from edgepose.media.sources import SourceOptions
from edgepose.media.sources.animation import AnimationSource, is_animation
from edgepose.media.sources.photos import PhotoDirectorySource, PhotoSource, get_input_size, is_photo

SOURCE_FILE_PREFIX = "source-file:"
_ROTATIONS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}
_LIVE = re.compile(r"[0-9]{1,3}|camera|(picamera|csi)(:[0-9]{1,3})?|gst:.*|[a-z][a-z0-9+]+://.*", re.I | re.S)
# A URL or a pipeline whose prefix is mistyped or missing: a colon after the first word, a login, a query or an address.
_MALFORMED_URL = re.compile(r"^[^/]{2,}:|:.*@|[?!].*=|^\s*\d+(\.\d+){3}/")


def resolve_source(source: str | int | Path) -> str | int | Path:
    """Replaces `source-file:PATH` with the source stored in that file, which keeps secrets off the command line.

    Args:
        source: A SOURCE argument.

    Returns:
        The one line of the file, or `source` itself if it has no such prefix.

    Raises:
        SourceError: If the file is unreadable, or does not hold exactly one line.
    """
    if not isinstance(source, str) or not source.startswith(SOURCE_FILE_PREFIX):
        return source
    path = Path(os.path.expanduser(source.removeprefix(SOURCE_FILE_PREFIX)))  # noqa: PTH111 (Path's can raise)
    lines = read_text(path, SourceError).strip().splitlines()
    if len(lines) != 1:
        raise SourceError(f"cannot read {path}: a source file must hold exactly one line, and it has {len(lines)}")
    return lines[0]


def is_live(source: str | int | Path) -> bool:
    """Returns whether `source` names a camera or a stream. A directory called `0` must be given as `./0`."""
    source = resolve_source(source)
    text = str(source)
    if text.startswith("/dev/"):
        return text.startswith("/dev/v4l/") or os.path.realpath(text).startswith("/dev/video")  # udev makes links
    return not isinstance(source, Path) and bool(_LIVE.fullmatch(text))


def open_source(source: str | int | Path, options: SourceOptions | None = None) -> Source:
    """Opens any source of frames.

    Args:
        source: A photo, a directory of photos, a video, a camera index or path, `camera`, `picamera`, `csi`,
            `gst:PIPELINE`, a stream URL, or `source-file:PATH` for a file that holds one of those.
        options: Rotation, frame rate and camera settings.

    Returns:
        The source. The caller closes it.

    Raises:
        InputError: If `source` is empty or of another type.
        SourceError: If it cannot be opened.
    """
    options = options or SourceOptions()
    opened = _open_unrotated(resolve_source(source), options)
    return _RotatedSource(opened, _ROTATIONS[options.rotate]) if options.rotate else opened


def _open_unrotated(source: str | int | Path, options: SourceOptions) -> Source:
    if is_live(source):
        from edgepose.media.sources.cameras.opening import open_camera

        return open_camera(str(source), options)
    if not isinstance(source, str | Path) or source == "":
        raise InputError(f"a source must be a path, a camera number, picamera, csi or a URL, not {source!r:.60}")
    path = Path(source)
    if _MALFORMED_URL.search(str(path)) and not os.path.lexists(path):  # the usual error would echo any secret
        raise SourceError("cannot read the source: no such file; a stream's URL starts with rtsp:// or http://")
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on an overlong name)
        return PhotoDirectorySource(path, options.fps)
    get_input_size(path)
    if is_photo(path):
        return AnimationSource(path, options.fps) if is_animation(path) else PhotoSource(path)
    from edgepose.media.sources.video import VideoFileSource  # importing PyAV would slow a run on photos

    return VideoFileSource(path, options.fps)


class _RotatedSource(SourceWrapper):
    def __init__(self, inner: Source, rotation_code: int) -> None:
        super().__init__(inner)
        self._rotation_code = rotation_code

    def __iter__(self) -> Iterator[Frame]:
        return (replace(frame, pixels=cv2.rotate(frame.image, self._rotation_code)) for frame in self._inner)
