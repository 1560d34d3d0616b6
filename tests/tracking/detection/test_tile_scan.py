import numpy as np
import pytest

import edgepose
from edgepose.pose.tiling import plan_tiles
from edgepose.tracking.config import TrackerConfig
from edgepose.tracking.detection.tile_scan import TileScanner
from tests.tracking.scenes import BLUE, ORANGE, render_scene

SIZE = (1920, 1080)
TILES = plan_tiles(SIZE, 640)
TRACKED = [(800, 100, 1100, 1000)]


def scan_frames(frames, tracked):
    scanner = TileScanner(TILES, SIZE, TrackerConfig())
    return [scanner.select_tile(frame, tracked, [], index / 30) for index, frame in enumerate(frames)]


def test_scan_covers_every_tile_once_then_follows_motion():
    static = render_scene(size=SIZE)
    moved = render_scene((ORANGE, 1800, 90), size=SIZE)
    scans = scan_frames([static] * 40 + [moved] * 10, [])
    assert sorted(filter(None, scans[:40])) == sorted(TILES)
    assert list(filter(None, scans[40:])) == [TILES[-1]]


def test_scan_stays_within_budget_under_constant_motion():
    frames = [np.full((1080, 1920, 3), level, np.uint8) for level in (0, 80, 160, 240, 40)]
    scan_count = sum(tile is not None for tile in scan_frames(frames * 60, TRACKED))
    assert len(TILES) < scan_count <= len(TILES) + 300 * TrackerConfig().tiles_per_pose


@pytest.mark.parametrize(("max_people", "expected_count"), [(None, 2), (1, 1)])
def test_tracker_finds_distant_person_with_one_extra_run_per_frame(
    estimator, detector_runs, max_people, expected_count
):
    frame = render_scene((ORANGE, 500, 700), (BLUE, 1700, 90), size=SIZE)
    tracker = edgepose.PoseTracker(estimator, max_people)
    for index in range(12):
        previous_count = len(detector_runs)
        poses = tracker.update(frame, index / 10)
        assert len(detector_runs) - previous_count <= 2
    assert len(poses) == expected_count
    assert max_people is None or len(detector_runs) <= 2
