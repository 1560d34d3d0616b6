"""Selects which categories of a label file to read, since a model learns one skeleton."""

from collections.abc import Hashable, Mapping
from pathlib import Path

from edgepose.datasets.validation import LabelError, format_list


def select_categories(
    skeletons: Mapping[str, Hashable], category: str | None, path: Path
) -> tuple[list[str], list[str]]:
    """Select categories by name.

    Args:
        skeletons: The joint names of each category that has labels.
        category: The requested name, in any case. If None, all categories are selected if they have one skeleton;
            otherwise `person` is.
        path: The label file, for messages.

    Returns:
        The selected names, and a warning if others were skipped without a request.

    Raises:
        LabelError: `category` is unknown, or is needed and None.
    """
    if category is None and len(set(skeletons.values())) <= 1:
        return list(skeletons), []
    selected = [name for name in skeletons if name.casefold() == (category or "person").casefold()]
    others = format_list([repr(name) for name in skeletons if name not in selected], 20)
    if selected:
        warning = f"{path} has several skeletons: using {selected[0]!r}; --category selects one of {others}"
        return selected, [] if category else [warning]
    if category:
        raise LabelError(f"{path} has no labels of category {category!r}" + (f"; it has {others}" if others else ""))
    raise LabelError(f"{path} has several skeletons ({others}) and a model learns one: select it with --category")
