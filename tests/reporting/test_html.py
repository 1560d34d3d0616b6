import math
from xml.etree import ElementTree

import numpy as np
import pytest

from edgepose.reporting import html
from edgepose.reporting.html import LineChart, Series, render_report

MARKUP = '<b id="x">'
SIZE = (340, 260)


def render_svg(*series, from_zero=False):
    return ElementTree.fromstring(LineChart("", "x", "y", series, from_zero).render_svg(SIZE))


@pytest.mark.parametrize(
    "block",
    [
        html.Heading(MARKUP),
        html.Paragraph(MARKUP, warning=True),
        html.Glossary([(MARKUP, MARKUP)]),
        html.MetricCards([(MARKUP, MARKUP)]),
        html.Table([MARKUP], [[MARKUP], [None]]),
        LineChart(MARKUP, MARKUP, MARKUP, [Series(MARKUP, [0, 1], [1, 2]), Series(MARKUP, [0], [1], True)]),
        html.BarChart(MARKUP, MARKUP, [(MARKUP, [1.0, 2.0])], [MARKUP, MARKUP]),
        html.BarChart("", "", [("", [1.0])], annotations=[MARKUP]),
    ],
)
def test_text_is_escaped(block):
    page = render_report(MARKUP, MARKUP, [block])
    assert "<b id" not in page
    assert page.count("&lt;b id") > render_report(MARKUP, MARKUP, []).count("&lt;b id")


def test_missing_values_split_a_line_and_isolated_points_get_markers():
    svg = render_svg(Series("temperature", range(8), [1, 2, None, np.float32(3), 4, math.nan, 5, None]))
    assert (len(svg.findall(".//path")), len(svg.findall(".//circle"))) == (2, 1)


@pytest.mark.parametrize("from_zero", [False, True])
@pytest.mark.parametrize(
    "values", [[], [0], [5, 5], [-3, -3], [0.001, 0.0173], [-40, 12345], [61.3, 61.3001], [1e-9, 3e-9], [0.5, 1e30]]
)
def test_axes_cover_the_data(values, from_zero):
    svg = render_svg(Series("", values, values, markers_only=True), from_zero=from_zero)
    left, top, width, height = map(float, svg.get("viewBox").split())
    markers = [(float(circle.get("cx")), float(circle.get("cy"))) for circle in svg.iter("circle")]
    assert len(markers) == len(values)
    assert all(0 <= x < left + width and 0 <= y < top + height for x, y in markers)
