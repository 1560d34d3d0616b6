import json

import cv2
import numpy as np
import pytest

from edgepose.converters.calibration.images import CalibrationInput
from edgepose.converters.calibration.samples import CALIBRATION_COUNT, collect_samples
from edgepose.errors import InputError, SourceError
from edgepose.keypoints.crop import Crop
from edgepose.keypoints.skeleton import COCO
from edgepose.model_store.directory import find_model
from tests.support import PORTRAIT, ROOT, require_shared_file

MANIFEST = find_model("small").manifest


def collect_from(path, manifest=MANIFEST, for_calibration=True, category=None):
    return collect_samples(CalibrationInput(path, category=category), manifest, for_calibration, lambda fraction: None)


def write_photos(directory, images):
    directory.mkdir()
    for index, image in enumerate(images):
        cv2.imwrite(str(directory / f"{index}.png"), image)
    return directory


def test_labeled_boxes_are_cropped_like_inference_and_split_by_photo(tmp_path):
    images = [np.full((90, 120, 3), 100 + index, np.uint8) for index in range(12)]
    write_photos(tmp_path / "images", images)
    person = {"category_id": 1, "bbox": [5, 10, 40, 75], "area": 3000, "keypoints": [20, 30, 2] * 17}
    labels = {
        "images": [{"id": index, "file_name": f"{index}.png", "width": 120, "height": 90} for index in range(12)],
        "annotations": [{"id": index, "image_id": index // 2, **person} for index in range(24)],
        "categories": [{"id": 1, "name": "person", "keypoints": COCO.joints}],
    }
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    samples = collect_from(tmp_path / "labels.json")
    check, calibration = ({int(crop.max()) for crop in side} for side in (samples.check[:6], samples.calibration[:18]))
    assert (len(check), len(calibration), check & calibration) == (3, 9, set())
    assert len(samples.calibration) == CALIBRATION_COUNT
    photo = images[samples.check[0].max() - 100]
    np.testing.assert_array_equal(samples.check[0], Crop.from_box([5, 10, 45, 85], MANIFEST.input).warp(photo))


def test_labeled_people_are_found_among_empty_photos(tmp_path, monkeypatch):
    monkeypatch.setattr("edgepose.converters.calibration.samples.MAX_IMAGE_COUNT", 20)
    write_photos(tmp_path / "images", [np.full((90, 120, 3), 100 + index, np.uint8) for index in range(100)])
    person = {"category_id": 1, "bbox": [5, 10, 40, 75], "area": 3000, "keypoints": [20, 30, 2] * 17}
    labels = {
        "images": [{"id": index, "file_name": f"{index}.png", "width": 120, "height": 90} for index in range(100)],
        "annotations": [{"id": index, "image_id": index, **person} for index in range(12)],
        "categories": [{"id": 1, "name": "person", "keypoints": COCO.joints}],
    }
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    samples = collect_from(tmp_path / "labels.json")
    assert {int(crop.max()) for crop in (*samples.check[:3], *samples.calibration[:9])} == set(range(100, 112))


def test_category_selects_labels(tmp_path):
    photos = write_photos(tmp_path / "images", [np.full((90, 120, 3), value, np.uint8) for value in (100, 200)])
    subject = {"bbox": [5, 10, 40, 75], "area": 3000, "keypoints": [20, 30, 2] * 2}
    labels = {
        "images": [{"id": index, "file_name": f"{index}.png", "width": 120, "height": 90} for index in range(2)],
        "annotations": [{"id": index, "image_id": index, "category_id": index, **subject} for index in range(2)],
        "categories": [
            {"id": 0, "name": "dog", "keypoints": ["nose", "tail"]},
            {"id": 1, "name": "pole", "keypoints": ["top", "base"]},
        ],
    }
    (path := tmp_path / "labels.json").write_text(json.dumps(labels))
    assert [crop.max() for crop in collect_from(path, for_calibration=False, category="pole").check] == [200]
    with pytest.raises(InputError, match="--category needs labels"):
        collect_from(photos, category="pole")


def test_video_yields_person_crops():
    samples = collect_from(ROOT / "edgepose" / "samples" / "squats.mp4", for_calibration=False)
    assert len(samples.check) >= 50 and len({crop.tobytes() for crop in samples.check}) > 20


def test_photos_without_people_are_rejected(tmp_path):
    directory = write_photos(tmp_path / "walls", [np.full((64, 64, 3), 90, np.uint8)] * 12)
    for manifest in (MANIFEST, find_model("detector").manifest):
        with pytest.raises(InputError, match="found no people in 12 images"):
            collect_from(directory, manifest)


@pytest.mark.parametrize("image_count", [30, pytest.param(1000, marks=pytest.mark.slow)])
def test_video_without_people_is_rejected(image_count, monkeypatch):
    monkeypatch.setattr("edgepose.converters.calibration.samples.MAX_IMAGE_COUNT", image_count)
    with pytest.raises(InputError, match=r"no people|too few people"):
        collect_from(require_shared_file("data/scenes/bottles.mp4"))


def test_too_few_people_are_rejected_only_for_calibration():
    with pytest.raises(InputError, match=r"too few people.*1 in 1 image; give at least 10"):
        collect_from(PORTRAIT)
    assert len(collect_from(PORTRAIT, for_calibration=False).check) == 1


def test_damaged_photo_is_reported_and_other_files_are_ignored(tmp_path):
    directory = write_photos(tmp_path / "photos", [cv2.resize(cv2.imread(str(PORTRAIT)), (200, 200))] * 10)
    (directory / "broken.jpg").write_bytes(PORTRAIT.read_bytes()[:2000])
    (directory / "Thumbs.db").write_bytes(b"x")
    [problem] = collect_from(directory).problems
    assert "broken.jpg" in problem


def test_file_without_images_is_rejected(tmp_path):
    (tmp_path / "notes.txt").write_text("people")
    with pytest.raises(SourceError, match=r"notes\.txt"):
        collect_from(tmp_path / "notes.txt")
