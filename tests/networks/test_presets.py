import math

import numpy as np
import pytest

pytest.importorskip("keras")


from edgepose.errors import InputError
from edgepose.keypoints.decoders import DECODERS
from edgepose.keypoints.skeleton import Skeleton
from edgepose.networks.presets import build_network

IMAGE = np.random.default_rng(0).uniform(0, 255, (1, 64, 64, 3)).astype(np.float32)


def count_parameters(network):
    return sum(math.prod(weight.shape) for weight in network.model.trainable_weights)


@pytest.mark.parametrize(
    ("name", "count"), [("lite-hrnet-18", 1_130_769), pytest.param("lite-hrnet-30", 1_763_717, marks=pytest.mark.slow)]
)
def test_lite_hrnet_has_published_parameter_count(name, count):
    assert count_parameters(build_network(name)) == count


@pytest.mark.parametrize(
    ("name", "joint_count", "millions"),
    [
        ("simplebaseline-18", 17, "15.4"),
        ("simplebaseline-50", 17, "34.0"),
        ("hourglass-2", 16, "6.73"),
        pytest.param("hourglass-8", 16, "25.59", marks=pytest.mark.slow),
        ("hrnet-w32", 17, "28.5"),
    ],
)
def test_baseline_has_published_parameter_count(name, joint_count, millions):
    network = build_network(name, Skeleton(tuple(map(str, range(joint_count)))))
    assert count_parameters(network) / 1e6 == pytest.approx(
        float(millions), abs=5 * 0.1 ** (len(millions.split(".")[1]) + 1)
    )
    spec = network.manifest.input
    assert network.model.output["heatmaps"].shape == (None, spec.height // 4, spec.width // 4, joint_count)


def test_wider_naive_has_published_parameter_count():
    assert round(count_parameters(build_network("wider-naive-18")) / 1e6, 1) == 1.3


def test_mobilehumanpose_has_published_parameter_count():
    network = build_network("mobilehumanpose", Skeleton(tuple(map(str, range(18)))))
    biases_before_batch_norms = 96 + 64 + 48 + 3 * 256
    assert count_parameters(network) == 3_500_064 - biases_before_batch_norms
    assert network.model.output["volumes"].shape == (None, 32, 32, 18 * 32)


@pytest.mark.parametrize("head", ["heatmap_offsets", "heatmap", "simcc", "integral", "volume"])
def test_each_head_decodes_to_the_skeleton(head):
    network = build_network("small", Skeleton(("a", "b", "c")), (64, 64), head)
    outputs = {name: np.asarray(values) for name, values in network.model(IMAGE).items()}
    manifest = network.manifest
    assert DECODERS[manifest.decoding.kind](outputs, manifest.decoding, manifest.input).points.shape == (3, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"name": "huge"}, "lite-hrnet-18"), ({"size": (100, 96)}, "multiples of 32"), ({"head": "x"}, "simcc")],
)
def test_build_network_rejects_invalid_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        build_network(**{"name": "small", **arguments})
