import json
import re
import statistics
import time
from dataclasses import replace
from html import escape

import cv2
import pytest

from edgepose import PoseEstimator, PoseTracker
from edgepose.boards.profiling import runner, views, worker
from edgepose.boards.profiling.plan import Candidate, Plan, list_candidates
from edgepose.boards.profiling.results import LatencyStats, TimelineEntry, read_reports, select_within_budget
from edgepose.errors import DependencyError, InputError, ModelError, SourceError
from edgepose.model_store.directory import SHIPPED_MODELS_DIRECTORY, list_installed_models
from edgepose.runtimes.engines import ENGINES, Engine
from edgepose.settings import load_settings
from tests.boards.trees import TREES, write_tree
from tests.support import PORTRAIT, ROOT, assert_refused, require_program, run_cli

QUICK = ("--runtime", "litert", "--threads", "1", "--seconds", "0.05")
SMALL = Plan(("small",), ("litert",), ("int8",), (1,), seconds=0.05)


@pytest.fixture(scope="module")
def measured(tmp_path_factory, copy_model):
    """One run on a Pi 5's file tree: its directory, its process, and its JSON."""
    directory = tmp_path_factory.mktemp("profile")
    models = copy_model(directory / "<b>big&", "base", ap=0.6), copy_model(directory / "little", ap=0.5)
    with pytest.MonkeyPatch.context() as patch:
        for key, value in {**write_tree(directory / "root", TREES["rpi5"]), "EDGEPOSE_HOME": str(directory)}.items():
            patch.setenv(key, value)
        outputs = ("--json", directory / "pi.json", "--html", directory / "pi.html", "--budget-ms", 5000, "--save")
        process = run_cli("profile", "--model", models[0], "--model", models[1], *QUICK[:4], "--seconds", 2, *outputs)
    assert process.returncode == 0, process.stderr
    return directory, process, json.loads((directory / "pi.json").read_text())


def test_json_report_has_consistent_metrics(measured):
    record = measured[2]
    assert (record["version"], record["board"]) == (1, "rpi5")
    for result in record["results"]:
        assert (result["runtime"], result["precision"], result["threads"]) == ("litert", "int8", 1)
        assert list(result["stages_ms"]) == ["detect", "crop", "network", "decode", "track"]
        for stats in (result["total_ms"], *result["stages_ms"].values()):
            assert 0 < stats["p50"] <= stats["p95"] <= stats["p99"]
        stage_total_ms = sum(stage["mean"] * stage["count"] for stage in result["stages_ms"].values())
        assert stage_total_ms / result["total_ms"]["count"] == pytest.approx(result["total_ms"]["mean"], rel=0.02)
        assert (round(result["people"]), result["temperature_c"], result["throttling"]) == (1, 61.3, [])
        assert result["energy_mj"] == pytest.approx(2900 / result["fps"], rel=0.02)
        assert result["load_ms"] > 0


def test_peak_memory_is_per_candidate(measured):
    big, little = (result["peak_memory_mb"] for result in measured[2]["results"])
    assert 30 < little < big < 400


def test_budget_saves_most_accurate_candidate(measured, monkeypatch):
    directory, process, _ = measured
    assert "Most accurate within 5000 ms: <b>big& int8 on litert, 1 thread" in process.stdout
    monkeypatch.setenv("EDGEPOSE_HOME", str(directory))
    assert str(PoseEstimator().model) == "<b>big& int8 on litert, 1 thread"


def test_html_report_is_self_contained_and_escaped(measured):
    page = (measured[0] / "pi.html").read_text("utf-8")
    assert "<svg" in page
    assert "&lt;b&gt;big&amp;" in page
    assert not re.search(r"<b>big|<script|src=|<link[^>]*http", page)


def test_reports_of_several_boards_are_compared(measured, tmp_path):
    directory, _, record = measured
    other = tmp_path / "other.json"
    other.write_text(json.dumps({**record, "board": "rpi4", "title": "Raspberry Pi 4"}), "utf-8-sig")
    both = ("--compare", directory / "pi.json", "--compare", other)
    process = run_cli("profile", *both, "--html", tmp_path / "both.html", "--json", tmp_path / "both.json")
    assert re.search(r"model +runtime +precision +rpi5 +rpi4", process.stdout)
    assert "Raspberry Pi 5, Raspberry Pi 4" in (tmp_path / "both.html").read_text("utf-8")
    assert [report.board for report in read_reports(tmp_path / "both.json")] == ["rpi5", "rpi4"]
    assert_refused(run_cli("profile", *both, "--json", other), "would replace the input")


def test_select_within_budget_filters_by_p95_and_ranks_by_ap(measured):
    base = read_reports(measured[0] / "pi.json")[0].results[0]
    rows = [(0.6, 30, "int8"), (0.5, 10, "int8"), (0.5, 8, "int8"), (None, 4, "fp32"), (None, 2, "int8")]
    results = [replace(base, ap=ap, precision=kind, total_ms=LatencyStats(1, p95, 99, 1, 9)) for ap, p95, kind in rows]
    assert [select_within_budget(results, limit) for limit in (30, 29, 5, 3, 1)] == [0, 2, 3, 4, None]


def test_missed_budget_fails_and_missing_sensors_are_null(fake_board):
    fake_board()
    process = run_cli("profile", "--model", "small", *QUICK, "--budget-ms", 0.001, "--save", "--json", "-")
    assert process.returncode == 1
    assert "fits 0.001 ms: the fastest is small" in process.stderr.splitlines()[-1]
    assert "throttling: absent" in process.stderr
    result = json.loads(process.stdout)["results"][0]
    assert [result[key] for key in ("temperature_c", "clock_mhz", "power_w", "energy_mj", "throttling")] == [None] * 5
    assert load_settings().model is None


def test_default_plan_covers_installed_runtimes_and_shipped_models():
    reported = list_candidates(Plan())
    assert {"small", "base"} <= {entry.model for entry in reported}
    assert {entry.runtime for entry in reported} == {name for name, engine in ENGINES.items() if engine.is_installed}
    assert list_candidates(Plan(sustained_s=60, threads=(1,))) == [Candidate("small", "auto", None, 1)]


def test_candidates_interleave_unless_memory_is_low(fake_board, monkeypatch):
    monkeypatch.setattr(runner, "MIN_ROUND_FRAME_COUNT", 3)
    rounds, measure = [], runner._Worker.measure
    monkeypatch.setattr(runner, "ROUND_COUNT", 3)
    monkeypatch.setattr(
        runner._Worker,
        "measure",
        lambda worker_process, *rest: rounds.append(worker_process.candidate.model) or measure(worker_process, *rest),
    )
    plan = replace(SMALL, models=("small", "tiny"))
    fake_board(files={"proc/meminfo": "MemAvailable: 4000000 kB\n"})
    runner.profile(plan)
    assert rounds == ["small", "tiny", "tiny", "small", "small", "tiny"]
    fake_board(files={"proc/meminfo": "MemAvailable: 60000 kB\n"})
    assert any("2 groups" in note for note in runner.profile(plan).notes)
    assert rounds[6:] == ["small"] * 3 + ["tiny"] * 3


def test_sustained_run_records_temperature_and_throttling_timeline(fake_board, tmp_path):
    root, steps = fake_board("orin-nano"), []

    def heat(text):
        steps.append(text)
        (root / "sys/class/thermal/thermal_zone3/temp").write_text(f"{60000 + 1000 * len(steps)}\n")
        (root / "sys/class/thermal/cooling_device0/cur_state").write_text(f"{int(len(steps) > 2)}\n")

    report = runner.profile(replace(SMALL, sustained_s=1.5), heat)
    (result,) = report.results
    first, last = result.timeline[0], result.timeline[-1]
    assert (first.throttling, last.throttling) == ((), ("heat",))
    assert first.temperature_c < last.temperature_c == result.temperature_c
    assert (report.system["power_mode"], last.time_s >= 1.5, result.slowdown > 0) == ("MAXN_SUPER", True, True)
    slowed = replace(result, slowdown=1.4, timeline=(TimelineEntry(1, 10, 11, 60), TimelineEntry(600, 14, 15, 85)))
    page = views.render_page([replace(report, results=(slowed,))])
    assert all(text in page for text in ("40% longer", "Temperature over the sustained run", "throttled (heat)"))


def test_video_source_adds_capture_stage_with_equal_frame_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "MIN_ROUND_FRAME_COUNT", 3)
    clip = cv2.VideoWriter(str(tmp_path / "clip.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 30, (256, 256))
    for _ in range(12):
        clip.write(cv2.resize(cv2.imread(str(PORTRAIT)), (256, 256)))
    clip.release()
    first, second = runner.profile(replace(SMALL, models=("small", "tiny"), source=str(tmp_path / "clip.avi"))).results
    assert first.stages_ms["capture"].count == first.total_ms.count == second.total_ms.count


@pytest.mark.system
def test_live_source_is_reopened_each_round(monkeypatch):
    require_program("gst-launch-1.0")
    monkeypatch.setattr(runner, "ROUND_COUNT", 2)
    report = runner.profile(replace(SMALL, source="gst:videotestsrc ! video/x-raw,framerate=100/1"))
    assert report.results[0].stages_ms["capture"].count >= 40
    assert any("Nobody was found" in note for note in report.notes)


def test_model_without_detections_is_timed_on_a_given_box(monkeypatch):
    monkeypatch.setattr(worker, "read_photo", lambda path: cv2.imread(str(path)) * 0)
    timer = worker.FrameBenchmark()
    assert timer.load({"model": "small", "threads": 1}, None, None)["given_box"]
    assert len(timer.measure(0, 5)["network"]) == 5


@pytest.mark.parametrize(
    "name", [name for name, path in list_installed_models().items() if path.parent == SHIPPED_MODELS_DIRECTORY]
)
def test_every_shipped_model_can_be_timed(name):
    timer = worker.FrameBenchmark()
    timer.load({"model": name, "runtime": "litert", "precision": None, "threads": 1}, None, None)
    samples = timer.measure(0, 3)
    assert all(0 < part < whole for part, whole in zip(samples["network"], samples["total"], strict=True))


def test_one_failure_gives_a_partial_result(tmp_path, copy_model):
    next(copy_model(tmp_path / "cut").glob("*.tflite")).write_bytes(b"cut")
    whole = copy_model(tmp_path / "whole", detector=None)
    process = run_cli("profile", "--model", tmp_path / "cut", "--model", whole, *QUICK, "--json", tmp_path / "out.json")
    assert process.returncode == 3
    assert "damaged" in process.stderr
    assert [entry.model for entry in read_reports(tmp_path / "out.json")[0].results] == ["whole"]


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"models": ("detector",), "budget_ms": 9}, ModelError, "a pose model is needed"),
        ({"runtimes": ("cuda",)}, InputError, "unknown runtime"),
        ({"runtimes": ("openvino",)}, DependencyError, "OpenVINO is not installed"),
        ({"precisions": ("int4",)}, InputError, "unknown precision"),
        ({"seconds": float("nan")}, InputError, "seconds must be above 0"),
        ({"save": True}, InputError, "requires --budget-ms"),
        ({"threads": tuple(range(1, 100))}, InputError, "the limit is 64"),
        ({"source": "no-such-clip.mp4"}, SourceError, "no-such-clip.mp4"),
    ],
)
def test_invalid_plans_are_rejected(monkeypatch, changes, error, words):
    monkeypatch.setattr(Engine, "is_installed", property(lambda engine: engine.name == "litert"))
    with pytest.raises(error, match=words):
        runner.profile(replace(SMALL, **changes))


def test_invalid_paths_are_rejected_before_measuring(tmp_path):
    (tmp_path / "other.json").write_text('{"version": 1, "ap": 0.5}')
    assert_refused(run_cli("profile", "--compare", tmp_path / "other.json"), "not a profile report")
    assert_refused(run_cli("profile", "--sustained", 3600, "--html", tmp_path), "it is a directory")


def test_the_documented_python_runs(capsys):
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs" / "profiling.md").read_text("utf-8"), re.S)[1], {})
    assert "small int8 on litert" in capsys.readouterr().out


@pytest.mark.slow
def test_median_matches_plain_loop_on_idle_machine():
    ratios = []
    for _ in range(5):
        reported = runner.profile(replace(SMALL, seconds=1)).results[0].total_ms.p50
        tracker, times = PoseTracker(PoseEstimator("small", "litert", 1)), []
        for (frame, _), _ in zip(worker.generate_sample_frames(), range(600), strict=False):
            start_s = time.perf_counter()
            tracker.update(frame.image, frame.time_s)
            times.append(1000 * (time.perf_counter() - start_s))
        ratios.append(reported / statistics.median(times))
    assert statistics.median(ratios) == pytest.approx(1, abs=0.1)


def test_html_report_opens_with_a_conclusion_and_labels_its_figures(measured):
    page = (measured[0] / "pi.html").read_text("utf-8")
    conclusion = re.search(r'class="subtitle">.*?</p>\s*<p class="card conclusion">(.*?)</p>', page)[1]
    fastest = min(measured[2]["results"], key=lambda result: result["total_ms"]["p50"])
    assert f"The fastest is {escape(fastest['model'])} int8" in conclusion
    median_ms = re.search(r"([\d.]+) ms for the median frame", conclusion)[1]
    assert f"p50 {median_ms}, p95 " in page
    assert all(f"<dt>{term}</dt>" in page for term in ("AP", "p50, p95, p99"))
