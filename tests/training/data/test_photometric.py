from dataclasses import replace

import cv2
import numpy as np
import pytest

pytest.importorskip("keras")

from keras import ops

from edgepose.training.data.photometric import apply_photometric_augmentation, sample_photometric_parameters
from tests.training.data.rendering import NO_PHOTOMETRIC

IMAGES = np.random.default_rng(0).uniform(40, 215, (16, 3, 48, 64)).astype(np.float32)


def augment(images=IMAGES, **probabilities):
    config, rng = replace(NO_PHOTOMETRIC, **probabilities), np.random.default_rng(0)
    parameters = sample_photometric_parameters(config, len(images), (64, 48), 1.0, rng)
    tensors = {name: ops.convert_to_tensor(values) for name, values in parameters.items()}
    return ops.convert_to_numpy(apply_photometric_augmentation(ops.convert_to_tensor(images), tensors)), parameters


@pytest.mark.parametrize("count", [1, 6, 16])
def test_zero_probabilities_leave_images_unchanged(count):
    np.testing.assert_allclose(augment(IMAGES[:count])[0], IMAGES[:count], atol=1e-3)


def test_blur_matches_opencv_on_the_first_sample_of_each_group():
    images, parameters = augment(blur=1)
    assert np.flatnonzero(np.abs(images - IMAGES).max((1, 2, 3)) > 1).tolist() == [0, 8]
    expected = cv2.sepFilter2D(IMAGES[8, 0], -1, *parameters["blur_kernels"][8])
    np.testing.assert_allclose(images[8, 0, 2:-2, 2:-2], expected[2:-2, 2:-2], atol=1e-2)


def test_patch_comes_from_the_previous_sample():
    images, parameters = augment(patch=1)
    left, top, right, bottom = np.ceil(parameters["patches"][3]).astype(int)
    expected = IMAGES[3].copy()
    expected[:, top:bottom, left:right] = IMAGES[2, :, top:bottom, left:right]
    np.testing.assert_allclose(images[3], expected, atol=1e-3)


def test_color_augmentations_have_their_named_effects():
    np.testing.assert_allclose(augment(channel_swap=1)[0], IMAGES[:, ::-1], atol=1e-3)
    assert np.ptp(augment(grayscale=1, color=1)[0], axis=1).max() < 1e-3
    assert (augment(fog=1)[0].std((1, 2, 3)) < 0.61 * IMAGES.std((1, 2, 3))).all()
    assert augment(low_light=1)[0][::8].mean() < 0.6 * IMAGES.mean()
    assert 3 < (augment(noise=1)[0] - IMAGES)[::8].std() < 8
