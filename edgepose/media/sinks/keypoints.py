"""Sinks that write each frame's keypoints: JSON Lines and CSV."""

from typing import Any

import numpy as np

from edgepose.keypoints.poses import Poses
from edgepose.media.frames import FrameResult
from edgepose.media.sinks.lines import LineWriter, format_csv_row, format_json_line
from edgepose.media.sinks.spatial import get_body_cells, get_body_columns, serialize_body

VERSION = 1
_ROUNDING_SCALE = np.array([100.0, 100.0, 1000.0])  # x and y to 0.01 pixel, scores to 0.001


def serialize_people(poses: Poses) -> list[dict[str, Any]]:
    """Returns a JSON-serializable dict for each person in `poses`, with the 3D keys if they have been lifted."""
    if not len(poses):
        return []
    keypoints = (
        np.rint(np.concatenate([poses.keypoints, poses.keypoint_scores[..., None]], 2) * _ROUNDING_SCALE)
        / _ROUNDING_SCALE
    )
    ids = [None] * len(poses) if poses.ids is None else poses.ids.tolist()
    columns = zip(ids, poses.confidence.tolist(), poses.boxes.tolist(), keypoints.tolist(), strict=True)
    records = [
        {"id": id_, "confidence": round(confidence, 3), "box": [round(side, 2) for side in box], "keypoints": joints}
        for id_, confidence, box, joints in columns
    ]
    if poses.keypoints_3d is not None and poses.positions is not None:
        for record, joints, position in zip(records, poses.keypoints_3d, poses.positions, strict=True):
            record |= serialize_body(joints, position, poses.skeleton)
    return records


def serialize_frame(result: FrameResult) -> dict[str, Any]:
    """Returns the JSON Lines record of `result`, as docs/running.md describes it."""
    frame = result.frame
    return {
        "version": VERSION,
        "frame": frame.index,
        "time_s": round(frame.time_s, 4),
        "source": frame.source,
        "image_size": frame.size,
        "people": serialize_people(result.poses),
    }


class KeypointsJsonSink(LineWriter):
    """Writes a line for every frame, including frames without people."""

    def write(self, result: FrameResult) -> None:
        self.append(format_json_line(serialize_frame(result)))


class KeypointsCsvSink(LineWriter):
    """Writes a row for each person in each frame."""

    _has_header = False

    def write(self, result: FrameResult) -> None:
        frame, poses = result.frame, result.poses
        if not self._has_header:
            joints = [f"{joint}_{part}" for joint in poses.skeleton.joints for part in ("x", "y", "score")]
            joints += [] if poses.positions is None else get_body_columns(poses.skeleton)
            self.append(
                format_csv_row(
                    ["frame", "time_s", "source", "id", "confidence", "left", "top", "right", "bottom", *joints]
                )
            )
            self._has_header = True
        for person in serialize_people(poses):
            values = [value for joint in person["keypoints"] for value in joint]
            values += [] if poses.positions is None else get_body_cells(person, poses.skeleton)
            head = [frame.index, round(frame.time_s, 4), frame.source, person["id"], person["confidence"]]
            self.append(format_csv_row([*head, *person["box"], *values]))
