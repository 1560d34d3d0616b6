"""A tiny labelled set: two people in one photo, one in another, and a photo of nobody."""

import json

import cv2
import numpy as np

WIDTH, HEIGHT = 200, 100
JOINTS = ["head", "left_paw", "right_paw"]
PEOPLE = [
    ("a.jpg", [10, 10, 50, 80], [30, 20, 2, 50, 70, 1, 0, 0, 0]),
    ("a.jpg", [100, 20, 80, 60], [140, 30, 2, 170, 70, 2, 110, 70, 2]),
    ("b.jpg", [20, 10, 100, 80], [60, 20, 2, 100, 80, 2, 40, 80, 2]),
]
NAMES = ["a.jpg", "b.jpg", "nobody.jpg"]


def write_photos(directory, names=NAMES):
    directory.mkdir(parents=True, exist_ok=True)
    for name in names:
        (directory / name).write_bytes(cv2.imencode(".jpg", np.zeros((HEIGHT, WIDTH, 3), np.uint8))[1].tobytes())


def coco():
    return {
        "categories": [{"id": 1, "name": "cat", "keypoints": list(JOINTS), "skeleton": [[1, 2], [1, 3]]}],
        "images": [
            {"id": index + 7, "file_name": name, "width": WIDTH, "height": HEIGHT} for index, name in enumerate(NAMES)
        ],
        "annotations": [
            {
                "id": index + 21,
                "image_id": NAMES.index(name) + 7,
                "category_id": 1,
                "bbox": [*box],
                "keypoints": [*joints],
            }
            for index, (name, box, joints) in enumerate(PEOPLE)
        ],
    }


def write(directory, record, name="labels.json", photos="images"):
    write_photos(directory / photos)
    (directory / name).parent.mkdir(parents=True, exist_ok=True)
    (directory / name).write_text(json.dumps(record))
    return directory / name


def assert_sample(dataset):
    people, table = dataset.people, np.array([joints for _, _, joints in PEOPLE]).reshape(3, 3, 3)
    assert [dataset.get_image_path(photo).name for photo in people.image_indices] == [name for name, _, _ in PEOPLE]
    assert len(dataset) == 3 and dataset.image(2).shape == (HEIGHT, WIDTH, 3)
    np.testing.assert_allclose(people.keypoints, table[..., :2], atol=1e-3)
    np.testing.assert_array_equal(people.visibility, table[..., 2])
    np.testing.assert_allclose(people.boxes, [[10, 10, 60, 90], [100, 20, 180, 80], [20, 10, 120, 90]], atol=1e-3)
    assert dataset.skeleton.flip_indices == (0, 2, 1)
