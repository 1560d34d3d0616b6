import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from edgepose.errors import InputError
from edgepose.training.data.splits import read_splits
from edgepose.training.options import TrainingOptions


def write_yolo(root, val):
    pytest.importorskip("yaml")
    for split, count in (("train", 30), ("val", 4), ("empty", 0)):
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True)
        for number in range(count):
            cv2.imwrite(str(root / "images" / split / f"{number}.png"), np.zeros((20, 20, 3), np.uint8))
            (root / "labels" / split / f"{number}.txt").write_text("0 0.5 0.5 0.4 0.4 0.5 0.5 2")
    (root / "data.yaml").write_text(f"train: images/train\n{val}\nkpt_shape: [1, 3]\n")
    return root / "data.yaml"


def count_split_images(annotations, **options):
    return [len(item) for item in read_splits(TrainingOptions("small", Path("run"), annotations, **options))]


def test_yolo_val_split_is_used(tmp_path):
    file = write_yolo(tmp_path, "val: images/val")
    assert (
        count_split_images(file)
        == count_split_images(tmp_path)
        == count_split_images(file, images=tmp_path / "images")
        == [30, 4]
    )


@pytest.mark.parametrize("val", ["", "val: images/train", "val: images/gone", "val: images/empty", "test: images/val"])
def test_tenth_is_held_out_without_usable_val_split(tmp_path, val):
    assert count_split_images(write_yolo(tmp_path, val)) == [27, 3]


def test_box_only_labels_are_split(tmp_path):
    write_yolo(tmp_path, "")
    record = {
        "images": [{"id": number, "file_name": f"train/{number}.png"} for number in range(30)],
        "annotations": [{"id": n, "image_id": n, "category_id": 1, "bbox": [2, 2, 9, 9]} for n in range(30)],
        "categories": [{"id": 1, "name": "person"}],
    }
    (tmp_path / "boxes.json").write_text(json.dumps(record))
    parts = read_splits(TrainingOptions("detector", Path("run"), tmp_path / "boxes.json"))
    assert list(map(str, parts)) == ["27 people in 27 photos", "3 people in 3 photos"]


def test_val_images_requires_val_annotations(tmp_path):
    with pytest.raises(InputError, match="requires --val-annotations"):
        count_split_images(tmp_path / "labels.json", val_images=tmp_path)
