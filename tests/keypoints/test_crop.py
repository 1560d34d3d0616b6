import cv2
import numpy as np
import pytest

from edgepose.keypoints.crop import MIN_VALUE_RANGE, Crop, to_tensor
from edgepose.keypoints.specs import ImageInput


def create_random_case(seed):
    """Returns a generator, an image shape, and a crop that may extend beyond the image."""
    random = np.random.default_rng(seed)
    width, height = random.integers(40, 900, 2)
    spec = ImageInput(*random.choice([96, 192, 256], 2).tolist())
    center, half = random.uniform(-0.1, 1.1, 2) * (width, height), random.uniform(10, 400, 2)
    return random, (height, width, 3), Crop.from_box([*(center - half), *(center + half)], spec)


@pytest.mark.parametrize("seed", range(40))
def test_warp_matches_matrix(seed):
    random, shape, crop = create_random_case(seed)
    image = cv2.resize(random.integers(0, 256, (shape[0] // 12, shape[1] // 12, 3), np.uint8), shape[1::-1])
    if seed % 4 == 0:
        crop = crop._replace(angle=random.uniform(-3, 3), flip=bool(seed % 8))
    pixels = crop.warp(image)
    positions = crop.to_image(np.dstack(np.meshgrid(np.arange(crop.width), np.arange(crop.height))) + 0.5)
    expected = cv2.remap(image, (positions - 0.5).astype(np.float32), None, cv2.INTER_LINEAR)
    edge_distance = np.minimum(positions, shape[1::-1] - positions).min(2)
    assert pixels.shape == (crop.height, crop.width, 3)
    assert (
        np.abs(pixels.astype(int) - expected)[2:-2, 2:-2][edge_distance[2:-2, 2:-2] > crop.scale + 1].max(initial=0)
        <= 4
    )
    assert not pixels[edge_distance < -crop.scale - 1].any()


@pytest.mark.parametrize("seed", range(10))
def test_points_round_trip(seed):
    random, _, crop = create_random_case(seed)
    crop = crop._replace(angle=random.uniform(-3, 3), flip=bool(seed % 2))
    points = random.uniform(-50, 500, (5, 2))
    np.testing.assert_allclose(crop.to_image(crop.from_image(points)), points, atol=1e-6)


@pytest.mark.parametrize("shape", [(480, 270, 3), (270, 480, 3), (1, 1, 3), (3, 4000, 3)])
def test_letterbox_is_centered_and_fits(shape):
    image = np.full(shape, 255, np.uint8)
    crop = Crop.letterbox(image, ImageInput(256, 256))
    corners = crop.from_image(np.array([[0, 0], shape[1::-1]]))
    np.testing.assert_allclose(corners.mean(0), 128, atol=0.51)
    assert np.ptp(corners, axis=0).max() == pytest.approx(256)
    assert crop.warp(image).shape == (256, 256, 3)


def test_to_tensor_follows_input_spec():
    pixels = np.tile(np.array([10, 20, 30], np.uint8), (2, 4, 1))
    assert to_tensor(pixels, ImageInput(4, 2))[0, 0, 0].tolist() == [30, 20, 10]
    tensor = to_tensor(pixels, ImageInput(4, 2, "NCHW", "BGR", mean=(0, 10, 40), std=(2, 5, 10)))
    assert (tensor.shape, tensor.dtype) == ((1, 3, 2, 4), np.float32)
    assert tensor[0, :, 0, 0].tolist() == [5, 2, -1]


def test_stretch_contrast_expands_only_a_narrow_range_and_keeps_padding_black():
    ramp = np.tile(np.arange(256, dtype=np.uint8)[:, None], (128, 1, 3))
    plain = Crop.letterbox(ramp, ImageInput(64, 64))
    stretched = plain._replace(stretch_contrast=True)
    np.testing.assert_array_equal(stretched.warp(ramp), plain.warp(ramp))
    pixels = stretched.warp(ramp // 4 + 150)
    assert int(np.ptp(pixels[32])) == pytest.approx(MIN_VALUE_RANGE, abs=8)
    assert not pixels[:10].any()


def test_rotated_crop_contains_its_box():
    crop = Crop.from_box((0, 0, 200, 100), ImageInput(50, 100), margin=1.0, angle=np.pi / 2)
    np.testing.assert_allclose(crop.from_image(np.array([[0, 0], [200, 100]])), [[0, 100], [50, 0]], atol=1e-6)
