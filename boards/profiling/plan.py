"""The options of a profile, and the candidates that they expand to."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import get_args

from edgepose.errors import DependencyError, InputError, ModelError
from edgepose.hardware import MAX_THREADS
from edgepose.model_store.directory import (
    DEFAULT_MODEL,
    SHIPPED_MODELS_DIRECTORY,
    ModelDirectory,
    find_model,
    list_installed_models,
)
from edgepose.model_store.manifest import Precision
from edgepose.runtimes.engines import ENGINES, find_engine
from edgepose.settings import get_board_settings, load_settings

MAX_CANDIDATES = 64
MAX_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Plan:
    """What to profile. Every combination of the first four fields is measured.

    Attributes:
        models: Names or model directories. Empty means the shipped pose models.
        runtimes: Empty means every installed runtime.
        precisions: Empty means every precision that the model has.
        threads: Thread counts. Empty means the board's default.
        source: A SOURCE. None means a moving photo in memory, at the size of the board's camera.
        max_people: The limit on tracked people.
        seconds: The measured duration for each candidate.
        sustained_s: Runs each candidate continuously for this long, instead of in interleaved rounds.
        budget_ms: Selects the most accurate candidate whose p95 latency is within this limit.
        save: Saves that selection as the board's default.
    """

    models: tuple[str, ...] = ()
    runtimes: tuple[str, ...] = ()
    precisions: tuple[str, ...] = ()
    threads: tuple[int, ...] = ()
    source: str | None = None
    max_people: int | None = None
    seconds: float | None = None
    sustained_s: float | None = None
    budget_ms: float | None = None
    save: bool = False

    def __post_init__(self) -> None:
        for precision in self.precisions:
            if precision not in get_args(Precision):
                raise InputError(f"unknown precision {precision!r}; choose from {', '.join(get_args(Precision))}")
        for runtime in self.runtimes:
            if runtime != "auto":
                find_engine(runtime.partition(":")[0])
        if not all(1 <= count <= MAX_THREADS for count in self.threads):
            raise InputError(f"threads must be from 1 to {MAX_THREADS}, got {self.threads}")
        for name, value in (("seconds", self.seconds), ("sustained", self.sustained_s), ("budget", self.budget_ms)):
            if value is not None and not 0 < value <= MAX_SECONDS:
                raise InputError(f"{name} must be above 0 and at most {MAX_SECONDS}, got {value}")
        if self.save and self.budget_ms is None:
            raise InputError("--save requires --budget-ms, which selects the configuration to save")


@dataclass(frozen=True)
class Candidate:
    """One combination of model, runtime, precision and thread count."""

    model: str  # an installed name or an absolute path
    runtime: str
    precision: str | None
    threads: int

    def __str__(self) -> str:
        name = " ".join(filter(None, [Path(self.model).name, self.precision]))
        return f"{name} on {self.runtime}"


def _list_shipped_pose_models() -> list[str]:
    directories = [
        ModelDirectory.read(path)
        for path in list_installed_models().values()
        if path.parent == SHIPPED_MODELS_DIRECTORY
    ]
    return [directory.path.name for directory in directories if directory.manifest.task == "pose"]


def _resolve_runtimes(requested: tuple[str, ...]) -> list[str]:
    names = []
    for runtime in requested:
        name, colon, device = runtime.partition(":")
        if name != "auto" and not (engine := find_engine(name)).is_installed:
            raise DependencyError(f"{engine.title} is not installed; `edgepose doctor` says how to add it")
        names.append(runtime if name == "auto" else engine.name + colon + device)
    return names or [name for name, engine in ENGINES.items() if engine.is_installed]


def _list_precisions(plan: Plan, directory: ModelDirectory, runtime: str) -> list[str | None]:
    if runtime == "auto":
        return [*plan.precisions] or [None]
    available = {artifact.precision for artifact in directory.list_artifacts(find_engine(runtime.partition(":")[0]))}
    # An explicitly requested runtime is tried without a matching artifact, so that its error names what is missing.
    if plan.precisions:
        return [precision for precision in plan.precisions if precision in available or plan.runtimes]
    usable: list[str | None] = [precision for precision in get_args(Precision) if precision in available]
    return usable or [None] * bool(plan.runtimes)


def list_candidates(plan: Plan) -> list[Candidate]:
    """Expands a plan. In a sustained run, an empty field means only the board's default.

    Args:
        plan: The plan.

    Returns:
        The distinct combinations.

    Raises:
        DependencyError: A requested runtime is not installed.
        ModelError: A model is missing, or no installed runtime can load any of them.
        InputError: There are more than `MAX_CANDIDATES` combinations.
    """
    threads = plan.threads or (load_settings().threads or get_board_settings().threads or 1,)
    runtimes = _resolve_runtimes(plan.runtimes or (("auto",) if plan.sustained_s else ()))
    models = plan.models or (
        (load_settings().model or DEFAULT_MODEL,) if plan.sustained_s else _list_shipped_pose_models()
    )
    candidates = []
    for model, runtime in product(models, runtimes):
        directory = find_model(model, None if plan.budget_ms is None else "pose")
        name = model if model in list_installed_models() else str(directory.path.resolve())
        precisions = [None] if plan.sustained_s and not plan.precisions else _list_precisions(plan, directory, runtime)
        candidates += [Candidate(name, runtime, *options) for options in product(precisions, threads)]
    if not candidates:
        files = f"a {' or '.join(plan.precisions)} file" if plan.precisions else "a file"
        raise ModelError(f"no installed runtime reads {files} of {', '.join(models)}; make one with `edgepose convert`")
    if len(candidates) > MAX_CANDIDATES:
        raise InputError(f"the options expand to {len(candidates)} combinations, and the limit is {MAX_CANDIDATES}")
    return list(dict.fromkeys(candidates))
