import cv2
import numpy as np
import pytest

pytest.importorskip("keras")

from edgepose.datasets.read import read_dataset
from edgepose.keypoints.specs import ImageInput
from edgepose.training.data.pose_planner import PosePlanner
from tests.training.data.rendering import render_geometry
from tests.training.figures import COLORS, write_figures

RGB = np.array(COLORS)[:, ::-1]


def plan_batch(dataset, count, **options):
    return PosePlanner(dataset, ImageInput(96, 96), **options).plan(0, count, 1.0, np.random.default_rng(0))


@pytest.mark.parametrize("spec", [ImageInput(96, 128), ImageInput(32, 32)], ids=["tall", "downscaled images"])
def test_labels_match_pixels_under_rotation_truncation_and_flips(figures, spec):
    images, targets = render_geometry(PosePlanner(figures, spec), 240)
    sample, joint = np.nonzero(targets["weights"])
    x, y = targets["points"][sample, joint].astype(int).T
    color_indices = np.abs(images[sample, y, x][:, None] - RGB).sum(2).argmin(1)
    # In a flipped image the green paw is the right one, and its depth moves with it.
    assert (np.array([0, 1, 1, 3])[color_indices] == np.array([0, 1, 1, 3])[joint]).mean() > 0.98
    assert 0.4 < (color_indices[joint == 1] == 2).mean() < 0.6
    has_depth = targets["depth_weights"][sample, joint] > 0
    depths = targets["depths"][sample, joint]
    assert np.isclose(depths, np.array([0.1, 0.3, -0.3, 9])[color_indices])[has_depth].mean() > 0.98
    assert 0.3 < has_depth[joint == 0].mean() < 0.7
    assert not has_depth[joint == 3].any()


def test_flips_preserve_handedness_at_every_rotation(figures):
    targets = plan_batch(figures, 400).targets
    head, left, right, tail = targets["points"][targets["weights"].all(1)].transpose(1, 2, 0)
    down, across = tail - head, left - right
    assert (across[0] * down[1] - across[1] * down[0] > 0).all()
    assert 0.02 < (down[1] < 0).mean() < 0.15  # upside down


def test_skeleton_without_sides_is_never_flipped(tmp_path):
    plan = plan_batch(read_dataset(write_figures(tmp_path, joints=("a", "b", "c", "d"))), 100)
    assert (np.linalg.det(plan.matrices[..., :2]) > 0).all()


def test_background_samples_show_no_subject_and_include_extra_images(figures, tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(8)]
    for path in paths:
        cv2.imwrite(str(path), np.full((50, 70, 3), 40, np.uint8))
    images, targets = render_geometry(PosePlanner(figures, ImageInput(32, 32), backgrounds=paths), 400)
    is_background = ~targets["weights"].any(1)
    assert 0.02 < is_background.mean() < 0.1
    assert set(images[is_background].max((1, 2, 3)).tolist()) == {40, 90}


def test_face_close_ups_frame_the_nose_and_eyes(tmp_path):
    dataset = read_dataset(write_figures(tmp_path, joints=("nose", "left_eye", "right_eye", "tail")))
    dataset.people.keypoints[:, :3] = [[64, 30], [71, 24], [57, 24]]
    targets = plan_batch(dataset, 400).targets
    eye_distances = np.linalg.norm(targets["points"][:, 1] - targets["points"][:, 2], axis=1)
    is_close_up = (targets["weights"] == [1, 1, 1, 0]).all(1) & (eye_distances > 13)
    assert is_close_up.mean() > 0.06


def test_model_without_detector_trains_on_whole_images(figures):
    def get_whole_image_fraction(has_detector):
        planner = PosePlanner(figures, ImageInput(100, 100, box_margin=1.0), has_detector=has_detector)
        return np.isclose(planner.plan(0, 200, 0.0, np.random.default_rng(0)).matrices[..., 0, 0], 2).mean()

    assert get_whole_image_fraction(True) == 0
    assert 0.5 < get_whole_image_fraction(False) < 0.7
