"""Selection of the runtime and the artifact that a model loads."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, get_args

from edgepose.errors import DependencyError, ModelError
from edgepose.hardware import detect_board, lacks_vnni
from edgepose.model_store.manifest import Artifact, Manifest, Precision
from edgepose.runtimes.engines import ENGINES, Engine, find_engine, has_int8_headroom
from edgepose.settings import RuntimeSettings


class Selection(NamedTuple):
    """A runtime, with any device suffix, and the artifact for it."""

    runtime: str
    artifact: Artifact


def list_readable_artifacts(manifest: Manifest, engine: Engine, precision: str | None = None) -> list[Artifact]:
    """Returns the artifacts that `engine` reads, in its order of preference; with `precision`, only those."""
    readable = [
        artifact
        for artifact in manifest.artifacts
        if artifact.format in engine.formats and precision in (None, artifact.precision)
    ]
    precisions = get_args(Precision)
    return sorted(readable, key=lambda item: (engine.formats.index(item.format), precisions.index(item.precision)))


def list_selections(
    path: Path, manifest: Manifest, runtime: str, precision: str | None, saved: RuntimeSettings
) -> list[Selection]:
    """Lists the ways to load a model, in order of preference.

    `auto` prefers the saved settings, then the fastest runtime for this CPU if the board file allows that, then the
    board file's runtime, and then the order of `ENGINES`.

    Args:
        path: The model directory.
        manifest: Its manifest.
        runtime: `auto`, or the only runtime to consider.
        precision: The artifact's precision, or None for the preferred one.
        saved: The settings that `edgepose profile` saved.

    Returns:
        At least one selection.

    Raises:
        InputError: If `runtime` is unknown.
        ModelError: If the model has no matching artifact.
        DependencyError: If no runtime that reads the model is installed.
    """
    board = detect_board()
    preferences = [RuntimeSettings(runtime=board.runtime, precision=board.precision)]
    if manifest.task == "pose":  # the saved precision was measured beside the other networks' default artifacts
        preferences.insert(0, saved)
    contents = ", ".join(f"{artifact.format} {artifact.precision}" for artifact in manifest.artifacts) or "none"
    if runtime != "auto":
        selections = _select_artifacts(manifest, [runtime], precision, preferences)
        if not selections:
            engine = find_engine(runtime)
            raise ModelError(
                f"{manifest.name} has no {precision + ' ' if precision else ''}file that {engine.title} reads "
                f"(it has {contents}); make one with `edgepose convert --to {engine.formats[0]}`"
            )
        return selections
    fastest = _list_fast_int8_runtimes(path, manifest, precision) if board.select_by_cpu and lacks_vnni() else []
    selections = _select_artifacts(manifest, [saved.runtime, *fastest, board.runtime, *ENGINES], precision, preferences)
    if not selections:
        raise ModelError(
            f"{manifest.name} has no {precision or 'model'} file (it has {contents}); make one with `edgepose convert`"
        )
    installed = [selection for selection in selections if find_engine(selection.runtime).is_installed]
    if not installed:
        names = ", ".join(selection.runtime for selection in selections)
        raise DependencyError(f"no installed runtime reads {path}: install one of {names}")
    return installed


def _select_artifacts(
    manifest: Manifest, runtimes: Iterable[str | None], precision: str | None, preferences: Sequence[RuntimeSettings]
) -> list[Selection]:
    """Pairs each runtime that reads the model with its preferred artifact."""
    selections = []
    for runtime in dict.fromkeys(filter(None, runtimes)):
        engine = find_engine(runtime)
        if readable := list_readable_artifacts(manifest, engine, precision):
            preferred = (
                artifact
                for settings in preferences
                if settings.runtime and find_engine(settings.runtime) is engine
                for artifact in readable
                if artifact.precision == settings.precision
            )
            selections.append(Selection(runtime, next(preferred, readable[0])))
    return selections


def _list_fast_int8_runtimes(path: Path, manifest: Manifest, precision: str | None) -> list[str]:
    """Returns the runtimes that are faster than LiteRT for this model on an x86 CPU without VNNI."""
    runtimes = []
    for engine in sorted((engine for engine in ENGINES.values() if engine.avx2_rank), key=lambda item: item.avx2_rank):
        for artifact in list_readable_artifacts(manifest, engine, precision)[:1]:
            if artifact.precision == "int8" and has_int8_headroom(path / artifact.file):
                runtimes.append(engine.name)
    return runtimes
