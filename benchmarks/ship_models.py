"""Regenerates the shipped model directories, and records the AP of each file.

python -m benchmarks.ship_models                      # every model, from its own Keras weights
python -m benchmarks.ship_models small=runs/better    # one model, from a training run
"""

import argparse
import re
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import onnx
from onnx import numpy_helper
from onnx.external_data_helper import set_external_data

from benchmarks.environment import require_data
from edgepose.converters.conversion import Request, convert
from edgepose.datasets.read import read_dataset
from edgepose.evaluation.report import evaluate, evaluate_detector
from edgepose.files import atomic_directory, compute_sha256, read_text, write_text
from edgepose.model_store.directory import MANIFEST_FILENAME, SHIPPED_MODELS_DIRECTORY, ModelDirectory
from edgepose.model_store.manifest import Artifact
from edgepose.networks.checkpoint import CHECKPOINT_FILE, load_network, save_network
from edgepose.pose.estimator import PoseEstimator

# OpenVINO reads the ONNX file, so it needs none of its own.
IMAGE_TARGETS = (("tflite", "int8"), ("onnx", "int8"), ("tensorrt", "int8"))
LIFTER_TARGETS = (("tflite", "fp16"), ("tensorrt", "fp16"))  # ONNX Runtime reads the second
SHARED_KERNELS_FILENAME = "kernels_int8.bin"
ORIGIN = "edgepose; the model card is edgepose/models/README.md"
LICENSE = "Apache-2.0; some training data is for non-commercial use"


def build_model_directory(name: str, checkpoint_directory: Path, output_directory: Path) -> ModelDirectory:
    """Writes the Keras weights and a converted file for each runtime into `output_directory`."""
    staged_checkpoint, network = output_directory.with_name("checkpoint"), load_network(checkpoint_directory)
    manifest = replace(network.manifest, name=name, origin=ORIGIN, license=LICENSE)
    save_network(replace(network, manifest=manifest), staged_checkpoint, half=True)
    is_lifter = manifest.task == "lifter"
    calibration = None if is_lifter else require_data("data/train/keypoints.json")
    for target, precision in LIFTER_TARGETS if is_lifter else IMAGE_TARGETS:
        report = convert(Request(staged_checkpoint, target, output_directory, precision, calibration))
        if report.mixed_precision is not None:
            raise SystemExit(f"{name} passes as {target} {precision} only with float layers, which must not ship")
    shutil.copytree(staged_checkpoint, output_directory, dirs_exist_ok=True)
    model = ModelDirectory.read(output_directory)
    if is_lifter:
        return model
    model = share_kernels(model)
    return save_artifacts(model, [measure_ap(model, artifact) for artifact in model.manifest.artifacts])


def save_artifacts(model: ModelDirectory, artifacts: list[Artifact]) -> ModelDirectory:
    """Replaces the artifact list in the manifest of `model`."""
    updated = ModelDirectory(model.path, replace(model.manifest, artifacts=tuple(artifacts)))
    updated.save()
    return updated


def share_kernels(model: ModelDirectory) -> ModelDirectory:
    """Moves the int8 kernels that the ONNX graphs have in common into one file, which saves a quarter of the wheel."""
    onnx_artifacts = [artifact for artifact in model.manifest.artifacts if artifact.file.endswith(".onnx")]
    offsets: dict[bytes, int] = {}
    kernels = bytearray()
    for artifact in onnx_artifacts:
        onnx_model = onnx.load(model.path / artifact.file)
        for tensor in onnx_model.graph.initializer:
            if tensor.data_type == onnx.TensorProto.INT8 and len(tensor.dims) > 1:
                tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
                content = tensor.raw_data
                if content not in offsets:
                    offsets[content] = len(kernels)
                    kernels += content + bytes(-len(content) % 16)
                set_external_data(tensor, SHARED_KERNELS_FILENAME, offsets[content], len(content))
                tensor.ClearField("raw_data")
        (model.path / artifact.file).write_bytes(onnx_model.SerializeToString())
    (model.path / SHARED_KERNELS_FILENAME).write_bytes(kernels)
    companions = {SHARED_KERNELS_FILENAME: compute_sha256(model.path / SHARED_KERNELS_FILENAME)}
    artifacts = [
        replace(artifact, sha256=compute_sha256(model.path / artifact.file), companions=companions)
        if artifact in onnx_artifacts
        else artifact
        for artifact in model.manifest.artifacts
    ]
    return save_artifacts(model, artifacts)


def measure_ap(model: ModelDirectory, artifact: Artifact) -> Artifact:
    """Returns `artifact` with its keypoint AP on photos of one person, or a detector's box AP on photos of several."""
    isolated = save_artifacts(model, [artifact])
    runtime = "litert" if artifact.format == "tflite" else "onnxruntime"
    if model.manifest.task == "detector":
        detector = isolated.load(runtime, artifact.precision)
        ap = evaluate_detector(detector, read_dataset(require_data("data/val/multi.json")))["ap"]
    else:
        estimator = PoseEstimator(isolated.path, runtime, precision=artifact.precision)
        ap = evaluate(estimator, read_dataset(require_data("data/val/single.json"))).record["ap"]
    print(f"{model.manifest.name} {artifact.file}: AP {100 * ap:.1f}", flush=True)
    return replace(artifact, accuracy={"ap": round(ap, 4), **artifact.accuracy})


def update_model_card() -> None:
    """Rewrites the rows of the model card's first table from the shipped manifests."""
    rows = []
    for manifest_path in sorted(SHIPPED_MODELS_DIRECTORY.glob(f"[!.]*/{MANIFEST_FILENAME}")):
        manifest = ModelDirectory.read(manifest_path.parent).manifest
        if spec := manifest.input:
            ap_cells = " | ".join(f"{100 * artifact.accuracy['ap']:.1f}" for artifact in manifest.artifacts)
            size_mb = (manifest_path.parent / manifest.artifacts[0].file).stat().st_size / 1e6
            rows.append(f"| `{manifest.name}` | {spec.width}x{spec.height} | {size_mb:.1f} MB | {ap_cells} |\n")
    card_path = SHIPPED_MODELS_DIRECTORY / "README.md"
    write_text(card_path, re.sub(r"(?m)(^\| `.*\n)+", "".join(rows), read_text(card_path), count=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="NAME[=CHECKPOINT]")
    parser.add_argument(
        "--out", type=Path, default=SHIPPED_MODELS_DIRECTORY, help="another directory, to compare before replacing"
    )
    options = parser.parse_args()
    shipped_names = [path.parent.name for path in sorted(SHIPPED_MODELS_DIRECTORY.glob(f"[!.]*/{CHECKPOINT_FILE}"))]
    for name, _, checkpoint in (argument.partition("=") for argument in options.models or shipped_names):
        with tempfile.TemporaryDirectory() as scratch:
            checkpoint_directory = Path(checkpoint or SHIPPED_MODELS_DIRECTORY / name)
            model = build_model_directory(name, checkpoint_directory, Path(scratch, name))
            with atomic_directory(options.out / name, MANIFEST_FILENAME) as draft:
                shutil.copytree(model.path, draft, dirs_exist_ok=True)
    update_model_card()


if __name__ == "__main__":
    main()
