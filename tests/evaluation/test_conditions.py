import math

import numpy as np
import pytest

from edgepose.evaluation.conditions import CONDITIONS, apply_low_light, apply_motion_blur, apply_occlusion
from edgepose.keypoints.skeleton import Skeleton
from tests.evaluation.people import make_dataset

PEOPLE = make_dataset(Skeleton(("tip",)), [[(60, 80)]]).people
WHITE = np.full((200, 120, 3), 255, np.uint8)


@pytest.mark.parametrize("name", CONDITIONS)
def test_conditions_are_deterministic_and_preserve_the_input(name):
    photo = np.random.default_rng(0).integers(0, 256, WHITE.shape, np.uint8)
    kept = photo.copy()
    first, second = (CONDITIONS[name](photo, PEOPLE, np.random.default_rng(1)) for _ in range(2))
    assert (first == second).all() and (first != photo).any() and (photo == kept).all()
    assert CONDITIONS[name](photo, PEOPLE[:0], np.random.default_rng(1)).dtype == np.uint8


def test_low_light_is_four_stops_with_noise():
    dark = apply_low_light(WHITE, PEOPLE, np.random.default_rng(0))
    assert ((dark.mean() / 255) ** 2.2, dark.std()) == pytest.approx((1 / 16, 5), rel=0.02)


@pytest.mark.parametrize("angle", [0, 0.4, math.pi / 2, 2.5])
def test_motion_blur_preserves_the_centroid(angle):
    dot = np.zeros((41, 41), np.float32)
    dot[20, 20] = 1
    smear = apply_motion_blur(dot, 12, angle)
    assert [(smear * axis).sum() for axis in np.indices(dot.shape)] == pytest.approx([20, 20], abs=1e-3)
    assert np.hypot(*np.ptp(np.nonzero(smear > 1e-4), axis=1)) == pytest.approx(12, abs=1.5)


def test_occlusion_covers_a_joint_with_a_quarter_of_the_box():
    rows, columns = np.nonzero((apply_occlusion(WHITE, PEOPLE, np.random.default_rng(0)) != 255).any(2))
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (35, 55, 84, 104)
