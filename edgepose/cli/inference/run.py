"""`edgepose run`."""

from collections.abc import Callable
from pathlib import Path

from edgepose.cli import options, spatial
from edgepose.cli.session import Session, with_session


@with_session
def run(
    session: Session,
    json: options.KeypointsJson = None,
    csv: options.KeypointsCsv = None,
    three_d: spatial.ThreeD = False,
    fov: spatial.Fov = None,
    intrinsics: spatial.Intrinsics = None,
    height_m: spatial.HeightM = None,
    lifter: spatial.LifterModel = None,
    trc: spatial.Trc = None,
    person: spatial.Person = None,
) -> None:
    """Find and track poses in a photo, a directory, a video, a camera or a stream."""
    from edgepose.media.frames import Sink
    from edgepose.media.sinks.keypoints import KeypointsCsvSink, KeypointsJsonSink

    requested: list[tuple[Callable[..., Sink], Path | None]] = [(KeypointsJsonSink, json), (KeypointsCsvSink, csv)]
    sinks = [sink(path, session.frames.live, session.overwrite_policy) for sink, path in requested if path is not None]
    lifting = spatial.create_lifting_sinks(session, three_d or trc is not None, fov, intrinsics, height_m, lifter)
    trc_writers = spatial.create_trc_sinks(session, trc, person)
    summary = session.run([*lifting, *sinks, *trc_writers], outputs=[json, csv, trc], inputs=[intrinsics])
    for writer in trc_writers:
        summary.problems += writer.problems
        if writer.problems:
            session.outputs.remove(writer.path)
        else:
            session.print_line(writer)
    session.print_summary(summary)
    if not session.outputs:
        session.print_line("nothing was saved: add --json, --csv or --out")
