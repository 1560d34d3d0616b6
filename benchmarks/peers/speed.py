"""`python -m benchmarks.peers.speed [--rounds N] [NAME...]`: time for a frame of one person, on one core."""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from statistics import mean, median

import cv2

from benchmarks.environment import describe_cpu, pin_to_one_core, print_table
from benchmarks.peers.contenders import PEERS, get_title
from benchmarks.peers.results import list_clip_paths, save_result, select_names
from benchmarks.peers.worker import run_job
from edgepose.model_store.directory import find_model

BASELINE = ("movenet", "litert")


def list_runtimes(name: str) -> Sequence[str]:
    """Returns every runtime of a peer. Ours run on the default, and on LiteRT, which is all that a base install has."""
    return (
        PEERS[name].runtimes if name in PEERS else list(dict.fromkeys([find_model(name).load().runtime.name, "litert"]))
    )


def report_speed(names: Sequence[str] = (), round_count: int = 3) -> None:
    cv2.setNumThreads(1)
    cases = [
        (name, runtime) for name in dict.fromkeys([*select_names(names), "movenet"]) for runtime in list_runtimes(name)
    ]
    samples_ms: dict[tuple[str, str], dict[str, list[float]]] = {case: defaultdict(list) for case in cases}
    with pin_to_one_core():
        for clip in list_clip_paths() * round_count:
            for name, runtime in cases:
                samples_ms[name, runtime][clip].append(run_job(name, "time", runtime=runtime, clip=clip))
    frame_ms = {case: mean(map(median, by_clip.values())) for case, by_clip in samples_ms.items()}
    best_ms = {name: min(ms for case, ms in frame_ms.items() if case[0] == name) for name, _ in cases}
    rows = []
    for (name, runtime), ms in frame_ms.items():
        # A peer is plotted on its fastest runtime, and ours on the default.
        if ms == best_ms[name] if name in PEERS else runtime == list_runtimes(name)[0]:
            save_result("speed", name, {"frame_ms": ms, "runtime": runtime, "cpu": describe_cpu()})
        ratios = (f"{baseline_ms / ms:.2f}x" for baseline_ms in (frame_ms[BASELINE], best_ms["movenet"]))
        rows.append([get_title(name), runtime, f"{ms:.2f}", *ratios])
    columns = ["", "Runtime", "ms a frame", "Speed / MoveNet's on LiteRT", "Speed / MoveNet's best"]
    print_table(f"One person on one core of {describe_cpu()}", columns, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    report_speed(arguments.names, arguments.rounds)
