"""`edgepose demo`."""

from pathlib import Path
from typing import Annotated

import typer

from edgepose.cli import options, serving
from edgepose.cli.apps.fitness import run_fitness
from edgepose.cli.session import Session

SAMPLES = Path(__file__).resolve().parents[2] / "samples"


def demo(
    out: Annotated[
        Path, typer.Option("--out", metavar="PHOTO", help="The annotated photo; other outputs go beside it.")
    ] = Path("edgepose-demo.jpg"),
    serve: serving.Serve = False,
    model: options.Model = None,
    runtime: options.Runtime = "auto",
    threads: options.Threads = None,
    precision: options.Precision = None,
) -> None:
    """Find the pose in a bundled photo, then count the squats in a bundled clip."""
    with Session(str(SAMPLES / "astronaut.jpg"), out.absolute(), model, runtime, threads, precision) as session:
        session.print_summary(session.run([]))
        session.print_line("photo: Eileen Collins, by NASA (public domain)")
    video, report = (out.absolute().with_name(f"edgepose-demo-squats{suffix}") for suffix in (".mp4", ".html"))
    with Session(str(SAMPLES / "squats.mp4"), video, model, runtime, threads, precision, serve=serve) as session:
        session.print_line("counting the exercise in a rendered clip:")
        run_fitness(session, html=report)
        session.print_line("next: edgepose run YOUR_VIDEO --out poses.mp4 --json poses.jsonl")
        session.print_line("  or: edgepose fitness camera --serve")
