"""Chooses the annotated output that suits a source."""

import os
from pathlib import Path

from edgepose.errors import OutputError
from edgepose.files import OverwritePolicy
from edgepose.media.frames import Source
from edgepose.media.limits import DEFAULT_FPS
from edgepose.media.sinks.annotated import AnnotatedDirectorySink, AnnotatedPhotoSink, AnnotatedSink
from edgepose.media.sinks.outputs import is_stdout
from edgepose.media.sources.photos import WRITABLE_SUFFIXES


def create_annotated_sink(
    path: Path, source: Source, mirror: bool = False, policy: OverwritePolicy | None = None, optional: bool = False
) -> AnnotatedSink:
    """Creates a sink that writes a photo for a photo, a directory for a directory, and otherwise a video.

    Args:
        path: The output.
        source: The opened source.
        mirror: Whether to flip the image and the poses horizontally.
        policy: Decides whether an existing output is replaced.
        optional: Whether a video gives way to the run's other outputs when the disk fills.

    Returns:
        The sink, not yet entered.

    Raises:
        OutputError: If `path` is a pipe or a device, or is the wrong kind of output for `source`.
    """
    suffix, is_directory = path.suffix.lower(), source.still and source.files[0].is_dir()
    if is_stdout(path) or (os.path.exists(path) and not path.is_file() and not path.is_dir()):  # noqa: PTH110
        raise OutputError(f"cannot write {path}: annotated photos and video go to a file, not to a pipe or a device")
    if not source.still:
        from edgepose.media.sinks.video import AnnotatedVideoSink  # importing PyAV would slow a run on photos

        return AnnotatedVideoSink(path, source.fps or DEFAULT_FPS, source.live, mirror, policy, optional)
    if is_directory and not path.is_dir() and suffix:
        from edgepose.media.codecs.encoder import CONTAINERS

        if suffix in (*CONTAINERS, *WRITABLE_SUFFIXES):
            raise OutputError(f"cannot write {path}: a directory of photos needs a directory, or --fps to make a video")
    if is_directory or path.is_dir():
        return AnnotatedDirectorySink(path, source.files[1:] if is_directory else source.files, mirror, policy)
    if suffix not in WRITABLE_SUFFIXES:
        raise OutputError(f"cannot write {path}: a photo's name must end in {', '.join(WRITABLE_SUFFIXES)}")
    return AnnotatedPhotoSink(path, mirror, policy)
