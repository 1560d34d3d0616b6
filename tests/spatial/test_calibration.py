from dataclasses import replace

import numpy as np
import pytest

from edgepose import Camera
from edgepose.errors import InputError
from edgepose.spatial.calibration import assign_cameras, read_calibration
from tests.spatial.scenes import CAMERA, write_calibration

CAMERAS = [replace(CAMERA, name="A"), replace(Camera.from_look_at((-3, 2, 1), (0, 1, 0)), name="B", fisheye=True)]
POINTS = np.random.default_rng(0).normal((0, 1, 0), 0.4, (20, 3))


@pytest.mark.parametrize(("scale", "unit"), [(1, None), (1000, None), (100, "cm")])
def test_translations_are_converted_to_meters(tmp_path, scale, unit):
    cameras = read_calibration(write_calibration(tmp_path / "c.toml", CAMERAS, scale), unit)
    for camera, original in zip(cameras, CAMERAS, strict=True):
        assert camera.name == original.name
        np.testing.assert_allclose(camera.project(POINTS), original.project(POINTS), atol=1e-6)


def test_pose2sim_layout_with_bom_and_crlf(tmp_path):
    text = """[int_cam01_img]
name = "int_cam01_img"
size = [ 1088.0, 1920.0]
matrix = [ [ 1681.2, 0.0, 533.0], [ 0.0, 1681.1, 948.1], [ 0.0, 0.0, 1.0]]
distortions = [ -0.046, 0.14, 0.0006, 0.0007]
rotation = [ 1.69, 1.05, -0.42]
translation = [ 0.32, 0.96, 2.89]
fisheye = false

[metadata]
adjusted = false
error = 0.0
"""
    (tmp_path / "Calib.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    (camera,) = read_calibration(tmp_path / "Calib.toml")
    assert (camera.name, camera.size, camera.translation[2]) == ("int_cam01_img", (1088, 1920), 2.89)
    camera.validate_image_size((1080, 1920))
    with pytest.raises(InputError, match="'int_cam01_img' was calibrated at 1088x1920"):
        camera.validate_image_size((1920, 1080))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("matrix", "matrx", "camera 'cam_0': the key matrix is missing"),
        ("[0.0, 0.0, 1.0]]", "[0.0, 0.0, 2.0]]", "camera 'cam_0': matrix must be"),
        ("size = [ 640", "size = [ 64", "outside the image size"),
        ("distortions = [0.0, ", "distortions = [", "distortions must be 4 or 5"),
        ("translation = [", "translation = [nan, ", "translation must be a list of 3"),
        ('"B"', '"A"', "duplicate camera name 'A'"),
        ("[cam_0]", "[cam_0", "not valid TOML"),
    ],
)
def test_invalid_calibration_is_rejected(tmp_path, old, new, words):
    path = write_calibration(tmp_path / "c.toml", CAMERAS)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=words):
        read_calibration(path)


@pytest.mark.parametrize(
    ("names", "videos", "order"),
    [
        (["cam01", "cam02", "cam03"], ["take/cam03.mp4", "CAM01.MP4"], [2, 0]),
        (["A", "B"], ["walk-camB.avi", "walk-camA.avi"], [1, 0]),
        (["int_cam1_img", "int_cam10_img"], ["cam10.mp4", "cam1.mp4"], [1, 0]),
        (["1", "2"], ["trial1_cam2.mp4", "trial1_cam1.mp4"], [1, 0]),
        (["left", "right"], ["x.mp4", "y.mp4"], [0, 1]),
        (["left", "right"], ["right/take.mp4", "left/take.mp4"], [1, 0]),
    ],
)
def test_assign_cameras_matches_names(names, videos, order):
    cameras = [replace(CAMERA, name=name) for name in names]
    assert assign_cameras(cameras, videos) == [cameras[index] for index in order]


def test_assign_cameras_rejects_unmatched_video():
    with pytest.raises(InputError, match=r"match a camera to other\.mp4: the calibration has 'A', 'B'"):
        assign_cameras(CAMERAS, ["A.mp4", "other.mp4", "B.mp4"])
