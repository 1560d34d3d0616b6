"""What the peer benchmarks share: the contenders to run, and the saved figures that the plot reads."""

import json
from collections.abc import Sequence

from benchmarks.environment import RESULTS_DIRECTORY, require_data
from benchmarks.peers.contenders import PEERS

MODELS = ("tiny", "small", "base")
CLIPS = ("scenes/treadmill", "exercise/squat_03", "exercise/jumping_jack_02", "exercise/push_up_07")


def select_names(names: Sequence[str]) -> list[str]:
    """Returns `names`, or by default our main models and every peer."""
    return list(names) or [*MODELS, *PEERS]


def list_clip_paths() -> list[str]:
    return [str(require_data(f"data/{clip}.mp4")) for clip in CLIPS]


def load_results(kind: str) -> dict[str, dict]:
    """Returns the saved figures of "accuracy" or "speed", by contender."""
    path = RESULTS_DIRECTORY / f"{kind}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def save_result(kind: str, name: str, figures: dict) -> None:
    """Replaces one contender's saved figures."""
    results = load_results(kind) | {name: figures}
    RESULTS_DIRECTORY.mkdir(parents=True, exist_ok=True)
    (RESULTS_DIRECTORY / f"{kind}.json").write_text(json.dumps(results, indent=1))
