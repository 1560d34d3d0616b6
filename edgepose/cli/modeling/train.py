"""`edgepose train`."""

import os
import shlex
import time
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Annotated, Any

import typer

from edgepose.cli.console import suppress_native_logs
from edgepose.cli.options import Category
from edgepose.datasets.formats.table import FORMAT_TITLES
from edgepose.networks.catalog import HEADS, PRESETS

if TYPE_CHECKING:
    from edgepose.training.run_directory import TrainingLogEntry

PRINT_INTERVAL_S = 10.0


def _build_option(text: str, *flags: str) -> Any:
    return typer.Option(*flags, help=text, show_default=False)


def train(
    model: Annotated[
        str | None,
        typer.Argument(
            metavar="PRESET",
            help=f"{', '.join(PRESETS)}, lifter, or a previous run's directory.",
        ),
    ] = None,
    annotations: Annotated[Path | None, _build_option(f"The labels: {FORMAT_TITLES}.")] = None,
    images: Annotated[Path | None, _build_option("The image directory.")] = None,
    out: Annotated[Path | None, _build_option("The run's output directory.")] = None,
    config: Annotated[
        Path | None, _build_option("A TOML file of these options. Command-line options override it.")
    ] = None,
    category: Category = None,
    val_annotations: Annotated[Path | None, _build_option("Labels to validate on. [default: a held-out tenth]")] = None,
    val_images: Annotated[Path | None, _build_option("Their image directory. [default: --images]")] = None,
    mocap: Annotated[Path | None, _build_option("Motion capture, for the lifter.")] = None,
    backgrounds: Annotated[Path | None, _build_option("A directory of images with no subject, as negatives.")] = None,
    steps: Annotated[int | None, _build_option("The budget in steps. [default: 1000]")] = None,
    minutes: Annotated[float | None, _build_option("The budget in minutes.")] = None,
    batch_size: Annotated[int | None, _build_option("Samples per step. [default: 16]")] = None,
    learning_rate: Annotated[float | None, _build_option("The peak learning rate. [default: by --start]")] = None,
    weight_decay: Annotated[float | None, _build_option("[default: 0.03]")] = None,
    optimizer: Annotated[str | None, _build_option("muon or adamw.")] = None,
    start: Annotated[str | None, _build_option("imagenet, scratch or a model. [default: the preset's weights]")] = None,
    head: Annotated[str | None, _build_option(f"The output head: {', '.join(HEADS)}.")] = None,
    size: Annotated[str | None, _build_option("The input's width and height, such as 192x256.")] = None,
    box_margin: Annotated[float | None, _build_option("The ratio of crop size to box size.")] = None,
    detector: Annotated[
        str | None,
        _build_option("A detector, train for a new one, or none for the whole image. [default: by the labels]"),
    ] = None,
    augment: Annotated[bool | None, _build_option("[default: on]", "--augment/--no-augment")] = None,
    quantization_aware: Annotated[
        bool | None, _build_option("Train with fake int8 quantization.", "--quantization-aware")
    ] = None,
    mixed_precision: Annotated[
        bool | None, _build_option("Compute in bfloat16, for a GPU.", "--mixed-precision")
    ] = None,
    validations: Annotated[int | None, _build_option("How many times to validate. [default: up to 10]")] = None,
    keep: Annotated[str | None, _build_option("The checkpoint to keep: best or last. [default: best]")] = None,
    seed: Annotated[int | None, _build_option("[default: 0]")] = None,
    devices: Annotated[int | None, _build_option("GPUs that share each batch, on JAX. [default: 1]")] = None,
    workers: Annotated[int | None, _build_option("Processes that make batches. [default: half the cores]")] = None,
    cache: Annotated[str | None, _build_option("Where decoded images stay: device or host. [default: auto]")] = None,
    cache_gb: Annotated[float | None, _build_option("Host memory for decoded images. [default: 1]")] = None,
    resume: Annotated[bool, _build_option("Continue the run in --out.", "--resume")] = False,
    overwrite: Annotated[bool, _build_option("Replace the run in --out.", "--overwrite")] = False,
) -> None:
    """Fine-tune a shipped model or train a preset. `edgepose convert` takes the run's directory."""
    overrides = {name: value for name, value in locals().items() if name not in ("config", "resume", "overwrite")}
    from edgepose.cli.console import PARTIAL_EXIT_CODE, print_line, stop_on_signals
    from edgepose.cli.options import parse_numbers
    from edgepose.errors import import_optional
    from edgepose.training.options import check_output_directory, resolve_options

    sides = parse_numbers(size, 2, "--size", "192x256")
    options = resolve_options(overrides | {"size": sides and tuple(map(round, sides))}, config, resume)
    check_output_directory(options.out, resume, overwrite)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    stop, printed_at = Event(), [0.0]

    def print_entry(entry: "TrainingLogEntry") -> None:
        if entry.validation or time.monotonic() - printed_at[0] >= PRINT_INTERVAL_S:
            printed_at[0] = time.monotonic()
            print_line(_format_entry(entry))

    with suppress_native_logs(), stop_on_signals(stop.set):
        import_optional("keras", "train")
        from edgepose.training import job

        history = job.train(options, resume, overwrite, print_line, print_entry, stop)
    if history.last.progress < 1:
        resume_command = _format_command("train", "--resume", out=options.out)
        print_line(f"stopped at step {history.last.step}; continue with `{resume_command}`", err=True)
        raise typer.Exit(PARTIAL_EXIT_CODE)
    best_step = f"step {history.best_step}" if history.best_step else "step 0, which validated best"
    arguments = {
        "calibration": options.annotations,
        "images": options.images,
        "category": options.category,
        "out": f"{options.out.resolve().name}-tflite",
    }
    convert_command = _format_command("convert", options.out, to="tflite", **arguments)
    print_line(f"{options.out} contains the weights of {best_step}; next: `{convert_command}`")


def _format_command(*words: object, **options: object) -> str:
    flags = [word for name, value in options.items() if value for word in (f"--{name}", value)]
    return shlex.join(map(str, ("edgepose", *words, *flags)))


def _format_entry(entry: "TrainingLogEntry") -> str:
    parts = [f"step {entry.step:>6} {entry.progress:4.0%}"]
    if entry.loss is not None:
        parts.append(f"loss {entry.loss:.3f}")
    if entry.samples_per_s:
        parts.append(f"{entry.samples_per_s:,.0f} samples/s")
    return "  ".join([*parts, *(f"{name} {value:.3f}" for name, value in entry.validation.items())])
