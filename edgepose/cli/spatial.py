"""The 3D options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgepose.errors import InputError

if TYPE_CHECKING:
    from edgepose.cli.session import Session
    from edgepose.media.sinks.trc import TrcWriter
    from edgepose.pipeline.lifting import LifterSink

ThreeD = Annotated[bool, typer.Option("--3d", help="Add 3D joints, positions and joint angles.")]
Fov = Annotated[
    float | None,
    typer.Option("--fov", metavar="DEGREES", help="For 3D: the field of view across the longer side. [default: 60]"),
]
Intrinsics = Annotated[
    Path | None, typer.Option("--intrinsics", metavar="FILE", help="For 3D: the lens, as Anipose or Pose2Sim TOML.")
]
HeightM = Annotated[
    float | None, typer.Option("--height-m", help="For 3D: the person's height in meters. [default: 1.75]")
]
LifterModel = Annotated[
    str | None, typer.Option("--lifter", metavar="MODEL", help="For 3D: the directory of your own lifter.")
]
Trc = Annotated[Path | None, typer.Option("--trc", metavar="FILE", help="Write one person's 3D joints for OpenSim.")]
Person = Annotated[
    int | None,
    typer.Option("--person", metavar="ID", min=1, help="The track id to write to --trc. [default: the most prominent]"),
]


def validate_person_option(person: int | None, trc: Path | None) -> None:
    """Raise `InputError` if `--person` is given without `--trc`."""
    if person is not None and trc is None:
        raise InputError("--person selects the track that --trc writes, so add --trc")


def create_trc_sinks(session: "Session", path: Path | None, person: int | None) -> list["TrcWriter"]:
    """Return the sink for `--trc`, or an empty list if `path` is None."""
    validate_person_option(person, path)
    if path is None:
        return []
    from edgepose.media.sinks.trc import TrcWriter

    frames = session.frames
    if frames.still and len(frames.files) > 1:
        raise InputError(f"a TRC holds one motion, and {frames.name} is separate photos; add --fps if they are a clip")
    fps = None if frames.live else frames.fps
    return [TrcWriter(path, session.tracker.estimator.skeleton, fps, person=person, policy=session.overwrite_policy)]


def create_lifting_sinks(
    session: "Session",
    enabled: bool,
    fov: float | None,
    intrinsics: Path | None,
    height_m: float | None,
    model: str | None = None,
) -> list["LifterSink"]:
    """Return the lifting sink, which must run first, or an empty list if no 3D option is set."""
    if not enabled and (fov, intrinsics, height_m, model) == (None,) * 4:
        return []
    from edgepose.pipeline.lifting import LifterSink
    from edgepose.spatial.calibration import assign_cameras, read_calibration
    from edgepose.spatial.lifter import Lifter

    camera = assign_cameras(read_calibration(intrinsics), [session.frames.name])[0] if intrinsics else None
    lifter = Lifter(model or "lifter", fov_deg=fov, camera=camera, height_m=height_m)
    lifter.validate_skeleton(session.tracker.estimator.skeleton)
    return [LifterSink(lifter)]
