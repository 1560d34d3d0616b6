"""The `edgepose` command."""

import gc
import os
import re
import sys
from collections.abc import Collection
from importlib import import_module
from typing import Annotated, Any, NamedTuple

import typer
from typer.core import TyperGroup

from edgepose import __version__
from edgepose.apps.registry import APPS
from edgepose.cli.console import print_line
from edgepose.cli.process import configure_process, resume_garbage_collection
from edgepose.errors import DependencyError, EdgeposeError, summarize_error

# How the dynamic loader, threading, OpenCV and C++ report a failed allocation.
_OUT_OF_MEMORY = re.compile(
    r"failed to map segment|cannot map zero-fill|can't start new thread|Insufficient memory|bad_alloc|allocate memory"
)


class Command(NamedTuple):
    """A subcommand. `edgepose.cli.<package>.<name>` defines a function, or a Typer group, called `name`."""

    name: str
    package: str
    summary: str | None = None  # by default, the function's docstring


COMMANDS = (
    *(Command(name, "inference") for name in ("demo", "run", "triangulate")),
    *(Command(app.name, "apps", app.summary) for app in APPS),
    Command("learn", "apps"),
    *(Command(name, "modeling") for name in ("models", "convert", "train", "label", "eval")),
    *(Command(name, "devices") for name in ("profile", "boards", "doctor", "deploy")),
)


class _RedactingGroup(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            if hasattr(error, "message"):  # a usage error quotes the argument, which may be a URL with a password
                error.message = _redact_arguments(str(error.message))
            raise


def _redact_arguments(message: str) -> str:
    """Removes from `message` the secrets of any URL, GStreamer pipeline or `key=value` word in `sys.argv`."""
    from edgepose.media.urls import redact_url

    for argument in sorted(sys.argv[1:], key=len, reverse=True):
        argument = re.sub(r"^--[\w-]+=", "", argument)
        if re.match(r"\w+://", argument):
            redacted = redact_url(argument)
        else:
            redacted = re.sub(r"(=|://).+", r"\1...", argument, flags=re.S)
        message = message.replace(argument, redacted).replace(repr(argument)[1:-1], redacted)
    return message


def _show_version(requested: bool) -> None:
    if requested:
        typer.echo(f"edgepose {__version__}")
        raise typer.Exit


def _parse_root_options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Human pose estimation for small devices. Start with `edgepose demo`."""
    resume_garbage_collection()


def build_app(names: Collection[str] = ()) -> typer.Typer:
    """Imports commands and registers them.

    Args:
        names: The commands to include. If it names none of `COMMANDS`, all are included.

    Returns:
        The Typer application.
    """
    app = typer.Typer(
        cls=_RedactingGroup,
        callback=_parse_root_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for name, package, summary in [command for command in COMMANDS if command.name in names] or COMMANDS:
        command = getattr(import_module(f"edgepose.cli.{package}.{name}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name, help=summary)(command)
    return app


def main() -> None:
    """Runs the command in `sys.argv`, and reports any expected error in one line with exit status 1."""
    configure_process()
    try:
        build_app(sys.argv[1:2])(prog_name="edgepose")  # building only the requested command shortens startup
    except Exception as error:
        if (message := _describe_error(error)) is None:
            raise
        print_line(f"error: {message}", err=True)
        sys.exit(1)
    finally:
        gc.freeze()  # exit then skips collecting the modules' objects


def _describe_error(error: Exception) -> str | None:
    """Returns the message for an error that the user can correct, or None if it needs a traceback."""
    if isinstance(error, EdgeposeError) and not isinstance(error, DependencyError):
        return str(error)
    if os.environ.get("EDGEPOSE_DEBUG"):
        return None
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
        return "out of memory"
    if isinstance(error, OSError):  # operating-system errors can be raised anywhere
        return f"{error.filename}: {summarize_error(error)}" if error.filename else summarize_error(error)
    return str(error) if isinstance(error, DependencyError) else None
