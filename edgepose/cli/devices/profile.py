"""`edgepose profile`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgepose.cli import options
from edgepose.cli.console import exit_if_partial, print_line
from edgepose.cli.devices.deploy import SshOptions
from edgepose.errors import BoardError
from edgepose.reporting.terminal import format_table

if TYPE_CHECKING:
    from edgepose.boards.profiling.results import ProfileReport


def profile(
    model: Annotated[
        list[str] | None,
        typer.Option("--model", help="A name or a model directory. Repeatable. [default: all shipped]"),
    ] = None,
    runtime: Annotated[
        list[str] | None, typer.Option("--runtime", help="Repeatable. [default: every installed one]")
    ] = None,
    precision: Annotated[
        list[str] | None, typer.Option("--precision", help="int8, fp16 or fp32. Repeatable. [default: all there are]")
    ] = None,
    threads: Annotated[
        list[int] | None, typer.Option("--threads", min=1, help="Repeatable. [default: this board's]")
    ] = None,
    source: Annotated[
        str | None, typer.Option("--source", help="A video, photos, a camera or a stream. [default: a sample]")
    ] = None,
    max_people: options.MaxPeople = None,
    seconds: Annotated[
        float | None, typer.Option("--seconds", help="How long to time each configuration. [default: at most 2]")
    ] = None,
    sustained: Annotated[
        float | None,
        typer.Option(
            "--sustained", metavar="SECONDS", help="Run this long without a break, to show slow-down with heat."
        ),
    ] = None,
    budget_ms: Annotated[
        float | None, typer.Option("--budget-ms", help="Name the most accurate configuration whose p95 fits, or fail.")
    ] = None,
    save: Annotated[bool, typer.Option("--save", help="Make the budget's choice the board's default.")] = False,
    host: Annotated[
        list[str] | None, typer.Option("--host", metavar="USER@HOST", help="Profile a deployed board. Repeatable.")
    ] = None,
    ssh_options: SshOptions = "",
    compare: Annotated[
        list[Path] | None,
        typer.Option("--compare", metavar="JSON", help="Show a saved report, and measure only --host. Repeatable."),
    ] = None,
    json_file: Annotated[Path | None, typer.Option("--json", help="Write the report as JSON; - for stdout.")] = None,
    html: Annotated[Path | None, typer.Option("--html", help="Write a self-contained page with plots.")] = None,
) -> None:
    """Measure latency, memory and energy on this board or others."""
    from edgepose.boards import remote
    from edgepose.boards.profiling import hosts, plan, results, runner, views
    from edgepose.files import atomic_file, wrap_write_errors
    from edgepose.media.sinks.lines import JsonLinesWriter
    from edgepose.media.sinks.outputs import is_stdout, validate_output_paths

    combinations = tuple(model or ()), tuple(runtime or ()), tuple(precision or ()), tuple(threads or ())
    requested_plan = plan.Plan(*combinations, source, max_people, seconds, sustained, budget_ms, save)
    if compare and not host and requested_plan != plan.Plan():
        raise typer.BadParameter("--compare measures nothing here, so it goes only with --host, --json and --html")
    remotes = [
        remote.RemoteHost(address, remote.parse_ssh_options(ssh_options)) for address in dict.fromkeys(host or ())
    ]
    outputs = [path for path in (json_file, html) if path is not None]
    validate_output_paths(outputs, [*(compare or ()), *([Path(source)] if source else ())])
    reports = [report for path in compare or () for report in results.read_reports(path)]
    host_errors: list[BoardError] = []
    # The outputs are opened first, so that a wrong path fails before a long run.
    with ExitStack() as stack:
        record = stack.enter_context(JsonLinesWriter(json_file)) if json_file else None
        page = stack.enter_context(atomic_file(html)) if html else None
        progress = stack.enter_context(_show_status())
        if remotes:
            progress(f"profiling {', '.join(board.host for board in remotes)}")
            measured, host_errors = hosts.profile_hosts(remotes, requested_plan)
        else:
            measured = [] if compare else [runner.profile(requested_plan, progress)]
        if host_errors and not measured:
            raise BoardError("; ".join(map(str, host_errors)))
        reports += measured
        if record:
            record.write(results.serialize_reports(reports))
        if html and page:
            with wrap_write_errors(html):
                page.write_text(views.render_page(reports), "utf-8", "replace")
    is_piped = any(map(is_stdout, outputs))
    for line in (*_format_reports(reports), *(f"wrote {path}" for path in outputs if not is_stdout(path))):
        print_line(line, err=is_piped)
    problems = [*map(str, host_errors), *(failure for report in measured for failure in report.failures)]
    if missed_budgets := [text for report in measured if (text := views.describe_missed_budget(report))]:
        raise BoardError("; ".join([*missed_budgets, *problems]))
    exit_if_partial(problems)


@contextmanager
def _show_status() -> Iterator[Callable[[str], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.text import Text

    # A low refresh rate, so that redrawing does not disturb the measurement.
    with Console(stderr=True).status("", refresh_per_second=2) as status:
        yield lambda text: status.update(Text(text))


def _format_reports(reports: "list[ProfileReport]") -> Iterator[str]:
    from edgepose.boards.profiling import views
    from edgepose.reporting.html import Table

    def format_titled_table(title: str, table: Table | None) -> list[str]:
        return ["", title, *format_table(table.columns, table.rows, table.label_column_count)] if table else []

    for report in reports:
        yield from (f"{report.title} ({report.host})", views.format_system(report))
        yield from format_titled_table(
            f"Time per frame (p50 is the median; AP is accuracy), on {report.source}", views.build_frame_table(report)
        )
        yield from format_titled_table(
            "Stages, p50 in ms over the frames in which each ran",
            views.build_stage_table(report, every_percentile=False),
        )
        yield from format_titled_table("Sensors", views.build_sensor_table(report))
        yield from ("", *views.generate_conclusions(report), *views.generate_findings(report), *report.notes)
        if len(reports) > 1:
            yield ""
    if len(reports) > 1:
        yield from format_titled_table(
            "Side by side: p50 / p95 in ms (threads)", views.build_comparison_table(reports)
        )[1:]
