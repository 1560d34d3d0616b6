"""Pose2Sim's four-camera sample, whose calibration is Qualisys XML."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from xml.etree import ElementTree

import cv2
import numpy as np

from edgepose import Camera, Lifter, PoseEstimator, Poses
from edgepose.keypoints.skeleton import COCO
from edgepose.pipeline.multiview import Recording
from edgepose.spatial import metrics
from edgepose.spatial.body import BODY


def write_calibration(qualisys: Path, toml: Path) -> Path:
    """Convert to Pose2Sim's TOML. Qualisys counts in 1/64 pixel and millimetres, and its cameras look along -z."""
    tables = []
    for camera in ElementTree.parse(qualisys).iter("camera"):
        values = {key: float(value) for part in camera for key, value in part.items()}
        rotation = np.diag([1, -1, -1]) @ np.array([[values[f"r{row}{column}"] for column in "123"] for row in "123"])
        fx, fy, cx, cy = (values[f"{part}{axis}"] / 64 for part in ("focalLength", "centerPoint") for axis in "UV")
        table = {
            "name": camera.get("serial"),
            "size": [values["right"] + 1, values["bottom"] + 1],
            "matrix": [[fx, 0.0, cx], [0.0, fy, cy], [0.0, 0.0, 1.0]],
            "distortions": [values[f"{kind}Distortion{order}"] for kind in ("radial", "tangental") for order in "12"],
            "rotation": cv2.Rodrigues(rotation)[0].ravel().tolist(),
            "translation": (-rotation @ [values[axis] / 1000 for axis in "xyz"]).tolist(),
        }
        lines = [f"[{table['name']}]", *(f"{key} = {value!r}" for key, value in table.items()), "fisheye = false"]
        tables.append("\n".join(lines))
    toml.write_text("\n\n".join([*tables, "[metadata]\nadjusted = false\nerror = 0.0\n"]))
    return toml


class Take(NamedTuple):
    """The person whom most cameras see, in every frame."""

    cameras: list[Camera]
    joints: np.ndarray  # (T, 17, 3) in the world
    errors_px: np.ndarray  # (views of them, 17)
    views: list[list[Poses]]  # for each camera and frame: them, or nobody
    times_s: list[float]

    def limb_variation(self) -> float:
        """The median over the body's limbs of the length's deviation over its mean."""
        starts, ends = np.array([limb for limb in COCO.limbs if min(limb) >= BODY.start]).T
        lengths = np.linalg.norm(self.joints[:, starts] - self.joints[:, ends], axis=2)
        return float(np.median(np.nanstd(lengths, 0) / np.nanmean(lengths, 0)))

    def lifted(self, camera: int, lifter: Lifter) -> np.ndarray:
        """(T, 17, 3) from one camera alone."""
        lifter.reset()
        lifted_poses = [
            lifter.update(poses, time_s) for poses, time_s in zip(self.views[camera], self.times_s, strict=True)
        ]
        return np.array([poses.keypoints_3d[0] if len(poses) else np.full((17, 3), np.nan) for poses in lifted_poses])

    def pa_mpjpe_mm(self, joints: np.ndarray) -> float:
        return 1000 * float(np.nanmean(metrics.compute_aligned_distances(joints[:, BODY], self.joints[:, BODY])))


def record(directory: Path, model: str = "base") -> Take:
    with TemporaryDirectory() as temporary_directory:
        calibration = write_calibration(directory / "Calib.qca.txt", Path(temporary_directory, "calibration.toml"))
        recording = Recording(sorted(directory.glob("cam*.mp4")), calibration, PoseEstimator(model))
    cameras, people, views, times_s = recording.rig.cameras, [], [], []
    with recording:
        for moment in recording:
            people.append(subject := max(moment.people, key=lambda person: len(person.views)))
            rows = [subject.views.get(camera.name, slice(0)) for camera in cameras]
            views.append([view.poses[row] for view, row in zip(moment.views, rows, strict=True)])
            times_s.append(moment.views[0].frame.time_s)
    joints, errors_px = np.array([item.joints for item in people]), np.concatenate([item.errors_px for item in people])
    return Take(cameras, joints, errors_px, list(map(list, zip(*views, strict=True))), times_s)
