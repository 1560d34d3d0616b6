"""Line and scatter charts as inline SVG, drawn by leather. Colors, fonts and the legend come from the page."""

import math
from collections.abc import Sequence
from xml.etree import ElementTree

import leather

Point = tuple[float, float]
# The polylines and the markers of one series.
Layer = tuple[Sequence[Sequence[Point]], Sequence[Point]]
TOP_MARGIN_PX, RIGHT_MARGIN_PX = 10, 20


class _PixelScale(leather.Linear):
    """A linear scale that covers `values`, and projects to tenths of a pixel instead of 28-digit decimals."""

    def __init__(self, values: Sequence[float]) -> None:
        low, high = min(values, default=0.0), max(values, default=1.0)
        if math.isclose(low, high):  # leather would use 0..1 for an empty range, whatever the value
            high = low + (abs(low) or 1.0) / 10
        # leather's decimal arithmetic overflows above 1e28, which a diverged loss reaches.
        self._unit = 10.0 ** math.floor(math.log10(max(abs(low), abs(high))))
        super().__init__(round(low / self._unit, 12), round(high / self._unit, 12))

    def ticks(self) -> list[float]:
        return [float(tick) * self._unit for tick in super().ticks()]

    def project(self, value: float, range_min: float, range_max: float) -> float:
        return round(float(super().project(value / self._unit, range_min, range_max)), 1)

    def format_tick(self, value: float, index: int, tick_count: int) -> str:
        return f"{value:g}"


def _build_axis(scale: _PixelScale, name: str, max_tick_count: int) -> leather.Axis:
    ticks = scale.ticks()
    return leather.Axis(ticks[:: math.ceil(len(ticks) / max_tick_count)], name=name)


def render_chart(layers: Sequence[Layer], x_label: str, y_label: str, from_zero: bool, size: tuple[int, int]) -> str:
    """Draws series on shared linear axes.

    Args:
        layers: The geometry of each series. Series `i` is drawn in the CSS color `--series-i`, modulo 6.
        x_label: The title of the x axis.
        y_label: The title of the y axis.
        from_zero: Whether the y axis includes 0.
        size: The width and height of the view box, in CSS pixels.

    Returns:
        An `<svg>` element, with its text escaped.
    """
    points = [point for lines, markers in layers for segment in (*lines, markers) for point in segment]
    x_scale = _PixelScale([x for x, _ in points])
    y_scale = _PixelScale([y for _, y in points] + [0.0] * from_zero)
    x_axis, y_axis = _build_axis(x_scale, x_label, size[0] // 60), _build_axis(y_scale, y_label, size[1] // 30)
    left = y_axis.estimate_label_margin(y_scale, "left")
    width = size[0] - left - RIGHT_MARGIN_PX
    height = size[1] - x_axis.estimate_label_margin(x_scale, "bottom") - TOP_MARGIN_PX
    svg = ElementTree.Element("svg", viewBox=f"{-left} {-TOP_MARGIN_PX} {size[0]} {size[1]}")
    svg.extend([x_axis.to_svg(width, height, x_scale, "bottom"), y_axis.to_svg(width, height, y_scale, "left")])
    for index, (lines, markers) in enumerate(layers):
        group = ElementTree.SubElement(svg, "g", style=f"color: var(--series-{index % 6})")
        shapes = [(leather.Line("currentColor"), line) for line in lines] + [(leather.Dots("currentColor", 4), markers)]
        for shape, data in shapes:
            if data:
                group.append(shape.to_svg(width, height, x_scale, y_scale, leather.Series(data), None))
    return ElementTree.tostring(svg, encoding="unicode")
