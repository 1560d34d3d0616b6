"""Exception classes. Each message is one line that names the input, the cause and the fix."""

from importlib import import_module
from types import ModuleType


class EdgeposeError(Exception):
    """Base class of the errors that a user can correct."""


class InputError(EdgeposeError, ValueError):
    """An argument, array or configuration file is invalid."""


class SourceError(EdgeposeError):
    """A photo, video, camera or stream cannot be read."""


class OutputError(EdgeposeError):
    """An output cannot be written."""


class ModelError(EdgeposeError):
    """A model is missing, corrupt or made for another task."""


class DependencyError(EdgeposeError):
    """A required library or program is not installed."""


class ConversionError(EdgeposeError):
    """A model cannot be converted, or the converted model failed verification."""


class TrainingError(EdgeposeError):
    """A training run cannot start or continue."""


class BoardError(EdgeposeError):
    """A board is unreachable, or a command failed on it."""


def import_optional(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency.

    Args:
        module: The module's dotted name.
        extra: The edgepose extra that installs it.

    Returns:
        The module.

    Raises:
        DependencyError: If the import fails. The message names `extra`.
    """
    try:
        return import_module(module)
    except ImportError as error:
        raise DependencyError(
            f"cannot import {module} ({error}): in your edgepose clone, run `pip install '.[{extra}]'`"
        ) from error


def summarize_error(error: BaseException) -> str:
    """Shortens another library's exception for use in a one-line message.

    Args:
        error: Any exception.

    Returns:
        Its `strerror`, or else the first line of its message, or else its class name.
    """
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0]
