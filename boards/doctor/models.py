"""Checks runtimes and models by comparing their output with each model directory's reference result."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from edgepose.boards.doctor.finding import Finding
from edgepose.boards.doctor.libraries import PIP_COMMAND, REINSTALL_HINT
from edgepose.errors import EdgeposeError
from edgepose.hardware import Board
from edgepose.runtimes.engines import ENGINES, Engine, find_engine
from edgepose.settings import get_settings_path, load_settings


def _get_install_hint(engine: Engine) -> str:
    if engine.name == "tensorrt":  # JetPack provides it; the extra has only the CUDA bindings
        return "on a Jetson, sudo apt install python3-libnvinfer"
    return f"{PIP_COMMAND} install {engine.libraries[0].replace('_', '-')}"


def _run_reference_check(model: str | Path, runtime: str = "auto") -> str:
    from edgepose.model_store.directory import find_model
    from edgepose.model_store.reference import check_reference

    directory = find_model(model)
    loaded = directory.load(runtime)
    with closing(loaded.runtime):
        check_reference(directory.path, directory.manifest, loaded.runtime)
    return str(loaded)


def _suggest_runtime_fix(error: EdgeposeError) -> str:
    # libnvinfer links against this library on L4T 36, but some JetPack 6 images omit its package.
    if "libnvdla_compiler" in f"{error} {error.__cause__}":
        return "sudo apt install nvidia-l4t-dla-compiler"
    return REINSTALL_HINT


def check_runtimes(board: Board) -> Iterator[Finding]:
    """Runs the default model on every installed runtime.

    Args:
        board: This board. It is a warning if its default runtime is missing.

    Yields:
        One finding for each runtime.
    """
    from edgepose.model_store.directory import DEFAULT_MODEL

    for name, engine in ENGINES.items():
        if engine.is_installed:
            try:
                description = _run_reference_check(DEFAULT_MODEL, name).partition(" on ")[0]
                yield Finding("ok", "runtime", f"{engine.title} runs {description}")
            except EdgeposeError as error:
                yield Finding("warning", "runtime", str(error), _suggest_runtime_fix(error))
        elif engine is find_engine(board.runtime):
            yield Finding(
                "warning",
                "runtime",
                f"{engine.title}, this board's default runtime, is not installed",
                _get_install_hint(engine),
            )
        else:
            yield Finding("absent", "runtime", f"{engine.title} (optional: {_get_install_hint(engine)})")


def check_installed_models() -> Iterator[Finding]:
    """Yields a problem for each installed model that fails its reference check, then those that pass."""
    from edgepose.model_store.directory import list_installed_models

    passed = []
    for name, path in list_installed_models().items():
        try:
            _run_reference_check(path)
            passed.append(name)
        except EdgeposeError as error:
            yield Finding("problem", "model", str(error), f"repair or remove {path}")
    if passed:
        yield Finding("ok", "models", ", ".join(passed))


def check_default_setup() -> Iterator[Finding]:
    """Yields the model and runtime that `PoseEstimator()` selects, and a warning if the saved ones are unusable."""
    from edgepose.media.sources.photos import read_photo
    from edgepose.model_store.reference import REFERENCE_PHOTO
    from edgepose.pose.estimator import PoseEstimator

    has_settings = get_settings_path().exists()
    try:
        estimator = PoseEstimator()
        estimator(read_photo(REFERENCE_PHOTO))
    except EdgeposeError as error:
        yield Finding(
            "problem", "default", str(error), f"delete {get_settings_path()}" if has_settings else REINSTALL_HINT
        )
        return
    yield Finding("ok", "default", str(estimator.model) + f" (saved in {get_settings_path()})" * has_settings)
    saved_runtime = load_settings().runtime
    if saved_runtime and find_engine(saved_runtime.partition(":")[0]).name != estimator.model.runtime.name:
        fix = "save another with `edgepose profile --budget-ms MS --save`"
        yield Finding("warning", "default", f"the saved runtime, {saved_runtime}, cannot be used", fix)
