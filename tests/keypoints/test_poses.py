from dataclasses import replace

import numpy as np
import pytest

from edgepose import Poses, Skeleton, draw_poses
from edgepose.errors import InputError
from edgepose.keypoints.drawing import SIDE_COLORS
from edgepose.keypoints.skeleton import COCO

ARMS = Skeleton(("left_elbow", "left_wrist", "right_wrist"), ((0, 1), (1, 2)))


def create_three_poses():
    return Poses(np.zeros((3, 17, 2)), np.ones((3, 17)), np.zeros((3, 4)), np.array([0.9, 0.2, 0.7]), ids=np.arange(3))


def test_indexing_and_iteration_keep_the_fields_together():
    poses = create_three_poses()
    assert poses[poses.confidence > 0.5].ids.tolist() == [0, 2]
    assert poses[-1].keypoints.shape == (1, 17, 2)
    assert [person.confidence.item() for person in poses] == [0.9, 0.2, 0.7]
    assert not Poses.empty()


def test_shapes_are_checked():
    with pytest.raises(InputError, match=r"boxes .* \(3, 4\)"):
        replace(create_three_poses(), boxes=np.zeros((2, 4)))


@pytest.mark.parametrize(
    "pair", [("left_knee", "right_knee"), ("L_Knee", "R_Knee"), ("kneeLeft", "kneeRight"), ("LHip", "RHip")]
)
def test_flip_indices_derive_from_names(pair):
    skeleton = Skeleton(("tail", *pair, "left_only"))
    assert (skeleton.flip_indices, skeleton.sides) == ((0, 2, 1, 3), ("", "l", "r", "l"))


def test_coco_has_its_published_order():
    assert (COCO.joints[5], COCO.joints[16], COCO.sigmas[11]) == ("left_shoulder", "right_ankle", 0.107)


def test_draw_poses_omits_invisible_joints_and_mirrors_image():
    points, box = np.array([[[50.0, 50], [50, 350], [350, 350]]]), np.array([[0.0, 0, 400, 400]])
    poses, image = Poses(points, np.array([[1, 1, 0.1]]), box, np.ones(1), ARMS), np.zeros((400, 400, 3), np.uint8)
    plain, flipped = draw_poses(image, poses), draw_poses(image, poses, mirror=True)
    assert tuple(plain[200, 50]) == tuple(flipped[200, 349]) == SIDE_COLORS["l"]
    assert not plain[:, 100:].any()
    assert not image.any()


@pytest.mark.parametrize(
    "joints",
    [
        ("collar", "lsho", "rsho", "lear", "rear"),
        ("nose", "leftshoulder", "rightshoulder", "pawleft", "pawright"),
        ("rear", "FL_paw", "FR_paw", "RL_paw", "RR_paw"),
    ],
)
def test_sides_are_parsed_from_concatenated_names(joints):
    assert (Skeleton(joints).flip_indices, Skeleton(joints).sides) == ((0, 2, 1, 4, 3), ("", "l", "r", "l", "r"))
