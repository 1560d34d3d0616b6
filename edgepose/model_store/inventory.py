"""A summary of the installed models, for `edgepose models`."""

from typing import NamedTuple

from edgepose.errors import ModelError
from edgepose.model_store.directory import ModelDirectory, list_installed_models
from edgepose.runtimes.engines import ENGINES


class InventoryEntry(NamedTuple):
    """One installed model. The text fields are formatted for a table."""

    name: str
    task: str
    input: str
    files: str
    runtimes: str  # the installed runtimes that read one of its files
    license: str
    has_weights: bool  # Keras weights, to train or convert from


def collect_inventory() -> tuple[list[InventoryEntry], list[str]]:
    """Verifies every installed model.

    Returns:
        An entry for each intact model, and an error message for each of the others.
    """
    entries, problems = [], []
    for name, path in sorted(list_installed_models().items()):
        try:
            entries.append(_build_entry(name, ModelDirectory.read(path)))
        except ModelError as error:
            problems.append(str(error))
    return entries, problems


def _build_entry(name: str, directory: ModelDirectory) -> InventoryEntry:
    manifest = directory.manifest
    for artifact in manifest.artifacts:
        directory.verify_artifact(artifact)
    runtimes = [engine.name for engine in ENGINES.values() if directory.list_artifacts(engine) and engine.is_installed]
    return InventoryEntry(
        name,
        manifest.task,
        f"{manifest.input.width}x{manifest.input.height}" if manifest.input else "-",
        ", ".join(f"{artifact.format} {artifact.precision}" for artifact in manifest.artifacts) or "-",
        ", ".join(runtimes) or "-",
        manifest.license or "unknown",
        (directory.path / "weights.npz").is_file(),
    )
