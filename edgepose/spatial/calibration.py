"""Calibration files in the TOML form that Anipose and Pose2Sim share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

import cv2
import numpy as np

from edgepose.errors import InputError
from edgepose.files import read_toml
from edgepose.records import from_record
from edgepose.spatial.camera import Camera

MAX_CAMERAS = 32
UNITS_M = {"m": 1.0, "cm": 0.01, "mm": 0.001}
# The format has no unit. A rig is narrower than this in meters and wider than this in millimeters.
_MAX_SPACING_M = 60

Vector3 = tuple[float, float, float]


@dataclass(frozen=True)
class _CameraRecord:
    size: tuple[float, float]
    matrix: tuple[Vector3, Vector3, Vector3]
    distortions: tuple[float, ...]
    rotation: Vector3 = (0, 0, 0)  # a Rodrigues vector
    translation: Vector3 = (0, 0, 0)
    name: str | int | None = None
    fisheye: bool = False

    def __post_init__(self) -> None:
        (fx, _, cx), (_, fy, cy), last_row = self.matrix
        width, height = self.size
        if min(fx, fy) <= 0 or last_row != (0, 0, 1):
            raise ValueError("matrix must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], with fx and fy above 0")
        if not (0 < cx < width and 0 < cy < height):
            raise ValueError(f"principal point ({cx:g}, {cy:g}) is outside the image size {width:g}x{height:g}")
        counts = (4,) if self.fisheye else (4, 5, 8, 12, 14)
        if len(self.distortions) not in counts:
            raise ValueError(
                f"distortions must be {' or '.join(map(str, counts))} numbers, got {len(self.distortions)}"
            )

    def to_camera(self, key: str) -> Camera:
        return Camera(
            (round(self.size[0]), round(self.size[1])),
            np.array(self.matrix, float),
            np.array(self.distortions, float),
            cv2.Rodrigues(np.array(self.rotation, float))[0],
            np.array(self.translation, float),
            self.fisheye,
            key if self.name in (None, "") else str(self.name),
        )


def read_calibration(path: str | Path, unit: str | None = None) -> list[Camera]:
    """Read a calibration file.

    Args:
        path: Anipose or Pose2Sim TOML.
        unit: Unit of the translations: `m`, `cm` or `mm`. By default it is `mm` if the cameras are more than 60 units
            apart, else `m`.

    Returns:
        The cameras in file order, with translations in meters.

    Raises:
        InputError: The file or `unit` is invalid.
    """
    if unit not in (None, *UNITS_M):
        raise InputError(f"unit must be one of {', '.join(UNITS_M)}, got {unit!r}")
    keys = {field.name for field in fields(_CameraRecord)}
    tables = {
        name: {key: value for key, value in table.items() if key in keys}
        for name, table in read_toml(Path(path)).items()
        if isinstance(table, dict) and name != "metadata" and keys & set(table) - {"name"}
    }
    if not 1 <= len(tables) <= MAX_CAMERAS:
        raise InputError(f"{path} has {len(tables)} cameras; it needs a table for each, from 1 to {MAX_CAMERAS}")
    cameras = [
        from_record(_CameraRecord, table, f"{path}, camera {key!r}").to_camera(key) for key, table in tables.items()
    ]
    names = [camera.name for camera in cameras]
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{path}: duplicate camera name {duplicates[0]!r}")
    spacing = np.ptp([camera.center for camera in cameras], axis=0).max()
    scale = UNITS_M[unit or ("mm" if spacing > _MAX_SPACING_M else "m")]
    return [replace(camera, translation=camera.translation * scale) for camera in cameras]


def _contains_name(text: str, name: str) -> bool:
    return bool(re.search(rf"(?<![a-z0-9])(cam(era)?)?{re.escape(name.lower())}(?![a-z0-9])", text.lower()))


def _find_camera_by_name(cameras: Sequence[Camera], source: str) -> Camera | None:
    stem, directory_name = Path(source).stem, Path(source).parent.name
    matches = [camera for camera in cameras if _contains_name(stem, camera.name) or _contains_name(camera.name, stem)]
    matches = matches or [camera for camera in cameras if _contains_name(directory_name, camera.name)]
    return matches[0] if len(matches) == 1 else None


def assign_cameras(cameras: Sequence[Camera], sources: Sequence[str]) -> list[Camera]:
    """Match each video to a camera by file or directory name, falling back to list order.

    Args:
        cameras: The calibrated cameras.
        sources: Video paths.

    Returns:
        One camera for each source.

    Raises:
        InputError: The names are ambiguous and the counts differ.
    """
    named = [camera for source in sources if (camera := _find_camera_by_name(cameras, source))]
    if len(set(named)) == len(sources):
        return named
    if len(cameras) == len(sources):
        return list(cameras)
    unnamed = [source for source in sources if not _find_camera_by_name(cameras, source)]
    raise InputError(
        f"cannot match a camera to {(unnamed or sources)[-1]}: the calibration has "
        f"{', '.join(repr(camera.name) for camera in cameras)}; put one of these names in each file's name"
    )
