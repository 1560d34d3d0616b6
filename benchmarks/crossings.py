"""Clips with known identities: people cut out of labelled photos walk past each other in an empty room."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

import edgepose
from edgepose.keypoints.skeleton import COCO

FPS = 30
FRAME_COUNT = 90


@dataclass(frozen=True)
class Cutout:
    pixels: np.ndarray  # (H, W, 3)
    mask: np.ndarray  # (H, W)
    keypoints: np.ndarray  # (17, 2)

    @classmethod
    def from_photo(cls, photo: np.ndarray, keypoints: np.ndarray, height_px: float) -> "Cutout":
        """`keypoints` is (17, 3), as COCO labels them, with every joint below the head present."""
        is_visible = keypoints[:, 2] > 0
        scale = height_px / np.ptp(keypoints[is_visible, 1])
        pixels = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        points = (keypoints[:, :2] * scale).astype(np.int32)
        mask = np.zeros(pixels.shape[:2], np.uint8)
        for start, end in COCO.limbs[4:]:
            cv2.line(mask, points[start], points[end], 1, round(0.14 * height_px))
        cv2.fillConvexPoly(mask, cv2.convexHull(points[[5, 6, 11, 12]]), 1)
        head = points[:5][is_visible[:5]].mean(0).astype(np.int32)
        cv2.line(mask, head, points[5:7].mean(0).astype(np.int32), 1, round(0.24 * height_px))
        return cls(pixels, mask, points.astype(float))

    def paste(self, frame: np.ndarray, x: float, y: float) -> np.ndarray:
        """Draws the person with the mid-hip at (x, y), in place. Returns the keypoints there."""
        shift = np.array([x, y]) - self.keypoints[11:13].mean(0)
        matrix, size = np.c_[np.eye(2), shift], frame.shape[1::-1]
        cv2.copyTo(cv2.warpAffine(self.pixels, matrix, size), cv2.warpAffine(self.mask, matrix, size), frame)
        return self.keypoints + shift


def render_crossing(
    room: np.ndarray, far: Cutout, near: Cutout, is_far_moving: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields frames, each with the (2, 17, 2) true keypoints. The far person stands still or walks the other way."""
    height, width = room.shape[:2]
    for offset in np.linspace(-0.35, 0.35, FRAME_COUNT):
        frame = room.copy()
        far_keypoints = far.paste(frame, width * (0.5 - offset * is_far_moving), 0.5 * height)
        yield frame, np.stack([far_keypoints, near.paste(frame, width * (0.5 + offset), 0.53 * height)])


def count_id_switches(results: Sequence[edgepose.Poses], truths: Sequence[np.ndarray]) -> int:
    """Counts id changes, over the frames in which the two people do not overlap."""
    switch_count, last_ids = 0, {}
    for poses, truth in zip(results, truths, strict=True):
        height = np.ptp(truth[0, 5:, 1])
        if not len(poses) or np.linalg.norm(truth[0, 5:].mean(0) - truth[1, 5:].mean(0)) < 0.5 * height:
            continue
        for person, keypoints in enumerate(truth):
            distances = np.linalg.norm(poses.keypoints[:, 5:].mean(1) - keypoints[5:].mean(0), axis=1)
            if distances.min() < 0.2 * height:
                track_id = poses.ids[distances.argmin()]
                switch_count += int(last_ids.setdefault(person, track_id) != track_id)
                last_ids[person] = track_id
    return switch_count
