"""Motion capture files: COCO's joints in millimeters, +y up, at 30 Hz."""

import zipfile
import zlib
from itertools import pairwise
from pathlib import Path

import numpy as np

from edgepose.errors import InputError, summarize_error
from edgepose.keypoints.skeleton import COCO
from edgepose.spatial.body import SEGMENTS, TO_SEGMENTS, compute_standing_height

RATE_HZ = 30
MAX_FILE_BYTES = 2**28
_HEIGHT_RANGE_M = (0.8, 2.6)


def read_mocap(path: Path) -> list[np.ndarray]:
    """Read motion capture.

    Args:
        path: An `.npz` file with the arrays `joints` and `start`.

    Returns:
        Each sequence as (T, 17, 3) float32 meters.

    Raises:
        InputError: The file is unreadable, too large, or has an invalid shape or unit.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
                raise ValueError(f"its arrays are larger than the limit of {MAX_FILE_BYTES // 2**20} MB")
        with np.load(path, allow_pickle=False) as arrays:
            joints, starts = arrays["joints"].astype(np.float32) / 1000, arrays["start"]
    except KeyError as error:
        raise InputError(f"{path} must hold the arrays joints and start") from error
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read {path}: {summarize_error(error)}") from error
    if joints.shape[1:] != (len(COCO), 3) or not joints.size or not np.isfinite(joints).all():
        raise InputError(f"{path}: joints must be finite numbers of shape (N, 17, 3), got {joints.shape}")
    bounds = starts.tolist() if starts.ndim == 1 and starts.dtype.kind in "iu" else []
    if bounds[:1] != [0] or bounds[-1] != len(joints) or bounds != sorted(set(bounds)):
        raise InputError(f"{path}: start must rise from 0 to the number of frames, {len(joints)}")
    if not _HEIGHT_RANGE_M[0] < (height_m := estimate_height_m(joints)) < _HEIGHT_RANGE_M[1]:
        raise InputError(f"{path}: its people would be {height_m:.3g} m tall; joints must be in millimeters")
    return [joints[start:end] for start, end in pairwise(bounds)]


def estimate_height_m(joints: np.ndarray) -> float:
    """Estimate standing height from the median bone lengths of (T, 17, 3) joints."""
    lengths = np.linalg.norm(joints.swapaxes(1, 2) @ TO_SEGMENTS, axis=1).reshape(-1, len(SEGMENTS))
    return float(np.median(compute_standing_height(lengths)))
