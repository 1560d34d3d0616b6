from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import edgepose
from edgepose.runtimes.engines import ENGINES
from tests.support import PORTRAIT


@pytest.mark.parametrize("runtime", ["litert", "openvino", "onnxruntime"])
def test_threads_sharing_an_estimator_get_sequential_results(runtime):
    if not ENGINES[runtime].is_installed:
        pytest.skip(f"needs {runtime}")
    estimator, image = edgepose.PoseEstimator("tiny", runtime), edgepose.read_photo(PORTRAIT)
    boxes = [(10 * index, 0, 300 + 20 * index, 400) for index in range(4)]
    expected = np.concatenate([estimator(image, [box]).keypoints for box in boxes])
    with ThreadPoolExecutor(3) as executor:
        results = executor.map(lambda count: estimator(image, boxes[:count]).keypoints, [1, 2, 3, 4] * 6)
        for keypoints in results:
            np.testing.assert_array_equal(keypoints, expected[: len(keypoints)])
