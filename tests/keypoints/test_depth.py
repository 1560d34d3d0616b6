import numpy as np

from edgepose import Camera, Lifter, Skeleton
from edgepose.keypoints.decoders import DecodedPose
from edgepose.keypoints.skeleton import COCO
from edgepose.pose.candidate import PoseCandidate, build_poses
from tests.spatial.scenes import CAMERA, center_on_hips, compute_mpjpe_mm, motion

BODY = motion("lunge")[0][25]


def build_ideal_poses(camera, scores=None, skeleton=COCO):
    """Returns the result of a model with exact depths, measured from an arbitrary plane."""
    joints = DecodedPose(
        camera.project(BODY), np.ones(17) if scores is None else scores, camera.to_camera(BODY)[:, 2] - 3
    )
    return build_poses([PoseCandidate.from_pose(joints, camera.size)], skeleton, camera.size)


def test_predicted_depths_become_3d_joints():
    assert compute_mpjpe_mm(build_ideal_poses(CAMERA).keypoints_3d[0], center_on_hips(CAMERA.to_camera(BODY))) < 8


def test_lifter_keeps_predicted_depths_and_adds_position():
    camera = Camera.from_look_at((2, 1, 2), (1, 0.9, -1), fov_deg=95)
    poses, truth = build_ideal_poses(camera), camera.to_camera(BODY)
    lifted = Lifter(fov_deg=95).photo(poses)
    np.testing.assert_allclose(lifted.keypoints_3d[..., 2], poses.keypoints_3d[..., 2], atol=1e-5)
    np.testing.assert_allclose(lifted.keypoints_3d[0] + lifted.positions, truth, atol=0.04)


def test_invisible_joints_are_nan():
    joints = build_ideal_poses(CAMERA, (np.arange(17) != 9) * 1.0).keypoints_3d[0]
    assert np.isnan(joints).any(1).tolist() == [index == 9 for index in range(17)]
    assert np.isnan(build_ideal_poses(CAMERA, (np.arange(17) < 9) * 1.0).keypoints_3d).all()
    assert np.isnan(
        build_ideal_poses(CAMERA, skeleton=Skeleton(tuple(f"j{index}" for index in range(17)))).keypoints_3d
    ).all()


def test_2d_model_gives_no_3d_joints():
    joints = DecodedPose(CAMERA.project(BODY), np.ones(17))
    poses = build_poses([PoseCandidate.from_pose(joints, CAMERA.size)], COCO, CAMERA.size)
    assert poses.keypoints_3d is None
    assert Lifter().photo(poses).keypoints_3d.shape == (1, 17, 3)
