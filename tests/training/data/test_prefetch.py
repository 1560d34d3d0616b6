import os
import signal
import subprocess
import sys
from contextlib import closing

import cv2
import numpy as np
import pytest

pytest.importorskip("keras")

from edgepose.datasets.read import read_dataset
from edgepose.errors import SourceError, TrainingError
from edgepose.keypoints.specs import ImageInput
from edgepose.training.data.pipeline import ImagePipeline
from edgepose.training.data.pose_planner import PosePlanner
from edgepose.training.data.prefetch import BatchPrefetcher, start_worker_processes
from tests.training.figures import write_figures

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are threads elsewhere")


@pytest.fixture
def dataset(tmp_path):
    return read_dataset(write_figures(tmp_path))


def build_batch_function(dataset, batch_size, **options):
    return ImagePipeline(PosePlanner(dataset, ImageInput(32, 32)), batch_size, **options).make_batch


def get_worker_pid(step, progress):
    return np.array([os.getpid()]), {}


@pytest.mark.parametrize("cache_bytes", [0, 300_000, 1e9], ids=["none kept", "some", "all"])
def test_worker_batches_equal_single_thread_batches(dataset, cache_bytes):
    uncached, cached = (build_batch_function(dataset, 8, cache_bytes=item) for item in (0, cache_bytes))
    with start_worker_processes(cached, 3) as make_batch, closing(BatchPrefetcher(make_batch, 5, 3)) as prefetcher:
        np.testing.assert_equal(list(prefetcher.take(12)), [uncached(step) for step in range(5, 17)])


def test_workers_share_the_image_cache(dataset):
    batches = build_batch_function(dataset, 1, augment=False, cache_bytes=1e9)
    with start_worker_processes(batches, 2) as make_batch:
        first = make_batch(1, 0.0)
        for index in range(len(dataset)):
            dataset.get_image_path(index).unlink()
        np.testing.assert_equal(make_batch(1, 0.0), first)


@pytest.mark.parametrize("corrupt", ["removed", "resized"])
def test_worker_error_propagates(dataset, corrupt):
    with start_worker_processes(build_batch_function(dataset, 64), 2) as make_batch:
        dataset.get_image_path(3).unlink()
        if corrupt == "resized":
            cv2.imwrite(str(dataset.get_image_path(3)), np.zeros((9, 9, 3), np.uint8))
        with pytest.raises(SourceError, match=dataset.file_names[3]):
            make_batch(1, 0.0)


def test_workers_ignore_sigint_and_exit_with_the_context():
    with start_worker_processes(get_worker_pid, 2) as make_batch:
        workers = [int(make_batch(step, 0.0)[0][0]) for step in range(2)]
        os.kill(workers[0], signal.SIGINT)
        assert [make_batch(step, 0.0)[0][0] for step in range(2)] == workers
        os.kill(workers[0], signal.SIGKILL)
        with pytest.raises(TrainingError, match="worker was killed"):
            make_batch(0, 0.0)
    assert os.getpid() not in workers
    with pytest.raises(ProcessLookupError):
        os.kill(workers[1], 0)


def test_workers_exit_when_the_parent_is_killed():
    program = """
import os, numpy
from edgepose.training.data.prefetch import start_worker_processes
with start_worker_processes(lambda *_: (numpy.zeros(1), {}), 3) as make_batch:
    [make_batch(step, 0) for step in range(3)]
    os.kill(os.getpid(), 9)
"""
    # This returns only once every holder of the output pipe has gone.
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, check=False, timeout=120)
    assert result.returncode == -signal.SIGKILL
