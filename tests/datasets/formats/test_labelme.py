import json

import numpy as np
import pytest

from edgepose.datasets.read import read_dataset
from edgepose.datasets.validation import LabelError
from tests.datasets.samples import HEIGHT, JOINTS, NAMES, PEOPLE, WIDTH, assert_sample, write_photos


def make_shapes(name, box_groups=True, point_groups=True):
    shapes = []
    for group, (image_name, (x, y, width, height), keypoints) in enumerate(PEOPLE):
        if image_name == name:
            corners = [[x + width, y + height], [x, y]]  # dragged from the bottom right
            shapes.append(
                {
                    "label": "cat",
                    "shape_type": "rectangle",
                    "points": corners,
                    "group_id": group if box_groups else None,
                }
            )
            shapes += [
                {"label": joint, "shape_type": "point", "points": [point], "flags": {"occluded": flag == 1}}
                | {"group_id": group if point_groups else None}
                for joint, (*point, flag) in zip(JOINTS, np.reshape(keypoints, (3, 3)).tolist(), strict=True)
                if flag
            ]
    return shapes[::-1]


def write_labelme(root, label_directory=".", prefix="", make=make_shapes, **options):
    write_photos(root / ("images" if prefix else "."))
    (root / label_directory).mkdir(exist_ok=True)
    for name in NAMES:
        record = {
            "shapes": make(name, **options)[::-1],
            "imagePath": prefix + name,
            "imageWidth": WIDTH,
            "imageHeight": HEIGHT,
        }
        (root / label_directory / name).with_suffix(".json").write_text(json.dumps(record))
    return root / label_directory


@pytest.mark.parametrize(("box_groups", "point_groups"), [(True, True), (False, True), (False, False), (True, False)])
def test_points_are_assigned_by_group_or_rectangle(tmp_path, box_groups, point_groups):
    assert_sample(read_dataset(write_labelme(tmp_path, box_groups=box_groups, point_groups=point_groups)))


@pytest.mark.parametrize("prefix", ["..\\images\\", "C:\\Users\\me\\cats\\"])
def test_labels_in_their_own_directory(tmp_path, prefix):
    labels = write_labelme(tmp_path, "labels", prefix)
    for path, images in ((labels, None), (tmp_path, None), (labels, tmp_path / "images")):
        assert_sample(read_dataset(path, images))
    assert len(read_dataset(labels / "a.json").people) == 2


def test_points_without_rectangles(tmp_path):
    def make_points(name, **options):
        return [shape for shape in make_shapes(name, **options) if shape["shape_type"] == "point"]

    assert read_dataset(write_labelme(tmp_path, make=make_points)).people.image_indices.tolist() == [0, 0, 1]
    with pytest.raises(LabelError, match=r"two points called 'head'; give each instance a group_id: a.json"):
        read_dataset(write_labelme(tmp_path, make=make_points, point_groups=False))


def test_other_objects_are_skipped(tmp_path):
    def add_ball(name):
        return [*make_shapes(name), {"label": "ball", "shape_type": "rectangle", "points": [[1, 1], [5, 5]]}]

    assert not len(read_dataset(write_labelme(tmp_path, make=add_ball)).regions)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([], "no keypoints"),
        (3, "list of shapes"),
        ([{"shape_type": "pont"}], "unknown shape_type"),
        ([{"label": "head", "shape_type": "point", "points": [[1]]}], "must be 2 numbers"),
    ],
)
def test_invalid_file_is_rejected(tmp_path, shapes, message):
    (tmp_path / "a.json").write_text(json.dumps({"shapes": shapes, "imagePath": "a.jpg"}))
    with pytest.raises(LabelError, match=message):
        read_dataset(tmp_path / "a.json")


def test_misspelled_joint_gets_a_warning(tmp_path):
    def make_crowd(name):
        labels = ["haed" if (name, group) == ("b.jpg", 0) else "head" for group in range(4)]
        return [
            {"label": label, "shape_type": "Point", "points": [[9, 9]], "group_id": group}
            for group, label in enumerate(labels)
        ]

    assert read_dataset(write_labelme(tmp_path, make=make_crowd)).warnings[0].endswith("misspelled: 'haed'")
