import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edgepose.errors import InputError, ModelError
from edgepose.model_store.directory import find_model
from edgepose.runtimes import pool
from edgepose.runtimes.engines import open_runtime


@pytest.fixture
def runtime(monkeypatch):
    monkeypatch.setattr(pool, "count_usable_cores", lambda: 3)
    return open_runtime("litert", next(find_model("small").path.glob("*.tflite")), threads=2)


def create_task(runtime):
    return lambda level: runtime.run({"image": np.full(runtime.inputs["image"], level, np.uint8)})["heatmaps"]


def test_map_returns_sequential_results_in_order(runtime):
    task, levels = create_task(runtime), range(0, 250, 50)
    np.testing.assert_array_equal(runtime.map(task, levels, 3), [task(level) for level in levels])


def test_map_runs_items_concurrently_and_a_single_item_inline(runtime):
    barrier = threading.Barrier(3, timeout=30)
    assert sorted(runtime.map(lambda item: barrier.wait(), "abc", max_workers=8)) == [0, 1, 2]
    for items, max_workers in (("a", 8), ("abc", 1)):
        assert set(runtime.map(lambda item: threading.get_ident(), items, max_workers)) == {threading.get_ident()}


@pytest.mark.parametrize("fails_in_caller", [True, False])
def test_map_propagates_an_error_and_stays_usable(runtime, fails_in_caller):
    barrier, caller = threading.Barrier(2, timeout=30), threading.get_ident()

    def task(item):
        barrier.wait()
        if (threading.get_ident() == caller) == fails_in_caller:
            runtime.run({"image": np.zeros((1, 2, 2, 3), np.uint8)})

    with pytest.raises(InputError, match=r"\(1, 2, 2, 3\)"):
        runtime.map(task, "ab", 2)
    assert len(runtime.map(create_task(runtime), [0, 1], 2)) == 2


def test_instance_count_is_bounded_by_the_cores(runtime, monkeypatch):
    load, thread_counts = runtime._load, []
    monkeypatch.setattr(runtime, "_load", lambda threads: thread_counts.append(threads) or load(threads))
    with ThreadPoolExecutor(12) as executor:
        list(executor.map(create_task(runtime), range(24)))
    assert thread_counts in ([1], [1, 1], [1, 1, 1])


@pytest.mark.parametrize("is_replaced", [False, True])
def test_loaded_graph_outlives_its_file(tmp_path, monkeypatch, is_replaced):
    monkeypatch.setattr(pool, "count_usable_cores", lambda: 3)
    path = shutil.copyfile(find_model("tiny").path / "model_int8.tflite", tmp_path / "a.tflite")
    runtime = open_runtime("litert", path, threads=2)
    path.unlink()
    if is_replaced:
        shutil.copyfile(find_model("detector").path / "model_int8.tflite", path)
    task = create_task(runtime)
    np.testing.assert_array_equal(runtime.map(task, range(4), 3), [task(level) for level in range(4)])


def test_map_works_when_no_thread_can_start(runtime):
    runtime._executor.shutdown()
    assert runtime.map(str.upper, "ab", 2) == ["A", "B"]


def test_closed_runtime_raises(runtime):
    runtime.close()
    with pytest.raises(ModelError, match="closed"):
        runtime.map(create_task(runtime), [0, 1], 2)
