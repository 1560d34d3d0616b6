import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from edgepose.errors import ModelError
from edgepose.keypoints.skeleton import COCO
from edgepose.keypoints.specs import Decoding
from edgepose.model_store.directory import find_model
from edgepose.model_store.manifest import Manifest
from edgepose.model_store.reference import check_reference, write_reference


def write_model_reference(name, directory):
    model = find_model(name).load("litert")
    reference = write_reference(directory, model.directory.manifest, lambda image: model.runtime.run({"image": image}))
    return replace(model.directory.manifest, reference=reference), model.runtime


def wrap_outputs(runtime, transform):
    def run(inputs):
        return {name: transform(values) for name, values in runtime.run(inputs).items()}

    return SimpleNamespace(name="test", device="npu", inputs=runtime.inputs, run=run)


@pytest.mark.parametrize("name", ["small", "detector"])
def test_check_reference_accepts_rounding_and_rejects_corrupt_outputs(name, tmp_path):
    manifest, runtime = write_model_reference(name, tmp_path)
    check_reference(tmp_path, manifest, wrap_outputs(runtime, lambda values: np.round(values * 8) / 8))
    for transform in (np.zeros_like, np.negative, lambda values: values * np.nan, lambda values: np.roll(values, 9, 2)):
        with pytest.raises(ModelError, match=r"wrong result on test \(npu\)"):
            check_reference(tmp_path, manifest, wrap_outputs(runtime, transform))


def test_result_holds_the_portraits_joints(tmp_path):
    manifest, _ = write_model_reference("small", tmp_path)
    result = json.loads((tmp_path / manifest.reference.result).read_text())
    nose, left_shoulder, right_shoulder = (result["keypoints"][joint] for joint in (0, 5, 6))
    assert result["version"] == 1
    assert right_shoulder[0] < nose[0] < left_shoulder[0] and nose[1] < left_shoulder[1] and nose[2] > 0.5


def test_model_without_an_image_input(tmp_path):
    manifest = Manifest("lifter", "lifter", Decoding("lifter"), skeleton=COCO)
    runtime = SimpleNamespace(inputs={"window": (1, 5)}, run=lambda inputs: {"joints": inputs["window"] * 2})
    reference = write_reference(tmp_path, manifest, lambda values: {"joints": values * 2}, np.arange(5.0)[None])
    manifest = replace(manifest, reference=reference)
    check_reference(tmp_path, manifest, wrap_outputs(runtime, np.copy))
    with pytest.raises(ModelError, match="joints is 100% off"):
        check_reference(tmp_path, manifest, wrap_outputs(runtime, np.zeros_like))


@pytest.mark.parametrize("file", ["reference.png", "reference.json"])
@pytest.mark.parametrize("content", ["", "[]", '{"version": 2}'])
def test_damaged_reference_is_named(tmp_path, file, content):
    manifest, runtime = write_model_reference("small", tmp_path)
    (tmp_path / file).write_text(content)
    with pytest.raises(ModelError, match=file):
        check_reference(tmp_path, manifest, runtime)
