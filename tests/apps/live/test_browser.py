"""The live page in Chromium."""

import os
import signal
import subprocess
from dataclasses import replace
from urllib.parse import quote, urlsplit

import numpy as np
import pytest

import edgepose
from edgepose.apps.fitness import FitnessApp, Workout
from edgepose.apps.live.page import LivePage
from edgepose.media.frames import Event, Frame, FrameResult
from tests.apps.live.servers import serve_mjpeg, serve_proxy
from tests.browser import expect, launch_chromium, open_tab
from tests.support import EDGEPOSE, PORTRAIT, ROOT

pytestmark = pytest.mark.system

TOKEN = "a-long-enough-secret"
WAVE = Event("gesture", "wave", 1.0, "camera 0", 1)
# The headline's font size, whether it overflows its panel, and the number of lines that each word occupies.
MEASURE_HEADLINE = """() => {
    const headline = document.getElementById("headline"), panel = headline.parentElement, range = new Range();
    const lineCounts = [...headline.textContent.matchAll(/\\S+/g)].map(({ 0: word, index }) => {
        range.setStart(headline.firstChild, index);
        range.setEnd(headline.firstChild, index + word.length);
        return range.getClientRects().length;
    });
    const overflows = panel.scrollWidth > panel.clientWidth || panel.scrollHeight > panel.clientHeight;
    return [parseFloat(getComputedStyle(headline).fontSize), overflows, lineCounts];
}"""
MEASURE_BRIGHT_FRACTION = """() => {
    const view = document.getElementById("view");
    const pixels = view.getContext("2d").getImageData(0, 0, view.width, view.height).data;
    return pixels.filter((value, index) => index % 4 === 1 && value > 90).length / (pixels.length / 4);
}"""


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def tab(browser):
    with open_tab(browser) as tab:
        yield tab


@pytest.fixture(scope="module")
def result():
    image = edgepose.read_photo(PORTRAIT)
    return FrameResult(Frame(image, 0, 0.0, "camera 0", live=True), edgepose.PoseTracker().photo(image))


def wait_for_brightness(tab, low, high):
    for _ in range(600):
        if low < (fraction := tab.evaluate(MEASURE_BRIGHT_FRACTION)) < high:
            return
        tab.wait_for_timeout(100)
    pytest.fail(f"{fraction:.3f} of the view is bright")


def test_video_text_events_and_the_privacy_view(tab, result):
    markup = "<img src=x onerror=alert(1)>"
    requests = []
    tab.on("request", lambda request: requests.append(request.url))
    with LivePage(port=0) as page:
        page.write(replace(result, headline="12", caption=markup, cues=["Go deeper"]))
        tab.goto(page.url)
        expect(tab.locator("#headline")).to_have_text("12")
        expect(tab.locator("#caption")).to_have_text(markup)
        expect(tab.locator("#cues")).to_have_text("Go deeper")
        page.send(Event("gesture", "hand_raised", 65.0, "camera 0", 1, {"side": "left"}))
        expect(tab.locator("#events")).to_have_text("1:05hand raised (left)")
        wait_for_brightness(tab, 0.3, 1)
        tab.get_by_text("Skeleton only").click()
        wait_for_brightness(tab, 0.002, 0.05)
        assert all(url.startswith((page.url, "data:")) for url in requests)


def test_finished_workout_shows_totals(tab, result):
    with LivePage(port=0) as page:
        page.write(replace(result, headline="2", caption="Push-up", cues=["Go deeper"]))
        tab.goto(page.url)
        expect(tab.locator("#headline")).to_have_text("2")
        details = {"count": 3, "totals": {"push_up": 3}, "held_s": {"plank": 9.6}}
        page.send(Event("workout", "push_up", 9.0, "clip", 1, details))
    expect(tab.locator("#score")).to_have_text("3 In all: push up 3, plank 10 s")
    expect(tab.locator("#cues")).to_be_empty()


def test_restart_clears_previous_run_and_shows_3d(tab, result):
    with LivePage(port=0) as page:
        page.write(replace(result, headline="6"))
        tab.goto(page.url)
        expect(tab.locator("#headline")).to_have_text("6")
        page.send(Event("workout", "squat", 9.0, "clip", 1, {"count": 6, "totals": {"squat": 6}, "held_s": {}}))
    expect(tab.locator("#caption")).to_have_text("In all: squat 6")
    expect(tab.locator("#side")).to_be_hidden()
    with LivePage(port=urlsplit(page.url).port) as page:
        expect(tab.locator("aside")).to_have_text("")
        wait_for_brightness(tab, -1, 0.001)
        lifted = replace(result.poses, keypoints_3d=np.ones((1, 17, 3)).cumsum(1) / 20, positions=np.ones((1, 3)))
        page.write(replace(result, poses=lifted, headline="0", caption="Squat"))
        expect(tab.locator("#side")).to_be_visible()
    expect(tab.locator("#status")).to_have_text("Ended")
    expect(tab.locator("aside")).to_have_text("0 Squat")


def test_reload_keeps_earlier_events(tab, result):
    with LivePage(port=0) as page:
        page.write(replace(result, events=[WAVE, WAVE]))
        tab.goto(page.url)
        expect(tab.locator("#events li")).to_have_count(2)
        page.send(WAVE)
        tab.reload()
        expect(tab.locator("#events li")).to_have_count(3)


def test_terminal_command_serves_its_result_until_interrupted(tab):
    controller, terminal = os.openpty()
    command = [*EDGEPOSE, "run", PORTRAIT, "--serve", "--port", "0", "--no-pace"]
    with subprocess.Popen(command, stdin=terminal, stdout=terminal) as process, os.fdopen(controller) as output:
        os.close(terminal)
        try:
            url = next(line for line in output if "until you press Ctrl-C" in line).split()[4]
            tab.goto(url)
            expect(tab.locator("#status")).to_have_text("Ended")
            expect(tab.locator("#score")).to_have_text("1 person in view")
            wait_for_brightness(tab, 0.3, 1)
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0


def test_refused_token_is_cleared_and_page_fits_a_phone(tab, result):
    tab.set_viewport_size({"width": 360, "height": 740})
    with LivePage(port=0, token=TOKEN, privacy=True) as page:
        page.write(result)
        tab.goto(page.url)
        tab.fill("#token", "wrong")
        tab.get_by_text("Watch").click()
        expect(tab.locator("#refused")).to_be_visible()
        expect(tab.locator("#token")).to_have_value("")
        tab.fill("#token", TOKEN)
        tab.get_by_text("Watch").click()
        expect(tab.locator("#caption")).to_have_text("person in view")
        expect(tab.locator("#privacy")).to_be_disabled()
        expect(tab.get_by_text("started with --privacy")).to_be_visible()
        assert tab.evaluate("[document.body.scrollWidth, document.body.scrollHeight]") == [360, 740]


@pytest.mark.parametrize("encode", [str, quote])
def test_new_token_fragment_with_percent_signs_connects_an_open_tab(tab, result, encode):
    token = '100%-secret-%41&"#+'
    with LivePage(port=0, token=token) as page:
        page.write(result)
        tab.goto(f"{page.url}#token=wrong%")
        expect(tab.locator("#refused")).to_be_visible()
        tab.goto(f"{page.url}#token={encode(token)}")
        expect(tab.locator("#caption")).to_have_text("person in view")
        expect(tab.locator("#login")).to_be_hidden()
        assert tab.url == page.url


@pytest.mark.parametrize(("width", "height"), [(800, 480), (480, 800)])
def test_kiosk_headline_is_large_and_never_breaks_a_word(tab, result, width, height):
    tab.set_viewport_size({"width": width, "height": height})
    font_sizes_px = []
    with LivePage(port=0) as page:
        tab.goto(f"{page.url}?kiosk")
        for headline in ("0", "wave", "both hands up", "thumbs down", "arms crossed", "W" * 20):
            page.write(replace(result, headline=headline, caption="right hand", events=[WAVE]))
            expect(tab.locator("#headline")).to_have_text(headline)
            font_size_px, overflows, line_counts = tab.evaluate(MEASURE_HEADLINE)
            assert (overflows, set(line_counts)) == (False, {1}), headline
            font_sizes_px.append(font_size_px)
    assert min(font_sizes_px[:-1]) >= 0.55 * font_sizes_px[0] >= 40


def test_lost_camera_is_shown_until_it_returns(tab, result):
    with serve_mjpeg(result.frame.image) as camera:
        command = [*EDGEPOSE, "run", camera.url, "--serve", "--port", "0", "--reconnect-s", "120"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                tab.goto(process.stdout.readline().split()[-1])
                expect(tab.locator("#score")).to_have_text("1 person in view")
                camera.is_online = False
                expect(tab.locator("#status")).to_have_text("Waiting for the camera")
                expect(tab.locator("#fps")).to_be_empty()
                camera.is_online = True
                expect(tab.locator("#status")).to_have_text("Live")
            finally:
                process.terminate()


def test_idle_reset_returns_the_count_to_zero(tab):
    app = FitnessApp(Workout(["squat"]), idle_s=5)

    def write_live(result, **frame_fields):
        result = FrameResult(replace(result.frame, live=True, **frame_fields), result.poses)
        app.write(result)
        page.write(result)

    with LivePage(port=0) as page:
        tab.goto(page.url)
        for result in edgepose.track(ROOT / "edgepose/samples/squats.mp4"):
            write_live(result)
            if app.workout.totals.get("squat") == 2:
                break
        expect(tab.locator("#headline")).to_have_text("2")
        for offset_s in np.arange(0.1, 10, 0.1):
            write_live(replace(result, poses=result.poses[:0]), time_s=result.frame.time_s + offset_s)
        expect(tab.locator("#headline")).to_have_text("0")
        expect(tab.locator("#events li").first).to_contain_text("workout finished: squat 2")


def test_page_catches_up_after_sleep_on_a_dead_connection(tab, result):
    with LivePage(port=0) as page, serve_proxy(urlsplit(page.url).port) as proxy:
        page.write(replace(result, headline="1", events=[WAVE]))
        tab.goto(proxy.url)
        expect(tab.locator("#headline")).to_have_text("1")
        devtools = tab.context.new_cdp_session(tab)
        # Sleep stops the page, kills its connections without closing them, and advances only the wall clock.
        devtools.send("Page.setWebLifecycleState", {"state": "frozen"})
        proxy.epoch += 1
        page.write(replace(result, headline="3", events=[WAVE, WAVE]))
        devtools.send("Page.setWebLifecycleState", {"state": "active"})
        tab.evaluate("const now = Date.now; void (Date.now = () => now() + 3.6e6)")
        expect(tab.locator("#headline")).to_have_text("3")
        expect(tab.locator("#events li")).to_have_count(3)
