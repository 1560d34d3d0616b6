"""Small media files, made from the bundled portrait."""

import json
import resource
import struct
import subprocess
from contextlib import contextmanager

import cv2
import numpy as np

from edgepose.keypoints.poses import Poses
from edgepose.media.frames import Frame, FrameResult
from edgepose.media.sources import SourceOptions
from edgepose.media.sources.opening import open_source
from tests.support import PORTRAIT, require_program

PICTURE = cv2.resize(cv2.imread(str(PORTRAIT)), (256, 256), interpolation=cv2.INTER_AREA)[:192]


def write_clip(path, count=20, fps=10.0, codec="mp4v", picture=PICTURE):
    """Writes `picture`, drifting to the right. OpenCV's writer keeps the input independent of our encoder."""
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*codec), fps, picture.shape[1::-1])
    for index in range(count):
        writer.write(np.roll(picture, index % 20, axis=1))
    writer.release()
    return path


def run_ffmpeg(*arguments):
    """Run the system's FFmpeg. The last argument, which is returned, is the output."""
    subprocess.run([require_program("ffmpeg"), "-v", "error", "-nostdin", "-y", *map(str, arguments)], check=True)
    return arguments[-1]


def set_display_matrix(path, a, b, c, d):
    """Sets an MP4's display matrix: players move the pixel (x, y) to (a x + c y, b x + d y)."""
    data = bytearray(path.read_bytes())
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, *(round(value * 2**16) for value in (a, b, 0, c, d)))
    path.write_bytes(data)
    return path


def truncate_file(path, fraction=0.6):
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * fraction) | 1])
    return path


def corrupt_file(path, fraction=0.1, noise=False):
    """Overwrite the middle of a file."""
    data = bytearray(path.read_bytes())
    start, length = len(data) // 2, int(len(data) * fraction)
    data[start : start + length] = np.random.default_rng(0).bytes(length) if noise else bytes(length)
    path.write_bytes(data)
    return path


@contextmanager
def limit_file_size(size_bytes):
    """Makes every write past `size_bytes` fail in this process, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def make_result(time_s=0.0, image=PICTURE, source="clip", **fields):
    return FrameResult(Frame(image, 0, time_s, str(source)), Poses.empty(), **fields)


def read_all(source, **options):
    """The frames of a source, and its problems."""
    with open_source(source, SourceOptions(**options)) as opened:
        return list(opened), opened.problems


def mean_difference(image, other):
    assert image.shape == other.shape
    return cv2.absdiff(image, other).mean()


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]
