"""Profiles remote boards concurrently over ssh. On a board, this module is also the program that runs the plan."""

import json
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from edgepose.boards.deployment.user_files import list_model_files
from edgepose.boards.profiling.plan import Plan
from edgepose.boards.profiling.results import VERSION, ProfileReport
from edgepose.boards.profiling.runner import profile
from edgepose.boards.remote import RemoteHost
from edgepose.errors import BoardError, EdgeposeError, InputError
from edgepose.files import read_json, write_json
from edgepose.media.sources.opening import is_live
from edgepose.model_store.directory import find_model, list_installed_models
from edgepose.records import from_record, to_record

_SCRIPT = """\
python="$HOME/.edgepose/current/venv/bin/python"
[ -x "$python" ] || { echo 'edgepose is not on the board; install it with `edgepose deploy`' >&2; exit 1; }
"$python" -m edgepose.boards.profiling.hosts plan.json
"""


def _prepare_remote_plan(plan: Plan) -> tuple[Plan, dict[str, Path]]:
    """Returns the plan with local paths rewritten for the board, and the files to upload."""
    files: dict[str, Path] = {}
    models, source = list(plan.models), plan.source
    for index, model in enumerate(plan.models):
        if model not in list_installed_models() and Path(model).exists():
            if plan.save:
                raise InputError(f"--save needs {model} to stay on the board; `edgepose deploy --model` puts it there")
            directory = find_model(model)
            files |= {f"{index}/{relative_path}": file for relative_path, file in list_model_files(directory).items()}
            models[index] = f"{index}/{directory.path.resolve().name}"
    if source is not None and not is_live(source) and Path(source).exists():
        files[relative_path := f"source/{Path(source).resolve().name}"] = Path(source)
        source = relative_path
    return replace(plan, models=tuple(models), source=source), files


def profile_hosts(remotes: Sequence[RemoteHost], plan: Plan) -> tuple[list[ProfileReport], list[BoardError]]:
    """Runs a plan on deployed boards.

    Args:
        remotes: The boards.
        plan: The plan. Model directories and source files that exist locally are uploaded.

    Returns:
        The reports of the boards that succeeded, and the errors of those that failed.

    Raises:
        InputError: `plan.save` is set and a model is local.
    """
    plan, files = _prepare_remote_plan(plan)

    def profile_host(remote: RemoteHost) -> ProfileReport | BoardError:
        if len(remotes) > 1:  # several password prompts at once cannot be answered
            remote = replace(remote, options=(*remote.options, "-o", "BatchMode=yes"))
        try:
            report = from_record(ProfileReport, remote.fetch_json(_SCRIPT, files), remote.host, BoardError, VERSION)
        except BoardError as error:
            return error
        return replace(report, host=remote.host)

    with tempfile.TemporaryDirectory() as temporary_directory, ThreadPoolExecutor(len(remotes)) as pool:
        files["plan.json"] = Path(temporary_directory, "plan.json")
        write_json(files["plan.json"], to_record(plan, VERSION))
        outcomes = list(pool.map(profile_host, remotes))
    return [outcome for outcome in outcomes if isinstance(outcome, ProfileReport)], [
        outcome for outcome in outcomes if isinstance(outcome, BoardError)
    ]


def _run_plan_file(path: Path) -> None:
    def send_heartbeat(_: str) -> None:
        # Once the caller has gone, this write fails and ends a long run.
        sys.stdout.write("\n")
        sys.stdout.flush()

    report = profile(from_record(Plan, read_json(path), "the plan", version=VERSION), send_heartbeat)
    sys.stdout.write(json.dumps(report.to_record()) + "\n")


if __name__ == "__main__":
    try:
        _run_plan_file(Path(sys.argv[1]))
    except EdgeposeError as error:
        sys.exit(f"error: {error}")
