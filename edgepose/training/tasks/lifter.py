"""The lifter task: examples synthesized from motion capture, with a loss on 3D joint distance."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from keras import ops

from edgepose.datasets.mocap import read_mocap
from edgepose.datasets.synthetic.synthesizer import BatchSynthesizer, LifterBatch
from edgepose.errors import InputError
from edgepose.keypoints.depth import compute_mid_hip
from edgepose.networks.blocks import Tensor
from edgepose.networks.checkpoint import load_network
from edgepose.networks.lifter import MANIFEST, build_model
from edgepose.networks.presets import Network
from edgepose.spatial import metrics
from edgepose.spatial.body import BODY
from edgepose.training.data.prefetch import Batch
from edgepose.training.initialization import SCRATCH
from edgepose.training.loop import Predict, TrainingSetup, ValidationResult
from edgepose.training.options import Schedule, TrainingOptions

BATCH_SIZE = 512
SCRATCH_LEARNING_RATE, FINE_TUNING_LEARNING_RATE = 3e-3, 3e-4
VALIDATION_STRIDE = 25  # every 25th sequence is held out
VALIDATION_EXAMPLES = 4096
_FACE_WEIGHT, _HIDDEN_JOINT_WEIGHT = 0.3, 0.25
_DISTANCE_WEIGHT = 0.15  # meters of joint error per unit of relative error in the root's distance


def _build_targets(examples: LifterBatch) -> dict[str, np.ndarray]:
    weights = np.where(examples.visible, 1.0, _HIDDEN_JOINT_WEIGHT) * examples.visible.any(1, keepdims=True)
    weights[:, : BODY.start] *= _FACE_WEIGHT
    return {"joints": examples.joints, "weights": weights.astype(np.float32)}


def _compute_loss(outputs: dict[str, Tensor], targets: dict[str, Tensor]) -> Tensor:
    predicted_root, true_root = compute_mid_hip(outputs["joints"]), compute_mid_hip(targets["joints"])
    offsets = (outputs["joints"] - predicted_root) - (targets["joints"] - true_root)
    errors_m = ops.sqrt(ops.sum(ops.square(offsets), 2) + 1e-6)
    distance_errors = ops.abs(predicted_root[:, 0, 2] / true_root[:, 0, 2] - 1) * ops.max(targets["weights"], 1)
    return ops.mean(targets["weights"] * errors_m) + _DISTANCE_WEIGHT * ops.mean(distance_errors)


def _validate(examples: LifterBatch, predict: Predict) -> ValidationResult:
    predicted = np.concatenate([outputs["joints"] for outputs in predict(examples.features)])
    errors_m = metrics.compute_distances(
        predicted - compute_mid_hip(predicted), examples.joints - compute_mid_hip(examples.joints)
    )
    errors_m = errors_m[:, BODY][examples.visible[:, BODY]]
    auc = (errors_m[:, None] <= metrics.AUC_THRESHOLDS_M).mean()
    return ValidationResult({"auc": float(auc), "mpjpe_mm": 1000 * float(errors_m.mean())})


def _initialize_network(options: TrainingOptions) -> Network:
    manifest = replace(MANIFEST, name=options.out.resolve().name)
    if options.model == "lifter" and options.start == SCRATCH:
        return Network(build_model(), manifest)
    source = options.start if options.model == "lifter" and options.start else options.model
    start = load_network(source)
    if start.manifest.task != "lifter":
        raise InputError(f"start must be a lifter, got {source}, a {start.manifest.task} model")
    return Network(start.model, manifest)


def prepare(options: TrainingOptions, log: Callable[[str], None]) -> tuple[TrainingSetup, Schedule]:
    """Prepares a lifter run.

    Args:
        options: The run's options.
        log: Receives a summary of the data.

    Returns:
        The setup and the schedule.

    Raises:
        InputError: If the motion capture file is missing or invalid, or `start` is not a lifter.
    """
    if options.mocap is None:
        raise InputError("the lifter requires --mocap, a motion capture file")
    sequences = read_mocap(options.mocap)
    if len(sequences) < 2:
        raise InputError(f"{options.mocap} must have at least 2 sequences, one of them for validation, got 1")
    network = _initialize_network(options)
    training_sequences = [sequence for index, sequence in enumerate(sequences) if index % VALIDATION_STRIDE]
    synthesize = BatchSynthesizer(training_sequences, options.seed)
    held_out = BatchSynthesizer(sequences[::VALIDATION_STRIDE], 1)(VALIDATION_EXAMPLES, np.random.default_rng(1))
    schedule = options.build_schedule(
        BATCH_SIZE, SCRATCH_LEARNING_RATE if options.start == SCRATCH else FINE_TUNING_LEARNING_RATE, "adamw"
    )
    frame_count, source = sum(map(len, training_sequences)), options.start or options.model
    log(f"training on {frame_count:,} frames in {len(training_sequences)} sequences, from {source}")

    def make_batch(step: int, progress: float) -> Batch:
        examples = synthesize(schedule.batch_size, np.random.default_rng([options.seed, step]))
        return examples.features, _build_targets(examples)

    validate = partial(_validate, held_out)
    return TrainingSetup(network, make_batch, _compute_loss, validate, is_untrained=options.start == SCRATCH), schedule
