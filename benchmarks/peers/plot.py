"""`python -m benchmarks.peers.plot`: draws docs/ap-vs-time.svg from the figures that `accuracy` and `speed` saved."""

import sys

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from benchmarks.environment import ROOT
from benchmarks.peers.contenders import PEERS
from benchmarks.peers.results import load_results

PLOT_PATH = ROOT / "docs" / "ap-vs-time.svg"
OUR_COLOR, PEER_COLOR = "#0b62d6", "#6b7280"


def draw_plot() -> Figure:
    accuracy, speed = load_results("accuracy"), load_results("speed")
    points = {name: (speed[name]["frame_ms"], accuracy[name]["whole_photo_ap"]) for name in speed if name in accuracy}
    if not points:
        sys.exit("no figures to plot: run benchmarks.peers.accuracy and benchmarks.peers.speed first")
    figure = Figure((7, 3.8), layout="constrained")
    axes = figure.subplots()
    ours = sorted(point for name, point in points.items() if name not in PEERS)
    axes.plot(*zip(*ours, strict=True), "o-", color=OUR_COLOR, label="edgepose")
    axes.plot(
        *zip(*(points[name] for name in points if name in PEERS), strict=True), "s", color=PEER_COLOR, label="Peers"
    )
    for name, point in points.items():
        if name in PEERS:
            axes.annotate(PEERS[name].title, point, (7, -3), textcoords="offset points", color=PEER_COLOR, fontsize=9)
        else:
            axes.annotate(name, point, (-4, 5), textcoords="offset points", ha="right", color=OUR_COLOR, fontsize=9)
    cpu = " and ".join(sorted({speed[name]["cpu"] for name in points}))
    axes.set(xscale="log", xlabel=f"ms a frame, one person, on one core of {cpu}", ylabel="AP on whole photos")
    axes.margins(0.24, 0.1)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, loc="lower right")
    return figure


def write_plot() -> None:
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "edgepose"}):  # small and reproducible
        draw_plot().savefig(PLOT_PATH, metadata={"Date": None})
    print(f"wrote {PLOT_PATH}")


if __name__ == "__main__":
    write_plot()
