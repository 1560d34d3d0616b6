"""Builds test images with known joints from labeled photos."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

import edgepose
from edgepose.datasets.dataset import Dataset
from edgepose.evaluation.metrics import compute_similarity

GRAY = (128, 128, 128)


@dataclass(frozen=True)
class Sample:
    """An image and one person's labels, in COCO's 17 joints."""

    image: np.ndarray
    keypoints: np.ndarray  # (17, 2)
    is_labeled: np.ndarray  # (17,)
    box: np.ndarray  # (2, 2) corners
    area: float

    @property
    def extent(self) -> np.ndarray:
        """The box's width and height."""
        return np.ptp(self.box, axis=0)

    def transform(self, linear: np.ndarray, offset: np.ndarray, canvas: np.ndarray) -> "Sample":
        """Draws the image on `canvas` at `linear @ point + offset`, and maps the labels along."""
        matrix = np.c_[linear, offset + (linear.sum(1) - 1) / 2]
        cv2.warpAffine(self.image, matrix, canvas.shape[1::-1], canvas, borderMode=cv2.BORDER_TRANSPARENT)
        keypoints, box = (points @ linear.T + offset for points in (self.keypoints, self.box))
        return Sample(canvas, keypoints, self.is_labeled, np.sort(box, 0), self.area * abs(np.linalg.det(linear)))

    def resize(self, scale: float) -> "Sample":
        interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
        image = cv2.resize(self.image, None, fx=scale, fy=scale, interpolation=interpolation)
        return Sample(image, self.keypoints * scale, self.is_labeled, self.box * scale, self.area * scale**2)

    def paste(self, canvas: np.ndarray, center: tuple[float, float] | np.ndarray) -> "Sample":
        """Draws the image on `canvas` with the person's box centered at `center`."""
        return self.transform(np.eye(2), np.round(center - self.box.mean(0)), canvas)

    def cut_out(self) -> "Sample":
        """Returns only the person's box."""
        return self.paste(create_canvas(*np.round(self.extent).astype(int)), self.extent / 2)

    def is_found(self, poses: edgepose.Poses) -> bool:
        """Returns whether any pose has an object keypoint similarity of 0.5 or more."""
        errors = np.linalg.norm(poses.keypoints - self.keypoints, axis=2)
        similarity = compute_similarity(errors, np.full(len(poses), self.area), poses.skeleton)
        return bool((similarity[:, self.is_labeled].mean(1) >= 0.5).any())


def create_canvas(width: int, height: int) -> np.ndarray:
    return np.full((height, width, 3), GRAY, np.uint8)


def read_samples(dataset: Dataset, rows: np.ndarray) -> Iterator[Sample]:
    people = dataset.people
    for row in rows:
        image = edgepose.read_photo(dataset.get_image_path(people.image_indices[row]))
        box = people.boxes[row].reshape(2, 2).astype(float)
        yield Sample(image, people.keypoints[row], people.visibility[row] > 0, box, float(people.areas[row]))


def read_whole_bodies(dataset: Dataset, count: int, is_standing: bool = False) -> Iterator[Sample]:
    """Yields people of over 130 px with every joint below the head labeled."""
    people = dataset.people
    widths, heights = (people.boxes[:, 2:] - people.boxes[:, :2]).T
    is_selected = (people.visibility[:, 5:] > 0).all(1) & (np.maximum(widths, heights) >= 130)
    if is_standing:
        is_selected &= heights > np.maximum(170, 1.5 * widths)
    return read_samples(dataset, np.flatnonzero(is_selected)[:count])


def read_faces(dataset: Dataset, count: int) -> Iterator[Sample]:
    """Yields the largest faces, enlarged to fill a 640x480 frame. Only the nose and the eyes are scored."""
    people = dataset.people
    eye_distances = np.linalg.norm(people.keypoints[:, 1] - people.keypoints[:, 2], axis=1)
    eye_distances *= (people.visibility[:, :3] == 2).all(1)
    rows = np.argsort(-eye_distances)[:count]
    for sample, eye_distance in zip(read_samples(dataset, rows), eye_distances[rows].tolist(), strict=True):
        face = replace(sample, is_labeled=np.arange(17) < 3, area=(10 * eye_distance) ** 2)
        linear = np.eye(2) * 96 / eye_distance
        offset = (320, 215) - linear @ face.keypoints[1:3].mean(0)
        background = cv2.warpAffine(face.image, np.c_[linear, offset], (640, 480), borderMode=cv2.BORDER_REPLICATE)
        yield face.transform(linear, offset, background)


def rotate_sample(sample: Sample, quarter_turns: int) -> Sample:
    linear = np.linalg.matrix_power(np.array([[0.0, 1.0], [-1.0, 0.0]]), quarter_turns)
    diagonal = linear @ sample.image.shape[1::-1]
    return sample.transform(linear, -np.minimum(diagonal, 0), create_canvas(*np.abs(diagonal).astype(int)))


def shrink_into_frame(sample: Sample, person_px: int, frame_size: tuple[int, int]) -> Sample:
    """Shrinks the photo until its person has this length, and places it on a background of its own blurred colors."""
    background = cv2.resize(cv2.resize(sample.image, (6, 4), interpolation=cv2.INTER_AREA), frame_size)
    position = np.random.default_rng(int(sample.area)).uniform((0.1, 0.35), (0.9, 0.65))
    return sample.resize(person_px / sample.extent.max()).paste(background, position * frame_size)


def keep_legs(sample: Sample) -> Sample:
    """Removes the image above the waist."""
    shoulder_y, hip_y = sample.keypoints[5:7, 1].mean(), sample.keypoints[11:13, 1].mean()
    height, width, _ = sample.image.shape
    top = int(np.clip(hip_y - abs(hip_y - shoulder_y) / 4, 0, height - 32))
    legs = replace(sample, is_labeled=np.arange(17) >= 11)
    return legs.transform(np.eye(2), np.array([0, -top]), create_canvas(width, height - top))


def add_fog(sample: Sample) -> Sample:
    """Reduces the contrast to a quarter."""
    return replace(sample, image=cv2.convertScaleAbs(sample.image, alpha=0.25, beta=0.75 * 190))
