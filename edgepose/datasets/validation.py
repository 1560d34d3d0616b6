"""Collects every error in a label file, so that one run reports them all."""

from collections import defaultdict
from pathlib import Path

from edgepose.errors import InputError

MAX_LISTED_LOCATIONS = 5


class LabelError(InputError):
    """Invalid labels. `faults` maps each error message to all of its locations; the text lists the first few."""

    def __init__(self, message: str, faults: dict[str, list[str]] | None = None) -> None:
        super().__init__(message)
        self.faults = faults or {}


class ValidationErrors:
    """Errors in the file at `path`, grouped by message. `subject` says what the file contains."""

    def __init__(self, path: Path, subject: str = "labels") -> None:
        self._path, self._subject = path, subject
        self._locations: dict[str, list[str]] = defaultdict(list)

    def add(self, message: str, location: str) -> None:
        self._locations[message].append(location)

    def raise_if_any(self) -> None:
        """Raise one `LabelError` that lists the collected errors, if there are any."""
        if self._locations:
            listed = "; ".join(f"{message}: {format_list(locations)}" for message, locations in self._locations.items())
            printable = "".join(character if character.isprintable() else "?" for character in listed)
            raise LabelError(f"{self._path} has invalid {self._subject}: {printable}", dict(self._locations))


def format_list(items: list[str], limit: int = MAX_LISTED_LOCATIONS) -> str:
    """Join the first `limit` items for a one-line message, and count the rest."""
    text = ", ".join(item[:200] for item in items[:limit])
    text = "".join(character if character.isprintable() else "?" for character in text)
    return text + (f" and {len(items) - limit:,} more" if len(items) > limit else "")
