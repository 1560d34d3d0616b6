"""Adds a standalone file to a conversion."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from edgepose.converters.standalone.verification import verify_standalone
from edgepose.converters.targets.registry import TARGETS, Target
from edgepose.errors import InputError, import_optional
from edgepose.keypoints.decoders import DECODERS
from edgepose.model_store.manifest import Manifest
from edgepose.runtimes.engines import open_runtime


def validate_standalone(target: Target, manifest: Manifest) -> None:
    """Rejects, before calibration, a conversion that cannot have a standalone file.

    Args:
        target: The conversion's target.
        manifest: The model's description.

    Raises:
        InputError: If the target or the model's decoding has no standalone form.
        DependencyError: If the `convert` extra is not installed.
    """
    if target.standalone_builder is None:
        names = " or ".join(name for name, other in TARGETS.items() if other.standalone_builder)
        raise InputError(f"--standalone needs --to {names}, got {target.name}")
    kinds = [kind for kind, decoder in DECODERS.items() if decoder.build_graph]
    if manifest.decoding.kind not in kinds:
        raise InputError(
            f"--standalone needs a decoding.kind of {', '.join(kinds)}; {manifest.name} has {manifest.decoding.kind!r}"
        )
    import_optional("tensorflow", "convert")


def write_standalone(
    target: Target, network_path: Path, precision: str, manifest: Manifest, crops: Sequence[np.ndarray]
) -> tuple[str, float]:
    """Writes `standalone_PRECISION` beside a converted network, and checks it against the Python decoder.

    Args:
        target: The network's target.
        network_path: The converted network.
        precision: The network's precision.
        manifest: The network's description.
        crops: BGR crops to check on.

    Returns:
        The file's name, and its mean distance from the Python decoder in input pixels.

    Raises:
        ConversionError: If the file fails the check.
    """
    path = network_path.with_stem(f"standalone_{precision}")
    assert target.standalone_builder is not None
    path.write_bytes(resolve_name(target.standalone_builder)(network_path, manifest))
    with (
        closing(open_runtime(target.runtime, path)) as standalone,
        closing(open_runtime(target.runtime, network_path)) as network,
    ):
        return path.name, verify_standalone(standalone, network, manifest, crops)
