"""The table of training tasks."""

from collections.abc import Callable
from dataclasses import dataclass, fields

from edgepose.errors import InputError
from edgepose.networks.catalog import HEADS, PRESETS
from edgepose.networks.checkpoint import find_checkpoint, read_checkpoint_record
from edgepose.training.loop import TrainingSetup
from edgepose.training.options import Schedule, TrainingOptions
from edgepose.training.tasks import detector, lifter, pose

_IMAGE_OPTIONS = (
    "annotations", "images", "category", "val_annotations", "val_images", "backgrounds", "head", "size", "box_margin",
    "detector", "augment", "quantization_aware", "mixed_precision", "cache",
)  # fmt: skip


@dataclass(frozen=True)
class TrainingTask:
    """One kind of model that `edgepose train` can train.

    Attributes:
        name: The manifest's `task`.
        prepare: Takes the options and a logging function, reads the data and builds the network. It writes no file.
        options: The options that apply to this task, among those that do not apply to every task.
    """

    name: str
    prepare: Callable[[TrainingOptions, Callable[[str], None]], tuple[TrainingSetup, Schedule]]
    options: tuple[str, ...]


TASKS = {
    task.name: task
    for task in (
        TrainingTask("pose", pose.prepare, _IMAGE_OPTIONS),
        TrainingTask("detector", detector.prepare, _IMAGE_OPTIONS),
        TrainingTask("lifter", lifter.prepare, ("mocap",)),
    )
}


def select_task(options: TrainingOptions) -> TrainingTask:
    """Selects the task of the model that `options` names.

    Args:
        options: The run's options.

    Returns:
        The task.

    Raises:
        InputError: If the model is unknown, or an option of another task is set.
    """
    if checkpoint := find_checkpoint(options.model):
        name: str = read_checkpoint_record(checkpoint).manifest.task
    elif options.model in PRESETS:
        name = HEADS[PRESETS[options.model].architecture.head].task
    else:
        names = ", ".join([*PRESETS, "lifter"])
        raise InputError(f"model must be a training run's directory or one of {names}, got {options.model!r}")
    if name != "lifter" and options.head in HEADS:
        name = HEADS[options.head].task
    task = TASKS[name]
    unsupported = {option for other in TASKS.values() for option in other.options} - set(task.options)
    for field in fields(options):
        if field.name in unsupported and getattr(options, field.name) != field.default:
            raise InputError(f"the option {field.name} does not apply to {options.model}, a {task.name} model")
    return task
