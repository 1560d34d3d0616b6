"""The manifest of a third-party model: the user's keys, completed by measurement."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edgepose.converters.calibration.samples import generate_portrait_crops
from edgepose.converters.description import candidates as choices
from edgepose.converters.description.probes import ProbeSet
from edgepose.converters.description.records import Record
from edgepose.converters.description.search import (
    Candidate,
    select_box_margin,
    select_by_accuracy,
    select_by_stability,
)
from edgepose.converters.sources.source import ModelSource
from edgepose.datasets.joints import has_numbered_joints, match_joints
from edgepose.errors import InputError, ModelError, summarize_error
from edgepose.keypoints.crop import to_tensor
from edgepose.keypoints.decoders import DECODERS, WHOLE_FRAME_DECODERS, decode_main_pose
from edgepose.keypoints.skeleton import Skeleton
from edgepose.keypoints.specs import Decoding, ImageInput
from edgepose.model_store.manifest import VERSION, Manifest
from edgepose.records import from_record, to_record

MIN_MATCH_SCORE = 0.08  # below this, a model's joints do not correspond to the reference's
# The user's description is rejected if it scores below this fraction of the best description.
MIN_RELATIVE_SCORE = 0.5


@dataclass(frozen=True)
class Description:
    """A model's manifest, and the evidence for it.

    Attributes:
        manifest: The manifest, without artifacts.
        score: The estimated AP of the source model under this manifest; None if it was not measured.
        reference: What `score` was measured against: "labels", or a shipped model's name.
        failure: Why the user's keys must be wrong, if they are.
    """

    manifest: Manifest
    score: float | None = None
    reference: str | None = None
    failure: str | None = None


def describe_model(
    source: ModelSource, given: Record, given_by: object, load_probes: Callable[[], ProbeSet]
) -> Description:
    """Completes a partial manifest by scoring each candidate normalization, color order, decoding and skeleton.

    Args:
        source: The model.
        given: The keys of `model.json` that the user gave, which are never changed.
        given_by: The file or options that errors name.
        load_probes: Returns the people to score on. It is not called for a detector.

    Raises:
        InputError: If `given` is invalid or contradicts the model.
        ModelError: If no decoder fits the model's outputs.
    """
    spec = _build_input(source, given.get("input", {}), given_by)
    decodings = _list_decodings(source, spec, given, given_by)
    if not decodings:
        raise _create_decoding_error(source, spec, given)
    if DECODERS[decodings[0][0].kind].result == "boxes":
        return Description(_build_manifest(source, spec, decodings[0][0], None, given, given_by))

    probe_set = load_probes()
    best = _search_candidates(source, spec, given, given_by, probe_set)
    failure = None
    if given.keys() & {"input", "decoding", "skeleton"} and best.score < MIN_RELATIVE_SCORE:
        unconstrained = _search_candidates(source, _build_input(source, {}, given_by), {}, given_by, probe_set, best)
        if best.score < MIN_RELATIVE_SCORE * unconstrained.score and unconstrained.score > 2 * MIN_MATCH_SCORE:
            failure = (
                f"as described it scores {100 * best.score:.0f} AP against {probe_set.reference}, and as "
                f"{_format_candidate(unconstrained)} it scores {100 * unconstrained.score:.0f}"
            )
    manifest = _build_manifest(source, best.spec, best.decoding, best.skeleton, given, given_by)
    if not best.scores:  # it was selected by stability
        return Description(manifest, failure=failure)
    return Description(manifest, round(best.score, 3), probe_set.reference, failure)


def format_description(manifest: Manifest) -> str:
    """Returns the model's input, decoding and joint count in one line."""
    if manifest.input is None:
        return manifest.task
    return _format_parts(manifest.input, manifest.decoding, manifest.skeleton)


def _format_candidate(candidate: Candidate) -> str:
    return _format_parts(candidate.spec, candidate.decoding, candidate.skeleton)


def _format_parts(spec: ImageInput, decoding: Decoding, skeleton: Skeleton | None) -> str:
    mean, std = (",".join(f"{value:g}" for value in values) for values in (spec.mean, spec.std))
    normalization = "" if (mean, std) == ("0,0,0", "1,1,1") else f" (mean {mean}, std {std})"
    details = f"{decoding.order}, {decoding.units}" if decoding.kind == "coordinates" else decoding.alignment
    joints = f", {len(skeleton)} joints" if skeleton else ""
    tensor = f"{spec.width}x{spec.height} {spec.color} {spec.layout}{normalization}"
    return f"{tensor}, {decoding.kind}{f' ({details})' if details else ''}{joints}"


def _build_input(source: ModelSource, given: Record, given_by: object) -> ImageInput:
    shape = source.input_shape
    layout, (height, width) = ("NHWC", shape[1:3]) if shape[3] == 3 else ("NCHW", shape[2:])
    spec = from_record(ImageInput, {"width": width, "height": height, "layout": layout, **given}, given_by)
    if spec.layout != layout:
        raise InputError(f"{given_by}: the layout is {spec.layout}, but {source.path} takes {shape}")
    if max(spec.std) < 1 and 0 < max(spec.mean) < 1:
        raise InputError(f"{given_by}: mean and std apply to pixels in 0..255, so multiply both by 255")
    return spec


def _list_decodings(
    source: ModelSource, spec: ImageInput, given: Record, given_by: object
) -> list[tuple[Decoding, int]]:
    """Returns each decoding that runs on the model's outputs, with its joint count."""
    outputs = source.run(to_tensor(generate_portrait_crops(spec, 1)[0], spec))
    results, errors = [], []
    for decoding in choices.list_decodings(outputs, spec, given.get("decoding", {}), given_by):
        try:
            with np.errstate(all="ignore"):
                if (decoder := DECODERS[decoding.kind]).result == "boxes":
                    decoder(outputs, decoding, spec)
                    results.append((decoding, 0))
                else:
                    results.append((decoding, len(decode_main_pose(outputs, decoding, spec).points)))
        except (LookupError, ValueError) as error:
            errors.append(f"{decoding.kind} ({summarize_error(error)})")
    if errors and not results:
        shapes = {name: values.shape for name, values in outputs.items()}
        raise ModelError(
            f"the outputs of {source.path}, {shapes}, do not decode as {errors[0]}; "
            "check --decoding, or name them in a --manifest"
        )
    return results


def _create_decoding_error(source: ModelSource, spec: ImageInput, given: Record) -> ModelError:
    outputs = source.run(to_tensor(np.zeros((spec.height, spec.width, 3), np.uint8), spec))
    shapes, kind = {name: values.shape for name, values in outputs.items()}, given.get("decoding", {}).get("kind")
    return ModelError(
        f"cannot tell how to decode the outputs of {source.path}, {shapes}{f', as {kind}' if kind else ''}; "
        "name them in a --manifest, under decoding.kind and decoding.outputs"
    )


def _search_candidates(
    source: ModelSource,
    spec: ImageInput,
    given: Record,
    given_by: object,
    probe_set: ProbeSet,
    default: Candidate | None = None,
) -> Candidate:
    """Returns the best candidate that keeps the keys in `given`; or `default`, if none matches the reference."""
    given_input = given.get("input", {})
    given_skeleton = from_record(Skeleton, given["skeleton"], given_by) if given.get("skeleton") is not None else None
    scorable, fallbacks, joint_counts = [], [], set()
    for candidate_spec in choices.list_inputs(spec, given_input, source.input_range):
        for decoding, joint_count in _list_decodings(source, candidate_spec, given, given_by):
            joint_counts.add(joint_count)
            if not joint_count or (given_skeleton and len(given_skeleton) != joint_count):
                continue
            skeletons = [given_skeleton] if given_skeleton else _list_skeletons(joint_count, probe_set)
            scorable += [
                Candidate(candidate_spec, decoding, skeleton)
                for skeleton in skeletons
                if match_joints(probe_set.skeleton, skeleton)[0]
            ]
            if decoding.alignment in (None, given.get("decoding", {}).get("alignment")):  # stability cannot tell
                skeleton = given_skeleton or choices.create_default_skeleton(joint_count)
                fallbacks.append(Candidate(candidate_spec, decoding, skeleton))

    with np.errstate(all="ignore"):  # a wrong normalization can overflow
        best = select_by_accuracy(scorable, source.run, probe_set) if scorable else None
        if best and best.score >= MIN_MATCH_SCORE:
            is_top_down = best.decoding.kind not in WHOLE_FRAME_DECODERS
            if is_top_down and probe_set.is_representative and "box_margin" not in given_input and default is None:
                return select_box_margin(best, choices.BOX_MARGINS, source.run, probe_set)
            return best
        if default:
            return default
        if not fallbacks:
            counts = " or ".join(map(str, sorted(joint_counts)))
            raise InputError(f"{given_by}: the skeleton must have the {counts} joints that {source.path} gives")
        return select_by_stability(fallbacks, source.run, probe_set.probes) if fallbacks[1:] else fallbacks[0]


def _list_skeletons(joint_count: int, probe_set: ProbeSet) -> list[Skeleton]:
    skeletons = list(choices.iterate_skeletons(joint_count))
    labels = probe_set.skeleton
    if len(labels) == joint_count and not (skeletons and has_numbered_joints(labels)):
        skeletons.append(labels)
    return list(dict.fromkeys(skeletons))


def _build_manifest(
    source: ModelSource,
    spec: ImageInput,
    decoding: Decoding,
    skeleton: Skeleton | None,
    given: Record,
    given_by: object,
) -> Manifest:
    task, is_whole_frame = "pose" if skeleton else "detector", decoding.kind in WHOLE_FRAME_DECODERS
    defaults: Record = {
        "name": source.path.stem,
        "task": task,
        "origin": f"Converted from {source.path.name}",
        "license": source.read_license(),
        "detector": "detector" if skeleton and not is_whole_frame else None,
    }
    measured = {"input": to_record(spec), "decoding": to_record(decoding), "skeleton": skeleton and to_record(skeleton)}
    manifest = from_record(Manifest, defaults | given | measured, given_by, version=VERSION)
    if manifest.task != task:
        raise InputError(f"{given_by}: the task cannot be {manifest.task} with the decoding {decoding.kind}")
    if is_whole_frame and manifest.detector is not None:
        raise InputError(f"{given_by}: a {decoding.kind} network finds people itself, so it takes no detector")
    return manifest
