"""Training from device memory on JAX. The backend is fixed at import, so this module also runs as a program."""

import json
import os
import subprocess
import sys
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import pytest

pytest.importorskip("keras")

import keras

from edgepose.datasets.read import read_dataset
from edgepose.keypoints.specs import ImageInput
from edgepose.networks.presets import Network
from edgepose.training.data.pipeline import ImagePipeline
from edgepose.training.data.pose_planner import PosePlanner
from edgepose.training.data.prefetch import BatchPrefetcher
from edgepose.training.job import configure_keras
from edgepose.training.loop import Trainer, TrainingSetup
from edgepose.training.losses import get_loss_function
from edgepose.training.options import Schedule, TrainingOptions
from tests.support import ROOT


def train_from_device_memory(annotations):
    spec, step_count = ImageInput(32, 32), 20
    with configure_keras(TrainingOptions("toy", Path(), devices=2, mixed_precision=True)):
        image = keras.Input((32, 32, 3))
        heatmaps = keras.layers.Conv2D(4, 2, 2, name="heatmaps")(keras.layers.Rescaling(1 / 64, -2)(image))
        network = Network(keras.Model(image, {"heatmaps": heatmaps}), None)
        pipeline = ImagePipeline(PosePlanner(read_dataset(annotations), spec), 16, on_device=True)
        loss = get_loss_function("heatmap_logits", spec)
        setup = TrainingSetup(network, pipeline.make_batch, loss, None, None, pipeline.build_preprocessor)
        trainer = Trainer(setup, Schedule(2 * step_count, 16, 0.05))
        trainer.optimizer.progress_line.assign([0, 0.5 / step_count])
        with closing(BatchPrefetcher(pipeline.make_batch, 0, 1)) as prefetcher:
            losses = [trainer.train_steps(prefetcher.take(step_count), step_count) for _ in range(2)]
        shard = trainer.preprocessor.store.shards[0]
        return {
            "losses": losses,
            "device_count": len(shard.value.sharding.device_set),
            "is_step_argument": any(variable is shard for variable in trainer.non_trainable_variables),
            "is_saved": any(variable is shard for variable in trainer.state),
        }


@pytest.mark.skipif(find_spec("jax") is None, reason="needs JAX")
def test_two_jax_devices_train_from_replicated_images(figures):
    environment = os.environ | {"KERAS_BACKEND": "jax", "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    command = [sys.executable, "-m", "tests.training.data.test_device_store", str(figures.annotation_path)]
    process = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    result = json.loads(process.stdout)
    assert result["losses"][1] < 0.95 * result["losses"][0]
    assert (result["device_count"], result["is_step_argument"], result["is_saved"]) == (2, True, False)


if __name__ == "__main__":
    print(json.dumps(train_from_device_memory(Path(sys.argv[1]))))
