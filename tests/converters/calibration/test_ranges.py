import numpy as np
import pytest

from edgepose.converters.calibration.ranges import Node, choose_ranges, find_float_tail, find_result_tensors


def build_chain(*roles):
    return [Node(role, [index], [index + 1]) for index, role in enumerate(roles)]


@pytest.mark.parametrize(
    ("roles", "tail"),
    [
        (("", "convolution", "", "convolution"), set()),
        (("convolution", "", "dense", ""), {3}),
        (("convolution", "", "normalizer", "dense"), {1, 2, 3}),
        (("convolution", "normalizer", "dense", "convolution", ""), {4}),
    ],
    ids=["maps", "simcc", "soft-argmax", "attention"],
)
def test_float_tail_holds_operators_after_last_layers(roles, tail):
    assert find_float_tail(build_chain(*roles)) == tail
    assert find_result_tensors(build_chain(*roles)) == tail  # in a build_chain, a node's input has its number


def test_range_clips_outlier_except_in_result_tensor():
    values = np.random.default_rng(0).standard_normal((4, 500_000)).astype(np.float32)
    values[0, 0] = 12
    ranges = choose_ranges(lambda: ({"inner": row, "result": row} for row in values), unclipped=["result"])
    assert ranges["result"] == (values.min(), 12)

    def measure_error(low, high):
        step = (high - low) / 255
        return np.square(np.rint(values.clip(low, high) / step) * step - values).mean()

    assert measure_error(*ranges["inner"]) < 0.8 * measure_error(*ranges["result"])


def test_all_zero_tensor_gets_nonempty_range():
    low, high = choose_ranges(lambda: [{"dead": np.zeros(8, np.float32)}], unclipped=[])["dead"]
    assert low == 0 < high
