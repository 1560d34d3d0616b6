"""Photos and directories of photos."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from edgepose.errors import SourceError, summarize_error
from edgepose.media.codecs.images import decode_image, get_upright_size, open_image, wrap_decode_errors
from edgepose.media.frames import Frame, Source

MAX_PHOTO_BYTES = 512 * 2**20
WRITABLE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")
PHOTO_SUFFIXES = (*WRITABLE_SUFFIXES, ".jpe", ".jfif", ".avif", ".jp2", ".ppm", ".pgm", ".heic", ".heif", ".hif")
_IMAGE_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP|....ftyp(avi[fs]|hei[cx]|mif1)", re.S)


def get_input_size(path: Path) -> int:
    """Returns the size in bytes of `path`. Raises `SourceError` unless it is a readable, non-empty, regular file."""
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise SourceError(f"cannot read {path}: it is not a regular file")
        path.open("rb").close()
    except OSError as cause:
        raise SourceError(f"cannot read {path}: {summarize_error(cause)}") from cause
    if not size:
        raise SourceError(f"cannot read {path}: the file is empty")
    return size


def read_photo(path: str | Path) -> np.ndarray:
    """Reads a photo in any orientation, color space and bit depth.

    Args:
        path: A JPEG, PNG, WebP, HEIC, AVIF, TIFF, BMP, JPEG 2000, PPM or GIF file. An animation gives its first frame.

    Returns:
        An upright (H, W, 3) BGR uint8 array.

    Raises:
        SourceError: If the file is unreadable, truncated, damaged, over the size limits or not a photo.
    """
    path = Path(path)
    if get_input_size(path) > MAX_PHOTO_BYTES:
        raise SourceError(f"cannot read {path}: it is larger than the limit of {MAX_PHOTO_BYTES // 2**20} MB")
    try:
        data = path.read_bytes()
    except OSError as cause:
        raise SourceError(f"cannot read {path}: {summarize_error(cause)}") from cause
    return decode_image(data, path)


def read_photo_size(path: Path) -> tuple[int, int]:
    """Returns the upright width and height of the photo at `path`, from its header. Raises as `read_photo` does."""
    get_input_size(path)
    with wrap_decode_errors(path), path.open("rb") as file:
        return get_upright_size(open_image(file, path))


def is_photo(path: Path) -> bool:
    """Returns whether `path` is an image file, by its suffix or else by its signature."""
    if path.suffix.lower() in PHOTO_SUFFIXES:
        return True
    if path.suffix.lower() in (".mjpg", ".mjpeg"):
        return False
    with path.open("rb") as file:
        return bool(_IMAGE_SIGNATURE.match(file.read(12)))


def list_photos(directory: Path) -> list[Path]:
    """Lists the photos in a directory, without hidden files or subdirectories.

    Args:
        directory: The directory.

    Returns:
        The paths in natural order: 2 before 10.

    Raises:
        SourceError: If `directory` is unreadable or has no photos.
    """
    try:
        candidates = [path for path in directory.iterdir() if path.suffix.lower() in PHOTO_SUFFIXES]
    except OSError as cause:
        raise SourceError(f"cannot read {directory}: {summarize_error(cause)}") from cause
    photos = [path for path in candidates if not path.name.startswith(".") and not path.is_dir()]
    if not photos:
        raise SourceError(f"cannot read {directory}: the directory holds no photos (subdirectories are not searched)")
    return sorted(photos, key=_get_natural_sort_key)


def _get_natural_sort_key(path: Path) -> tuple[list[object], str]:
    parts = re.split(r"(\d+)", path.stem.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


class PhotoSource(Source):
    """The photo at `path`, which is decoded on construction."""

    still = True
    frame_count = 1

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self.files, self._image = [path], read_photo(path)

    def __iter__(self) -> Iterator[Frame]:
        yield Frame(self._image, 0, 0.0, self.name, still=True)


class PhotoDirectorySource(Source):
    """The photos in a directory. An unreadable one is skipped, and reported in `problems`.

    Args:
        directory: The directory.
        fps: If given, the photos are consecutive frames at this rate. Otherwise they are unrelated.
    """

    def __init__(self, directory: Path, fps: float | None = None) -> None:
        super().__init__(str(directory))
        self.paths = list_photos(directory)
        self.files = [directory, *self.paths]
        self.frame_count, self.fps, self.still = len(self.paths), fps, fps is None

    def __iter__(self) -> Iterator[Frame]:
        for index, path in enumerate(self.paths):
            try:
                image = read_photo(path)
            except SourceError as error:
                self.problems.append(str(error))
            else:
                yield Frame(image, index, index / self.fps if self.fps else 0.0, str(path), self.still)
