"""Prints the table of situations: `python -m benchmarks.situations [--model NAME] [WORD ...]`."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import edgepose
from benchmarks.environment import print_table, require_data
from benchmarks.situations import scenes
from benchmarks.situations.measures import Situations
from edgepose.datasets.read import read_dataset

MODIFICATIONS = {
    "Unchanged": partial(scenes.rotate_sample, quarter_turns=0),
    "On its side": partial(scenes.rotate_sample, quarter_turns=1),
    "Upside down": partial(scenes.rotate_sample, quarter_turns=2),
    "160 px in 1080p": partial(scenes.shrink_into_frame, person_px=160, frame_size=(1920, 1080)),
    "100 px in 1080p": partial(scenes.shrink_into_frame, person_px=100, frame_size=(1920, 1080)),
    "300 px in 2880x540": partial(scenes.shrink_into_frame, person_px=300, frame_size=(2880, 540)),
    "Fog": scenes.add_fog,
    "Legs only": scenes.keep_legs,
}


def list_measures(situations: Situations) -> dict[str, Callable[[], float]]:
    """Returns each row's name and the function that measures it."""
    paired = {name: partial(situations.measure_recall, modify) for name, modify in MODIFICATIONS.items()}
    paired["Face only"] = partial(situations.measure_faces)
    paired["Person-free photos that show someone"] = partial(situations.measure_false_positives)
    return {
        **{
            f"{name}, {medium}": partial(measure, as_video=medium == "video")
            for name, measure in paired.items()
            for medium in ("photo", "video")
        },
        "Crowd of 80, photo": situations.measure_crowd,
        "Stranger gets the id, at once": partial(situations.measure_strangers, 0),
        "Stranger gets the id, after 1 s": partial(situations.measure_strangers, 1),
        "Return after 5 s keeps the id": situations.measure_returns,
        "Leg swaps, in frames": situations.count_leg_swaps,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="measure only the rows whose name contains one of these")
    parser.add_argument("--model", default="small")
    parser.add_argument("--count", type=int, default=100, help="people for each row")
    parser.add_argument("--annotations", type=Path, help="other labels, with an images directory beside them")
    parser.add_argument("--negatives", type=Path, help="another directory of person-free photos")
    arguments = parser.parse_args()
    annotations = arguments.annotations or require_data("data/val/single.json")
    situations = Situations(
        edgepose.PoseEstimator(arguments.model, threads=1),
        read_dataset(annotations, annotations.parent / "images"),
        arguments.negatives or require_data("data/val/nobody"),
        arguments.count,
    )
    words = [word.lower() for word in arguments.words] or [""]
    measures = list_measures(situations).items()
    rows = ((name, measure()) for name, measure in measures if any(word in name.lower() for word in words))
    print_table(f"Situations with {situations.estimator.model}", ["Situation", "%"], rows)


if __name__ == "__main__":
    main()
