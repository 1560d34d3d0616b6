import os
import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from edgepose.errors import SourceError
from edgepose.media.sources.photos import list_photos, read_photo, read_photo_size
from tests.media.clips import PICTURE, mean_difference, read_all, truncate_file
from tests.support import require_shared_file

# How a camera stores the upright picture for each EXIF orientation.
STORED = {
    1: PICTURE,
    2: PICTURE[:, ::-1],
    3: PICTURE[::-1, ::-1],
    4: PICTURE[::-1],
    5: PICTURE.swapaxes(0, 1),
    6: np.rot90(PICTURE),
    7: PICTURE[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(PICTURE, -1),
}


def encode_image(image, suffix=".jpg", *settings):
    return cv2.imencode(suffix, np.ascontiguousarray(image), settings)[1].tobytes()


def add_exif(jpeg, orientation, thumbnail=b""):
    exif = b"Exif\0\0MM" + struct.pack(">HIHHHIHHI", 42, 8, 1, 0x112, 3, 1, orientation, 0, 0) + thumbnail
    return jpeg[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + jpeg[2:]


@pytest.fixture
def save_file(tmp_path):
    def save(data, name="photo.jpg"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return save


@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientation_is_applied(save_file, orientation):
    path = save_file(add_exif(encode_image(STORED[orientation]), orientation))
    assert mean_difference(read_photo(path), PICTURE) < 4
    assert read_photo_size(path) == (256, 192)


def test_rotated_png_size_matches_pixels(save_file):
    png, chunk = encode_image(STORED[6], ".png"), b"eXIf" + add_exif(b"..", 6)[12:]
    tag = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    path = save_file(png[:33] + tag + png[33:], "photo.png")
    assert read_photo_size(path) == read_photo(path).shape[1::-1]


def test_padding_and_trailers_are_not_damage(save_file):
    jpeg = encode_image(PICTURE)
    tables = jpeg.index(b"\xff\xdb")
    for data in (jpeg[:-2] + bytes(300) + jpeg[-2:], jpeg[:tables] + bytes(200) + jpeg[tables:], jpeg + b"ftyp" * 99):
        assert mean_difference(read_photo(save_file(data)), PICTURE) < 4


@pytest.mark.parametrize("filler", [bytes(2000), np.random.default_rng(0).bytes(2000)], ids=["zeros", "noise"])
def test_corrupt_jpeg_is_rejected_without_stderr_output(save_file, capfd, filler):
    jpeg = encode_image(PICTURE)
    with pytest.raises(SourceError, match="damaged"):
        read_photo(save_file(jpeg[:5000] + filler + jpeg[7000:]))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("orientation", [2, 5, 6])
@pytest.mark.parametrize("suffix", [".avif", ".heic", ".webp", ".png", ".tif"])
def test_orientation_is_applied_in_every_format(tmp_path, suffix, orientation):
    image, exif = Image.fromarray(STORED[orientation][..., ::-1]), Image.Exif()
    exif[0x0112], path = orientation, tmp_path / f"photo{suffix}"
    if suffix == ".heic":  # as a grid of tiles, which is how phones store it
        heif = pillow_heif.from_bytes("RGB", image.size, image.tobytes())
        heif.save(path, exif=exif.tobytes(), quality=80, tile_size=128, enc_params={"preset": "ultrafast"})
    else:
        image.save(path, exif=exif, speed=10)
    assert mean_difference(read_photo(path), PICTURE) < 6
    assert read_photo_size(path) == (256, 192)


@pytest.mark.parametrize("suffix", ["avif", "heic"])
def test_real_rotated_photo_matches_jpeg(suffix):
    images = [read_photo(require_shared_file(f"data/awkward/turned.{name}")) for name in (suffix, "jpg")]
    assert mean_difference(*images) < 4


@pytest.mark.parametrize("suffix", [".webp", ".png", ".gif", ".avif"])
def test_animation_yields_every_frame_at_its_time(tmp_path, suffix):
    images = [np.roll(PICTURE, 40 * index, 1) for index in range(3)]
    first, *rest = (Image.fromarray(image[..., ::-1]) for image in images)
    first.save(path := tmp_path / f"a{suffix}", save_all=True, append_images=rest, duration=[50, 200, 50], speed=10)
    frames, problems = read_all(path)
    assert [frame.time_s for frame in frames] == pytest.approx([0, 0.05, 0.25]) and not problems
    assert mean_difference(frames[2].image, images[2]) < 6 and not frames[2].still
    if suffix in (".png", ".gif"):  # the others are rejected on opening
        assert "truncated" in read_all(truncate_file(path, 0.8))[1][0]


def test_real_animation_yields_every_frame():
    assert len(read_all(require_shared_file("data/awkward/animated.webp"))[0]) == 90


def test_real_photo_is_identical_in_four_exif_orientations():
    images = [read_photo(require_shared_file(f"data/awkward/exif_orientation_{tag}.jpg")) for tag in (1, 3, 6, 8)]
    assert all(mean_difference(image, images[0]) < 5 for image in images)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(
    "stored", [cv2.cvtColor(PICTURE, cv2.COLOR_BGR2BGRA), PICTURE.astype(np.uint16) * 257], ids=["alpha", "16-bit"]
)
def test_alpha_and_16_bit_decode_as_plain_image(save_file, stored, suffix):
    assert mean_difference(read_photo(save_file(encode_image(stored, suffix), "photo" + suffix)), PICTURE) == 0


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)], ids=["8-bit", "16-bit"])
def test_gray_gets_three_channels(save_file, scale):
    gray = cv2.cvtColor(PICTURE, cv2.COLOR_BGR2GRAY)
    assert (
        mean_difference(
            read_photo(save_file(encode_image(gray.astype(scale.dtype) * scale, ".png"))), np.dstack([gray] * 3)
        )
        == 0
    )


@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
def test_cmyk_keeps_colors(tmp_path, suffix):
    Image.fromarray(PICTURE[..., ::-1]).convert("CMYK").save(tmp_path / f"print{suffix}")
    assert mean_difference(read_photo(tmp_path / f"print{suffix}"), PICTURE) < 6


@pytest.mark.parametrize("name", ["IMG 01.JPG", "写真 é.jpeg", "no-suffix", "a%02d.png", os.fsdecode(b"caf\xe9.jpg")])
def test_any_name_opens_as_a_photo(save_file, name):
    (frame,), _ = read_all(str(save_file(encode_image(PICTURE), name)))
    assert frame.still and mean_difference(frame.image, PICTURE) < 4


def test_trailing_data_is_ignored(save_file):
    motion_photo = encode_image(PICTURE) + b"ftypmp42\xff\xda" + bytes(100)
    assert mean_difference(read_photo(save_file(motion_photo)), PICTURE) < 4


INTACT = {
    "jpeg": encode_image(PICTURE),
    "progressive": encode_image(PICTURE, ".jpg", cv2.IMWRITE_JPEG_PROGRESSIVE, 1),
    "thumbnail": add_exif(encode_image(PICTURE), 1, encode_image(PICTURE[:16, :16])),
    **{suffix: encode_image(PICTURE, suffix) for suffix in (".png", ".bmp", ".webp", ".tif")},
}


@pytest.mark.parametrize("kind", INTACT)
@pytest.mark.parametrize("fraction", [0.001, 0.5, 0.95])
def test_truncated_photo_is_rejected(save_file, kind, fraction):
    assert read_photo(save_file(INTACT[kind])).shape == PICTURE.shape
    with pytest.raises(SourceError, match="truncated"):
        read_photo(save_file(INTACT[kind][: int(len(INTACT[kind]) * fraction)]))


@pytest.mark.parametrize(
    ("data", "cause"), [(b"", "empty"), (b"<html>", "not a photo"), (b"\0\0\0\x18ftypheic" + bytes(40), "damaged")]
)
def test_non_photo_is_rejected(save_file, data, cause):
    with pytest.raises(SourceError, match=cause):
        read_photo(save_file(data))


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("size", [(20_000, 10), (12_000, 12_000)])
def test_the_size_limit_is_checked_from_the_header(save_file, size):
    header = b"IHDR" + struct.pack(">II5B", *size, 8, 2, 0, 0, 0)
    path = save_file(b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT")
    with pytest.raises(SourceError, match=r"{}x{} pixels; the limit".format(*size)):
        read_photo(path)


def test_directory_lists_only_photos_in_natural_order(save_file, tmp_path):
    for name in ("f10.jpg", "F2.PNG", "f1.jpg", "._f1.jpg", "Thumbs.db", "notes.txt"):
        save_file(b"x", name)
    (tmp_path / "old.jpg").mkdir()
    assert [path.name for path in list_photos(tmp_path)] == ["f1.jpg", "F2.PNG", "f10.jpg"]


def test_corrupt_photo_in_directory_is_skipped_and_reported(save_file, tmp_path):
    for name, length in (("1.jpg", None), ("2.jpg", 900), ("3.jpg", None)):
        save_file(INTACT["jpeg"][:length], name)
    frames, problems = read_all(tmp_path)
    assert [(frame.index, frame.still) for frame in frames] == [(0, True), (2, True)]
    assert len(problems) == 1 and "2.jpg" in problems[0]


def test_directory_with_fps_is_one_clip(save_file, tmp_path):
    for name in ("1.jpg", "2.jpg"):
        save_file(INTACT["jpeg"], name)
    assert [(frame.time_s, frame.still) for frame in read_all(tmp_path, fps=4)[0]] == [(0, False), (0.25, False)]


def test_directory_without_photos_is_rejected(tmp_path):
    with pytest.raises(SourceError, match="no photos"):
        read_all(tmp_path)
