import itertools
import os
import subprocess
import sys
import threading
from contextlib import AbstractContextManager

import numpy as np
import pytest

import edgepose
from edgepose.errors import SourceError
from edgepose.media.frames import Frame, Source
from edgepose.pipeline.loop import Pipeline
from edgepose.pipeline.reader import MAX_QUEUED_FRAMES, FrameReader
from tests.media.clips import corrupt_file, truncate_file, write_clip
from tests.support import PORTRAIT

BLACK = np.zeros((48, 64, 3), np.uint8)


class CountingSource(Source):
    def __init__(self, count=None, live=False, error=None):
        super().__init__("counted")
        self.frame_count, self.live, self.error = count, live, error
        self.yielded_count, self.closed, self.exhausted = 0, False, threading.Event()

    def __iter__(self):
        for index in itertools.islice(itertools.count(), self.frame_count):
            self.yielded_count += 1
            yield Frame(BLACK, index, index / 10, self.name)
        self.exhausted.set()
        if self.error:
            raise self.error

    def close(self):
        self.closed = True


class RecordingSink(AbstractContextManager):
    def __init__(self, name, log, on_write=lambda result: None):
        self.name, self.log, self.on_write = name, log, on_write

    def __exit__(self, kind, *_):
        self.log.append((self.name, "abandoned" if kind else "completed"))

    def write(self, result):
        self.log.append((self.name, result.frame.index))
        self.on_write(result)


@pytest.fixture
def tracker():
    return edgepose.PoseTracker()


def test_sinks_receive_every_frame_and_close_in_order(tracker):
    log, timings, source = [], [], CountingSource(30)
    summary = Pipeline(source, tracker, [RecordingSink("a", log), RecordingSink("b", log)]).run(timings.append)
    assert log == [(name, step) for step in [*range(30), "completed"] for name in "ab"]
    assert (summary.frame_count, summary.dropped_count, summary.problems, source.closed) == (30, 0, [], True)
    assert len(timings) == 30 and all(min(timing) >= 0 < timing.track_ms for timing in timings)


def test_file_read_ahead_is_bounded(tracker):
    source, ahead = CountingSource(60), []
    Pipeline(
        source,
        tracker,
        [RecordingSink("a", [], lambda result: ahead.append(source.yielded_count - result.frame.index))],
    ).run()
    assert max(ahead) <= MAX_QUEUED_FRAMES + 2


def test_live_source_returns_newest_frame():
    source = CountingSource(50, live=True)
    with FrameReader(source) as reader:
        source.exhausted.wait()
        assert (reader.get_frame(1).frame.index, reader.dropped_count) == (49, 49)


@pytest.mark.parametrize("live", [False, True])
def test_stop_commits_outputs_and_marks_only_file_partial(tracker, live):
    log = []
    pipeline = Pipeline(CountingSource(live=live), tracker, [RecordingSink("a", log, lambda _: pipeline.stop())])
    summary = pipeline.run()
    assert log[1:] == [("a", "completed")]
    assert summary.problems == ([] if live else ["interrupted after 1 frames of counted"])


def test_duration_limit_gives_complete_result(tracker):
    summary = Pipeline(CountingSource(), tracker, duration_s=0.55).run()
    assert (summary.frame_count, summary.problems) == (6, [])


@pytest.mark.parametrize(
    "source", [CountingSource(0), CountingSource(3, error=SourceError("gone"))], ids=["empty", "error"]
)
def test_source_error_discards_outputs(tracker, source):
    log = []
    with pytest.raises(SourceError):
        Pipeline(source, tracker, [RecordingSink("a", log)]).run()
    assert log[-1] == ("a", "abandoned") and source.closed


def test_track_keeps_one_id_through_clip(tmp_path):
    results = list(edgepose.track(write_clip(tmp_path / "clip.mp4")))
    assert len(results) == 20
    assert {tuple(result.poses.ids) for result in results[5:]} == {(1,)}
    assert [len(result.poses) for result in edgepose.track(PORTRAIT)] == [1]


def test_track_raises_after_the_last_good_frame(tmp_path):
    seen = []
    with pytest.raises(SourceError, match="truncated"):
        seen.extend(edgepose.track(truncate_file(write_clip(tmp_path / "clip.avi", codec="MJPG"))))
    assert 5 < len(seen) < 20


def test_breaking_out_of_track_joins_reader_thread(tmp_path):
    for _ in edgepose.track(write_clip(tmp_path / "clip.mp4")):
        break
    assert "edgepose-reader" not in [thread.name for thread in threading.enumerate()]


def test_track_reports_corruption_and_leaves_stderr_alone(tmp_path, tracker):
    (tmp_path / "photo.jpg").write_bytes(PORTRAIT.read_bytes())
    stderr_status = os.fstat(2)
    for path in (write_clip(tmp_path / "clip.mp4"), tmp_path / "photo.jpg"):
        with pytest.raises(SourceError, match="damaged"):
            for _ in edgepose.track(corrupt_file(path), tracker):
                assert os.path.samestat(os.fstat(2), stderr_status)


def test_exception_during_track_prints_traceback(tmp_path):
    code = "import edgepose, sys; results = edgepose.track(sys.argv[1]); next(results); 1 / 0"
    command = [sys.executable, "-c", code, write_clip(tmp_path / "clip.mp4")]
    completed = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert completed.returncode == 1 and completed.stderr.endswith("ZeroDivisionError: division by zero\n")
