import json
import re
import shlex
import shutil

import cv2
import numpy as np
import pytest

from edgepose import PoseEstimator
from edgepose.datasets.read import read_dataset
from edgepose.keypoints.skeleton import Skeleton
from edgepose.media.sources import SourceOptions
from edgepose.media.sources.opening import open_source
from edgepose.media.sources.photos import read_photo
from edgepose.pipeline.labeling import SubsampledSource, estimate_with_flip
from tests.support import PORTRAIT, ROOT, assert_refused, run_cli


@pytest.fixture
def photos(tmp_path):
    directory = tmp_path / "photos"
    directory.mkdir()
    shutil.copy(PORTRAIT, directory / "me.jpg")
    cv2.imwrite(str(directory / "me.png"), read_photo(PORTRAIT)[:, ::-1])
    cv2.imwrite(str(directory / "wall.jpg"), np.full((90, 120, 3), 128, np.uint8))
    return directory


def test_documented_examples_run(tmp_path, monkeypatch):
    portrait = cv2.resize(read_photo(PORTRAIT), (256, 256))
    video = cv2.VideoWriter(str(tmp_path / "gym.mp4"), cv2.VideoWriter_fourcc(*"mp4v"), 10, (256, 256))
    for _ in range(14):
        video.write(portrait)
    video.release()
    guide = (ROOT / "docs" / "datasets.md").read_text()
    completed = run_cli(*shlex.split(re.search(r"^edgepose (label .*)", guide, re.M)[1]), cwd=tmp_path)
    assert completed.returncode == 0, completed.stderr
    assert "gym.mp4: 3 frames in" in completed.stdout
    monkeypatch.chdir(tmp_path)
    dataset = read_dataset("gym/keypoints.json", "gym/images")
    assert np.diff([int(name[:6]) for name in dataset.file_names]).tolist() == [5, 5]
    seen = dataset.people.visibility[0] > 0
    direct = PoseEstimator("base")(portrait).keypoints[0]
    assert seen[:7].all() and not seen[13:].any()
    assert np.median(np.abs(dataset.people.keypoints[0] - direct)[seen]) < 3


def test_output_is_marked_model_labelled_and_requires_overwrite_flag(photos, tmp_path):
    out = tmp_path / "set"
    assert run_cli("label", photos, "--out", out).returncode == 0
    kept = (out / "keypoints.json").read_bytes()
    assert [entry["labels"] for entry in json.loads(kept)["annotations"]] == ["model-labelled"] * 2
    assert read_dataset(out / "keypoints.json").file_names == ("me.jpg", "1_me.jpg")

    assert_refused(run_cli("label", photos, "--out", out), "--overwrite")
    assert_refused(run_cli("label", out / "images", "--out", out, "--overwrite"), "source is inside")
    assert_refused(run_cli("label", photos / "wall.jpg", "--out", out, "--overwrite"), "nobody")
    assert (out / "keypoints.json").read_bytes() == kept
    assert run_cli("label", photos, "--out", out, "--overwrite", "--keep-empty").returncode == 0
    assert str(read_dataset(out / "keypoints.json")) == "2 people in 3 photos"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["photos", "set"]


def test_corrupt_photo_makes_result_partial(photos, tmp_path):
    (photos / "me.png").write_text("damaged")
    completed = run_cli("label", photos, "--out", tmp_path / "set")
    assert completed.returncode == 3 and "me.png" in completed.stderr
    assert read_dataset(tmp_path / "set" / "keypoints.json").file_names == ("me.jpg",)
    (tmp_path / "set" / "notes.txt").write_text("earlier")
    completed = run_cli("label", photos, "--out", tmp_path / "set", "--overwrite")
    (beside,) = tmp_path.glob("set.*.partial")
    assert completed.returncode == 3 and (tmp_path / "set" / "notes.txt").exists()
    assert f"--images {beside}" in completed.stdout and len(read_dataset(beside / "keypoints.json")) == 1


def test_flipped_photo_gives_flipped_labels():
    estimator, photo = PoseEstimator("base"), read_photo(PORTRAIT)
    height, width = photo.shape[:2]
    box, mirror = np.array([0.0, 0, width, height]), list(estimator.skeleton.flip_indices)
    points, scores = estimate_with_flip(estimator, photo, box)
    flipped, _ = estimate_with_flip(estimator, cv2.flip(photo, 1), box)
    assert (scores > 0.7).sum() >= 5
    assert np.median(np.abs(flipped[mirror] * (-1, 1) + (width, 0) - points)[scores > 0.7]) < 2


def test_skeleton_without_flip_pairs_skips_flip():
    estimator, photo, box = PoseEstimator(), read_photo(PORTRAIT), np.array([0.0, 0, 512, 512])
    expected_points = estimator(photo, [box]).keypoints[0]
    estimator.skeleton = Skeleton(tuple("abcdefghijklmnopq"))
    np.testing.assert_allclose(estimate_with_flip(estimator, photo, box)[0], expected_points, atol=1e-3)


@pytest.mark.parametrize(("every_s", "step"), [(0, 1), (0.3, 3), (0.8, 4), (60, 5)])
def test_subsampling_keeps_labeled_frames_and_two_per_second(tmp_path, every_s, step):
    for index in range(12):
        cv2.imwrite(str(tmp_path / f"{index}.png"), np.zeros((16, 16, 3), np.uint8))
    with SubsampledSource(open_source(tmp_path, SourceOptions(fps=10)), every_s) as source:
        indices = [frame.index for frame in source]
    assert indices == list(range(0, 12, step)) and source.frame_count == len(indices)
