"""Runs the 3D lifter as a pipeline stage."""

from edgepose.media.frames import FrameResult
from edgepose.spatial.lifter import Lifter


class LifterSink:
    """Adds 3D keypoints to each result, for the sinks that follow it.

    Args:
        lifter: The lifter. It is reset on entry.
    """

    def __init__(self, lifter: Lifter) -> None:
        self.lifter = lifter

    def __enter__(self) -> "LifterSink":
        self.lifter.reset()
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def write(self, result: FrameResult) -> None:
        frame, poses = result.frame, result.poses
        result.poses = self.lifter.photo(poses) if frame.still else self.lifter.update(poses, frame.time_s)
