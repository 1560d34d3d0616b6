"""Draws skeletons and labels on images."""

from dataclasses import replace

import cv2
import numpy as np

from edgepose.keypoints.image import check_image
from edgepose.keypoints.poses import MIN_VISIBLE_SCORE, Poses

# BGR. Left and right are distinguishable with color blindness.
SIDE_COLORS = {"l": (255, 190, 40), "r": (40, 160, 255), "": (150, 240, 130)}
_SHIFT = 4  # OpenCV draws at sub-pixel positions given as fixed-point numbers


def draw_poses(image: np.ndarray, poses: Poses, mirror: bool = False) -> np.ndarray:
    """Draws skeletons and ids on a copy of an image.

    Args:
        image: A BGR uint8 array of shape (height, width, 3).
        poses: The poses, in that image's pixels.
        mirror: Whether to flip the result horizontally. Text stays readable.

    Returns:
        The annotated copy.

    Raises:
        InputError: If `image` is invalid.
    """
    image = check_image(image)
    canvas = cv2.flip(image, 1) if mirror else image.copy()
    draw_skeletons(canvas, mirror_poses(poses, image.shape[1]) if mirror else poses)
    return canvas


def mirror_poses(poses: Poses, width: int) -> Poses:
    """Returns the poses' coordinates on the horizontally flipped image. Left joints are still the person's left."""
    keypoints = poses.keypoints * (-1, 1) + (width, 0)
    return replace(
        poses, keypoints=keypoints, boxes=poses.boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (width, 0, width, 0)
    )


def get_limb_side(sides: tuple[str, ...], limb: tuple[int, int]) -> str:
    """Returns "l" or "r" for a limb with both joints on that side, else ""."""
    return sides[limb[0]] if sides[limb[0]] == sides[limb[1]] else ""


def draw_skeletons(canvas: np.ndarray, poses: Poses, ids: bool = True) -> None:
    """Draws the visible joints and limbs in place, and with `ids` each person's id."""
    sides = poses.skeleton.sides
    positions = np.rint((poses.keypoints - 0.5) * 2**_SHIFT).clip(-(2**24), 2**24).astype(int).tolist()
    for person, points in enumerate(positions):
        is_visible = (poses.keypoint_scores[person] >= MIN_VISIBLE_SCORE).tolist()
        left, top, right, bottom = poses.boxes[person].tolist()
        thickness = max(1, round(min(max(right - left, bottom - top), max(canvas.shape)) / 130))
        for start, end in poses.skeleton.limbs:
            if is_visible[start] and is_visible[end]:
                color = SIDE_COLORS[get_limb_side(sides, (start, end))]
                cv2.line(canvas, points[start], points[end], color, thickness, cv2.LINE_AA, _SHIFT)
        for point, visible in zip(points, is_visible, strict=True):
            if visible:
                cv2.circle(canvas, point, (thickness + 1) * 3 << _SHIFT - 2, (255, 255, 255), -1, cv2.LINE_AA, _SHIFT)
        if ids and poses.ids is not None:
            scale = max(0.45, max(canvas.shape) / 1500)
            draw_label(
                canvas, str(poses.ids[person]), round((left + right) / 2 - 16 * scale), round(top - 30 * scale), scale
            )


def draw_label(canvas: np.ndarray, text: str, left: int, top: int, scale: float) -> int:
    """Draws white text on a dark background, clamped to the canvas. Returns the label's height in pixels."""
    thickness = max(1, round(scale * 1.5))
    (width, height), baseline = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, thickness)
    padding = max(2, baseline)
    label_width, label_height = width + 2 * padding, height + 2 * padding
    left, top = max(0, min(left, canvas.shape[1] - label_width)), max(0, min(top, canvas.shape[0] - label_height))
    cv2.rectangle(canvas, (left, top), (left + label_width, top + label_height), (30, 24, 20), -1)
    origin = left + padding, top + padding + height
    cv2.putText(canvas, text, origin, cv2.FONT_HERSHEY_SIMPLEX, scale, (255, 255, 255), thickness, cv2.LINE_AA)
    return label_height
