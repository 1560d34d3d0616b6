import cv2
import numpy as np
import pytest

pytest.importorskip("keras")

import keras

from edgepose.networks.blocks import conv_block, inverted_residual
from edgepose.quantization.fake_quantization import prepare_for_int8
from tests.support import PORTRAIT


def test_prepare_for_int8_quantizes_wrapper_and_preserves_model_outputs():
    keras.utils.set_random_seed(0)
    image = keras.Input((32, 32, 3))
    features = inverted_residual(conv_block(keras.layers.Rescaling(1 / 128, -1)(image), "stem", 8, 3), "block", 8, 2)
    model = keras.Model(image, {"heatmaps": keras.layers.Conv2D(2, 1, name="heatmaps")(features)})
    samples = cv2.resize(cv2.imread(str(PORTRAIT)), (32, 32 * 16)).reshape(16, 32, 32, 3).astype(np.float32)
    norm = model.get_layer("stem_bn")
    norm.set_weights([np.geomspace(0.02, 2, 8), np.full(8, 0.01), np.full(8, 0.1), np.full(8, 0.5)])
    before, kernel = np.asarray(model(samples)["heatmaps"]), model.get_layer("stem").kernel.numpy()

    view = prepare_for_int8(model, samples)

    np.testing.assert_allclose(model(samples)["heatmaps"], before, atol=1e-4)
    assert norm.gamma.numpy()[0] > 0.02  # the quiet channel was raised,
    np.testing.assert_allclose(model.get_layer("stem").kernel.numpy(), kernel, atol=1e-6)  # and by its norm alone
    rounded = np.asarray(view(samples)["heatmaps"])
    assert len(np.unique(rounded.round(5))) <= 270
    assert 0 < np.abs(rounded - before).mean() < 0.02 * np.ptp(before)
    assert set(map(id, view.trainable_weights)) == set(map(id, model.trainable_weights))
