"""Formats profile reports as terminal tables, and as one HTML page that compares any number of boards."""

from collections.abc import Iterator, Sequence

from edgepose.boards.profiling.results import STAGES, LatencyStats, Measurement, ProfileReport
from edgepose.reporting.html import (
    BarChart,
    Block,
    Glossary,
    Heading,
    LineChart,
    MetricCards,
    Paragraph,
    Series,
    Table,
    render_report,
)

ABSENT = "absent"
_SETUP_COLUMNS = ("model", "runtime", "precision", "threads")
TERMS = {
    "p50, p95, p99": "The time within which 50, 95 and 99 percent of frames finish. p50 is the median. p95 is longer "
    "because the person detector runs on some frames only; compare it with the camera's frame interval.",
    "AP": "Average precision of the keypoints, from 0 to 100; higher is better. It is read from the model's manifest, "
    "and is not measured on this board.",
    "fps": "Frames processed per second, without drawing or writing.",
    "load ms, peak MB": "The time to load the model, and the peak resident memory of the process.",
    "Stages": "capture gets the frame, detect finds people, crop cuts each one out, network is the pose model, decode "
    "turns its output into keypoints, and track assigns ids and smooths.",
}
_SENSORS = {
    "temperature_c": ("Temperature", "°C"),
    "clock_mhz": ("CPU clock", "MHz"),
    "power_w": ("Power", "W"),
    "energy_mj": ("Energy per frame", "mJ"),
}


def _format_number(value: float | None, missing: str = "-") -> str:
    return missing if value is None else f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f}"


def _format_setup_cells(result: Measurement) -> list[str]:
    file_note = f" ({result.file_precision} file)" if result.precision != result.file_precision else ""
    return [result.model, result.runtime, result.precision + file_note, str(result.threads)]


def _format_percentiles(stats: LatencyStats) -> list[str]:
    return [_format_number(value) for value in (stats.p50, stats.p95, stats.p99)]


def _list_stages(reports: Sequence[ProfileReport]) -> list[str]:
    return [name for name in STAGES if any(name in result.stages_ms for report in reports for result in report.results)]


def build_frame_table(report: ProfileReport) -> Table:
    """Returns the frame latency, accuracy and memory of each result."""
    rows = [
        [
            *_format_setup_cells(result),
            _format_number(result.ap and 100 * result.ap),
            *_format_percentiles(result.total_ms),
        ]
        + [_format_number(value) for value in (result.fps, result.load_ms, result.peak_memory_mb)]
        for result in report.results
    ]
    return Table(
        [*_SETUP_COLUMNS, "AP", "p50 ms", "p95 ms", "p99 ms", "fps", "load ms", "peak MB"], rows, label_column_count=3
    )


def build_stage_table(report: ProfileReport, every_percentile: bool) -> Table:
    """Returns each stage's p50 or, with `every_percentile`, its p50, p95 and p99."""

    def format_cell(stats: LatencyStats | None) -> str:
        return "-" if stats is None else " / ".join(_format_percentiles(stats)[: 3 if every_percentile else 1])

    names = _list_stages([report])
    rows = [
        [*_format_setup_cells(result), *(format_cell(result.stages_ms.get(name)) for name in names)]
        for result in report.results
    ]
    return Table([*_SETUP_COLUMNS, *names], rows, label_column_count=3)


def build_sensor_table(report: ProfileReport) -> Table | None:
    """Returns each result's sensor summary, or None if the board has no sensors."""
    rows = [
        [_format_number(getattr(result, key), ABSENT) for key in _SENSORS]
        + [ABSENT if result.throttling is None else ", ".join(result.throttling) or "none"]
        for result in report.results
    ]
    if all(cell == ABSENT for row in rows for cell in row):
        return None
    columns = [*_SETUP_COLUMNS, "max °C", "MHz", "W", "mJ per frame", "throttling"]
    return Table(
        columns,
        [_format_setup_cells(result) + row for result, row in zip(report.results, rows, strict=True)],
        label_column_count=3,
    )


def format_system(report: ProfileReport) -> str:
    """Returns the board's description as one line."""
    return "; ".join(f"{key.replace('_', ' ')}: {value or ABSENT}" for key, value in report.system.items())


def generate_findings(report: ProfileReport) -> Iterator[str]:
    """Yields the remarks on sensors and sustained runs that follow the tables."""
    if build_sensor_table(report) is None:
        yield f"Temperature, clock, power and throttling: {ABSENT} (no sensors were found)."
    for result in report.results:
        if result.slowdown is not None and result.timeline:
            change = f"{abs(result.slowdown - 1):.0%} {'longer' if result.slowdown >= 1 else 'less'}"
            yield f"After {result.timeline[-1].time_s:.0f} s, a frame of {result} took {change} than at the start."


def _find_fastest(report: ProfileReport) -> Measurement:
    """Returns the result with the lowest median. A pose model is preferred, since other tasks are partial pipelines."""
    return min(report.results, key=lambda result: (result.task != "pose", result.total_ms.p50))


def generate_conclusions(report: ProfileReport) -> Iterator[str]:
    """Yields the sentences that summarize a report: the budget's selection, the fastest and the most accurate."""
    if report.budget and report.budget.choice is not None:
        best, limit = report.results[report.budget.choice], f"{report.budget.limit_ms:g} ms"
        accuracy = "its AP was never measured" if best.ap is None else f"AP {100 * best.ap:.1f}"
        yield f"Most accurate within {limit}: {best} (p95 {_format_number(best.total_ms.p95)} ms, {accuracy})."
        if report.budget.saved:
            yield "It is now this board's default."
    fastest = _find_fastest(report)
    median_ms, fps = _format_number(fastest.total_ms.p50), _format_number(fastest.fps)
    speed = f"{median_ms} ms for the median frame, and {fps} frames per second on average"
    yield f"{'The fastest is ' if len(report.results) > 1 else 'Measured '}{fastest}: {speed}."
    # The same model differs slightly in AP between runtimes, so the fastest runtime of the best model is named.
    scored = [result for result in report.results if result.ap is not None and result.task == fastest.task]
    best_model = max(scored, key=lambda result: result.ap or 0.0).model if scored else fastest.model
    if best_model != fastest.model:
        best = min((result for result in scored if result.model == best_model), key=lambda result: result.total_ms.p50)
        baseline = "" if fastest.ap is None else f" against {100 * fastest.ap:.1f}"
        yield (
            f"The most accurate model is {best_model} (AP {100 * (best.ap or 0.0):.1f}{baseline}), "
            f"which takes {_format_number(best.total_ms.p50)} ms on {best.runtime}."
        )


def _build_metric_cards(report: ProfileReport) -> MetricCards:
    fastest = _find_fastest(report)
    return MetricCards(
        [
            (
                f"{_format_number(fastest.total_ms.p50)} ms",
                f"Median frame (p50) of {fastest.model} on {fastest.runtime}",
            ),
            (f"{_format_number(fastest.total_ms.p95)} ms", "19 in 20 of its frames are faster (p95)"),
            (_format_number(fastest.fps), "Its mean frames per second"),
        ]
    )


def describe_missed_budget(report: ProfileReport) -> str | None:
    """Returns a message if the report has a budget that no result meets, else None."""
    if report.budget is None or report.budget.choice is not None:
        return None
    fastest = min(report.results, key=lambda result: result.total_ms.p95)
    return (
        f"nothing on {report.host} fits {report.budget.limit_ms:g} ms: "
        f"the fastest is {fastest}, with a p95 of {_format_number(fastest.total_ms.p95)} ms"
    )


def _get_unique_names(reports: Sequence[ProfileReport]) -> list[str]:
    """Returns a distinct name for each report."""
    for names in ([report.board for report in reports], [report.host for report in reports]):
        if len(set(names)) == len(names):
            return names
    return [f"{report.board} #{number}" for number, report in enumerate(reports, 1)]


def build_comparison_table(reports: Sequence[ProfileReport]) -> Table:
    """Returns each configuration's p50, p95 and thread count, with a column for each board."""
    cells: dict[tuple[str, ...], list[list[str]]] = {}
    for index, report in enumerate(reports):
        for result in report.results:
            row = cells.setdefault((result.model, result.runtime, result.file_precision), [[] for _ in reports])
            row[index].append(f"{' / '.join(_format_percentiles(result.total_ms)[:2])} ({result.threads})")
    rows = [[*key, *(", ".join(cell) or "-" for cell in row)] for key, row in cells.items()]
    return Table([*_SETUP_COLUMNS[:3], *_get_unique_names(reports)], rows, label_column_count=3)


def _build_charts(reports: Sequence[ProfileReport]) -> Iterator[Block]:
    named_reports = list(zip(_get_unique_names(reports), reports, strict=True))
    labeled_results = [
        (f"{name}: " * (len(reports) > 1) + str(result), result)
        for name, report in named_reports
        for result in report.results
    ]
    latencies = [(label, result.total_ms) for label, result in labeled_results]
    yield BarChart(
        "Time per frame",
        "ms",
        [(label, (stats.p50, stats.p95 - stats.p50, stats.p99 - stats.p95)) for label, stats in latencies],
        ("p50: the median frame", "p95: 19 in 20 frames are faster", "p99: 99 in 100 are faster"),
        ["p50 {}, p95 {}, p99 {} ms".format(*_format_percentiles(stats)) for _, stats in latencies],
    )
    stages = _list_stages(reports)
    stage_means = [
        (label, [_compute_stage_mean_ms(result, stage) for stage in stages]) for label, result in labeled_results
    ]
    annotations = [f"mean {_format_number(sum(means))} ms" for _, means in stage_means]
    yield BarChart("Mean time per frame, by stage", "ms", stage_means, stages, annotations)
    points_by_group: dict[str, list[tuple[float, float]]] = {}
    for name, report in named_reports:
        for result in report.results:
            if result.ap is not None:
                group = name if len(reports) > 1 else result.model
                points_by_group.setdefault(group, []).append((result.total_ms.p95, 100 * result.ap))
    if sum(map(len, points_by_group.values())) > 1:
        series = [
            Series(name, [x for x, _ in points], [y for _, y in points], markers_only=True)
            for name, points in points_by_group.items()
        ]
        yield LineChart("Accuracy against latency, for each configuration", "p95 time per frame, ms", "AP", series)
    for key, (title, unit) in {"p50_ms": ("Median frame", "ms"), **_SENSORS}.items():
        series = [
            Series(
                label,
                [entry.time_s for entry in result.timeline],
                [getattr(entry, key, None) for entry in result.timeline],
            )
            for label, result in labeled_results
        ]
        if series := [line for line in series if line.split_segments()]:
            yield LineChart(f"{title} over the sustained run", "seconds", unit, series, from_zero=unit != "°C")


def _compute_stage_mean_ms(result: Measurement, stage: str) -> float:
    stats = result.stages_ms.get(stage)
    return stats.mean * stats.count / max(result.total_ms.count, 1) if stats else 0.0


def _build_details(report: ProfileReport) -> Iterator[Block]:
    yield Heading(f"{report.title} ({report.host})")
    yield Paragraph(f"Measured {report.started} on {report.source}. {format_system(report)}.")
    yield build_frame_table(report)
    yield Paragraph("Stages in ms, as p50 / p95 / p99 over the frames in which each ran.")
    yield build_stage_table(report, every_percentile=True)
    if sensors := build_sensor_table(report):
        yield sensors
    yield from map(Paragraph, generate_findings(report))
    yield Paragraph(", ".join(f"{name} {version}" for name, version in report.versions.items()))


def render_page(reports: Sequence[ProfileReport]) -> str:
    """Renders one or more reports as an HTML document that opens with their conclusions."""
    named_reports = list(zip(_get_unique_names(reports), reports, strict=True))
    blocks: list[Block] = []
    for name, report in named_reports:
        prefix = f"{name}: " * (len(reports) > 1)
        blocks.append(Paragraph(prefix + " ".join(generate_conclusions(report)), conclusion=True))
    if len(reports) == 1:
        blocks.append(_build_metric_cards(reports[0]))
    for name, report in named_reports:
        warnings = filter(None, [*report.notes, *report.failures, describe_missed_budget(report)])
        blocks += [Paragraph(f"{name}: " * (len(reports) > 1) + warning, warning=True) for warning in warnings]
    if len(reports) > 1:
        blocks += [Paragraph("Time per frame in ms, as p50 / p95 (threads)."), build_comparison_table(reports)]
    blocks += [
        *_build_charts(reports),
        Glossary(list(TERMS.items())),
        *(block for report in reports for block in _build_details(report)),
    ]
    return render_report("edgepose profile", ", ".join(dict.fromkeys(report.title for report in reports)), blocks)
