"""`python -m benchmarks.training [PRESET]`: training throughput, as a ratio to the network's step alone."""

import argparse
import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from time import perf_counter

import numpy as np
from keras import ops, tree

from benchmarks.environment import print_table, require_data
from edgepose.training.data.prefetch import BatchPrefetcher, start_worker_processes
from edgepose.training.job import configure_keras
from edgepose.training.loop import Trainer
from edgepose.training.options import TrainingOptions
from edgepose.training.tasks.registry import select_task

ROUND_COUNT, ROUND_S = 3, 2.5
BATCH_ONLY_SAMPLES = 10_000
BASELINE = "Network step alone"


def measure_seconds(function: Callable[[], object]) -> float:
    """Returns the wall time of one call."""
    started_at = perf_counter()
    function()
    return perf_counter() - started_at


def measure_rates(options: TrainingOptions) -> dict[str, float]:
    """Returns the samples per second of each stage: the median of interleaved rounds."""
    setup, schedule = select_task(options).prepare(options, print)
    with (
        start_worker_processes(setup.make_batch, schedule.workers) as make_batch,
        closing(BatchPrefetcher(make_batch, 0, schedule.workers)) as prefetcher,
    ):
        trainer, network_trainer = Trainer(setup, schedule), Trainer(replace(setup, build_preprocessor=None), schedule)
        inputs, targets = make_batch(0, 0.0)
        # The baseline's batch is already augmented and on the device.
        finished_batch = trainer.preprocessor(tree.map_structure(ops.convert_to_tensor, inputs)), targets

        def train_network(count: int) -> None:
            network_trainer.train_steps((finished_batch for _ in range(count)), count)

        trainer.train_steps(prefetcher.take(2), 2)  # compiles
        train_network(2)
        step_count = max(round(ROUND_S * 8 / measure_seconds(lambda: train_network(8))), 2)
        batch_count = max(step_count, BATCH_ONLY_SAMPLES // schedule.batch_size)
        stages = {
            "Host work alone": (batch_count, lambda: sum(1 for _ in prefetcher.take(batch_count))),
            BASELINE: (step_count, lambda: train_network(step_count)),
            "Training": (step_count, lambda: trainer.train_steps(prefetcher.take(step_count), step_count)),
        }
        rates = [
            [count * schedule.batch_size / measure_seconds(function) for count, function in stages.values()]
            for _ in range(ROUND_COUNT)
        ]
    return dict(zip(stages, np.median(rates, 0).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="small")
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--cache", choices=["auto", "device", "host"], default="auto")
    parser.add_argument("--cache-gb", type=float, default=4.0)
    parser.add_argument("--mixed-precision", action="store_true")
    arguments, annotations = parser.parse_args(), require_data("data/train/keypoints.json")
    options = TrainingOptions(out=Path(os.devnull), annotations=annotations, **vars(arguments))
    with configure_keras(options):
        rates = measure_rates(options)
    rows = [(name, f"{rate:,.0f}", f"{rate / rates[BASELINE]:.2f}") for name, rate in rates.items()]
    print_table(options.model, ["", "Samples per second", "Ratio to the step"], rows)


if __name__ == "__main__":
    main()
