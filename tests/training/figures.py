"""A synthetic data set: stick figures with one color per joint."""

import json

import cv2
import numpy as np

JOINTS = ("head", "left_paw", "right_paw", "tail")
COLORS = ((0, 0, 255), (0, 255, 0), (255, 0, 0), (0, 255, 255))
JOINT_POSITIONS = np.array([[64, 28], [90, 58], [38, 58], [64, 100]])


def write_figures(directory, count=16, joints=JOINTS, depths=False):
    """COCO labels for `count` photos of 200x128 pixels, whose right-hand part is empty. Returns the label file."""
    rng, images, people = np.random.default_rng(0), [], []
    (directory / "images").mkdir(parents=True)
    for number in range(1, count + 1):
        photo, points = (
            np.full((128, 200, 3), 90, np.uint8),
            JOINT_POSITIONS + rng.integers(-12, 13, JOINT_POSITIONS.shape),
        )
        for point, color in zip(points.tolist(), COLORS, strict=True):
            cv2.line(photo, (64, 64), point, (160, 160, 160), 3)
            cv2.circle(photo, point, 8, color, -1)
        cv2.imwrite(str(directory / "images" / f"{number}.png"), photo)
        images.append({"id": number, "file_name": f"{number}.png", "width": 200, "height": 128})
        person = {"id": number, "image_id": number, "category_id": 1, "bbox": [16, 6, 96, 116], "area": 6000}
        person["keypoints"] = np.c_[points + 0.5, np.full(4, 2)].ravel().tolist()
        people.append(person | ({"keypoint_depths": [0.1, 0.3, -0.3, None]} if depths and number % 2 else {}))
    categories = [{"id": 1, "name": "figure", "keypoints": list(joints), "skeleton": [[1, 2], [1, 3], [1, 4]]}]
    path = directory / "keypoints.json"
    path.write_text(json.dumps({"images": images, "annotations": people, "categories": categories}))
    return path
