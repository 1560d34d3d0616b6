"""Searches a large frame for distant people, one tile at a time."""

import math
from collections.abc import Sequence

import numpy as np

from edgepose.keypoints.boxes import Box
from edgepose.keypoints.image import Image
from edgepose.pose.tiling import find_best_tile
from edgepose.tracking.config import TrackerConfig
from edgepose.tracking.detection.scene import compute_motion_mask, get_grid_slices, sample_grid

SAMPLES_PER_TILE_SIDE = 32  # closer than the width of the smallest detectable person


class TileScanner:
    """Scans every tile after a cut, then those with motion, within a budget that tracking earns.

    Args:
        tiles: The regions to scan; not empty.
        image_size: The frame's width and height.
        config: The thresholds.
    """

    def __init__(self, tiles: Sequence[Box], image_size: tuple[int, int], config: TrackerConfig) -> None:
        self._tiles, self._image_size, self._config = tiles, image_size, config
        spacing_px = (tiles[0][2] - tiles[0][0]) / SAMPLES_PER_TILE_SIDE
        self._grid_size = math.ceil(image_size[0] / spacing_px), math.ceil(image_size[1] / spacing_px)
        # Each tile's samples as they were at its last scan.
        self._reference = np.zeros((self._grid_size[1], self._grid_size[0], 3), np.uint8)
        self._scanned_s = dict.fromkeys(tiles, -math.inf)
        self._pending = set(tiles)
        self._budget = float(len(tiles))
        self._last_scan_s = self._motion_checked_s = -math.inf

    def restart(self) -> None:
        """Marks every tile for scanning."""
        self._pending.update(self._tiles)

    def select_tile(self, frame: Image, tracked: Sequence[Box], requested: Sequence[Box], time_s: float) -> Box | None:
        """Chooses the tile to scan in this frame, if any.

        Args:
            frame: The BGR frame.
            tracked: The boxes of the people being tracked.
            requested: Boxes of small tracks that wait for the detector. Their tiles need no budget.
            time_s: The frame's timestamp.

        Returns:
            The least recently scanned of the tiles that are due.
        """
        config = self._config
        self._budget = min(self._budget + config.tiles_per_pose * len(tracked), len(self._tiles))
        if time_s - self._last_scan_s < config.urgent_interval_s:
            return None
        due = {find_best_tile(self._tiles, box) for box in requested}
        if not tracked or self._budget >= 1:
            interval_s = config.motion_interval_s if tracked else config.urgent_interval_s
            if len(self._pending) < len(self._tiles) and time_s - self._motion_checked_s >= interval_s:
                self._mark_moving_tiles(frame, tracked, time_s)
            due |= self._pending
            if time_s - self._last_scan_s >= config.static_interval_s:
                due = set(self._tiles)
        if not due:
            return None
        tile = min(due, key=lambda tile: (self._scanned_s[tile], tile))
        self._budget = max(self._budget - bool(tracked), 0.0)
        self._scanned_s[tile] = self._last_scan_s = time_s
        self._pending.discard(tile)
        cells = get_grid_slices(tile, self._reference, self._image_size)
        self._reference[cells] = sample_grid(frame, *self._grid_size)[cells]
        return tile

    def _mark_moving_tiles(self, frame: Image, tracked: Sequence[Box], time_s: float) -> None:
        config, grid, self._motion_checked_s = self._config, sample_grid(frame, *self._grid_size), time_s
        mask = compute_motion_mask(grid, self._reference, tracked, self._image_size, config.motion_levels)
        for tile in self._tiles:
            if np.count_nonzero(mask[get_grid_slices(tile, grid, self._image_size)]) >= config.min_motion_samples:
                self._pending.add(tile)
