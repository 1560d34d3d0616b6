"""Animated GIF, WebP, PNG and AVIF files, which are read as video."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from edgepose.errors import SourceError
from edgepose.media.codecs.images import JPEG_SIGNATURE, convert_to_bgr, open_image, wrap_decode_errors
from edgepose.media.frames import Frame, Source

_ANIMATED_FORMATS = ("GIF", "WEBP", "PNG", "AVIF")  # the pages of a TIFF or a HEIC are no animation
# Browsers show a GIF or WebP frame of 10 ms or less for 100 ms, and such files are made for that.
_MIN_DURATION_MS, _DEFAULT_DURATION_MS = 10, 100


def is_animation(path: Path) -> bool:
    """Returns whether the image at `path` has several timed frames. Raises `SourceError` if it is no image."""
    with wrap_decode_errors(path), path.open("rb") as file:
        if file.read(3) == JPEG_SIGNATURE:
            return False
        file.seek(0)
        image = open_image(file, path)
        return image.format in _ANIMATED_FORMATS and getattr(image, "is_animated", False)


class AnimationSource(Source):
    """One loop of an animated image, timed by its frame durations. Damage ends it, and is reported in `problems`.

    Args:
        path: The file.
        fps: A frame rate that replaces the durations.

    Raises:
        SourceError: If the first frame cannot be decoded.
    """

    def __init__(self, path: Path, fps: float | None = None) -> None:
        super().__init__(str(path))
        with wrap_decode_errors(path), ExitStack() as stack:
            self._image = open_image(stack.enter_context(path.open("rb")), path)
            self._image.load()
            self._stack = stack.pop_all()
        self.files, self._forced_fps, self.fps = [path], fps, fps or 1 / self._get_duration_s()

    def _get_duration_s(self) -> float:
        duration_ms = self._image.info.get("duration", 0)
        return (duration_ms if duration_ms > _MIN_DURATION_MS else _DEFAULT_DURATION_MS) / 1000

    def __iter__(self) -> Iterator[Frame]:
        time_s = 0.0
        for index in count():
            try:
                with wrap_decode_errors(self.name):
                    try:
                        self._image.seek(index)
                    except EOFError:
                        return
                    pixels = convert_to_bgr(self._image)
            except SourceError:
                self.problems.append(f"{self.name} is truncated or damaged: it ends after {index} frames")
                return
            yield Frame(pixels, index, time_s, self.name)
            time_s += 1 / self._forced_fps if self._forced_fps else self._get_duration_s()

    def close(self) -> None:
        self._stack.close()
