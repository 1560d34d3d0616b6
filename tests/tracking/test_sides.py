import numpy as np

from edgepose.keypoints.decoders import DecodedPose
from edgepose.keypoints.skeleton import COCO, Skeleton
from edgepose.tracking.config import TrackerConfig
from edgepose.tracking.sides import SideStabilizer, find_side_groups


def stabilize_strides(strides_px, fps=30):
    """Returns the output's signed distance between the ankles, given the network's."""
    stabilizer, outputs = SideStabilizer(find_side_groups(COCO), TrackerConfig()), []
    for stride_px in strides_px:
        points = np.zeros((17, 2))
        points[13:, 0] = np.array([0.25, -0.25, 0.5, -0.5]) * stride_px
        ankles = stabilizer.update(DecodedPose(points, np.ones(17)), 300, 1 / fps).points[15:, 0]
        outputs.append(ankles[0] - ankles[1])
    return np.array(outputs)


def test_swapped_frames_are_corrected_and_real_crossings_are_kept():
    strides_px = 120 * np.sin(np.arange(60) / 30 * 2 * np.pi * 1.4)
    is_swapped = np.isin(np.arange(60), [4, 5, 6, 16, 37, 38])
    np.testing.assert_allclose(stabilize_strides(np.where(is_swapped, -strides_px, strides_px)), strides_px)


def test_wrong_first_frame_is_not_kept():
    assert (stabilize_strides([-100] + [100] * 40)[25:] == 100).all()


def test_distant_frames_are_left_unchanged():
    assert stabilize_strides([100, -100, 100], fps=4).tolist() == [100, -100, 100]


def test_skeleton_without_human_limbs_has_no_pairs():
    assert not any(find_side_groups(Skeleton(("snout", "left_ear", "right_ear", "tail"))))
