"""Self-contained HTML reports of headline figures, tables and charts, with no script and no external asset.

A report is a title and a list of blocks. All text is escaped, so it may come from users.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgepose.files import write_text

# Text in an SVG scales with it, so each chart is drawn at two sizes and the page shows the one that fits.
CHART_SIZES_PX = {"wide": (900, 300), "narrow": (340, 260)}


@dataclass(frozen=True)
class Heading:
    """A section title."""

    text: str


@dataclass(frozen=True)
class Paragraph:
    """Body text. `warning` highlights it as a problem, and `conclusion` as the report's main finding."""

    text: str
    warning: bool = False
    conclusion: bool = False


@dataclass(frozen=True)
class Glossary:
    """Explanations of the terms in a table or chart, each a (term, definition)."""

    entries: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class MetricCards:
    """A row of headline figures, each a (value, label)."""

    cards: Sequence[tuple[object, str]]


@dataclass(frozen=True)
class Table:
    """Rows of cells, in which None is shown as a dash.

    Attributes:
        columns: The column headers.
        rows: One cell for each column.
        label_column_count: The number of leading columns that identify a row. They align left and the others right.
            On a narrow screen, each row becomes a card that is headed by them.
    """

    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    label_column_count: int = 1


@dataclass(frozen=True)
class Series:
    """A line through (x, y) with a gap wherever y is None or NaN or, with `markers_only`, a scatter plot."""

    name: str
    x: Sequence[float]
    y: Sequence[float | None]
    markers_only: bool = False

    def split_segments(self) -> list[list[tuple[float, float]]]:
        """Returns the (x, y) points of each run of finite y values."""
        segments: list[list[tuple[float, float]]] = [[]]
        for x, y in zip(self.x, self.y, strict=True):
            if y is not None and math.isfinite(y):
                segments[-1].append((float(x), float(y)))
            else:
                segments.append([])
        return [segment for segment in segments if segment]


@dataclass(frozen=True)
class LineChart:
    """Series on shared linear axes. With `from_zero`, the y axis includes 0."""

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    from_zero: bool = False

    def render_svg(self, size: tuple[int, int]) -> str:
        """Returns the chart as an `<svg>` element of (width, height) pixels. An isolated point gets a marker."""
        from edgepose.reporting.charts import render_chart

        layers = []
        for series in self.series:
            segments = series.split_segments()
            lines = [] if series.markers_only else [segment for segment in segments if len(segment) > 1]
            markers = [point for segment in segments if series.markers_only or len(segment) == 1 for point in segment]
            layers.append((lines, markers))
        return render_chart(layers, self.x_label, self.y_label, self.from_zero, size)


@dataclass(frozen=True)
class BarChart:
    """A stacked horizontal bar for each (label, values).

    Attributes:
        title: The caption.
        unit: The unit of the values.
        rows: The label and the stacked values of each bar.
        parts: The legend: a name for each value of a row.
        annotations: The text beside each bar. By default it is the bar's total.
    """

    title: str
    unit: str
    rows: Sequence[tuple[str, Sequence[float]]]
    parts: Sequence[str] = ()
    annotations: Sequence[str] = ()

    @property
    def max_total(self) -> float:
        """The length of the longest bar, or 1 if all are empty."""
        return max((sum(values) for _, values in self.rows), default=0.0) or 1.0


Block = Heading | Paragraph | MetricCards | Table | LineChart | BarChart | Glossary


def render_report(title: str, subtitle: str, blocks: Sequence[Block]) -> str:
    """Renders a report.

    Args:
        title: The page's title and main heading.
        subtitle: A line under the heading.
        blocks: The content, in order.

    Returns:
        An HTML document.
    """
    import jinja2

    options: dict[str, Any] = {"trim_blocks": True, "lstrip_blocks": True, "undefined": jinja2.StrictUndefined}
    template = jinja2.Template(Path(__file__).with_suffix(".html").read_text("utf-8"), autoescape=True, **options)
    typed_blocks = [(type(block).__name__, block) for block in blocks]
    return template.render(title=title, subtitle=subtitle, blocks=typed_blocks, chart_sizes=CHART_SIZES_PX)


def write_report(path: Path, title: str, subtitle: str, blocks: Sequence[Block]) -> None:
    """Renders a report and writes it atomically.

    Args:
        path: The output file.
        title: The page's title and main heading.
        subtitle: A line under the heading.
        blocks: The content, in order.

    Raises:
        OutputError: `path` cannot be written.
    """
    # Text may hold surrogates from a file name that is not valid UTF-8.
    write_text(path, render_report(title, subtitle, blocks).encode(errors="replace").decode())
