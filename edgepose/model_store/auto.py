"""`--model auto`: the most accurate installed pose model that keeps up with a frame rate."""

import math
from contextlib import closing, suppress
from time import perf_counter

import numpy as np

from edgepose.errors import ModelError
from edgepose.hardware import detect_board
from edgepose.keypoints.skeleton import COCO
from edgepose.model_store.directory import LoadedModel, ModelDirectory, list_installed_models

AUTO_MODEL = "auto"
# The rest of a frame's interval is for the detector, decoding, drawing, and thermal throttling.
MAX_INTERVAL_FRACTION = 0.6
MAX_TIMED_RUN_COUNT = 7
# A higher limit on people bounds a crowd. It does not say that so many are usually in view.
MAX_EXPECTED_PEOPLE = 4


def select_model(
    fps: float | None = None,
    max_people: int | None = None,
    runtime: str = "auto",
    threads: int | None = None,
    precision: str | None = None,
) -> str:
    """Times the installed pose models in descending order of AP, until one is fast enough.

    Candidates have COCO's joints and a measured AP. Each runs as it would otherwise, so on the runtime and thread count
    that `edgepose profile` saved.

    Args:
        fps: The source's frame rate, or 0 for photos, which have no deadline. Defaults to the board camera's.
        max_people: The limit on tracked people. With None, time is allowed for one person.
        runtime: As for `ModelDirectory.load`.
        threads: As for `ModelDirectory.load`.
        precision: As for `ModelDirectory.load`.

    Returns:
        The name of the first model that is fast enough, or else of the fastest.

    Raises:
        ModelError: If no candidate loads with these arguments.
    """
    fps = detect_board().camera.fps if fps is None else fps
    budget_s = MAX_INTERVAL_FRACTION / fps if fps else math.inf
    frame_times_s, load_error = {}, ModelError("no installed pose model has a measured AP")
    for name, directory in _list_candidates():
        try:
            model = directory.load(runtime, precision, threads)
        except ModelError as error:
            load_error = error
            continue
        # A single run already occupies `model.threads` of the workers' cores.
        round_count = math.ceil(min(max_people or 1, MAX_EXPECTED_PEOPLE) / max(model.max_workers // model.threads, 1))
        with closing(model.runtime):
            frame_times_s[name] = round_count * _measure_run_s(model, budget_s / round_count)
        if frame_times_s[name] <= budget_s:
            return name
    if not frame_times_s:
        raise load_error
    return min(frame_times_s, key=frame_times_s.__getitem__)


def _list_candidates() -> list[tuple[str, ModelDirectory]]:
    candidates = []
    for name, path in list_installed_models().items():
        with suppress(ModelError):  # `edgepose models` reports damaged ones
            directory = ModelDirectory.read(path)
            manifest = directory.manifest
            ap = max((artifact.accuracy.get("ap", 0) for artifact in manifest.artifacts), default=0)
            if ap and manifest.task == "pose" and manifest.skeleton and manifest.skeleton.joints == COCO.joints:
                candidates.append((ap, name, directory))
    return [(name, directory) for _, name, directory in sorted(candidates, key=lambda item: -item[0])]


def _measure_run_s(model: LoadedModel, budget_s: float) -> float:
    """Returns the median time of one run. It stops early once the result is far from `budget_s`."""
    inputs = {name: np.zeros(shape, np.uint8) for name, shape in model.runtime.inputs.items()}
    model.runtime.run(inputs)  # the first run allocates
    durations_s = []
    for count in range(1, MAX_TIMED_RUN_COUNT + 1):
        start_s = perf_counter()
        model.runtime.run(inputs)
        durations_s.append(perf_counter() - start_s)
        if count > 1 and (max(durations_s) < budget_s / 2 or min(durations_s) > 2 * budget_s):
            break
    return float(np.median(durations_s))
