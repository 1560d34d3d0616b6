"""`edgepose models`."""

from pathlib import Path
from typing import Annotated

import typer

from edgepose.cli.console import PARTIAL_EXIT_CODE, print_line, suppress_native_logs
from edgepose.reporting.terminal import format_table

models = typer.Typer(rich_markup_mode=None)
add_commands = typer.Typer(
    help="Install models that edgepose does not ship.", no_args_is_help=True, rich_markup_mode=None
)
models.add_typer(add_commands, name="add")


@models.callback(invoke_without_command=True)
def list_models(context: typer.Context) -> None:
    """List the installed models, and the presets that `train` builds."""
    if context.invoked_subcommand:
        return
    from edgepose.model_store.directory import get_user_models_directory
    from edgepose.model_store.inventory import collect_inventory
    from edgepose.networks.catalog import PRESETS

    entries, problems = collect_inventory()
    rows = [(entry.name, entry.task, entry.input, entry.files, entry.runtimes, entry.license) for entry in entries]
    trained = {entry.name for entry in entries if entry.has_weights}
    presets = [
        (
            name,
            "{}x{}".format(*preset.size),
            "installed" if name in trained else _describe_initial_weights(preset.parent),
        )
        for name, preset in PRESETS.items()
    ]
    for line in (
        *format_table(("model", "task", "input", "files", "runs here on", "license"), rows, label_column_count=6),
        "",
        *format_table(("preset", "input", "Keras weights"), presets, label_column_count=3),
        "",
        f"A model directory in {get_user_models_directory()} is listed here, and --model takes its name.",
    ):
        print_line(line)
    for problem in problems:
        print_line(f"damaged: {problem}", err=True)
    if problems:
        raise typer.Exit(PARTIAL_EXIT_CODE)


def _describe_initial_weights(parent: str | None) -> str:
    return f"none: training starts from {parent}" if parent else "none: train it"


@add_commands.command("hands")
def add_hands(
    path: Annotated[Path, typer.Argument(help="Google's hand_landmarker.task, or the mediapipe 0.10.21 wheel.")],
) -> None:
    """Install Google's palm and hand models, for `gesture --hands`."""
    from edgepose.pose.hands.importing import add_hand_models

    with suppress_native_logs():
        for directory in add_hand_models(path):
            print_line(f"installed {directory.manifest.name} in {directory.path}")
