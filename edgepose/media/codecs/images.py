"""Decodes and encodes still images. Corrupt data raises an exception, and no library writes to standard error."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import cv2
import numpy as np

from edgepose.errors import OutputError, SourceError
from edgepose.media.limits import MAX_PIXELS, validate_image_size

if TYPE_CHECKING:
    from PIL.Image import Image

JPEG_SIGNATURE, _JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
# In the order of import cost: Pillow loads every plugin once it reaches one that is not among its first five.
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000")
_HEIF_HEADER = re.compile(rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1(?!.{0,32}avi[fs]))", re.S)
# libjpeg's warnings about the pixel data. Those about headers and padding are common in intact camera files.
_JPEG_DAMAGE = re.compile(r"premature end|bad \w+ code|found marker|\d{3} extraneous bytes before marker 0xd[0-79]")
_JPEG_PADDING = bytes(16)
_ORIENTATION_TAG = 0x0112
# For each EXIF orientation: whether to transpose, and then the `cv2.flip` code.
_ORIENTATIONS = {
    2: (False, 1), 3: (False, -1), 4: (False, 0), 5: (True, None), 6: (True, 1), 7: (True, -1), 8: (True, 0),
}  # fmt: skip
_STRIP_PIXELS = 2**21


@contextmanager
def wrap_decode_errors(name: object) -> Iterator[None]:
    """Converts whatever an image library raises in the block to a `SourceError` about the file `name`."""
    try:
        yield
    except SourceError:
        raise
    except Exception as cause:  # parsers of corrupt data raise many built-in types
        if isinstance(cause, MemoryError) or re.search(r"(out of|insufficient) memory|allocation", str(cause), re.I):
            reason = "there is not enough memory to decode it"
        elif type(cause).__name__ == "DecompressionBombError":
            reason = f"it is larger than the limit of {MAX_PIXELS // 10**6} megapixels"
        else:
            reason = "it is truncated, damaged or not a photo"
        raise SourceError(f"cannot read {name}: {reason}") from cause


def open_image(file: BinaryIO, name: object) -> "Image":
    """Parses an image's header with Pillow. Call it inside `wrap_decode_errors`.

    Args:
        file: A seekable file at position 0. It must stay open while the image is in use.
        name: The file's name, for error messages.

    Returns:
        The image, not yet decoded.

    Raises:
        SourceError: If the image exceeds the size limits.
    """
    header = file.read(64)
    file.seek(0)
    image: Image
    if _HEIF_HEADER.match(header):
        from pillow_heif import HeifImageFile

        image = HeifImageFile(file)
    else:
        import PIL.Image

        image = PIL.Image.open(file, formats=_PILLOW_FORMATS)
    validate_image_size(name, *image.size)
    return image


def get_upright_size(image: "Image") -> tuple[int, int]:
    """Returns the width and height that `convert_to_bgr` gives for `image`, without decoding it."""
    transposed, _ = _get_orientation(image)
    return (image.height, image.width) if transposed else image.size


def convert_to_bgr(image: "Image") -> np.ndarray:
    """Decodes the current frame of a Pillow `image` to an upright (H, W, 3) BGR uint8 array."""
    orientation = _get_orientation(image)
    image.load()
    width, height = image.size
    pixels = np.empty((height, width, 3), np.uint8)
    row_count = max(1, _STRIP_PIXELS // width)  # converting a whole image would hold three more copies of it
    for top in range(0, height, row_count):
        strip = image.crop((0, top, width, min(top + row_count, height)))
        if strip.mode.startswith("I"):  # Pillow would clip 16-bit gray at 255
            pixels[top : top + row_count] = (np.asarray(strip) >> 8)[..., None]
        else:
            rgb = strip if strip.mode in ("RGB", "RGBA") else strip.convert("RGBA")
            cv2.cvtColor(np.asarray(rgb), cv2.COLOR_RGB2BGR, pixels[top : top + row_count])
    return _apply_orientation(pixels, *orientation)


def decode_image(data: bytes, name: object) -> np.ndarray:
    """Decodes a photo, or the first frame of an animation.

    Args:
        data: The file's content.
        name: The file's name, for error messages.

    Returns:
        An upright (H, W, 3) BGR uint8 array.

    Raises:
        SourceError: If the data is truncated, damaged, too large or not an image, or memory runs out.
    """
    with wrap_decode_errors(name):
        pixels = _decode_jpeg(data, name) if data.startswith(JPEG_SIGNATURE) else None
        if pixels is None:
            return convert_to_bgr(open_image(io.BytesIO(data), name))
        if b"Exif\0" not in data[: 2**18]:
            return pixels
        from PIL.JpegImagePlugin import JpegImageFile

        return _apply_orientation(pixels, *_get_orientation(JpegImageFile(io.BytesIO(data))))


def _decode_jpeg(data: bytes, name: object) -> np.ndarray | None:
    """Decodes with libjpeg-turbo in strict mode, which alone reports corrupt data. None leaves the file to Pillow."""
    import simplejpeg

    try:
        height, width, colorspace, _ = simplejpeg.decode_jpeg_header(data)
        validate_image_size(name, width, height)
        pixels = simplejpeg.decode_jpeg(data, "BGR")
    except (ValueError, KeyError) as warning:
        if data.endswith(2 * _JPEG_PADDING + _JPEG_END):  # some cameras pad the scan with zeros
            return _decode_jpeg(data[:-2].rstrip(b"\0") + _JPEG_PADDING + _JPEG_END, name)
        if _JPEG_DAMAGE.search(str(warning).lower()):
            is_truncated = "end of jpeg file" in str(warning).lower()
            raise SourceError(
                f"cannot read {name}: the photo is {'truncated' if is_truncated else 'damaged'}"
            ) from None
        return None
    return None if colorspace in ("CMYK", "YCCK") else pixels


def _get_orientation(image: "Image") -> tuple[bool, int | None]:
    import PIL.Image

    if image.format != "TIFF":  # Pillow rotates a TIFF itself
        with suppress(SyntaxError, ValueError, TypeError):  # corrupt metadata does not affect the pixels
            # The PNG plugin's own getexif decodes the whole image.
            return _ORIENTATIONS.get(PIL.Image.Image.getexif(image).get(_ORIENTATION_TAG, 1), (False, None))
    return False, None


def _apply_orientation(pixels: np.ndarray, transposed: bool, flip_code: int | None) -> np.ndarray:
    pixels = cv2.transpose(pixels) if transposed else pixels
    return pixels if flip_code is None else cv2.flip(pixels, flip_code, pixels)


def encode_photo(image: np.ndarray, path: Path) -> bytes:
    """Encodes an image.

    Args:
        image: (H, W, 3) BGR uint8.
        path: Its suffix selects the format. Nothing is written.

    Returns:
        The file's content.

    Raises:
        OutputError: If the format cannot hold an image of this size.
    """
    with suppress(cv2.error):
        succeeded, data = cv2.imencode(path.suffix.lower(), image)
        if succeeded:
            return data.tobytes()
    raise OutputError(f"cannot write {path}: cannot encode {image.shape[1]}x{image.shape[0]} pixels as {path.suffix}")
