"""`edgepose label`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from edgepose.cli import options, spatial
from edgepose.cli.session import Session


def label(
    source: options.Source,
    out: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="The output directory for images/ and keypoints.json.")
    ],
    model: Annotated[str, typer.Option("--model", help="The labeling model; use your most accurate one.")] = "base",
    every_s: Annotated[
        float, typer.Option("--every-s", min=0, help="Seconds between the frames kept from a video; 0 keeps all.")
    ] = 0.5,
    min_confidence: Annotated[
        float, typer.Option("--min-confidence", min=0, max=1, help="Less confident people get a box and no joints.")
    ] = 0.5,
    keep_empty: Annotated[
        bool, typer.Option("--keep-empty", help="Also keep photos with nobody, to train a detector.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the output of a previous run.")] = False,
    three_d: Annotated[bool, typer.Option("--3d", help="Also label each joint's depth, with the lifter.")] = False,
    fov: spatial.Fov = None,
    intrinsics: spatial.Intrinsics = None,
    height_m: spatial.HeightM = None,
    runtime: options.Runtime = "auto",
    threads: options.Threads = None,
    precision: options.Precision = None,
    rotate: options.Rotate = 0,
    duration_s: Annotated[
        float | None, typer.Option("--duration-s", min=0, help="Stop after this many seconds of the source.")
    ] = None,
) -> None:
    """Pseudo-label your own footage with a larger model, to train a smaller one."""
    from edgepose.pipeline.labeling import IMAGES_DIRECTORY, LABELS_FILENAME, PseudoLabelSink, SubsampledSource

    setup = Session(
        source, None, model, runtime, threads, precision, smooth=False, rotate=rotate, duration_s=duration_s
    )
    with setup as session:
        estimator = session.tracker.estimator
        label_sink = PseudoLabelSink(
            estimator, session.frames, out, every_s, min_confidence, keep_empty, overwrite, session.overwrite_policy
        )
        lifting = spatial.create_lifting_sinks(session, three_d, fov, intrinsics, height_m)
        if not (lifting or session.frames.still):  # the lifter reads the motion in every frame
            session.frames = SubsampledSource(session.frames, every_s)
        summary = session.run([*lifting, label_sink], outputs=[out], inputs=[intrinsics])
        labels, images = (
            shlex.quote(str(session.overwrite_policy.get_written_path(out) / name))
            for name in (LABELS_FILENAME, IMAGES_DIRECTORY)
        )
        session.print_line(f"model-labelled {label_sink.dataset}")
        session.print_line(f"to train: edgepose train small --annotations {labels} --images {images} --out tuned")
        session.print_summary(summary)
