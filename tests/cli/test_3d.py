import csv
import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from edgepose import Camera
from tests.media.clips import parse_json_lines
from tests.spatial.scenes import SQUATS, read_trc, squatter, write_calibration
from tests.support import assert_refused, run_cli


@pytest.fixture
def photo(tmp_path):
    cv2.imwrite(str(tmp_path / "photo.png"), squatter())
    return tmp_path / "photo.png"


def person_in(*arguments):
    result = run_cli("run", *arguments, "--json", "-")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["people"][0]


def test_every_output_of_a_video_agrees(tmp_path):
    outputs = [word for kind in ("json", "csv", "trc") for word in (f"--{kind}", tmp_path / f"out.{kind}")]
    result = run_cli("run", SQUATS, "--3d", "--fov", 39, "--duration-s", 2, *outputs)
    assert result.returncode == 0, result.stderr
    people = [frame["people"][0] for frame in parse_json_lines((tmp_path / "out.json").read_text())]
    knees = [person["angles"]["left_knee"] for person in people]
    assert max(knees) > 160 and min(knees) < 90
    assert np.median([np.linalg.norm(person["position"]) for person in people]) == pytest.approx(4.05, rel=0.1)

    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [float(row["left_knee_deg"]) for row in rows] == knees
    assert [float(row["left_knee_z_m"]) for row in rows] == [person["keypoints_3d"][13][2] for person in people]
    header, names, table = read_trc(tmp_path / "out.trc")
    assert (header["DataRate"], len(table)) == ("25", len(people))
    placed = [np.add(person["keypoints_3d"][13], person["position"]) * (1, -1, -1) for person in people]
    np.testing.assert_allclose(table[:, 2:].reshape(-1, 17, 3)[:, names.index("LKnee")], placed, atol=2e-4)


def test_height_and_lens_set_the_distance(photo, tmp_path):
    lens = write_calibration(tmp_path / "lens.toml", [Camera.from_fov((720, 540), 39)])
    tall = person_in(photo, "--fov", 39, "--height-m", 2)
    short = person_in(photo, "--intrinsics", lens, "--height-m", 1)
    np.testing.assert_allclose(tall["position"], 2 * np.array(short["position"]), atol=1e-3)
    assert "position" not in person_in(photo)


def test_annotated_output_has_a_side_view(photo, tmp_path):
    assert run_cli("run", photo, "--3d", "--out", tmp_path / "out.png").returncode == 0
    corner = cv2.imread(str(tmp_path / "out.png"))[-150:, -190:]
    assert np.median(corner) < 60
    assert (corner.max(2) > 200).sum() > 100


def test_head_and_shoulders_get_no_3d(tmp_path):
    cv2.imwrite(str(tmp_path / "bust.png"), cv2.imread(str(SQUATS.with_name("astronaut.jpg")))[:290])
    result = run_cli(
        "run", tmp_path / "bust.png", "--json", "-", "--csv", tmp_path / "a.csv", "--trc", tmp_path / "a.trc"
    )
    (person,) = json.loads(result.stdout)["people"]
    assert (person["keypoints_3d"], person["position"], person["angles"]) == (None, None, None)
    assert result.returncode == 3 and "nobody was seen in 3D" in result.stderr
    head, row = csv.reader((tmp_path / "a.csv").read_text().splitlines())
    assert len(head) == len(row) and row[-1] == ""
    assert not (tmp_path / "a.trc").exists()


def test_invalid_options_are_rejected(photo, tmp_path):
    lens = write_calibration(tmp_path / "lens.toml", [replace(Camera.from_fov((1280, 720)), name="porch")])
    assert_refused(run_cli("run", photo, "--intrinsics", lens), "'porch'", "1280x720", "720x540")
    assert_refused(run_cli("run", photo, "--intrinsics", lens, "--trc", lens), "replace the input")
    assert_refused(run_cli("run", photo, "--height-m", 180), "in meters")
    assert_refused(run_cli("run", photo, "--person", 1), "add --trc")


def test_label_adds_depths(photo, tmp_path):
    result = run_cli("label", photo, "--3d", "--out", tmp_path / "set")
    assert result.returncode == 0, result.stderr
    (person,) = json.loads((tmp_path / "set" / "keypoints.json").read_text())["annotations"]
    depths = person["keypoint_depths"]
    assert person["labels"] == "model-labelled"
    assert depths[11] + depths[12] == pytest.approx(0, abs=1e-3)
    assert 0.1 < depths[6] - depths[5] < 0.35  # the camera stands to the figure's left
