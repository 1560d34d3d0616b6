"""Report layout in Chromium."""

import pytest

from edgepose.reporting import html
from tests.browser import launch_chromium, open_tab

pytestmark = pytest.mark.system

LONG_LABEL = "mobilehumanpose-int8 int8 on onnxruntime, 4 threads"
# The horizontal extent and the rendered font size of every visible cell and label.
MEASURE_TEXT = """() => [...document.querySelectorAll("td, svg text, .bars span, dd")]
    .filter((element) => element.checkVisibility())
    .map((element) => {
        const { left, right } = element.getBoundingClientRect();
        const scale = element.ownerSVGElement?.getScreenCTM().a ?? 1;
        return [left, right, scale * parseFloat(getComputedStyle(element).fontSize)];
    })"""


def test_every_value_is_visible_and_legible_on_a_phone():
    blocks = [
        html.Table([f"column {index}" for index in range(11)], [[LONG_LABEL, *[123.45] * 10]] * 2),
        html.LineChart("Loss", "step", "loss", [html.Series(LONG_LABEL, [0, 90000], [0.0001, 12345])] * 2),
        html.BarChart("Latency", "ms", [(LONG_LABEL, [1.0, 2.0])], [LONG_LABEL] * 2, [LONG_LABEL]),
        html.Glossary([("p50, p95, p99", LONG_LABEL)]),
    ]
    with launch_chromium() as browser, open_tab(browser) as tab:
        tab.set_viewport_size({"width": 390, "height": 844})
        tab.set_content(html.render_report("Title", LONG_LABEL, blocks))
        measurements = tab.evaluate(MEASURE_TEXT)
    assert len(measurements) > 30
    assert all(left >= 0 and right <= 390 and font_size_px >= 11 for left, right, font_size_px in measurements)
