import numpy as np
import pytest

pytest.importorskip("keras")

from edgepose.keypoints.specs import ImageInput
from edgepose.training.data.box_planner import BoxPlanner
from tests.training.data.rendering import render_geometry


@pytest.mark.parametrize("spec", [ImageInput(128, 128), ImageInput(128, 96)], ids=["square", "wide"])
def test_boxes_cover_every_visible_subject(figures, spec):
    images, targets = render_geometry(BoxPlanner(figures, spec), 96)
    for image, boxes, labels in zip(images, targets["boxes"].astype(int), targets["labels"], strict=True):
        assert all(image[top:bottom, left:right].max() > 130 for left, top, right, bottom in boxes[labels > 0])
        for left, top, right, bottom in boxes:
            image[top : bottom + 1, left : right + 1] = 0
    assert images.max() < 130
    assert {0, 1} < set((targets["labels"] != 0).sum(1).tolist())  # backgrounds, single images and mosaics


def test_unaugmented_view_is_the_letterboxed_image(figures):
    plan = BoxPlanner(figures, ImageInput(100, 100)).plan(0, 2, 0.0, np.random.default_rng(0))
    np.testing.assert_allclose(plan.targets["boxes"][:, 0], [[8, 21, 56, 79]] * 2)
    np.testing.assert_array_equal(plan.targets["labels"].sum(1), [1, 1])
