"""Decoders for YOLO-pose: the raw head of v8 and 11, and the form that needs no non-maximum suppression."""

import cv2
import numpy as np

from edgepose.keypoints.decoders.base import MIN_PERSON_SCORE, DecodedPeople, Decoder, get_output
from edgepose.keypoints.specs import Decoding, ImageInput
from edgepose.runtimes.protocol import Tensors

MAX_IOU = 0.7  # Ultralytics' default
_MIN_ROW_COUNT = 10  # a shorter table is a list of joints
_MAX_UNIT_COORDINATE = 4.0  # normalized boxes stay near 0..1


def decode_yolo_pose(outputs: Tensors, decoding: Decoding, spec: ImageInput) -> DecodedPeople:
    """Decodes one candidate for each anchor: box center, box size, score, and x, y and score of each joint."""
    rows = _get_anchor_rows(get_output(outputs, decoding, "predictions"))
    rows = rows[rows[:, 4] > MIN_PERSON_SCORE]
    corners = rows[:, :2] - rows[:, 2:4] / 2
    kept = cv2.dnn.NMSBoxes(np.hstack([corners, rows[:, 2:4]]).tolist(), rows[:, 4].tolist(), 0.0, MAX_IOU)
    kept = np.array(kept, int).ravel()
    boxes = np.hstack([corners, corners + rows[:, 2:4]])
    return _build_people(boxes[kept], rows[kept, 4], rows[kept, 5:], decoding, spec)


def decode_yolo_pose_nms_free(outputs: Tensors, decoding: Decoding, spec: ImageInput) -> DecodedPeople:
    """Decodes one row for each person: xyxy box, score, class, and x, y and score of each joint."""
    rows = get_output(outputs, decoding, "predictions")
    rows = rows[rows[:, 4] > MIN_PERSON_SCORE]
    rows = rows[np.argsort(-rows[:, 4], kind="stable")]
    return _build_people(rows[:, :4], rows[:, 4], rows[:, 6:], decoding, spec)


def _get_anchor_rows(predictions: np.ndarray) -> np.ndarray:
    """Returns (anchors, values). There are more anchors than values, and exporters use either axis order."""
    return predictions.T if predictions.shape[0] < predictions.shape[1] else predictions


def _build_people(
    boxes: np.ndarray, box_scores: np.ndarray, joints: np.ndarray, decoding: Decoding, spec: ImageInput
) -> DecodedPeople:
    joints = joints.reshape(len(joints), joints.shape[1] // 3, 3)
    scale = np.array((spec.width, spec.height) if decoding.units == "unit" else (1.0, 1.0))
    return DecodedPeople(
        joints[..., :2] * scale, joints[..., 2].clip(0, 1), boxes * np.tile(scale, 2), box_scores.clip(0, 1)
    )


def _propose_table(kind: str, name: str, rows: np.ndarray, joint_offset: int) -> list[Decoding]:
    value_count = rows.shape[1] - joint_offset
    if len(rows) < _MIN_ROW_COUNT or value_count < 3 or value_count % 3:
        return []
    is_normalized = 0 < np.abs(rows[:, :4]).max() < _MAX_UNIT_COORDINATE
    return [Decoding(kind, {"predictions": name}, units="unit" if is_normalized else "pixels")]


def _propose_raw(outputs: Tensors, spec: ImageInput) -> list[Decoding]:
    tables = {name: _get_anchor_rows(values[0]) for name, values in outputs.items() if values.ndim == 3}
    return _propose_table("yolo_pose", *tables.popitem(), joint_offset=5) if len(tables) == 1 else []


def _propose_nms_free(outputs: Tensors, spec: ImageInput) -> list[Decoding]:
    tables = {name: values[0] for name, values in outputs.items() if values.ndim == 3}
    if len(tables) != 1:
        return []
    name, rows = tables.popitem()
    has_class_column = rows.shape[1] > 5 and (rows[:, 5] == rows[:, 5].round()).all()
    return _propose_table("yolo_pose_nms_free", name, rows, joint_offset=6) if has_class_column else []


YOLO_POSE = Decoder("yolo_pose", "people", ("predictions",), decode_yolo_pose, _propose_raw)
YOLO_POSE_NMS_FREE = Decoder(
    "yolo_pose_nms_free", "people", ("predictions",), decode_yolo_pose_nms_free, _propose_nms_free
)
