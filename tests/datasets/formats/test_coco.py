import json
import math
import re
import shutil

import numpy as np
import pytest

from edgepose.datasets.coco import write_coco
from edgepose.datasets.joints import CROWDPOSE_JOINTS, build_skeleton, match_joints, normalize_joint_name
from edgepose.datasets.read import read_dataset
from edgepose.datasets.validation import LabelError
from edgepose.errors import InputError
from edgepose.keypoints.skeleton import COCO
from tests.datasets.samples import HEIGHT, JOINTS, WIDTH, assert_sample, coco, write, write_photos
from tests.support import ROOT, require_shared_file


def test_skeleton_is_read_from_the_category(tmp_path):
    dataset = read_dataset(write(tmp_path, coco()))
    assert_sample(dataset)
    assert (dataset.skeleton.joints, dataset.skeleton.limbs) == (tuple(JOINTS), ((0, 1), (0, 2)))
    assert (dataset.image_ids, dataset.people.ids.tolist()) == ((7, 8, 9), [21, 22, 23])
    assert dataset.people.areas[0] == pytest.approx(0.53 * 50 * 80)
    assert dataset.people.weights[0].tolist() == [1, 1, 0]


def test_roboflow_export(tmp_path):
    record = coco()
    record["categories"].insert(0, {"id": 0, "name": "cats", "supercategory": "none"})
    record["annotations"].insert(0, record["annotations"].pop())
    for entry in record["annotations"]:
        entry.update(bbox=[f"{value:.2f}" for value in entry["bbox"]], segmentation=[])
    assert_sample(read_dataset(write(tmp_path, record, "train/_annotations.coco.json", "train")))


def test_cvat_export(tmp_path):
    record = coco()
    record["annotations"][0]["keypoints"][6:] = [33.3, 44.4, 0]  # a point switched to "outside" keeps its place
    path = write(tmp_path, record, "annotations/person_keypoints_default.json", "images/default")
    assert_sample(read_dataset(path))


def test_tight_keypoint_box_is_padded(tmp_path):
    record = coco()
    record["annotations"][1]["bbox"] = [110, 30, 60, 40]
    del record["annotations"][2]["bbox"]
    assert read_dataset(write(tmp_path, record)).people.boxes[1:].tolist() == [[104, 24, 176, 76], [34, 14, 106, 86]]


def label_studio():
    record = coco() | {"info": {"contributor": "Label Studio"}}
    record["categories"] = [{"id": 0, "name": "cat"}, {"id": 1, "name": "default", "keypoints": JOINTS, "skeleton": []}]
    for entry in record["images"]:
        entry["file_name"] = "../../media/upload/1/" + entry["file_name"]
    record["images"][2].update(width=None, height=None)
    for entry in list(record["annotations"]):
        record["annotations"].append({"image_id": entry["image_id"], "category_id": 0, "bbox": entry["bbox"]})
        points = np.array([joint[:2] for joint in np.reshape(entry["keypoints"], (3, 3)) if joint[2]])
        entry["bbox"] = [*points.min(0).tolist(), *np.ptp(points, axis=0).tolist()]
    return record


def test_label_studio_export(tmp_path):
    record = label_studio()
    assert_sample(dataset := read_dataset(write(tmp_path, record)))
    assert not len(dataset.regions)
    del record["annotations"][1]
    assert read_dataset(write(tmp_path, record)).regions.boxes.tolist() == [[100, 20, 180, 80]]
    record["annotations"][0].update(keypoints=[30, 20, 2, 170, 70, 2, 110, 70, 2], bbox=[30, 20, 140, 50])
    with pytest.raises(LabelError, match=r"merged the joints of several people.*annotation 21 \(image 7\)"):
        read_dataset(write(tmp_path, record))


def test_label_studio_rectangles_become_detector_targets(tmp_path):
    record = label_studio() | {"categories": [{"id": 0, "name": "Person"}]}
    del record["annotations"][:3]
    assert read_dataset(write(tmp_path, record)).regions.image_indices.tolist() == [0, 0, 1]


def test_coco_annotator_export(tmp_path):
    record = coco()
    for entry, directory in zip(record["images"], ("day1", "day2", "day2"), strict=True):
        entry["path"] = f"/datasets/cats/{directory}/{entry['file_name']}"
        write_photos(tmp_path / "cats" / directory)
    dataset = read_dataset(write(tmp_path, record), tmp_path / "cats")
    assert_sample(dataset)
    assert dataset.file_names == ("day1/a.jpg", "day2/b.jpg", "day2/nobody.jpg")


def test_boxes_of_categories_without_keypoints_are_ignored(tmp_path):
    record = coco()
    record["categories"] += [{"id": 2, "name": "kitten", "keypoints": JOINTS}, {"id": 3, "name": "ball"}]
    record["annotations"][0]["category_id"] = 2
    record["annotations"] += [
        {"id": 1, "image_id": 8, "category_id": 2, "bbox": [0, 0, 9, 9]},
        {"id": 2, "image_id": 8, "category_id": 3, "bbox": [5, 5, 9, 9], "keypoints": [0] * 9},
    ]
    assert read_dataset(write(tmp_path, record)).regions.boxes.tolist() == [[0, 0, 9, 9]]


def test_windows_paths_bom_and_crlf(tmp_path):
    record = coco()
    record["categories"][0]["skeleton"] = [[0, 1], [0, 2]]
    for entry in record["images"]:
        entry["file_name"] = "C:\\Users\\me\\photos\\" + entry["file_name"]
    path = write(tmp_path / "mes donn\u00e9es", record, "LABELS.JSON")
    path.write_text(json.dumps(record, indent=4), encoding="utf-8-sig", newline="\r\n")
    assert_sample(dataset := read_dataset(path))
    assert dataset.skeleton.limbs == ((0, 1), (0, 2))


@pytest.mark.parametrize("spelling", [float, str])
def test_float_and_string_ids(tmp_path, spelling):
    record = coco()
    for entry in record["annotations"]:
        entry.update({key: spelling(entry[key]) for key in ("id", "image_id", "category_id")})
    assert_sample(dataset := read_dataset(write(tmp_path, record)))
    assert dataset.people.ids.tolist() == [21, 22, 23]


def test_documented_custom_skeleton_loads(tmp_path):
    record = json.loads(re.search(r"```json\n(.*?)```", (ROOT / "docs/datasets.md").read_text(), re.S)[1])
    assert read_dataset(write(tmp_path, record), check_images=False).people.visibility.tolist() == [[2, 1, 0]]


def test_crowdpose(tmp_path):
    record = coco()
    record["categories"][0].update(keypoints=CROWDPOSE_JOINTS, skeleton=[[16, 14], [14, 12], [17, 15]])
    record["annotations"] = [record["annotations"][0] | {"keypoints": [20, 30, 2] * 14}]
    skeleton = read_dataset(write(tmp_path, record, "json/crowdpose_val.json")).skeleton
    assert skeleton.sigmas[::2] == (0.079, 0.072, 0.062, 0.107, 0.087, 0.089, 0.079)
    assert {(0, 2), (12, 13)} <= set(skeleton.limbs)


def test_write_coco_round_trips_optional_fields(tmp_path):
    record = coco()
    record["annotations"][1].update(keypoint_scores=[0.9, 0.45, 0.1], keypoint_depths=[0.25, None, -0.5])
    record["annotations"] += [
        {"id": 1, "image_id": 8, "category_id": 1, "bbox": [0, 0, 9, 9], "keypoints": [0] * 9, "iscrowd": 1},
        {"id": 2, "image_id": 8, "category_id": 1, "bbox": [5, 5, 9, 9], "keypoints": [0] * 9},
        {"id": 3, "image_id": 8, "category_id": 44, "bbox": [7, 7, 9, 9]},
    ]
    record["annotations"][2]["keypoints_3d"] = [[0, 0.5, 3], None, [0.25, 1, 3]]
    record["images"][1]["intrinsics"] = [300, 300, 100, 50]
    record["images"][0]["person_boxes"] = [[1, 2, 3, 4, 0.5]]
    write_coco(tmp_path / "copy.json", read_dataset(write(tmp_path, record)))
    assert_sample(dataset := read_dataset(tmp_path / "copy.json"))
    np.testing.assert_allclose(dataset.people.weights, [[1, 1, 0], [1, 0.5, 0], [1, 1, 1]], atol=1e-6)
    np.testing.assert_array_equal(dataset.people.depth_m[1], [0.25, np.nan, -0.5])
    np.testing.assert_array_equal(dataset.people.points_m[2], [[0, 0.5, 3], [np.nan] * 3, [0.25, 1, 3]])
    assert dataset.people.intrinsics[2].tolist() == [300, 300, 100, 50]
    assert [item.tolist() for item in dataset.get_person_boxes(0)] == [[[1, 2, 4, 6]], [0.5]]
    assert dataset.get_person_boxes(1)[0].tolist() == [[20, 10, 120, 90], [5, 5, 14, 14]]
    assert dataset.get_crowd_boxes(1).tolist() == [[0, 0, 9, 9]]
    assert dataset.get_person_boxes(2)[0].shape == (0, 4)


def test_split_preserves_image_assignment(tmp_path):
    dataset = read_dataset(write(tmp_path, coco()))
    rest, aside = dataset.split(1)
    assert sorted(rest.file_names + aside.file_names) == list(dataset.file_names) and len(aside.people)
    owners = {
        person: part.file_names[photo]
        for part in (rest, aside)
        for person, photo in zip(part.people.ids.tolist(), part.people.image_indices, strict=True)
    }
    assert owners == {21: "a.jpg", 22: "a.jpg", 23: "b.jpg"}
    with pytest.raises(InputError, match="has 2 with people"):
        dataset.split(2)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"keypoints": [1, 2, 2]}, "must be 9 numbers, got 3"),
        ({"keypoints": [math.nan, 5, 2] * 3}, "NaN"),
        ({"keypoints": [None, 5, 2] * 3}, "NaN"),
        ({"keypoints": ["left", 5, 2] * 3}, "must be 9 numbers"),
        ({"keypoints": [5, 5, 7] * 3}, "visibility"),
        ({"keypoints": [0.5, 0.25, 2] * 3}, "in pixels"),
        ({"keypoints": [900, 700, 2] * 3}, "outside the image"),
        ({"bbox": [1, 2, -3, 4]}, "negative size"),
        ({"bbox": [1, 2, math.inf, 4]}, "infinite"),
        ({"keypoint_scores": [1, 2, 3]}, "from 0 to 1"),
        ({"image_id": 99}, "not among the images"),
    ],
)
def test_invalid_annotation_is_reported_by_file_and_id(tmp_path, change, words):
    record = coco()
    record["annotations"][1].update(change)
    with pytest.raises(LabelError, match=rf"labels.json has invalid labels: .*{words}.*: annotation 22 "):
        read_dataset(write(tmp_path, record))


def test_all_errors_are_reported_in_one_line(tmp_path):
    record = coco()
    record["images"] += [{"id": 100 + index, "file_name": f"gone\n{index}.jpg"} for index in range(8)]
    record["images"] += [{"id": 7, "file_name": "a.jpg"}, {"id": 50, "file_name": "other/a.jpg"}]
    record["images"][1]["width"] = 400
    path = write(tmp_path, record)
    (tmp_path / "images" / "nobody.jpg").write_text("not a photo")
    with pytest.raises(LabelError) as caught:
        read_dataset(path)
    message = str(caught.value)
    assert "\n" not in message and sorted(map(len, caught.value.faults.values())) == [1, 1, 1, 1, 8]
    for words in (
        "(image 100)",
        "and 3 more",
        "b.jpg (image 8) is 200x100, not 400x100",
        "same id",
        "damaged",
        "one file",
    ):
        assert words in message


def test_sizes_are_those_of_the_upright_photo(tmp_path):
    record = coco()
    path = write(tmp_path, record)
    shutil.copy(require_shared_file("data/awkward/exif_orientation_6.jpg"), tmp_path / "images" / "nobody.jpg")
    record["images"][2].update(width=0, height=0)
    path.write_text(json.dumps(record))
    dataset = read_dataset(path)
    height, width = dataset.image(2).shape[:2]
    assert dataset.image_sizes[2].tolist() == [width, height]
    record["images"][2].update(width=height, height=width)
    path.write_text(json.dumps(record))
    with pytest.raises(LabelError, match="without its EXIF rotation"):
        read_dataset(path)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "empty"),
        ("[]", "empty set"),
        ("{", "not valid JSON"),
        ("3", "not a label file"),
        ('{"images": 3}', "'images'"),
        (json.dumps(coco() | {"annotations": []}), "empty set"),
        (json.dumps(coco() | {"categories": [{"id": 1, "name": "cat"}]}), "names no joints"),
        (json.dumps(coco()).replace("right_paw", "head"), "each name once"),
        (json.dumps(coco() | {"info": {"generator": "edgepose", "version": 2}}), "version is 2"),
    ],
)
def test_invalid_file_is_rejected(tmp_path, text, words):
    write_photos(tmp_path)
    (tmp_path / "labels.json").write_text(text)
    with pytest.raises(LabelError, match=rf"labels.json.*{words}"):
        read_dataset(tmp_path / "labels.json")


def test_two_skeletons_are_refused(tmp_path):
    record = coco()
    record["categories"].append({"id": 2, "name": "fish", "keypoints": ["head", "fin", "tail"]})
    record["annotations"][0]["category_id"] = 2
    with pytest.raises(LabelError, match="'cat', 'fish'"):
        read_dataset(write(tmp_path, record))


def test_joint_matching_normalizes_names():
    spellings = ("Left Knee", "left-knee", "LKnee", "knee_l", "leftKnee", "leftknee", "lknee")
    assert set(map(normalize_joint_name, spellings)) == {"left_knee"}
    assert build_skeleton([joint.replace("_", "-").title() for joint in COCO.joints]) == COCO
    assert match_joints(build_skeleton(["tail", "R Wrist", "Nose"]), COCO) == ([1, 2], [10, 0])
    assert match_joints(build_skeleton([str(index) for index in range(1, 18)]), COCO)[1] == list(range(17))


def test_image_lookup_ignores_suffix_case(tmp_path):
    record = coco()
    record["images"][0]["file_name"] = "a.JPG"
    path = write(tmp_path, record)
    (tmp_path / "images/b.jpg").rename(tmp_path / "images/b.JPG")
    assert [name.lower() for name in read_dataset(path).file_names] == ["a.jpg", "b.jpg", "nobody.jpg"]


def test_image_lookup_ignores_unicode_normalization(tmp_path):
    record = coco()
    record["images"][0]["file_name"] = "caf\u00e9.jpg"
    write_photos(tmp_path / "images", ["cafe\u0301.jpg"])
    assert read_dataset(write(tmp_path, record)).get_image_path(0).is_file()


def two_skeletons(name="cat"):
    record = coco()
    record["categories"][0]["name"] = name
    record["categories"].append({"id": 2, "name": "Fish", "keypoints": ["mouth", "tail"]})
    record["annotations"].append({"id": 1, "image_id": 9, "category_id": 2, "keypoints": [10, 20, 2, 60, 30, 2]})
    return record


def test_category_selects_one_skeleton(tmp_path):
    path = write(tmp_path, two_skeletons())
    assert_sample(read_dataset(path, category="cat"))
    fish = read_dataset(path, category="fish")
    assert (fish.skeleton.joints, fish.people.image_indices.tolist(), fish.warnings) == (("mouth", "tail"), [2], ())
    with pytest.raises(LabelError, match=r"no labels of category 'dog'; it has 'cat', 'Fish'"):
        read_dataset(path, category="dog")


def test_person_is_the_default_category(tmp_path):
    assert_sample(dataset := read_dataset(write(tmp_path, two_skeletons("person"))))
    assert "--category selects one of 'Fish'" in dataset.warnings[0]


@pytest.mark.parametrize(("limbs", "expected"), [([[1, 4], [1, 9]], ((0, 1), (0, 2))), ([[1, 9]], ())])
def test_limb_ids_with_gaps(tmp_path, limbs, expected):
    record = coco()
    record["categories"][0]["skeleton"] = limbs
    dataset = read_dataset(write(tmp_path, record))
    assert dataset.skeleton.limbs == expected
    assert bool(dataset.warnings) == (not expected)


def test_label_studio_size_before_exif_rotation_is_accepted(tmp_path):
    record = label_studio()
    record["images"][0].update(width=HEIGHT, height=WIDTH)
    path = write(tmp_path, record)
    assert_sample(dataset := read_dataset(path))
    assert dataset.image_sizes[0].tolist() == [WIDTH, HEIGHT]
    assert len(read_dataset(path, check_images=False).people) == 3
