"""Decides in which frames the detector runs, and on which regions."""

import math
from collections.abc import Collection, Sequence

from edgepose.keypoints import boxes
from edgepose.keypoints.boxes import Box
from edgepose.pose.inference import ImageInference
from edgepose.pose.search import PersonSearch
from edgepose.tracking.config import TrackerConfig
from edgepose.tracking.detection.scene import SceneChange, SceneMonitor
from edgepose.tracking.detection.tile_scan import TileScanner
from edgepose.tracking.selection import TrackFilter
from edgepose.tracking.state import TrackState
from edgepose.tracking.track import Track


class DetectionScheduler:
    """Plans at most one run on the whole frame and one extra run, for each frame.

    Attributes:
        frame_box: The whole frame, as a region.
    """

    def __init__(self, search: PersonSearch, track_filter: TrackFilter, config: TrackerConfig) -> None:
        self._search, self._filter, self._config = search, track_filter, config
        self.scene = SceneMonitor(config)
        self.frame_box: Box = (0, 0, 0, 0)
        self._scanner: TileScanner | None = None
        self._small_size_px = 0.0  # a smaller person is reliably detected only in a tile
        self._detected_s = self._inverted_s = -math.inf

    def begin_frame(self, inference: ImageInference) -> SceneChange:
        """Returns how the frame differs from the previous one, and restarts the tile scan at a cut."""
        change = self.scene.classify_frame(inference.image)
        if change is SceneChange.CUT:
            height, width, _ = inference.image.shape
            if self.frame_box != (0, 0, width, height):
                self._create_scanner(inference, (width, height))
            elif self._scanner:
                self._scanner.restart()
        return change

    def plan_regions(
        self,
        inference: ImageInference,
        tracks: Sequence[Track],
        tracked: Sequence[Box],
        challengers: Collection[Track],
        is_forced: bool,
        time_s: float,
    ) -> list[Box]:
        """Returns the regions in which to detect now.

        Args:
            inference: The frame.
            tracks: All tracks.
            tracked: The active tracks' boxes in this frame.
            challengers: The tracks that are about to preempt a slot.
            is_forced: Whether the whole frame is needed in any case.
            time_s: The frame's timestamp.
        """
        regions = []
        if is_forced or inference.is_single_stage or self._is_frame_due(tracks, tracked, challengers, time_s):
            regions.append(self.frame_box)
            self._detected_s = time_s
        if self._scanner is None:
            return regions
        if len(tracked) >= self._filter.max_people and min(map(boxes.get_size, tracked)) >= self._small_size_px:
            return regions  # A person who needs a tile could not preempt any slot.
        requested = [
            track.candidate.box
            for track in (tracks if regions else ())
            if boxes.get_size(track.candidate.box) < self._small_size_px
            and (track in challengers or track.needs_detection(time_s))
        ]
        tile = self._scanner.select_tile(inference.image, tracked, requested, time_s)
        return regions if tile is None else [*regions, tile]

    def claim_inverted_run(self, regions: Sequence[Box], time_s: float) -> bool:
        """Returns whether this frame's extra detector run is free for an upside-down search, and records it."""
        is_due = list(regions) == [self.frame_box] and time_s - self._inverted_s >= self._config.inverted_interval_s
        if is_due:
            self._inverted_s = time_s
        return is_due

    def is_covered(self, box: Box, regions: Sequence[Box]) -> bool:
        """Returns whether a run on `regions` should have detected a person in `box`."""
        if boxes.get_size(box) >= self._small_size_px:
            return self.frame_box in regions
        tile = regions[-1]
        return tile != self.frame_box and boxes.compute_intersection(box, tile) > 0.9 * boxes.get_area(box)

    def _create_scanner(self, inference: ImageInference, image_size: tuple[int, int]) -> None:
        width, height = image_size
        self.frame_box = (0, 0, width, height)
        left, top, right, bottom = self._filter.zone or (0, 0, 1, 1)
        zone = left * width, top * height, right * width, bottom * height
        tiles = [tile for tile in self._search.plan_tiles(inference) if boxes.compute_intersection(tile, zone)]
        small_size_px = self._search.config.small_box_fraction * max(image_size)
        if tiles and self._filter.min_size * height < small_size_px:
            self._scanner, self._small_size_px = TileScanner(tiles, image_size, self._config), small_size_px
        else:
            self._scanner, self._small_size_px = None, 0.0

    def _is_frame_due(
        self, tracks: Sequence[Track], tracked: Sequence[Box], challengers: Collection[Track], time_s: float
    ) -> bool:
        config, elapsed_s = self._config, time_s - self._detected_s
        if elapsed_s < config.urgent_interval_s:
            return False
        if not tracked or elapsed_s >= config.static_interval_s:
            return True
        for track in tracks:
            if track.state is TrackState.TENTATIVE or track.is_lost_within(config.retry_s, time_s):
                return True
            if elapsed_s >= config.motion_interval_s and (
                track.missed_detection_count or track in challengers or track.is_lost_within(config.max_age_s, time_s)
            ):
                return True
        is_full = len(tracked) >= self._filter.max_people
        if elapsed_s < (config.full_interval_s if is_full else config.motion_interval_s):
            return False
        return self.scene.has_motion_outside(tracked)
