import numpy as np
import pytest

pytest.importorskip("keras")

from edgepose.keypoints.crop import Crop
from edgepose.keypoints.specs import ImageInput
from edgepose.training.data import device_store
from edgepose.training.data.box_planner import BoxPlanner
from edgepose.training.data.pipeline import ImagePipeline
from edgepose.training.data.pose_planner import PosePlanner


@pytest.mark.parametrize("planner_class", [PosePlanner, BoxPlanner])
@pytest.mark.parametrize("shard_pixels", [2**31 - 1, 100_000], ids=["one shard", "several shards"])
def test_device_path_matches_host_path(figures, monkeypatch, planner_class, shard_pixels):
    monkeypatch.setattr(device_store, "MAX_SHARD_PIXELS", shard_pixels)
    planner = planner_class(figures, ImageInput(64, 96))
    (expected, expected_targets), (actual, actual_targets) = (
        ImagePipeline(planner, 24, on_device=on_device).render_batch(3) for on_device in (False, True)
    )
    np.testing.assert_equal(actual_targets, expected_targets)
    differences = np.abs(actual.astype(int) - expected)
    assert differences.mean() < 0.2
    assert differences.max() <= 12  # OpenCV may round coordinates to 1/32 pixel
    assert (device_store.assign_locations(planner.images)[-1, 0] > 0) == (shard_pixels == 100_000)


@pytest.mark.parametrize("on_device", [False, True])
def test_unaugmented_sample_matches_the_inference_crop(figures, on_device):
    spec, dataset = ImageInput(96, 96, box_margin=1.5), figures.subset([0])
    images, _ = ImagePipeline(PosePlanner(dataset, spec), 1, augment=False, on_device=on_device).render_batch()
    expected = Crop(64, 64, 1.5 * 116 / 96, 96, 96).warp(dataset.image(0))[..., ::-1]
    assert np.abs(images[0].astype(int) - expected)[14:-14, 14:].max() <= 4
    assert not images[0, :, :10].any()  # outside the image


@pytest.mark.parametrize("planner_class", [PosePlanner, BoxPlanner])
def test_batch_depends_only_on_its_step(figures, planner_class):
    cached, uncached = (
        ImagePipeline(planner_class(figures, ImageInput(64, 64)), 16, cache_bytes=size) for size in (1e9, 0)
    )
    previous_inputs, _ = cached.make_batch(6)
    np.testing.assert_equal(cached.make_batch(7), uncached.make_batch(7))
    assert (previous_inputs["pixels"] != uncached.make_batch(7)[0]["pixels"]).any()
