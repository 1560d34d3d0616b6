import numpy as np
import pytest

from edgepose.keypoints.boxes import compute_intersection, find_overlapping_pairs
from edgepose.pose.tiling import merge_detections, plan_strips, plan_tiles


@pytest.mark.parametrize(("size", "count"), [((1920, 1080), 8), ((1280, 720), 2), ((720, 1280), 2), ((9000, 4), 18)])
def test_tiles_cover_the_image_exactly(size, count):
    covered, tiles = np.zeros(size, bool), plan_tiles(size, 640)
    for left, top, right, bottom in np.round(tiles).astype(int):
        covered[left:right, top:bottom] = True
    assert len(tiles) == count
    assert covered.all()
    assert np.max(tiles, 0)[2:] == pytest.approx(size)


def test_small_image_has_no_tiles():
    assert plan_tiles((640, 360), 640) == plan_tiles((640, 480), 640) == plan_tiles((1, 1), 640) == []


def test_only_elongated_regions_are_split_into_strips():
    assert plan_strips((0, 0, 1920, 1080)) == [(0, 0, 1920, 1080)]
    assert plan_strips((0, 0, 2880, 540)) == [(0, 0, 1575, 540), (1305, 0, 2880, 540)]
    assert plan_strips((0, 0, 540, 2880)) == [(0, 0, 540, 1575), (0, 1305, 540, 2880)]


def test_merge_prefers_complete_box_to_truncated_and_duplicate_ones():
    bounds, tile = (0, 0, 1000, 500), (0, 0, 500, 500)
    complete, truncated, at_image_edge = [450, 100, 650, 400], [450, 100, 500, 400], [0, 0, 40, 90]
    whole = np.array([complete, [0, 0, 42, 95]]), np.array([0.5, 0.4])
    tiled = np.array([truncated, at_image_edge]), np.array([0.9, 0.8])
    boxes, scores = merge_detections([bounds, tile], [whole, tiled], bounds)
    assert (boxes.tolist(), scores.tolist()) == ([at_image_edge, complete], [0.8, 0.5])


def test_overlapping_pairs_match_exhaustive_search():
    corners = np.random.default_rng(0).uniform(0, 300, (40, 2))
    boxes = [tuple(box) for box in np.hstack([corners, corners + 40]).tolist()]
    expected = [(i, j) for i in range(40) for j in range(i + 1, 40) if compute_intersection(boxes[i], boxes[j])]
    assert find_overlapping_pairs(boxes) == expected != []
