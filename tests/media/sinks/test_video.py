import shutil
from types import SimpleNamespace

import av
import numpy as np
import pytest

from edgepose.errors import OutputError
from edgepose.media.codecs import encoder
from edgepose.media.sinks.video import MAX_RESERVE_BYTES, AnnotatedVideoSink
from tests.media.clips import PICTURE, limit_file_size, make_result, mean_difference, read_all
from tests.support import require_program


@pytest.fixture(params=["a.mp4", "a.MKV", "a.mov", "a.avi", "a.webm"])
def path(request, tmp_path):
    return tmp_path / request.param


def write_frames(sink, times_s, image=PICTURE):
    for index, time_s in enumerate(times_s):
        sink.write(make_result(time_s, np.roll(image, index % 2, 1)))


def record(path, times_s, fps=10.0, image=PICTURE, **options):
    with AnnotatedVideoSink(path, fps, **options) as sink:
        write_frames(sink, times_s, image)
    frames, problems = read_all(path)
    assert not problems
    return frames


def record_and_copy(path):
    """Returns a copy of a live recording made after 5 s and before it is closed, which is what SIGKILL leaves."""
    with AnnotatedVideoSink(path, 10.0, live=True) as sink:
        write_frames(sink, np.arange(50) / 10)
        return shutil.copy(path, path.with_stem("killed"))


def get_codec_name(path):
    with av.open(path) as container:
        return container.streams.video[0].codec_context.name


def test_jitter_drops_no_frame_and_odd_sides_gain_one_pixel(path):
    times_s = 7 + np.arange(13) / 10 + np.random.default_rng(0).uniform(-0.03, 0.03, 13)
    frames = record(path, times_s, image=PICTURE[:-1, :-1])
    assert len(frames) == 13 and mean_difference(frames[-1].image, PICTURE) < 8
    assert list(path.parent.iterdir()) == [path]


def test_variable_frame_rate_keeps_duration(path):
    assert record(path, [*np.arange(0, 0.5, 0.025), 0.9, 1.3, 2.0])[-1].time_s == pytest.approx(2.0, abs=0.01)


@pytest.mark.parametrize("fps", [119.947, 0.2, 960])
def test_any_frame_rate_is_encoded(path, fps):
    assert record(path, np.arange(5) / fps, fps)[-1].time_s == pytest.approx(4 / fps, abs=0.001)


def test_frame_size_may_change(path):
    with AnnotatedVideoSink(path, 10.0) as sink:
        sink.write(make_result(0.0))
        sink.write(make_result(0.1, PICTURE[::2, ::2]))
    assert [frame.image.shape for frame in read_all(path)[0]] == [PICTURE.shape] * 2


@pytest.mark.parametrize("live", [False, True])
def test_failure_keeps_previous_video_and_live_frames(path, live):
    path.write_text("previous")
    with pytest.raises(KeyError), AnnotatedVideoSink(path, 10.0, live) as sink:
        write_frames(sink, np.arange(5) / 10)
        raise KeyError
    assert [file.read_text() for file in path.parent.iterdir() if not (live and file == path)] == ["previous"]
    assert not live or len(read_all(path)[0]) == 5


def test_killed_recording_loses_under_one_second(path):
    assert len(read_all(record_and_copy(path))[0]) > 40


@pytest.mark.parametrize("missing_bytes", [10, 20_000])
def test_live_video_is_readable_after_failed_write(path, missing_bytes):
    record(path, np.arange(50) / 10)
    with limit_file_size(path.stat().st_size - missing_bytes), pytest.raises(OutputError, match="cannot write"):
        record(path, np.arange(50) / 10, live=True)
    assert len(read_all(path)[0]) >= 10


@pytest.mark.parametrize("live", [False, True])
def test_optional_video_gives_way_before_disk_is_full(tmp_path, monkeypatch, live):
    free_bytes = iter([2**30] * 11 + [MAX_RESERVE_BYTES - 1])
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=next(free_bytes)))
    with AnnotatedVideoSink(tmp_path / "a.mp4", 10.0, live, optional=True) as sink:
        write_frames(sink, np.arange(20) / 10)
    assert "nearly full" in sink.problems[0]
    assert [len(read_all(file)[0]) for file in tmp_path.iterdir()] == [10] * live


@pytest.mark.parametrize(("name", "expected"), [("libvpx-vp9", "vp9"), ("no_such_encoder", "h264"), ("gif", "h264")])
def test_hardware_encoder_is_used_only_if_it_passes_round_trip(tmp_path, monkeypatch, name, expected):
    monkeypatch.setattr(encoder, "HARDWARE_H264_CODECS", {str(tmp_path): encoder.Codec(name, {})})
    assert len(record(tmp_path / "a.mp4", [0, 0.1])) == 2
    assert get_codec_name(tmp_path / "a.mp4") == expected


PLAY_TO_END = """async () => {
    const video = document.querySelector("video");
    video.muted = true;
    video.playbackRate = 8;
    await new Promise((resolve, reject) => { video.onended = resolve; video.onerror = reject; video.play(); });
    return [video.videoWidth, video.currentTime];
}"""


@pytest.mark.system
def test_finished_and_killed_mp4_play_in_chromium(tmp_path):
    paths = [record_and_copy(tmp_path / "a.mp4"), tmp_path / "a.mp4"]
    assert get_codec_name(paths[1]) == "h264"
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=require_program("chromium")).new_page()
        for video in paths:
            page.goto(video.as_uri())
            assert page.evaluate(PLAY_TO_END) == [256, pytest.approx(4.6, abs=0.5)]
