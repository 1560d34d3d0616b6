"""Writer of TRC marker files, the input format of OpenSim."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from edgepose.errors import OutputError
from edgepose.files import OverwritePolicy, atomic_file, wrap_write_errors
from edgepose.keypoints.skeleton import Skeleton, normalize_joint_name
from edgepose.media.frames import FrameResult
from edgepose.media.limits import DEFAULT_FPS
from edgepose.media.sinks.outputs import OutputWriter, is_stdout

CAMERA_UP = (0, -1, 0)
_FIELDS = (
    "DataRate", "CameraRate", "NumFrames", "NumMarkers", "Units", "OrigDataRate", "OrigDataStartFrame", "OrigNumFrames",
)  # fmt: skip


def get_marker_name(joint: str) -> str:
    """Converts a joint name to Pose2Sim's marker name: `left_knee` to `LKnee`."""
    return "".join(
        word[0].upper() if word in ("left", "right") else word.title()
        for word in normalize_joint_name(joint).split("_")
    )


def get_y_up_rotation(up: Any) -> np.ndarray:
    """Returns the (3, 3) rotation from the signed axis `up` to OpenSim's +y. For +z it is Pose2Sim's: (y, z, x)."""
    axis = int(np.abs(up).argmax())
    return np.roll(np.eye(3), 1 - axis, 0) * np.array([[1], [np.sign(up[axis])], [np.sign(up[axis])]])


class TrcWriter(OutputWriter):
    """Writes one person's 3D joints. A context manager and a sink.

    The header holds the frame count, so all rows are buffered in a temporary file until the block ends.

    Args:
        path: The output file.
        skeleton: The source of the marker names.
        fps: The frame rate at which gaps are filled with NaN rows. None leaves gaps unfilled.
        up: The signed axis that points up in the input coordinates.
        person: The track id to write. By default, the one with the largest total weight.
        policy: Decides whether an existing file is replaced.

    Raises:
        OutputError: If `path` is standard output or cannot be written.
    """

    def __init__(
        self,
        path: Path,
        skeleton: Skeleton,
        fps: float | None,
        up: Any = CAMERA_UP,
        person: int | None = None,
        policy: OverwritePolicy | None = None,
    ) -> None:
        if is_stdout(path):
            raise OutputError("a TRC goes to a file, not to standard output")
        self.path, self.person, self.frame_count = path, person, 0
        self._names, self._fps, self._rotation = (
            [get_marker_name(joint) for joint in skeleton.joints],
            fps,
            get_y_up_rotation(up),
        )
        self._policy = policy
        self._weights: Counter[int] = Counter()
        self.problems: list[str] = []  # why nothing was written

    def _acquire_resources(self, stack: ExitStack) -> None:
        self._temporary_path = stack.enter_context(atomic_file(self.path, self._policy))
        directory = self._temporary_path.parent if self._temporary_path.is_file() else None
        self._spool = stack.enter_context(tempfile.TemporaryFile(dir=directory))  # noqa: SIM115
        stack.push(self._write_file)

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if self.person is None and self._weights:
            self.person = self._weights.most_common(1)[0][0]
        if kind is None and self.person not in self._weights:
            # Raising would discard the run's other outputs, so the error only cancels this file.
            subject = f"person {self.person} was not" if self._weights else "nobody was"
            self.problems.append(f"{self.path} was not written: {subject} seen in 3D")
            kind, error = OutputError, OutputError(self.problems[0])
        super().__exit__(kind, error, traceback)

    def add_sample(self, person: int, time_s: float, joints: np.ndarray, weight: float = 1.0) -> None:
        """Buffers one person's joints at one time.

        Args:
            person: The track id.
            time_s: The frame's timestamp.
            joints: (K, 3) meters, NaN where unknown.
            weight: This sample's contribution to the choice of the main person.
        """
        if np.isnan(joints).all():
            return
        self._weights[person] += round(1000 * weight)
        if self.person in (None, person):
            with wrap_write_errors(self.path):
                self._spool.write(np.concatenate([[person, time_s], (joints @ self._rotation.T).ravel()]).tobytes())

    def write(self, result: FrameResult) -> None:
        """Buffers every person in a lifted `result`, weighted by the longer side of their box."""
        poses = result.poses
        assert poses.ids is not None and poses.keypoints_3d is not None and poses.positions is not None
        sizes = (poses.boxes[:, 2:] - poses.boxes[:, :2]).max(1).tolist()
        for person, joints, size in zip(
            poses.ids.tolist(), poses.keypoints_3d + poses.positions[:, None], sizes, strict=True
        ):
            self.add_sample(person, result.frame.time_s, joints, size)

    def __str__(self) -> str:
        other_ids = sorted(set(self._weights) - {self.person})
        hint = f"; for another ({', '.join(map(str, other_ids[:10]))}), add --person" if other_ids else ""
        return f"the TRC holds person {self.person} in {self.frame_count} frames{hint}"

    def _iterate_rows(self) -> Iterator[np.ndarray]:
        """Yields the selected person's time and coordinates, with NaN rows for the frames that lack them."""
        self._spool.seek(0)
        width, last_s = 1 + 3 * len(self._names), None
        while content := self._spool.read(8 * (width + 1)):
            person, *row = np.frombuffer(content)
            if person != self.person:
                continue
            if last_s is not None and self._fps:
                for time_s in np.linspace(last_s, row[0], max(round((row[0] - last_s) * self._fps), 1) + 1)[1:-1]:
                    yield np.append(time_s, np.full(width - 1, np.nan))
            last_s = row[0]
            yield np.array(row)

    def _write_file(self, kind: Any, *_: Any) -> None:
        if kind is not None:
            return
        first_s = last_s = 0.0
        for row in self._iterate_rows():
            first_s, last_s = first_s if self.frame_count else row[0], row[0]
            self.frame_count += 1
        rate = f"{(self.frame_count - 1) / (last_s - first_s) if last_s > first_s else self._fps or DEFAULT_FPS:.6g}"
        header = (
            ("PathFileType", 4, "(X/Y/Z)", re.sub(r"[^\w.-]", "_", self.path.name, flags=re.ASCII)),
            _FIELDS,
            (rate, rate, self.frame_count, len(self._names), "m", rate, 1, self.frame_count),
            ("Frame#", "Time", *(cell for name in self._names for cell in (name, "", ""))),
            ("", "", *(f"{axis}{number}" for number in range(1, len(self._names) + 1) for axis in "XYZ")),
            (),
        )
        with self._temporary_path.open("w", encoding="utf-8") as file:
            file.writelines("\t".join(map(str, line)) + "\n" for line in header)
            for number, row in enumerate(self._iterate_rows(), 1):
                cells = (f"{value:.5f}" if value == value else "NaN" for value in row.tolist())
                file.write("\t".join([str(number), *cells]) + "\n")
