"""The user's request, and the decisions that follow from it before any model is loaded."""

from dataclasses import dataclass
from enum import Enum, auto
from importlib.util import find_spec
from typing import TYPE_CHECKING, cast, get_args

from edgepose.converters.sources.loading import ModelSourceInfo, inspect_source
from edgepose.converters.targets.registry import Target, find_target
from edgepose.errors import InputError, import_optional
from edgepose.hardware import Board, detect_board, find_board
from edgepose.model_store.manifest import Artifact, Precision

if TYPE_CHECKING:
    from edgepose.converters.conversion import Request


class Method(Enum):
    """How the artifact is produced."""

    EXPORT = auto()  # from the float model; int8 is calibrated
    COPY = auto()  # the source file already has the target's format and the precision
    REUSE = auto()  # from the verified int8 artifact in the source's model directory


@dataclass(frozen=True)
class ConversionPlan:
    """The resolved source, target, precision and method of a conversion."""

    source_info: ModelSourceInfo
    target: Target
    precision: Precision
    method: Method
    reused_artifact: Artifact | None = None

    @property
    def needs_calibration(self) -> bool:
        return self.method is Method.EXPORT and self.precision == "int8"


def plan_conversion(request: "Request") -> ConversionPlan:
    """Validates a request, and decides how to fulfill it.

    Raises:
        InputError: If the target or precision is unknown or does not suit the source, or int8 lacks calibration data.
        ModelError: If the source model is missing or has an unsupported format.
        DependencyError: If a required library is not installed.
    """
    board = find_board(request.board) if request.board else None if request.target else detect_board()
    target, source_info = _choose_target(request, board), inspect_source(request.model)
    if request.calibration is not None and not request.calibration.exists():
        raise InputError(f"cannot read {request.calibration}: no such file or directory")
    precision = _choose_precision(request, source_info, target, board)
    plan = _choose_method(request, source_info, target, precision)
    source_format = source_info.format
    export_libraries = (*target.libraries, *source_format.export_libraries.get(target.graph_format, ()))
    for library in (*source_format.libraries, *(() if plan.method is Method.COPY else export_libraries)):
        if not find_spec(library):  # reports a missing library before any slow import
            import_optional(library, "convert")
    return plan


def _choose_target(request: "Request", board: Board | None) -> Target:
    if board is None:
        return find_target(str(request.target))
    target, board_target = find_target(request.target or board.runtime), find_target(board.runtime)
    if target.check_runtime and target is not board_target:  # such a target runs on no CPU
        raise InputError(f"the board {board.name} cannot run {target.name}; use --to {board_target.name}, or omit --to")
    return target


def _choose_precision(
    request: "Request", source_info: ModelSourceInfo, target: Target, board: Board | None
) -> Precision:
    stored, requested = source_info.stored_precision, request.precision
    if requested not in (None, *get_args(Precision)):
        raise InputError(f"unknown precision {requested!r}; choose from {', '.join(get_args(Precision))}")
    if requested not in (None, *target.precisions):
        raise InputError(f"the target {target.name} has no {requested}; choose from {', '.join(target.precisions)}")
    if stored == "int8" and requested not in (None, stored):
        raise InputError(
            f"{source_info.path} is already {stored}: keep that precision, "
            "or convert the float model that it was made from"
        )
    if requested is not None:
        return cast(Precision, requested)
    if stored != "int8" and board and board.precision != "int8" and board.precision in target.precisions:
        return board.precision
    if stored == "int8" or (source_info.format.native_target and request.calibration is None):
        return stored
    return "fp16" if source_info.task == "lifter" else cast(Precision, target.precisions[0])


def _choose_method(
    request: "Request", source_info: ModelSourceInfo, target: Target, precision: Precision
) -> ConversionPlan:
    native_target = source_info.format.native_target
    if (native_target, source_info.stored_precision) == (target.name, precision):
        return ConversionPlan(source_info, target, precision, Method.COPY)
    if source_info.stored_precision == "int8":
        raise InputError(
            f"{source_info.path} is already quantized: keep it with `--to {native_target}`, "
            "or convert the float model that it was made from"
        )
    if precision != "int8" or request.calibration is not None or source_info.task == "lifter":
        return ConversionPlan(source_info, target, precision, Method.EXPORT)
    for artifact in source_info.model_directory.manifest.artifacts if source_info.model_directory else ():
        if (artifact.format, artifact.precision) == (target.int8_source, "int8"):
            return ConversionPlan(source_info, target, precision, Method.REUSE, artifact)
    raise InputError(
        "int8 needs --calibration: a directory of photos, a video or a COCO file of people like those that "
        f"{request.model} will see; or use --precision fp16"
    )
