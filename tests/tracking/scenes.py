"""Frames composited from the bundled portrait."""

import cv2
import numpy as np

import edgepose
from tests.support import PORTRAIT

FPS = 20
ORANGE = edgepose.read_photo(PORTRAIT)[:, 10:370]
BLUE = np.vstack([ORANGE[:200], ORANGE[200:, :, ::-1]])
STRANGER = np.vstack([ORANGE[:200] // 2, ORANGE[200:, :, ::-1]])[:, ::-1].copy()


def render_scene(*people, wall=170, size=(800, 360)):
    """Each person is (image, center x, height), standing on the bottom edge; later ones are in front."""
    frame = np.full((size[1], size[0], 3), wall, np.uint8)
    for image, x, height in people:
        scale = height / image.shape[0]
        resized = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        matrix = np.array([[1.0, 0, x - resized.shape[1] // 2], [0, 1, size[1] - height]])
        cv2.warpAffine(resized, matrix, size, frame, borderMode=cv2.BORDER_TRANSPARENT)
    return frame


def run_tracker(tracker, frames, fps=FPS):
    return [tracker.update(frame, index / fps) for index, frame in enumerate(frames)]
