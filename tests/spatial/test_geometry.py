import cv2
import numpy as np
import pytest

from edgepose import Camera, Skeleton
from edgepose.datasets.synthetic.exercises import LENGTHS_M, MOVEMENTS
from edgepose.datasets.synthetic.synthesizer import BatchSynthesizer, generate_sample_inputs
from edgepose.keypoints.depth import compute_mid_hip
from edgepose.spatial import metrics
from edgepose.spatial.angles import get_angle_names, joint_angles
from edgepose.spatial.body import TO_SEGMENTS
from edgepose.spatial.window import FEATURE_COUNT, SPREAD_GAIN
from tests.spatial.scenes import center_on_hips, motion

BODIES = center_on_hips(motion("lunge", fps=5)[0])


def test_camera_uses_opencv_axes():
    camera = Camera.from_look_at((0, 1, 4), (0, 1, 0), fov_deg=90)
    np.testing.assert_allclose(
        camera.project(np.array([[0, 1, 0], [4, 1, 0], [0, 4, 0]])), [[320, 240], [640, 240], [320, 0]], atol=1e-3
    )
    np.testing.assert_allclose(camera.center, (0, 1, 4), atol=1e-9)


def test_joint_angles():
    arm = Skeleton(("L_Shoulder", "L_Elbow", "L_Wrist"))
    points = np.array([[(0, 0, 0), (0, 1, 0), wrist] for wrist in ((0, 1, 2), (0, 3, 0), (np.nan,) * 3, (0, 1, 0))])
    assert get_angle_names(arm) == ("left_elbow",)
    np.testing.assert_allclose(joint_angles(points, arm)[:, 0], (90, 180, np.nan, np.nan))


def test_each_alignment_is_invariant_to_its_own_transform():
    turn = cv2.Rodrigues(np.array([0.3, -1.0, 0.5]))[0]
    kinds = (metrics.compute_distances, metrics.compute_scaled_distances, metrics.compute_aligned_distances)
    for changed, forgiven in ((BODIES, 3), (1.2 * BODIES, 2), (1.2 * BODIES @ turn + 1, 1), (BODIES * (1, 1, -1), 0)):
        assert [kind(changed, BODIES).mean() < 1e-6 for kind in kinds] == [index >= 3 - forgiven for index in range(3)]


def test_alignment_ignores_nan_joints():
    actual = 0.9 * BODIES[:2]
    actual[0, 3], actual[1, 2:] = np.nan, np.nan
    errors = metrics.compute_aligned_distances(actual, BODIES[:2])
    assert np.isnan(errors).sum(1).tolist() == [1, 17]
    assert np.nanmax(errors) < 1e-6


@pytest.mark.parametrize("name", MOVEMENTS)
def test_exercising_bodies_are_rigid_and_above_the_floor(name):
    for seed in range(5):
        joints = motion(name, fps=5, seed=seed)[0]
        lengths = np.linalg.norm(joints.swapaxes(1, 2) @ TO_SEGMENTS, axis=1)
        np.testing.assert_allclose(lengths[:, 1:], np.tile(LENGTHS_M[1:], (len(joints), 1)), atol=1e-5)
        assert joints[..., 1].min() > 0


def test_synthetic_features_match_their_targets():
    synthesize = BatchSynthesizer([motion()[0]])
    features, joints, seen = synthesize(2000, np.random.default_rng(0))
    np.testing.assert_array_equal(synthesize(2000, np.random.default_rng(0)).features, features)
    assert np.isfinite(features).all() and np.isfinite(joints).all()
    assert 0.7 < seen.mean() < 0.95
    rays = features[:, :34].reshape(-1, 2, 17).swapaxes(1, 2) * features[:, -2, None, None] / SPREAD_GAIN
    misses_m = np.linalg.norm(rays - joints[..., :2] / joints[..., 2:], axis=2) * compute_mid_hip(joints)[..., 2]
    assert 0.008 < np.median(misses_m[seen]) < 0.025
    assert generate_sample_inputs(10).shape == (10, FEATURE_COUNT)
