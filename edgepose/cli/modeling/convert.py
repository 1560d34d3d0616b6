"""`edgepose convert`."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from edgepose.cli.console import PARTIAL_EXIT_CODE, print_line, suppress_native_logs
from edgepose.cli.options import Category
from edgepose.converters.sources.registry import SOURCE_FORMATS
from edgepose.converters.targets.registry import TARGETS

if TYPE_CHECKING:
    from edgepose.converters.conversion import Request
    from edgepose.converters.report import ConversionReport

_MODEL_HELP = f"A shipped name, a directory from `train`, or a model file ({', '.join(SOURCE_FORMATS)})."
_TARGET_HELP = f"{', '.join(TARGETS)}. [default: the board's]"
_MAX_LISTED_PROBLEM_COUNT = 5


def _create_option(name: str, metavar: str, help_text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help_text, show_default=False)


def _create_file_option(name: str, metavar: str, help_text: str) -> Any:
    return _create_option(name, metavar, f"For a model file: {help_text}")


def convert(
    model: Annotated[str, typer.Argument(help=_MODEL_HELP)],
    out: Annotated[Path, _create_option("--out", "DIR", "The model directory to create or extend.")],
    to: Annotated[str | None, _create_option("--to", "TARGET", _TARGET_HELP)] = None,
    precision: Annotated[
        str | None, _create_option("--precision", "TYPE", "int8, fp16 or fp32. [default: int8]")
    ] = None,
    board: Annotated[
        str | None, _create_option("--board", "NAME", "Take the default target and precision from this board.")
    ] = None,
    calibration: Annotated[
        Path | None, _create_option("--calibration", "PATH", "A directory of photos, a video or a COCO file of people.")
    ] = None,
    images: Annotated[
        Path | None, _create_option("--images", "DIR", "The COCO file's photos, if not beside it.")
    ] = None,
    category: Category = None,
    json: Annotated[Path | None, _create_option("--json", "FILE", "Write the check's report, passed or not.")] = None,
    min_agreement: Annotated[
        float | None, typer.Option("--min-agreement", min=0, max=1, help="Replace the check's agreement limit.")
    ] = None,
    name: Annotated[str | None, _create_option("--name", "NAME", "The model's name in model.json.")] = None,
    detector: Annotated[
        str | None, _create_option("--detector", "MODEL", "A detector's name or directory, or none.")
    ] = None,
    manifest: Annotated[
        Path | None, _create_option("--manifest", "FILE", "JSON with any of the keys of model.json.")
    ] = None,
    decoding: Annotated[
        str | None, _create_file_option("--decoding", "KIND", "the decoder of its outputs. [default: measured]")
    ] = None,
    size: Annotated[str | None, _create_file_option("--size", "WxH", "the input size, if it is dynamic.")] = None,
    color: Annotated[str | None, _create_file_option("--color", "ORDER", "RGB or BGR. [default: measured]")] = None,
    mean: Annotated[
        str | None, _create_file_option("--mean", "A,B,C", "subtracted from pixels in 0..255. [default: measured]")
    ] = None,
    std: Annotated[
        str | None, _create_file_option("--std", "A,B,C", "the divisor after --mean. [default: measured]")
    ] = None,
    standalone: Annotated[
        bool, typer.Option("--standalone", help="Also write one TFLite or ONNX file that returns keypoints or boxes.")
    ] = False,
    allow_untrained: Annotated[
        bool, typer.Option("--allow-untrained", help="Accept a model file that finds no pose, such as for timing.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Allow installing onnx2tf, if the model needs it.")] = False,
) -> None:
    """Compile a model for a target, and check the result against the original."""
    from edgepose.converters import conversion
    from edgepose.converters.report import CheckError
    from edgepose.media.sinks.outputs import validate_output_paths

    spec = _drop_empty(
        color=color and color.upper(), mean=_parse_triple("--mean", mean), std=_parse_triple("--std", std)
    )
    description = _drop_empty(name=name, input=spec | _parse_size(size), decoding=_drop_empty(kind=decoding))
    if detector:
        description["detector"] = None if detector == "none" else detector
    request = conversion.Request(
        model,
        to,
        out,
        precision and precision.lower(),
        calibration,
        images,
        manifest,
        description,
        min_agreement,
        install_onnx2tf=yes,
        board=board,
        standalone=standalone,
        allow_untrained=allow_untrained,
        category=category,
    )
    if json is not None:
        validate_output_paths([json], [Path(model), out, out / "model.json", *filter(None, (calibration, manifest))])
    try:
        report = _run_conversion(request)
    except CheckError as error:
        # A failed conversion must not create the output directory, even for its report.
        _write_report(error.report, None if json and out.resolve() in json.resolve().parents else json)
        raise
    _write_report(report, json)
    if not report.comparison.steady:
        print_line(
            "note: the original model finds no stable pose in the samples, so only its raw outputs were compared",
            err=True,
        )
    for problem in report.problems[:_MAX_LISTED_PROBLEM_COUNT]:
        print_line(f"skipped: {problem}", err=True)
    print_line(f"passed: wrote {out}", err=str(json) == "-")
    if report.problems:
        raise typer.Exit(PARTIAL_EXIT_CODE)


def _run_conversion(request: "Request") -> "ConversionReport":
    from edgepose.converters import conversion
    from edgepose.converters.graph.onnx2tf import ConsentError

    try:
        with _show_progress() as progress:
            return conversion.convert(request, progress)
    except ConsentError as error:
        if not (sys.stdin.isatty() and typer.confirm(f"{error.requirement}. Install it?", err=True)):
            raise
    return _run_conversion(replace(request, install_onnx2tf=True))


def _drop_empty(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}


def _parse_triple(option: str, text: str | None) -> list[float] | None:
    try:
        numbers = [float(word) for word in text.replace(",", " ").split()] if text else None
    except ValueError:
        numbers = []
    if numbers is not None and len(numbers) not in (1, 3):
        raise typer.BadParameter(f"give one number or three, got {text!r}", param_hint=option)
    return numbers and (numbers * 3)[:3]


def _parse_size(text: str | None) -> dict[str, int]:
    if text is None:
        return {}
    width, _, height = text.lower().partition("x")
    if not (width.isdecimal() and (height or width).isdecimal()):
        raise typer.BadParameter(f"give WIDTHxHEIGHT, such as 192x256, got {text!r}", param_hint="--size")
    return {"width": int(width), "height": int(height or width)}


def _write_report(report: "ConversionReport", json_path: Path | None) -> None:
    from edgepose.files import write_json
    from edgepose.media.sinks.lines import JsonLinesWriter

    is_stdout = str(json_path) == "-"
    for label, value, limit in report.format_rows():
        print_line(f"{label:<19}{value:<10}{f'  (limit: {limit})' if limit else ''}".rstrip(), err=is_stdout)
    if is_stdout:
        with JsonLinesWriter(Path("-")) as writer:
            writer.write(report.to_record())
    elif json_path is not None:
        write_json(json_path, report.to_record())


@contextmanager
def _show_progress() -> Iterator[Callable[[str, float], None]]:
    """Shows a progress bar on a terminal, and hides the libraries' logs unless `$EDGEPOSE_DEBUG` is set."""
    from rich import progress
    from rich.console import Console

    with ExitStack() as stack:
        stack.enter_context(suppress_native_logs())
        console = Console(file=sys.stderr)
        columns = progress.BarColumn(), progress.TimeElapsedColumn(), progress.TextColumn("{task.description}")
        options: dict[str, Any] = {"transient": True, "redirect_stdout": False, "redirect_stderr": False}
        bar = stack.enter_context(
            progress.Progress(*columns, console=console, disable=not console.is_terminal, **options)
        )
        if not os.environ.get("EDGEPOSE_DEBUG"):
            os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
            # Never closed, because the libraries' log handlers keep a reference to it.
            null_stream = Path(os.devnull).open("w", errors="ignore")  # noqa: SIM115
            stack.enter_context(redirect_stdout(null_stream))
            stack.enter_context(redirect_stderr(null_stream))
        task = bar.add_task("", total=1)
        yield lambda stage, fraction: bar.update(task, description=stage, completed=fraction)
