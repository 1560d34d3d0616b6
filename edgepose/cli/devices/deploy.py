"""`edgepose deploy`."""

from pathlib import Path
from typing import Annotated

import typer

from edgepose.cli.console import print_line

SshOptions = Annotated[
    str, typer.Option("--ssh-options", metavar="TEXT", help="Passed to ssh, such as '-i ~/.ssh/pi -p 2222'.")
]


def deploy(
    host: Annotated[str, typer.Argument(metavar="USER@HOST", help="The board, as ssh knows it; :PORT may follow.")],
    model: Annotated[list[Path] | None, typer.Option("--model", help="A model directory. Repeatable.")] = None,
    exercise: Annotated[list[Path] | None, typer.Option("--exercise", help="An exercise file. Repeatable.")] = None,
    bindings: Annotated[list[Path] | None, typer.Option("--bindings", help="A bindings file. Repeatable.")] = None,
    extra: Annotated[
        list[str] | None, typer.Option("--extra", help="An extra, such as onnxruntime. Repeatable.")
    ] = None,
    service: Annotated[
        str | None,
        typer.Option("--service", metavar="COMMAND", help="Keep this running, such as 'fitness camera --serve'."),
    ] = None,
    no_service: Annotated[bool, typer.Option("--no-service", help="Remove the board's service.")] = False,
    offline: Annotated[
        bool, typer.Option("--offline", help="Upload every wheel, for a board without internet.")
    ] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Remove the files of earlier deployments.")] = False,
    rollback: Annotated[bool, typer.Option("--rollback", help="Go back to the board's previous release.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print what would be copied and run, without connecting.")
    ] = False,
    python: Annotated[str, typer.Option("--python", help="The board's Python, 3.10 to 3.14.")] = "python3",
    ssh_options: SshOptions = "",
) -> None:
    """Install edgepose, with your models, exercises, gestures and bindings, on a board through ssh."""
    from edgepose.boards.deployment import deploy as releases
    from edgepose.boards.remote import RemoteHost, parse_ssh_options
    from edgepose.boards.service import ServiceCommand
    from edgepose.cli.devices.service_command import parse_service_command

    if service is not None and no_service:
        raise typer.BadParameter("give --service or --no-service, not both")
    board = RemoteHost(host, parse_ssh_options(ssh_options))
    command = ServiceCommand() if no_service else None if service is None else parse_service_command(service)
    lists = tuple(model or ()), tuple(exercise or ()), tuple(bindings or ()), tuple(extra or ())
    deployment = releases.Deployment(*lists, command, offline, fresh, python)
    if rollback and deployment != releases.Deployment(python=python):
        raise typer.BadParameter("--rollback restores a release as it was, so it takes nothing to install")
    if dry_run:
        for line in (
            releases.describe_rollback(board, python) if rollback else releases.describe_deployment(board, deployment)
        ):
            print_line(line)
    elif rollback:
        releases.roll_back_release(board, python, print_line)
    else:
        releases.deploy_release(board, deployment, print_line)
