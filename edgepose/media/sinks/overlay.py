"""Renders a result on its frame."""

import cv2
import numpy as np

from edgepose.keypoints.drawing import draw_label, draw_poses, draw_skeletons, mirror_poses
from edgepose.media.frames import FrameResult
from edgepose.media.sinks.spatial import draw_side_views


def render_overlay(result: FrameResult, mirror: bool = False) -> np.ndarray:
    """Draws the skeletons, hands, the apps' text and the pointer.

    Args:
        result: The frame and what to draw on it.
        mirror: Whether to flip the image and the poses horizontally. Text stays readable.

    Returns:
        An annotated (H, W, 3) BGR copy of the frame.
    """
    canvas = draw_poses(result.frame.image, result.poses, mirror)
    height, width = canvas.shape[:2]
    if result.poses.positions is not None:
        draw_side_views(canvas, result.poses)
    if result.hands is not None:
        draw_skeletons(canvas, mirror_poses(result.hands, width) if mirror else result.hands, ids=False)
    unit = max(0.4, min(width, height) / 720)
    top = margin = round(12 * unit)
    for text, scale in ((result.headline, 2.2), (result.caption, 0.9)):
        if text:
            top += _draw_text_line(canvas, text, margin, top, scale * unit) + margin // 2
    for lines_left, cue in enumerate(reversed(result.cues), 1):  # at the bottom, where they hide no face
        _draw_text_line(canvas, cue, margin, height - round(lines_left * 46 * unit), 0.9 * unit)
    if result.pointer is not None:
        x, y, progress = result.pointer
        center, radius = (round((x if mirror else 1 - x) * width), round(y * height)), round(24 * unit)
        cv2.circle(canvas, center, radius, (255, 255, 255), max(1, round(2 * unit)), cv2.LINE_AA)
        if progress > 0:
            cv2.ellipse(canvas, center, (radius, radius), -90, 0, 360 * progress, (150, 240, 130), -1, cv2.LINE_AA)
    return canvas


def _draw_text_line(canvas: np.ndarray, text: str, left: int, top: int, scale: float) -> int:
    """Draws `text`, scaled down if it would not fit, and returns its height in pixels."""
    width = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 1.0, 2)[0][0]
    return draw_label(canvas, text, left, top, min(scale, 0.85 * canvas.shape[1] / max(width, 1)))
