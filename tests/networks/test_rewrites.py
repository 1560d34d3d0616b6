import numpy as np
import pytest

pytest.importorskip("keras")


from edgepose.networks import rewrites

X = np.random.default_rng(0).normal(size=(2, 8, 4, 6)).astype(np.float32)


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (lambda: rewrites.ChannelSelect(shuffle=True), X[..., [0, 3, 1, 4, 2, 5]]),
        (lambda: rewrites.ChannelSelect(shuffle=True, half=1), X[..., [4, 2, 5]]),
        (lambda: rewrites.ChannelSelect(shuffle=False, half=0), X[..., :3]),
        (lambda: rewrites.AveragePool(2), (X[:, ::2, ::2] + X[:, 1::2, ::2] + X[:, ::2, 1::2] + X[:, 1::2, 1::2]) / 4),
        (lambda: rewrites.NearestUpsample(4), X.repeat(4, 1).repeat(4, 2)),
    ],
)
def test_rewritten_operator_matches_reference(layer, expected):
    np.testing.assert_allclose(layer()(X), expected, atol=1e-6)
