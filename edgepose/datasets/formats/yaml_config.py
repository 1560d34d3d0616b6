"""Reads the YAML file of a YOLO or DeepLabCut dataset, within limits that bound the time and memory."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from edgepose.datasets.validation import LabelError
from edgepose.errors import import_optional, summarize_error
from edgepose.files import read_text

MAX_YAML_BYTES = 2**20
MAX_YAML_NODES = 100_000  # after expanding aliases
MAX_YAML_DEPTH = 32
_CHARACTERS_PER_NODE = 64  # a long scalar counts as several nodes


def read_yaml_mapping(path: Path) -> dict[str, Any]:
    """Parse a YAML file.

    Args:
        path: The file.

    Returns:
        Its top-level mapping with lowercase keys; empty if the document is not a mapping.

    Raises:
        LabelError: The file is unreadable, invalid, or beyond a limit.
    """
    yaml = import_optional("yaml", "eval")
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    text = read_text(path, LabelError, MAX_YAML_BYTES)
    try:
        _validate_size(yaml, yaml.parse(text, loader), path)
        document = yaml.load(text, loader)
    except LabelError:
        raise
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        reason = f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else summarize_error(error)
        raise LabelError(f"cannot read {path}: it is not valid YAML ({reason})") from error
    return {str(key).lower(): value for key, value in document.items()} if isinstance(document, dict) else {}


def _validate_size(yaml: Any, events: Iterable[Any], path: Path) -> None:
    """Count the expanded nodes from the parser's events, without expanding anything."""
    node_count = 0
    anchor_sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, node_count))
            anchor_sizes[event.anchor] = MAX_YAML_NODES  # an alias inside its own anchor expands without end
            node_count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            anchor_sizes[anchor] = node_count - start
        elif isinstance(event, yaml.ScalarEvent):
            anchor_sizes[event.anchor] = 1 + len(event.value) // _CHARACTERS_PER_NODE
            node_count += anchor_sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            node_count += anchor_sizes.get(event.anchor, 1)
        if node_count > MAX_YAML_NODES:
            raise LabelError(
                f"cannot read {path}: with aliases expanded, it exceeds the limit of {MAX_YAML_NODES:,} values"
            )
        if len(open_collections) > MAX_YAML_DEPTH:
            raise LabelError(f"cannot read {path}: its nesting exceeds the limit of {MAX_YAML_DEPTH} levels")
