"""A minimal setup for testing the loop. Run as a program, it trains that setup."""

import os
import signal
import sys
from pathlib import Path

import keras
import numpy as np

from edgepose.keypoints.specs import Decoding, ImageInput
from edgepose.model_store.manifest import Manifest
from edgepose.networks.presets import Network
from edgepose.training.loop import TrainingSetup, ValidationResult, fit
from edgepose.training.options import Schedule
from edgepose.training.run_directory import RunDirectory

SCHEDULE = Schedule(steps=60, batch_size=16, learning_rate=0.03, validations=4)


def make_batch(step, progress=0.0):
    inputs = np.random.default_rng(step).normal(size=(16, 8)).astype(np.float32)
    return inputs, {"out": inputs[:, :2] - inputs[:, 2:4]}


def validate(predict):
    inputs, targets = make_batch(10**6)
    predicted = np.concatenate([item["out"] for item in predict(inputs)])
    return ValidationResult({"score": -float(np.abs(predicted - targets["out"]).mean())})


def compute_loss(outputs, targets):
    return keras.ops.mean(keras.ops.square(outputs["out"] - targets["out"]))


def build_toy_setup():
    keras.utils.set_random_seed(0)
    inputs = keras.Input((8,))
    hidden = keras.layers.BatchNormalization(momentum=0.5, name="norm")(keras.layers.Dense(12, name="hidden")(inputs))
    model = keras.Model(inputs, {"out": keras.layers.Dense(2, name="out")(hidden)})
    manifest = Manifest("toy", "detector", Decoding("center_boxes"), ImageInput(8, 8))
    return TrainingSetup(Network(model, manifest), make_batch, compute_loss, validate)


if __name__ == "__main__":
    from edgepose.training.job import configure_keras
    from edgepose.training.options import TrainingOptions

    directory, devices, fatal_step = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    with configure_keras(TrainingOptions("toy", directory, devices=devices)):
        setup = build_toy_setup()

        def kill_at_step(entry):
            if entry.step > fatal_step:
                os.kill(os.getpid(), signal.SIGKILL)

        fit(setup, SCHEDULE, RunDirectory(directory), kill_at_step)
        if keras.backend.backend() == "jax":
            print(len(setup.network.model.weights[0].value.sharding.device_set))
