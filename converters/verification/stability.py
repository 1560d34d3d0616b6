"""A label-free test of whether a model finds real joints: they must follow a shift of the image."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from edgepose.keypoints.crop import Crop, to_tensor
from edgepose.keypoints.decoders import WHOLE_FRAME_DECODERS, decode_main_pose
from edgepose.keypoints.poses import MIN_VISIBLE_SCORE
from edgepose.keypoints.specs import Decoding, ImageInput
from edgepose.runtimes.protocol import Tensors

Run = Callable[[np.ndarray], Tensors]  # runs a model on a batch of one
MAX_STABLE_DISTANCE = 0.04  # as a fraction of the input's longer side


class PoseBatch(NamedTuple):
    """One pose for each of N samples, in input pixels."""

    points: np.ndarray  # (N, K, 2)
    scores: np.ndarray  # (N, K)
    boxes: np.ndarray  # (N, 4) xyxy: the person's box; for a top-down model, the crop without its margin


def decode_batch(
    outputs: Sequence[Tensors], decoding: Decoding, spec: ImageInput, boxes: np.ndarray | None = None
) -> PoseBatch:
    """Decodes one pose for each sample: of a whole-frame network, the person in `boxes`, or else the best one."""
    if boxes is None:
        size = np.array([spec.width, spec.height])
        default_box = np.concatenate([size - size / spec.box_margin, size + size / spec.box_margin]) / 2
        decoder = WHOLE_FRAME_DECODERS.get(decoding.kind)
        detected_boxes = [decoder(tensors, decoding, spec).boxes if decoder else () for tensors in outputs]
        boxes = np.array([[*candidates, default_box][0] for candidates in detected_boxes])
    poses = [decode_main_pose(tensors, decoding, spec, box) for tensors, box in zip(outputs, boxes, strict=True)]
    return PoseBatch(np.array([pose.points for pose in poses]), np.array([pose.scores for pose in poses]), boxes)


def find_stable_joints(
    spec: ImageInput, decoding: Decoding, run: Run, crops: Sequence[np.ndarray], poses: PoseBatch | None = None
) -> np.ndarray:
    """Finds the confident joints that a model finds again after the crop is shifted and rotated slightly.

    Any other joint is a guess, which rounding noise can move anywhere.

    Args:
        spec: The model's input.
        decoding: The model's decoding.
        run: Runs the model.
        crops: N BGR crops of the input's size.
        poses: The model's result on `crops`, if it is already known.

    Returns:
        An (N, K) boolean mask.
    """
    poses = poses or decode_batch([run(to_tensor(crop, spec)) for crop in crops], decoding, spec)
    shift = Crop(0.59 * spec.width, 0.47 * spec.height, 1.04, spec.width, spec.height, angle=0.06)
    shifted_boxes = shift.from_image(poses.boxes.reshape(-1, 2, 2)).reshape(-1, 4)
    shifted = decode_batch([run(to_tensor(shift.warp(crop), spec)) for crop in crops], decoding, spec, shifted_boxes)
    distances = np.linalg.norm(shift.to_image(shifted.points) - poses.points, axis=2)
    return (poses.scores >= MIN_VISIBLE_SCORE) & (distances < MAX_STABLE_DISTANCE * max(spec.width, spec.height))
