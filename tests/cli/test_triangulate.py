"""A picture that stands upright 4 m before two cameras, which therefore see it shifted by a known amount."""

import csv
from dataclasses import replace

import cv2
import numpy as np
import pytest

from edgepose import Camera
from edgepose.media.frames import Frame, FrameResult
from edgepose.pipeline.multiview import _read_synchronized
from tests.media.clips import parse_json_lines, write_clip
from tests.spatial.scenes import read_trc, squatter, write_calibration
from tests.support import assert_refused, run_cli

LEFT = replace(Camera.from_fov((720, 540), 39), name="left")
SHIFT_PX = 200
RIGHT = replace(LEFT, name="right", translation=np.array([-4 * SHIFT_PX / LEFT.focal_px, 0, 0]))


@pytest.fixture
def take(tmp_path):
    write_clip(tmp_path / "left.mp4", 6, picture=squatter())
    write_clip(tmp_path / "right.mp4", 6, picture=np.roll(squatter(), -SHIFT_PX, 1))
    write_calibration(tmp_path / "calibration.toml", [LEFT, RIGHT], scale=1000)
    return lambda *more: run_cli(
        "triangulate", "right.mp4", "left.mp4", "--calibration", "calibration.toml", *more, cwd=tmp_path
    )


def test_world_coordinates_in_every_format(take, tmp_path):
    result = take("--json", "-", "--csv", "out.csv", "--trc", "out.trc")
    assert result.returncode == 0, result.stderr
    assert "camera right (right.mp4): median reprojection error" in result.stderr
    people = [person for frame in parse_json_lines(result.stdout) for person in frame["people"]]
    assert [person["id"] for person in people] == [1] * 6
    depths = [person["position"][2] for person in people]
    np.testing.assert_allclose(depths, 4, atol=0.12)
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [float(row["position_z_m"]) for row in rows] == depths
    _, names, table = read_trc(tmp_path / "out.trc")
    heights = dict(zip(names, table[0, 3::3], strict=True))
    assert 1.1 < heights["LShoulder"] - heights["LAnkle"] < 1.6


@pytest.mark.parametrize(
    ("change", "fps", "words"),
    [
        (lambda picture: cv2.resize(picture, (640, 480)), 10, ("'right'", "720x540", "640x480")),
        (lambda picture: picture, 25, ("camera 'left'", "frames a second")),
        (lambda picture: np.roll(picture, (-45, -SHIFT_PX), (0, 1)), 10, ("does not fit", "'right'")),
    ],
)
def test_calibration_mismatch_names_the_camera_and_preserves_outputs(take, tmp_path, change, fps, words):
    write_clip(tmp_path / "right.mp4", 6, fps, picture=change(squatter()))
    (tmp_path / "out.json").write_text("earlier")
    assert_refused(take("--json", "out.json"), *words)
    assert (tmp_path / "out.json").read_text() == "earlier"


def test_a_video_that_ends_early_makes_the_result_partial(take, tmp_path):
    write_clip(tmp_path / "left.mp4", 2, picture=squatter())
    (tmp_path / "out.csv").write_text("earlier")
    result = take("--json", "-", "--csv", "out.csv")
    (partial,) = tmp_path.glob("out.*.partial.csv")
    assert (tmp_path / "out.csv").read_text() == "earlier" and partial.name in result.stderr
    assert result.returncode == 3 and "right.mp4 goes on after" in result.stderr
    assert len(parse_json_lines(result.stdout)) == 2


def test_invalid_options_are_rejected(take, tmp_path):
    assert_refused(take("--trc", "calibration.toml"), "replace the input")
    assert_refused(take("--unit", "feet"), "m, cm, mm")
    assert_refused(run_cli("triangulate", "left.mp4", "--calibration", "calibration.toml", cwd=tmp_path), "two or more")


def test_dropped_frame_keeps_views_synchronized():
    def stream(*times_s):
        return iter([FrameResult(Frame(None, 0, time_s, ""), None) for time_s in times_s])

    streams = [stream(0, 0.1, 0.2, 0.3), stream(0, 0.201, 0.299)]
    pairs = [[view.frame.time_s for view in views] for views in iter(lambda: _read_synchronized(streams, 0.05), None)]
    assert pairs == [[0, 0], [0.2, 0.201], [0.3, 0.299]]
