import numpy as np

from edgepose.training.data.sampling import BackgroundSampler, WeightedSampler


def test_indices_are_drawn_evenly_by_weight():
    sampler = WeightedSampler(np.array([1.0, 3.0] * 50), seed=0)
    counts = np.bincount(np.concatenate([sampler.sample(step, 20) for step in range(100)]))
    assert np.abs(counts - np.array([10, 30] * 50)).max() <= 3


def test_background_regions_avoid_boxes_and_cover_extra_images(figures):
    sampler = BackgroundSampler(figures, np.vstack([figures.image_sizes, [70, 50]]))
    is_extra = sampler.image_indices == len(figures)
    assert sampler.regions[is_extra].tolist() == [[0, 0, 70, 50]]
    assert sampler.regions[~is_extra, 0].min() >= figures.people.boxes[:, 2].max()
