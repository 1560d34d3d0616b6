import json

import cv2
import numpy as np
import pytest

from edgepose import Camera
from edgepose.datasets.formats.coco.human36m import JOINTS as HUMAN36M_JOINTS
from edgepose.datasets.read import read_dataset
from edgepose.keypoints.skeleton import COCO
from tests.datasets.samples import coco, write, write_photos


def make_record(joint_names, **annotation):
    record = coco()
    record["categories"] = [{"id": 1, "name": "person", "keypoints": joint_names}]
    record["annotations"] = [record["annotations"][0] | annotation]
    return record


def test_wholebody_parts_are_concatenated(tmp_path):
    parts = {"foot_kpts": [11, 12, 1] * 6, "face_kpts": [21, 22, 0.7] * 68, "lefthand_kpts": [31, 32, 1] * 21}
    parts |= {"righthand_kpts": [41, 42, 1] * 21, "righthand_valid": False}
    dataset = read_dataset(write(tmp_path, make_record(COCO.joints, keypoints=[5, 6, 2] * 17, **parts)))
    skeleton, people = dataset.skeleton, dataset.people
    indices = [skeleton.index(name) for name in ("nose", "left_heel", "face_67", "left_pinky_4", "right_hand_root")]
    assert people.keypoints[0, indices, 0].tolist() == [5, 11, 21, 31, 0]
    assert people.visibility[0, indices].tolist() == [2, 1, 2, 2, 0]
    flipped = {
        joint: skeleton.joints[other] for joint, other in zip(skeleton.joints, skeleton.flip_indices, strict=True)
    }
    assert [flipped[name] for name in ("face_0", "face_30", "face_40", "left_thumb_2")] == [
        "face_16",
        "face_30",
        "face_47",
        "right_thumb_2",
    ]


@pytest.mark.parametrize("joint_count", [26, 136])
def test_halpe_joints_are_named(tmp_path, joint_count):
    skeleton = read_dataset(write(tmp_path, make_record([], keypoints=[20, 30, 2] * joint_count))).skeleton
    assert (len(skeleton), skeleton.joints[:17], skeleton.joints[25]) == (joint_count, COCO.joints, "right_heel")


def test_human36m_world_points_become_camera_points(tmp_path):
    points = np.random.default_rng(0).uniform(-0.5, 0.5, (17, 3))
    camera = Camera.from_look_at((3, 1, 4), (0, 0, 0))
    expected = camera.to_camera(points)
    pixels = expected[:, :2] / expected[:, 2:] * (1145, 1144) + (513, 515)
    names = [name.replace("ankle", "foot") for name in HUMAN36M_JOINTS]
    keypoints, keypoints_3d = (np.c_[array, np.ones(17)].ravel().tolist() for array in (pixels, points))
    record = make_record(names, keypoints=keypoints, keypoints_3d=keypoints_3d)
    record["images"] = [{"id": 7, "file_name": "S1_Walking.54138969_000001.jpg"}]
    (directory := tmp_path / "images/S1/S1_Walking.54138969").mkdir(parents=True)
    cv2.imwrite(str(directory / record["images"][0]["file_name"]), np.zeros((1002, 1000), np.uint8))
    dataset = read_dataset(write(tmp_path, record))
    assert dataset.skeleton.joints == HUMAN36M_JOINTS and (dataset.people.visibility == 2).all()
    np.testing.assert_allclose(dataset.people.points_m[0], expected, atol=1e-3)


def test_posetrack_directory_with_unlabeled_frames_and_ignore_regions(tmp_path):
    (tmp_path / "annotations/val").mkdir(parents=True)
    for video in (1, 2):
        write_photos(tmp_path / f"images/val/{video}", ["000000.jpg", "000001.jpg"])
        record = make_record(["head", "neck"], keypoints=[20, 20, 1, 25, 40, 1], image_id=10 * video)
        record["annotations"][0].update(track_id=3, bbox_head=[0, 0, 30, 40])
        record["images"] = [
            {"id": 10 * video + frame, "vid_id": str(video), "is_labeled": frame == 0}
            | {"file_name": f"images/val/{video}/00000{frame}.jpg"}
            | {"ignore_regions_x": [[100, 150, 150], []], "ignore_regions_y": [[0, 0, 50], []]}
            for frame in (1, 0)
        ]
        (tmp_path / f"annotations/val/{video}.json").write_text(json.dumps(record))
    dataset = read_dataset(tmp_path / "annotations/val")
    people = dataset.people
    assert dataset.file_names == ("1/000000.jpg", "2/000000.jpg")
    assert [(frame.number, frame.image_index) for frame in dataset.sequences["2"]] == [(0, 1), (1, None)]
    assert (people.track_ids.tolist(), people.head_sizes.tolist(), people.visibility.min()) == ([3, 3], [30, 30], 2)
    assert dataset.subset([1]).get_crowd_boxes(0).tolist() == [[100, 0, 150, 50]]
    assert len(read_dataset(tmp_path / "annotations/val/1.json")) == 1
