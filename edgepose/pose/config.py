"""The estimator's thresholds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EstimatorConfig:
    """Thresholds for finding people in one image. A score is a `PoseCandidate.top_k_score` unless named otherwise."""

    # Acceptance. `min_confidence` replaces these. A weak candidate is far more often real beside a clear person.
    min_presence_score: float = 0.21  # `PersonSearch.compute_presence` of one candidate, for a photo to report anyone
    ambiguous_score_range: tuple[float, float] = (0.78, 0.9)  # false positives rarely score above it
    ambiguous_factor: float = 0.6  # on the presence below that range
    headless_factor: float = 1.4  # on the presence of legs alone, which both networks score low
    min_box_score: float = 0.25
    min_top_k_score: float = 0.4
    min_combined_score: float = 0.18  # or the presence, if that is higher

    # Tiles. The detector is reliable for people over about a tenth of the region that it sees.
    tile_side_px: float = 640.0  # and at least a third of the image's longer side, which bounds the tile count
    min_tile_side_px: float = 320.0  # smaller tiles would only enlarge people who are too small to estimate
    small_box_fraction: float = 0.15  # of a region's side: a smaller person is often missed in it
    refine_box_fraction: float = 0.25  # in a photo, a smaller box is detected again in a finer tile

    # Second passes.
    max_tilt_deg: float = 60.0  # a body tilted further is estimated again, upright; over 45 for hysteresis
    rotation_search_score: float = 0.7  # under this, the tilt is unreliable and other rotations are tried
    rotation_search_box_score: float = 0.35  # the minimum for that search, since each try can be a false positive
    rotation_search_box_ratio: float = 0.75  # the same, relative to the image's best box
    min_rotated_score: float = 0.8  # a wrong rotation of a partial body can gain joints, but rarely scores high
    clear_presence: float = 0.3  # if no candidate reaches this, the image is also searched upside down
    min_inverted_score: float = 0.8  # to accept a person from that search
    rotation_gain: float = 1.05  # in the sum of the joint scores; people who really lie down are often better unrotated
    recrop_distance: float = 0.25  # box sizes; a pose this far from its crop is estimated again in a better one
    flip_pass: bool = True  # in photos: one more pose run for each person, on a mirrored crop
    recrop_score: float = 0.6  # the minimum for that
