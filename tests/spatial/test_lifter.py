from dataclasses import replace

import numpy as np
import pytest

from benchmarks import mocap
from edgepose import Camera, Lifter, Poses, Skeleton
from edgepose.datasets.mocap import estimate_height_m, read_mocap
from edgepose.datasets.synthetic.postures import ACTIVITIES
from edgepose.datasets.synthetic.random_motion import synthesize_activity
from edgepose.errors import InputError, ModelError
from edgepose.keypoints.skeleton import COCO
from edgepose.runtimes.engines import find_engine
from edgepose.spatial.angles import get_angle_names, joint_angles
from edgepose.spatial.body import TO_JOINTS, TO_SEGMENTS, make_segment_table
from tests.spatial.scenes import CAMERA, center_on_hips, compute_mpjpe_mm, motion, project_poses
from tests.support import require_shared_file

WORLD, TIMES_S = motion()
PIXELS, SCORES = CAMERA.project(WORLD), np.full((len(WORLD), 17), 0.95)


@pytest.fixture
def lifter():
    return Lifter()


def test_accuracy_on_held_out_subjects(lifter):
    figures = mocap.measure(lifter, read_mocap(require_shared_file("data/mocap/val.npz")), every=2)
    assert figures.mpjpe_mm < 58
    assert figures.distance_error < 0.05


@pytest.mark.parametrize("name", ["squat", "push_up", "sit_up", "plank", "lunge", "pull_up"])
@pytest.mark.parametrize("fps", [8, 60])
def test_exercises_at_any_frame_rate(lifter, name, fps):
    world, times_s = motion(name, fps, seed=5)
    joints = lifter(CAMERA.project(world), np.ones((len(world), 17)), CAMERA.size, times_s)
    assert compute_mpjpe_mm(joints, center_on_hips(CAMERA.to_camera(world))) < 75


@pytest.mark.parametrize(
    ("activity", "posture"),
    [("supine", "supine"), ("prone", "prone"), ("side", "on one side"), ("floor_sitting", "sitting or crouching")],
)
def test_accuracy_on_floor_exercises(lifter, activity, posture):
    clips = synthesize_activity(ACTIVITIES[activity], 8, np.random.default_rng(7))
    errors_mm = mocap.measure_by_posture(lifter, list(clips[:, :30]))
    assert len(errors_mm[posture]) > 60
    assert errors_mm[posture].mean() < 58


@pytest.mark.parametrize("side_deg", [0, 60, 140, 250])
def test_knee_angles_are_view_invariant(lifter, side_deg):
    side = np.radians(side_deg)
    camera = Camera.from_look_at((4 * np.sin(side), 1.3, 4 * np.cos(side)), (0, 0.9, 0))
    joints = lifter(camera.project(WORLD), SCORES, camera.size, TIMES_S)
    knee = get_angle_names().index("left_knee")
    assert np.abs(joint_angles(joints) - joint_angles(WORLD))[:, knee].mean() < 12


@pytest.mark.parametrize(
    ("size", "fov_deg", "aim_m"), [((1080, 1920), 70, 0), ((1280, 720), 90, 2), ((640, 480), 35, 0)]
)
def test_position_with_a_known_lens_and_height(size, fov_deg, aim_m):
    world, camera = 0.8 * WORLD, Camera.from_look_at((2.4, 1.4, 3.0), (aim_m, 0.8, 0), size, fov_deg)
    truth = camera.to_camera(world)
    for lens in ({"fov_deg": fov_deg}, {"camera": camera}):
        lifter = Lifter(height_m=estimate_height_m(world), **lens)
        joints, positions = lifter.locate(camera.project(world), SCORES, size, TIMES_S)
        assert np.median(np.linalg.norm(positions - truth[:, 11:13].mean(1), axis=1)) < 0.2
        assert compute_mpjpe_mm(joints, center_on_hips(truth)) < 50


def test_lens_distortion_is_removed(lifter):
    bent = replace(CAMERA, distortions=np.array([-0.3, 0.1, 0.002, 0.0]))
    world = WORLD[:5] + np.array([1.5, 0, 0])
    actual = Lifter(camera=bent)(bent.project(world), SCORES[:5])
    np.testing.assert_allclose(actual, lifter(CAMERA.project(world), SCORES[:5], CAMERA.size), atol=2e-3)


def test_update_equals_batch_call_for_each_id(lifter):
    other = motion("jumping_jack")[0] + (1, 0, 0)
    expected = lifter(PIXELS, SCORES, image_size=CAMERA.size, times_s=TIMES_S)
    for index, time_s in enumerate(TIMES_S):
        order = slice(None, None, 1 if index % 2 else -1)
        poses = lifter.update(project_poses(CAMERA, [WORLD[index], other[index]][order], [7, 9][order]), 1.7e9 + time_s)
        np.testing.assert_allclose(poses.keypoints_3d[poses.ids == 7][0], expected[index], atol=1e-4)
    np.testing.assert_allclose(expected[:, 11] + expected[:, 12], 0, atol=1e-5)


def test_lifter_is_causal_and_uses_history(lifter):
    whole = lifter(PIXELS, SCORES, CAMERA.size, TIMES_S)
    np.testing.assert_array_equal(lifter(PIXELS[:20], SCORES[:20], CAMERA.size, TIMES_S[:20]), whole[:20])
    photos = lifter(PIXELS, SCORES, CAMERA.size)
    np.testing.assert_array_equal(photos[0], whole[0])
    assert 1 < compute_mpjpe_mm(photos, whole) < 60


@pytest.mark.parametrize("time_s", [5.0, 0.1])
def test_history_resets_after_a_gap_or_rewind(lifter, time_s):
    for index in range(20):
        lifter.update(project_poses(CAMERA, [WORLD[index]], [1]), TIMES_S[index])
    poses = project_poses(CAMERA, [WORLD[30]], [1])
    np.testing.assert_array_equal(lifter.update(poses, time_s).keypoints_3d, lifter.photo(poses).keypoints_3d)


def test_expired_histories_are_released(lifter):
    for index in range(300):
        lifter.update(project_poses(CAMERA, WORLD[:2], [0, 1 + index]), index / 10)
    assert len(lifter._histories) <= 13
    assert len(lifter._histories[0].times_s) <= 11


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30, 0.0])
def test_low_score_joints_are_nan_and_ignored(lifter, bad):
    scores, pixels = SCORES.copy(), PIXELS.copy()
    scores[:, 15:], pixels[:, 15:] = 0.1, bad
    joints = lifter(pixels, scores, CAMERA.size, TIMES_S)
    assert np.isnan(joints[:, 15:]).all()
    np.testing.assert_array_equal(joints, lifter(PIXELS, scores, CAMERA.size, TIMES_S))
    assert compute_mpjpe_mm(joints[:, :15], center_on_hips(CAMERA.to_camera(WORLD))[:, :15]) < 70


@pytest.mark.parametrize("seen", [[], range(5), range(10), [7, 8, 9, 10, 13, 14, 15, 16]])
def test_too_few_joints_give_no_pose(lifter, seen):
    scores = np.isin(np.arange(17), seen)[None] * 0.9
    assert all(np.isnan(part).all() for part in lifter.locate(PIXELS[:1], scores, CAMERA.size))


def test_degenerate_or_non_finite_keypoints_give_nan(lifter):
    for pixels in (np.full((1, 17, 2), 100.0), np.full((1, 17, 2), np.nan)):
        assert np.isnan(lifter(pixels, SCORES[:1], CAMERA.size)).all()


def test_openvino_gives_the_same_joints(lifter):
    if not find_engine("openvino").is_installed:
        pytest.skip("needs OpenVINO")
    actual = Lifter(runtime="openvino")(PIXELS, SCORES, CAMERA.size, TIMES_S)
    np.testing.assert_allclose(actual, lifter(PIXELS, SCORES, CAMERA.size, TIMES_S), atol=1e-3)


def test_empty_poses(lifter):
    assert lifter.update(Poses.empty(), 0.0).keypoints_3d.shape == (0, 17, 3)
    assert lifter(PIXELS[:0], SCORES[:0], CAMERA.size, []).shape == (0, 17, 3)


def test_other_skeletons_are_matched_by_name(lifter):
    poses, order = project_poses(CAMERA, WORLD[20:21]), [*range(16, 4, -1), 0]
    names = [COCO.joints[index].replace("left_", "L_").replace("right_", "R_") for index in order[:-1]]
    other = replace(
        poses,
        keypoints=poses.keypoints[:, order],
        keypoint_scores=poses.keypoint_scores[:, order],
        skeleton=Skeleton((*names, "head_top")),
    )
    faceless = replace(poses, keypoint_scores=poses.keypoint_scores * (np.arange(17) >= 5))
    np.testing.assert_array_equal(lifter.photo(other).keypoints_3d, lifter.photo(faceless).keypoints_3d[:, order])
    with pytest.raises(ModelError, match="COCO's body joints"):
        lifter.photo(replace(other, skeleton=Skeleton(tuple("abcdefghijklm"))))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((PIXELS[0], SCORES[0], (640, 480)), "shapes"),
        ((PIXELS, SCORES[:3], (640, 480)), "shapes"),
        ((PIXELS, SCORES), "image_size"),
        ((PIXELS, SCORES, (480, 640, 3)), "image_size"),
        ((PIXELS, SCORES, (640, 0)), "image_size"),
        ((PIXELS, SCORES, (640, 480), TIMES_S[::-1]), "non-decreasing"),
        (("many", SCORES, (640, 480)), "numbers"),
    ],
)
def test_invalid_arrays_are_rejected(lifter, arguments, words):
    with pytest.raises(InputError, match=words):
        lifter(*arguments)


@pytest.mark.parametrize(
    "options", [{"height_m": 175}, {"fov_deg": 0}, {"fov_deg": np.nan}, {"fov_deg": 60, "camera": CAMERA}]
)
def test_invalid_arguments_are_rejected(options):
    with pytest.raises(InputError):
        Lifter(**options)


def test_wrong_model_or_image_size_is_rejected():
    with pytest.raises(ModelError, match="a lifter model is needed"):
        Lifter("small")
    with pytest.raises(InputError, match=r"'door' was calibrated at 640x480 .* 1280x720"):
        Lifter(camera=replace(CAMERA, name="door"))(PIXELS, SCORES, (1280, 720))


def test_output_filter_reduces_jitter(lifter):
    pixels = PIXELS[:1] + np.random.default_rng(0).normal(0, 2, PIXELS.shape)
    video, photos = lifter(pixels, SCORES, CAMERA.size, TIMES_S), lifter(pixels, SCORES, CAMERA.size)
    assert np.abs(np.diff(video[..., 2], axis=0)).mean() < 0.55 * np.abs(np.diff(photos[..., 2], axis=0)).mean()


def test_track_adapts_to_unusual_proportions(lifter):
    world, times_s = motion("jumping_jack")
    scales = make_segment_table(1, forearm=0.78, upper_arm=1.08, thigh=0.9, shin=1.1)
    world = np.tile((world.swapaxes(1, 2) @ TO_SEGMENTS * scales @ TO_JOINTS).swapaxes(1, 2), (2, 1, 1))
    arguments = CAMERA.project(world), np.ones((len(world), 17)), CAMERA.size
    video, photos = lifter(*arguments, np.arange(len(world)) * times_s[1]), lifter(*arguments)

    def measure_forearm_error_m(joints):
        return abs(np.linalg.norm(joints[-30:, 9] - joints[-30:, 7], axis=1).mean() - 0.78 * 0.26)

    assert measure_forearm_error_m(video) < 0.7 * measure_forearm_error_m(photos)
