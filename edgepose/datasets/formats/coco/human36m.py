"""Human3.6M in MMPose's COCO form, whose 3D keypoints are in world coordinates without the cameras."""

import re
from contextlib import suppress

import cv2
import numpy as np

from edgepose.datasets.builder import InvalidLabelError, parse_numbers
from edgepose.datasets.dataset import Dataset
from edgepose.datasets.formats.coco.reader import Entry, get_entries, read_coco
from edgepose.datasets.formats.source import LabelSource
from edgepose.datasets.validation import LabelError

# The dataset's order. MMPose's files name the right leg `left`, and the ankles `foot`.
JOINTS = (
    "pelvis", "right_hip", "right_knee", "right_ankle", "left_hip", "left_knee", "left_ankle", "spine", "thorax",
    "neck_base", "head", "left_shoulder", "left_elbow", "left_wrist", "right_shoulder", "right_elbow", "right_wrist",
)  # fmt: skip
# fx, fy, cx, cy by camera serial number, rounded to a pixel.
_INTRINSICS = {
    "54138969": (1145, 1144, 513, 515),
    "55011271": (1150, 1148, 509, 508),
    "58860488": (1149, 1149, 520, 501),
    "60457274": (1146, 1145, 515, 502),
}
_FILE_NAME = re.compile(rf"((S\d+)_[^/\\]+\.({'|'.join(_INTRINSICS)}))_\d+\.\w+$")
_MAX_REPROJECTION_ERROR_PX = 5.0
_MAX_SPAN_M = 5.0  # a larger body is in millimeters


def read_human36m(source: LabelSource) -> Dataset:
    """Read Human3.6M labels, or raise `LabelError`."""
    record, intrinsics = source.record, {}
    for entry in get_entries(record, "images", source.path):
        if match := _FILE_NAME.search(str(entry.get("file_name"))):
            sequence, subject, camera = match.groups()
            intrinsics[str(entry.get("id"))] = entry.setdefault("intrinsics", _INTRINSICS[camera])
            if match[0] == entry["file_name"]:
                entry["file_name"] = f"{subject}/{sequence}/{match[0]}"
    if not intrinsics:  # another dataset with the same joints
        return read_coco(source)
    for category in get_entries(record, "categories", source.path):
        category["keypoints"] = list(JOINTS)
    for entry in get_entries(record, "annotations", source.path):
        with suppress(InvalidLabelError):  # `read_coco` reports a wrong length
            keypoints = parse_numbers(entry.get("keypoints"), 3 * len(JOINTS), "keypoints").reshape(-1, 3)
            keypoints[keypoints[:, 2] == 1, 2] = 2  # here 1 means labeled; in COCO it means occluded
            entry["keypoints"] = keypoints.ravel().tolist()
            if lens := intrinsics.get(str(entry.get("image_id"))):
                _convert_to_camera_frame(entry, keypoints, parse_numbers(lens, 4, "intrinsics"), source)
    return read_coco(source)


def _convert_to_camera_frame(entry: Entry, keypoints: np.ndarray, intrinsics: np.ndarray, source: LabelSource) -> None:
    """Recover the camera's pose from the 2D and 3D keypoints, and rewrite `keypoints_3d` in its coordinates."""
    values = parse_numbers(entry.get("keypoints_3d"), 4 * len(JOINTS), "keypoints_3d").reshape(-1, 4)
    is_known = (values[:, 3] > 0) & np.isfinite(values).all(1)
    usable = is_known & (keypoints[:, 2] > 0) & np.isfinite(keypoints).all(1)
    entry["keypoints_3d"] = None
    if usable.sum() < 6:
        return
    points = values[:, :3] - values[usable, :3].mean(0)
    points /= 1000 if np.ptp(points[usable], axis=0).max() > _MAX_SPAN_M else 1
    rays = (keypoints[usable, :2] - intrinsics[2:]) / intrinsics[:2]
    with suppress(cv2.error):
        _, rotation, translation = cv2.solvePnP(points[usable], rays, np.eye(3), np.zeros(4), flags=cv2.SOLVEPNP_SQPNP)
        points = points @ cv2.Rodrigues(rotation)[0].T + translation.T
        error_px = intrinsics[0] * np.linalg.norm(points[usable, :2] / points[usable, 2:] - rays, axis=1).mean()
        if error_px < _MAX_REPROJECTION_ERROR_PX:
            entry["keypoints_3d"] = np.where(is_known[:, None], points, np.nan).tolist()
            return
    raise LabelError(f"{source.path}: keypoints_3d of annotation {entry.get('id')} do not project onto its keypoints")
