import numpy as np
import pytest

from edgepose.datasets.synthetic.exercises import LENGTHS_M
from edgepose.datasets.synthetic.postures import ACTIVITIES
from edgepose.datasets.synthetic.random_motion import synthesize_activity
from edgepose.spatial.body import SEGMENTS, TO_SEGMENTS


def synthesize(name):
    return synthesize_activity(ACTIVITIES[name], 20, np.random.default_rng(0))


@pytest.mark.parametrize("name", ACTIVITIES)
def test_motion_is_rigid_continuous_and_on_the_floor(name):
    joints = synthesize(name)
    lengths = np.linalg.norm(joints.swapaxes(2, 3) @ TO_SEGMENTS, axis=2)
    assert np.abs(lengths - LENGTHS_M)[..., 1:].max() < 1e-4
    assert np.percentile(np.linalg.norm(np.diff(joints, axis=1), axis=3), 99) < 0.3
    np.testing.assert_allclose(joints[..., 1].min(2), 0, atol=1e-5)


@pytest.mark.parametrize(("name", "low", "high"), [("standing", 0.9, 1), ("supine", -0.2, 0.4), ("prone", -0.2, 0.5)])
def test_spine_orientation_matches_the_activity(name, low, high):
    spine = (synthesize(name).swapaxes(2, 3) @ TO_SEGMENTS)[..., SEGMENTS.index("spine")]
    assert low < np.median(spine[..., 1] / np.linalg.norm(spine, axis=2)) < high


def test_two_handed_grip_keeps_the_wrists_together():
    joints = synthesize("two_handed")
    assert np.median(np.linalg.norm(joints[..., 9, :] - joints[..., 10, :], axis=2)) < 0.15
