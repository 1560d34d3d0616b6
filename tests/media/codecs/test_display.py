import av
import cv2
import numpy as np
import pytest

from edgepose import PoseTracker
from edgepose.keypoints.crop import Crop
from edgepose.keypoints.image import YuvImage
from edgepose.media.codecs.display import DisplayConverter
from tests.media.clips import PICTURE, mean_difference

LARGE = cv2.resize(PICTURE, (2042, 1080))


def decode_large(image=LARGE, pixel_format="yuv420p", aspect_ratio=1.0, **tags):
    frame = av.VideoFrame.from_ndarray(image, "bgr24").reformat(format=pixel_format)
    for name, value in tags.items():
        setattr(frame, name, value)
    converted = DisplayConverter(aspect_ratio).convert(frame)
    assert isinstance(converted, YuvImage) and converted.shape == converted.get_bgr().shape
    return converted


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"colorspace": 1},
        {"pixel_format": "yuvj420p"},
        {"pixel_format": "yuv444p", "aspect_ratio": 1.1},
        {"pixel_format": "yuv420p10le", "colorspace": 9, "color_primaries": 9, "color_trc": 18},
        {"image": LARGE // 3 + 100},
    ],
    ids=["bt601", "bt709", "full-range", "anamorphic-444", "hlg", "low-contrast"],
)
def test_crop_of_yuv_planes_matches_crop_of_bgr(options):
    image = decode_large(**options)
    for crop in (Crop(1000, 500, 7, 192, 192, stretch_contrast=True), Crop(90, 1000, 0.8, 96, 128, 0.5, True)):
        assert mean_difference(crop.warp(image), crop.warp(image.get_bgr())) < 2.5


def test_tracker_gives_same_pose_on_yuv_planes_and_bgr():
    image = decode_large(cv2.resize(PICTURE, (2048, 1536)))
    from_planes, from_bgr = (PoseTracker().update(pixels, 0.0) for pixels in (image, image.get_bgr()))
    is_visible = from_bgr.keypoint_scores > 0.5
    assert is_visible.sum() >= 5
    assert np.abs(from_planes.keypoints - from_bgr.keypoints)[is_visible].mean() < 8  # one pixel of the crop
