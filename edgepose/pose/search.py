"""Finds people in one image: detection at several scales, then pose estimation with second passes."""

from collections.abc import Sequence

import numpy as np

from edgepose.keypoints import boxes
from edgepose.keypoints.boxes import Box
from edgepose.keypoints.depth import get_coco_indices
from edgepose.keypoints.poses import MAX_PEOPLE, MIN_VISIBLE_SCORE
from edgepose.keypoints.skeleton import Skeleton
from edgepose.pose.candidate import PoseCandidate, compute_top_k_score, is_close_up, suppress_duplicates
from edgepose.pose.config import EstimatorConfig
from edgepose.pose.fusion import fuse_poses
from edgepose.pose.inference import ImageInference, TopDownInference
from edgepose.pose.orientation import QUARTER_TURN, BodyAxis
from edgepose.pose.tiling import Detections, find_best_tile, merge_detections, plan_tiles

MAX_DETECTIONS = 3 * MAX_PEOPLE // 2  # some are duplicates or false positives
FIRST_PASS_FACTOR = 0.8  # on `min_confidence`, since the mirrored pass can raise a confidence


class PersonSearch:
    """The steps that photos and video share.

    Args:
        skeleton: The pose model's joints.
        config: The thresholds.
        has_detector: Without a detector the box is the whole image, and tiles and second passes do not apply.
    """

    def __init__(self, skeleton: Skeleton, config: EstimatorConfig, has_detector: bool) -> None:
        self.config, self.body_axis = config, BodyAxis(skeleton, config.max_tilt_deg)
        self._skeleton, self._has_detector = skeleton, has_detector
        self._head_indices = [index for index in get_coco_indices(skeleton)[:7].tolist() if index >= 0]  # and shoulders

    def find_candidates(self, inference: ImageInference, min_confidence: float | None) -> list[PoseCandidate]:
        """Finds the people in a photo.

        Args:
            inference: The photo.
            min_confidence: The minimum `PoseCandidate.confidence`, or None for the config's thresholds.

        Returns:
            One candidate for each person, in descending confidence order.
        """
        config, is_multi_pass = self.config, self._is_multi_pass(inference)
        min_presence = config.min_presence_score if is_multi_pass and min_confidence is None else 0.0
        box_array, score_array = self.detect_boxes(inference)
        detections = [tuple(box) for box in box_array[:MAX_DETECTIONS].tolist()]
        candidates = self.estimate_detections(inference, detections, score_array[:MAX_DETECTIONS].tolist())
        crops = {}
        for candidate, box in zip(candidates, detections, strict=True):
            crops[candidate] = boxes.average_boxes(candidate.box, box)
            # The detector's box is more exact than one derived from the joints, unless it misses part of the body.
            if boxes.get_size(candidate.box) < (1 + config.recrop_distance) * boxes.get_size(box):
                candidate.box = box
        image_size = _get_image_size(inference)
        if not any(self.compute_presence(candidate, image_size) >= config.clear_presence for candidate in candidates):
            for candidate in self.find_inverted(inference):
                candidates.append(candidate)
                crops[candidate] = candidate.box
        if is_multi_pass and config.flip_pass and isinstance(inference, TopDownInference):
            first_pass_confidence = min_confidence and FIRST_PASS_FACTOR * min_confidence
            candidates = self._select_candidates(candidates, first_pass_confidence, image_size)
            self._fuse_mirrored(inference, candidates, [crops[candidate] for candidate in candidates])
        candidates = self._select_candidates(candidates, min_confidence, image_size)
        is_present = any(self.compute_presence(candidate, image_size) >= min_presence for candidate in candidates)
        return candidates if is_present else []

    def compute_presence(self, candidate: PoseCandidate, image_size: tuple[int, int]) -> float:
        """Returns the evidence that a candidate is a person, in 0..1.

        This is the combined score, discounted for the middling joint scores that animals and furniture also reach.
        Legs below the image's top edge get a bonus instead: they have few joints to score, and an animal shows a head.
        """
        config, box, scores = self.config, candidate.box, candidate.pose.scores
        is_headless = len(self._head_indices) > 0 and scores[self._head_indices].max() < MIN_VISIBLE_SCORE
        if is_headless and box[1] < 0.1 * boxes.get_size(box) and is_close_up(box, image_size):
            return min(candidate.combined_score * config.headless_factor, 1.0)
        factor = np.interp(candidate.top_k_score, config.ambiguous_score_range, (config.ambiguous_factor, 1.0))
        return candidate.combined_score * float(factor)

    def plan_tiles(self, inference: ImageInference) -> list[Box]:
        """Returns the tiles that complement a detector run on the whole image; none for a small image."""
        if not self._is_multi_pass(inference):
            return []
        image_size = _get_image_size(inference)
        return plan_tiles(image_size, max(self.config.tile_side_px, max(image_size) / 3))

    def detect_boxes(self, inference: ImageInference) -> Detections:
        """Detects in the whole image and its tiles, then in finer tiles around small people."""
        config, image_size = self.config, _get_image_size(inference)
        bounds = (0.0, 0.0, *image_size)
        regions = [bounds, *self.plan_tiles(inference)]
        detections = inference.detect_boxes(regions)
        merged = merge_detections(regions, detections, bounds)
        side_px = boxes.get_size(regions[-1])
        if not self._is_multi_pass(inference) or side_px < 1.25 * config.min_tile_side_px:
            return merged
        small_boxes = [box for box in merged[0].tolist() if boxes.get_size(box) < config.refine_box_fraction * side_px]
        is_empty_and_large = not len(merged[0]) and side_px >= 1.5 * config.tile_side_px
        if not small_boxes and not is_empty_and_large:
            return merged
        tiles = plan_tiles(image_size, max(0.56 * side_px, config.min_tile_side_px))
        if small_boxes and tiles:
            tiles = sorted({find_best_tile(tiles, box) for box in small_boxes})
        return merge_detections(regions + tiles, detections + inference.detect_boxes(tiles), bounds)

    def estimate_detections(
        self, inference: ImageInference, crops: Sequence[Box], box_scores: Sequence[float]
    ) -> list[PoseCandidate]:
        """Returns one candidate for each detection, from the crop rotation that suits it best."""
        config, candidates = self.config, self._estimate(inference, crops, [0.0] * len(crops))
        if candidates and self._is_multi_pass(inference):
            if self.body_axis.is_defined:
                min_box_score = max(
                    config.rotation_search_box_score, config.rotation_search_box_ratio * max(box_scores)
                )
                trials = [
                    (index, angle)
                    for index, candidate in enumerate(candidates)
                    for angle in self._propose_angles(candidate, crops[index], box_scores[index] >= min_box_score)
                ]
                self._try_rotations(inference, candidates, crops, trials)
            self._recrop(inference, candidates, crops)
        for candidate, box_score in zip(candidates, box_scores, strict=True):
            candidate.box_score = box_score
        return candidates

    def find_inverted(self, inference: ImageInference) -> list[PoseCandidate]:
        """Returns people who are clearly upside down, for whom the detector otherwise gives weak or partial boxes."""
        if not (self._has_detector and self.body_axis.is_defined and isinstance(inference, TopDownInference)):
            return []
        box_array, scores = inference.detect_inverted()
        crops = [tuple(box) for box in box_array[scores >= self.config.rotation_search_box_score].tolist()]
        candidates = self._estimate(inference, crops, [2 * QUARTER_TURN] * len(crops))
        for candidate, score in zip(candidates, scores.tolist(), strict=False):
            candidate.box_score = score
        return [candidate for candidate in candidates if self.is_clearly_inverted(candidate)]

    def is_clearly_inverted(self, candidate: PoseCandidate) -> bool:
        """Returns whether a candidate is upside down, and scores high enough to need no upright detection."""
        return candidate.angle == 2 * QUARTER_TURN and candidate.top_k_score >= self.config.min_inverted_score

    def estimate_tracks(
        self, inference: ImageInference, crops: Sequence[Box], angles: Sequence[float], may_rotate: bool
    ) -> list[PoseCandidate]:
        """Returns one candidate for each crop box and its rotation. With `may_rotate`, tilted bodies get a trial."""
        candidates = self._estimate(inference, crops, angles)
        if may_rotate and self._is_multi_pass(inference):
            proposals = enumerate(map(self.body_axis.select_angle, candidates))
            trials = [(index, angle) for index, angle in proposals if angle != angles[index]]
            self._try_rotations(inference, candidates, crops, trials)
        self._recrop(inference, candidates, crops)
        return candidates

    def _select_candidates(
        self, candidates: list[PoseCandidate], min_confidence: float | None, image_size: tuple[int, int]
    ) -> list[PoseCandidate]:
        config = self.config
        if min_confidence is None:
            accepted = [
                candidate
                for candidate in candidates
                if candidate.top_k_score >= config.min_top_k_score
                and max(candidate.combined_score, self.compute_presence(candidate, image_size))
                >= config.min_combined_score
            ]
        else:
            accepted = [candidate for candidate in candidates if candidate.confidence >= min_confidence]
        return suppress_duplicates(sorted(accepted, key=lambda candidate: -candidate.confidence))[:MAX_PEOPLE]

    def _fuse_mirrored(self, inference: TopDownInference, candidates: list[PoseCandidate], crops: list[Box]) -> None:
        """Averages each candidate with an estimate from a mirrored crop, which offsets errors of the detected box."""
        if not any(self._skeleton.sides):  # Such a model may not have been trained on mirror images.
            return
        image_size = _get_image_size(inference)
        mirrored_poses = inference.estimate_mirrored_poses(crops, [candidate.angle for candidate in candidates])
        for candidate, mirrored in zip(candidates, mirrored_poses, strict=True):
            candidate.pose, _ = fuse_poses(candidate.pose, mirrored, self._skeleton, boxes.get_area(candidate.box))
            candidate.top_k_score = PoseCandidate.from_pose(candidate.pose, image_size, candidate.box).top_k_score

    def _is_multi_pass(self, inference: ImageInference) -> bool:
        return self._has_detector and not inference.is_single_stage

    def _try_rotations(
        self,
        inference: ImageInference,
        candidates: list[PoseCandidate],
        crops: Sequence[Box],
        trials: Sequence[tuple[int, float]],
    ) -> None:
        """Estimates each (index, angle) of `trials`, and replaces the candidates that it improves."""
        config = self.config

        def score_rotation(candidate: PoseCandidate) -> float:
            return float(candidate.pose.scores.sum()) / (config.rotation_gain if candidate.angle else 1.0)

        results = self._estimate(inference, [crops[index] for index, _ in trials], [angle for _, angle in trials])
        for (index, angle), result in zip(trials, results, strict=True):
            is_reliable = not angle or result.top_k_score >= config.min_rotated_score
            if is_reliable and score_rotation(result) > score_rotation(candidates[index]):
                candidates[index] = result

    def _propose_angles(self, candidate: PoseCandidate, crop: Box, is_confident_box: bool) -> list[float]:
        """Returns the rotations to try for a new detection."""
        config, angles = self.config, set()
        score = compute_top_k_score(candidate.pose.scores.tolist())
        if score < config.rotation_search_score and is_confident_box:
            angles = {turn * QUARTER_TURN for turn in ((1, 3) if crop[2] - crop[0] > crop[3] - crop[1] else (2,))}
        if score >= config.min_top_k_score:
            angles.add(self.body_axis.select_angle(candidate))
        return sorted(angles - {0.0})

    def _recrop(self, inference: ImageInference, candidates: list[PoseCandidate], crops: Sequence[Box]) -> None:
        """Replaces each candidate whose crop fitted badly, if a crop around its joints scores better."""
        config = self.config
        indices = [
            index
            for index, candidate in enumerate(candidates)
            if candidate.top_k_score >= config.recrop_score
            and boxes.compute_distance(candidate.box, crops[index]) >= config.recrop_distance
        ]
        if indices and not inference.is_single_stage:
            retries = [candidates[index] for index in indices]
            results = self._estimate(inference, [retry.box for retry in retries], [retry.angle for retry in retries])
            for index, result in zip(indices, results, strict=True):
                if result.pose.scores.sum() > candidates[index].pose.scores.sum():
                    candidates[index] = result

    def _estimate(
        self, inference: ImageInference, crops: Sequence[Box], angles: Sequence[float]
    ) -> list[PoseCandidate]:
        if not crops:
            return []
        image_size = _get_image_size(inference)
        poses = inference.estimate_poses(crops, angles)
        return [
            PoseCandidate.from_pose(pose, image_size, angle=angle) for pose, angle in zip(poses, angles, strict=True)
        ]


def _get_image_size(inference: ImageInference) -> tuple[int, int]:
    height, width, _ = inference.image.shape
    return width, height
