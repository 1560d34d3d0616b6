"""Validates the value of `deploy --service` with the parser of the command that it names."""

import inspect
import shlex
from typing import Any, get_args

import typer
import typer.main

from edgepose.apps.registry import APPS
from edgepose.boards.service import SOURCE_ARGUMENT, ServiceCommand, extract_source
from edgepose.cli import options
from edgepose.cli.main import build_app
from edgepose.cli.session import Session
from edgepose.errors import InputError
from edgepose.model_store.manifest import Precision
from edgepose.runtimes.engines import find_engine

SERVICE_COMMANDS = ("run", *(app.name for app in APPS))


def parse_service_command(text: str) -> ServiceCommand:
    """Parses a service's command line. Model, exercise and file names are not checked, since they are the board's.

    Args:
        text: What follows `edgepose` on a command line.

    Returns:
        The command, with its SOURCE separated from the arguments.

    Raises:
        InputError: The command would reject `text`. The message never quotes the SOURCE.
    """
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InputError(f"cannot parse --service: {str(error).lower()}") from error
    words = words[words[:1] == ["edgepose"] :]
    if not words or words[0] not in SERVICE_COMMANDS:
        raise InputError(f"--service must start with one of {', '.join(SERVICE_COMMANDS)}, as in 'run camera --serve'")
    if not all(word.isprintable() for word in words):
        raise InputError("--service must not contain a line break or another control character")
    root: Any = typer.main.get_command(build_app(words[:1]))
    command = root.commands[words[0]]

    def parse_arguments(arguments: list[str], **settings: bool) -> Any:
        return command.make_context(words[0], arguments, help_option_names=[], allow_extra_args=True, **settings)

    try:
        context = parse_arguments(words[1:])
        if context.args:  # they may be the rest of an unquoted pipeline, with its password
            raise InputError("it has more than one SOURCE; quote a SOURCE that contains spaces")
        _check_session_options(context.params)
    except (typer.TyperException, InputError) as error:
        message = error.format_message() if hasattr(error, "format_message") else error
        raise InputError(f"invalid --service: {message}") from None

    # An option's value may equal the SOURCE, as in `run --rotate 0 0`, so the parser confirms the position.
    def is_source(index: int) -> bool:
        probe = [*words[1:index], SOURCE_ARGUMENT, *words[index + 1 :]]
        return parse_arguments(probe, resilient_parsing=True).params["source"] == SOURCE_ARGUMENT

    candidates = (index for index in range(1, len(words)) if words[index] == context.params["source"])
    return extract_source(words, next(filter(is_source, candidates)))


def _check_session_options(values: dict[str, Any]) -> None:
    """Checks the values that the parser accepts as plain strings and numbers, without loading a model."""
    session = Session(**{name: values[name] for name in inspect.signature(Session).parameters})
    _ = session.source_options
    options.parse_numbers(session.zone, 4, "--zone", "0.2,0,0.8,1")
    if not session.source.strip():
        raise InputError("SOURCE must not be empty")
    if session.runtime != "auto":
        find_engine(session.runtime)
    if session.precision not in (None, *get_args(Precision)):
        raise InputError(f"--precision must be one of {', '.join(get_args(Precision))}, got {session.precision!r}")
