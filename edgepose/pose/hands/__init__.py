"""Hand tracking: each hand is cropped from its previous joints, and a palm detector periodically adds new ones."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np

from edgepose.errors import InputError, ModelError
from edgepose.keypoints.crop import Crop
from edgepose.keypoints.image import check_image
from edgepose.keypoints.poses import Poses
from edgepose.model_store.directory import find_model
from edgepose.pose.hands.association import Hands, build_hands, list_wrists, remove_hand_false_positives
from edgepose.pose.hands.geometry import HAND, Hand, create_upright_crop
from edgepose.pose.hands.importing import find_fast_hand_model, find_hand_model
from edgepose.pose.hands.networks import HandNetwork, PalmDetector
from edgepose.runtimes.engines import find_engine

__all__ = ["HAND", "MAX_HANDS", "HandTracker", "Hands", "remove_hand_false_positives"]

MAX_HANDS = 32


@dataclass(frozen=True)
class _Config:
    """The tracker's thresholds. Distances are in hand sizes."""

    min_palm_score: float = 0.35  # low, because the landmark network verifies each palm
    min_candidate_presence: float = 0.25  # from a palm's crop, which is often misaligned
    activation_presence: float = 0.85  # from a crop around the candidate's own joints
    min_tracking_presence: float = 0.5
    duplicate_distance: float = 0.35
    reidentification_distance: float = 1.5
    max_age_s: float = 1.0  # how long a lost hand keeps its id
    handedness_momentum: float = 0.8
    # The intervals between runs of the palm detector on one region.
    min_interval_s: float = 0.095  # also between any two runs: every third frame at 30 fps
    raised_wrist_max_interval_s: float = 0.6  # a raised wrist starts at the minimum, which doubles after each miss
    close_view_interval_s: float = 0.29  # the whole frame, where a hand may belong to no visible wrist
    background_interval_s: float = 1.0  # regions that rarely hold a new sign
    max_raised_slope: float = 0.3  # the downward component of a raised forearm's direction
    close_view_forearm: float = 0.2  # a longer forearm, as a fraction of the frame's height, makes a close view
    zoom_out_factor: float = 1.8  # the detector misses a hand that fills its input


_CONFIG = _Config()


class _SearchRegion(NamedTuple):
    key: Hashable
    crop: Crop
    interval_s: float
    is_raised_wrist: bool = False


@dataclass(eq=False)
class _Track:
    id: int
    hand: Hand
    last_seen_s: float


class HandTracker:
    """Detects and tracks hands.

    Args:
        runtime: The runtime of both hand models.
        threads: CPU threads. Defaults to the saved settings or the board's.
        max_hands: The maximum number of hands. Raised hands take precedence.

    Raises:
        InputError: If `max_hands` is out of range.
        ModelError: If the hand models are not installed, or `runtime` cannot read them.
    """

    def __init__(self, runtime: str = "auto", threads: int | None = None, max_hands: int = 4) -> None:
        if not 1 <= max_hands <= MAX_HANDS:
            raise InputError(f"max_hands must be from 1 to {MAX_HANDS}, got {max_hands!r}")
        directory = find_hand_model()
        if runtime != "auto" and not directory.list_artifacts(find_engine(runtime)):
            raise ModelError(f"the hand models do not run on {runtime}; choose litert or openvino (--hands-runtime)")
        palm_directory = find_model(directory.manifest.detector or "palm", "palm", base_directory=directory.path)
        self.network = HandNetwork(directory.load(runtime, threads=threads))
        fast_directory = find_fast_hand_model()
        self.video_network = (
            HandNetwork(fast_directory.load(runtime, threads=threads)) if fast_directory else self.network
        )
        self.detector = PalmDetector(palm_directory.load(runtime, threads=threads))
        self.max_hands = max_hands
        self._ids = count(1)
        self.reset()

    def reset(self) -> None:
        """Deletes all tracks."""
        self._tracks: list[_Track] = []
        self._searches: dict[Hashable, tuple[float, int]] = {}  # by region: the last time, and consecutive misses
        self._time_s = self._last_detection_s = -math.inf

    def photo(self, image: np.ndarray, poses: Poses | None = None) -> Hands:
        """Detects the hands in a still image, without changing any track.

        Args:
            image: A BGR image.
            poses: The image's people. Their wrists locate distant hands, and give each hand its person.

        Returns:
            The hands, with ids from 1.

        Raises:
            InputError: If `image` is not an image.
        """
        image = check_image(image)
        hands: list[Hand] = []
        for region in self._list_search_regions(image, poses, hands):
            if len(hands) < self.max_hands and not (region.key == "zoomed_out" and hands):
                hands += self._detect_hands(self.network, image, region.crop, hands)
        del hands[self.max_hands :]
        return build_hands(hands, range(1, len(hands) + 1), image, poses)

    def update(self, frame: np.ndarray, time_s: float, poses: Poses | None = None) -> Hands:
        """Tracks the hands into the next frame.

        Args:
            frame: A BGR image.
            time_s: Its timestamp. One earlier than the previous frame's resets the tracker.
            poses: The frame's people. Their wrists locate distant hands, and give each hand its person.

        Returns:
            The hands in `frame`.

        Raises:
            InputError: If `frame` is not an image, or `time_s` is not finite.
        """
        frame = check_image(frame)
        if not math.isfinite(time_s):
            raise InputError(f"time_s must be the frame's time in seconds, got {time_s!r}")
        if time_s < self._time_s:
            self.reset()
        active = self._update_tracks(frame)
        if time_s - self._last_detection_s >= _CONFIG.min_interval_s:
            self._add_tracks(frame, time_s, poses, active)
        for track in active:
            track.last_seen_s = time_s
        self._time_s = time_s
        return build_hands([track.hand for track in active], [track.id for track in active], frame, poses)

    def _update_tracks(self, frame: np.ndarray) -> list[_Track]:
        """Estimates each hand of the previous frame again, and returns the tracks that are still present."""
        previous = [track for track in self._tracks if track.last_seen_s == self._time_s]
        hands = self.video_network.estimate_from_hands(frame, [track.hand for track in previous])
        active: list[_Track] = []
        for track, hand in zip(previous, hands, strict=True):
            is_duplicate = any(hand.is_near(other.hand, _CONFIG.duplicate_distance) for other in active)
            if hand.presence >= _CONFIG.min_tracking_presence and not is_duplicate:
                change = (1 - _CONFIG.handedness_momentum) * (hand.right_probability - track.hand.right_probability)
                track.hand = replace(hand, right_probability=track.hand.right_probability + change)
                active.append(track)
        return active

    def _add_tracks(self, frame: np.ndarray, time_s: float, poses: Poses | None, active: list[_Track]) -> None:
        """Searches the most overdue region, so that a frame has at most one detector run, and extends `active`."""
        known = [track.hand for track in active]
        regions = list(self._list_search_regions(frame, poses, known))
        if len(active) >= self.max_hands:  # a raised hand may replace one that points down
            can_replace = any(hand.is_pointing_down for hand in known)
            regions = [region for region in regions if region.is_raised_wrist and can_replace]
        self._searches = {region.key: self._searches.get(region.key, (-math.inf, 0)) for region in regions}

        def compute_lateness(region: _SearchRegion) -> tuple[float, float]:
            last_s, miss_count = self._searches[region.key]
            interval_s = region.interval_s
            if region.is_raised_wrist:
                interval_s = min(interval_s * 2 ** min(miss_count, 8), _CONFIG.raised_wrist_max_interval_s)
            return (time_s - last_s) / interval_s, -interval_s

        region = max(regions, key=compute_lateness, default=None)
        if region is None or compute_lateness(region)[0] < 1:
            return
        self._searches[region.key], self._last_detection_s = (time_s, self._searches[region.key][1] + 1), time_s
        lost = [
            track for track in self._tracks if track not in active and time_s - track.last_seen_s <= _CONFIG.max_age_s
        ]
        for hand in self._detect_hands(self.video_network, frame, region.crop, known):
            match = next((track for track in lost if hand.is_near(track.hand, _CONFIG.reidentification_distance)), None)
            if match:
                lost.remove(match)
            active.append(_Track(match.id if match else next(self._ids), hand, time_s))
        active.sort(key=lambda track: track.hand.is_pointing_down)
        del active[self.max_hands :]
        self._tracks = active + lost

    def _list_search_regions(
        self, image: np.ndarray, poses: Poses | None, known: list[Hand]
    ) -> Iterator[_SearchRegion]:
        """Yields the whole frame, each wrist that has no hand in `known` (raised ones first), and a zoomed-out view."""
        whole, wrists = Crop.letterbox(image, self.detector.spec), list_wrists(poses)
        if wrists and max(wrist.forearm_px for wrist in wrists) < _CONFIG.close_view_forearm * image.shape[0]:
            interval_s = _CONFIG.background_interval_s
        else:
            interval_s = _CONFIG.close_view_interval_s if known or wrists else _CONFIG.min_interval_s
        yield _SearchRegion("whole", whole, interval_s)
        for wrist in sorted(wrists, key=lambda wrist: wrist.direction[1]):
            if all(wrist.compute_distance(hand) > 1 for hand in known):
                center = wrist.point + wrist.direction * wrist.forearm_px * 0.3
                crop = create_upright_crop(center, wrist.direction, 2.5 * wrist.forearm_px, whole.width)
                is_raised = bool(wrist.direction[1] < _CONFIG.max_raised_slope)
                wrist_interval_s = _CONFIG.min_interval_s if is_raised else _CONFIG.background_interval_s
                # Raising a wrist changes its key, so it is searched at once.
                yield _SearchRegion((wrist.person_id, wrist.side, is_raised), crop, wrist_interval_s, is_raised)
        yield _SearchRegion("zoomed_out", whole._replace(scale=whole.scale * _CONFIG.zoom_out_factor), 3 * interval_s)

    def _detect_hands(self, network: HandNetwork, image: np.ndarray, crop: Crop, known: list[Hand]) -> list[Hand]:
        """Returns the hands in `crop` that are not in `known`."""
        hands: list[Hand] = []
        for palm in self.detector.detect_palms(image, crop, _CONFIG.min_palm_score)[: self.max_hands + len(known)]:
            if any(math.dist(palm.center, hand.center) < hand.size / 2 for hand in (*known, *hands)):
                continue
            [hand] = network.estimate_from_palms(image, [palm])
            if hand.presence < _CONFIG.min_candidate_presence:
                continue
            # A real hand is present again in the crop around its own joints. Most false positives are not.
            [hand] = network.estimate_from_hands(image, [hand])
            is_duplicate = any(hand.is_near(other, _CONFIG.duplicate_distance) for other in (*known, *hands))
            if hand.presence >= _CONFIG.activation_presence and not is_duplicate:
                hands.append(hand)
        return hands
