"""`python -m benchmarks.browser`: the web example's models beside MoveNet, in one Chromium tab on LiteRT.js."""

import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

from benchmarks.environment import ROOT, print_table, require_data

MODELS = ("tiny", "small")
ROUND_COUNT, FRAMES_PER_ROUND = 15, 10
# Both networks get the example's crop and tensor code, on the same 640x480 frame.
LOAD_MODELS = """async (names) => {
    const { CropModel } = await import("./tracker.js");
    const photo = await createImageBitmap(await (await fetch("photo.jpg")).blob());
    const frame = new OffscreenCanvas(640, 480);
    frame.getContext("2d").drawImage(photo, 80, 0, 480, 480);
    const models = {};
    for (const name of names) models[name] = await CropModel.load(`${name}.tflite`);
    window.timeFrames = async (name, count) => {
        const crop = models[name].fitBox([80, 0, 560, 480]), startMs = performance.now();
        for (let index = 0; index < count; index++) await models[name].run(frame, crop);
        return (performance.now() - startMs) / count;
    };
}"""


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def serve_directory(directory: Path) -> Iterator[str]:
    """Serves static files on loopback, and yields the root URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_QuietHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def build_site(directory: Path) -> Path:
    """Builds the example, adds every benchmarked model as NAME.tflite, and returns the site's directory."""
    from edgepose.converters.conversion import Request, convert

    site = directory / "site"
    site.mkdir()
    shutil.copy(require_data("peers/movenet_lightning_int8.tflite"), site / "movenet.tflite")
    shutil.copy(ROOT / "edgepose/samples/astronaut.jpg", site / "photo.jpg")
    for name in (*MODELS, "detector"):
        convert(Request(name, "tflite", directory / name, standalone=True))
        shutil.copy(directory / name / "standalone_int8.tflite", site / f"{name}.tflite")
    options = [
        f"--out={site}",
        f"--model={site}/small.tflite",
        f"--detector={directory}/detector/standalone_int8.tflite",
    ]
    subprocess.run(["npm", "--silent", "--prefix", ROOT / "examples/web", "run", "build", "--", *options], check=True)
    return site


def report_speed(site: Path) -> None:
    """Prints each model's time per frame, as the median of interleaved rounds."""
    from playwright.sync_api import sync_playwright

    names = [*MODELS, "movenet"]
    wall_ms: dict[str, list[float]] = {name: [] for name in names}
    cpu_ms: dict[str, list[float]] = {name: [] for name in names}
    with serve_directory(site) as url, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page()
        tab.goto(url)
        tab.wait_for_selector("#front:enabled", timeout=120_000)
        tab.evaluate(LOAD_MODELS, names)
        devtools = tab.context.new_cdp_session(tab)
        devtools.send("Performance.enable")

        def read_thread_ms() -> float:
            metrics = devtools.send("Performance.getMetrics")["metrics"]
            return 1000 * next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")

        for name in names * ROUND_COUNT:
            start_ms = read_thread_ms()
            wall_ms[name].append(tab.evaluate(f"timeFrames({name!r}, {FRAMES_PER_ROUND})"))
            cpu_ms[name].append((read_thread_ms() - start_ms) / FRAMES_PER_ROUND)
        title = f"Chromium {browser.version}, WebAssembly, one thread"
    rows = (
        [name]
        + [
            cell
            for times_ms in (wall_ms, cpu_ms)
            for cell in (
                f"{median(times_ms[name]):.1f}",
                f"{median(times_ms['movenet']) / median(times_ms[name]):.2f}x",
            )
        ]
        for name in names
    )
    print_table(title, ["", "ms per frame", "Speed / MoveNet's", "CPU ms", "Speed / MoveNet's, by CPU time"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        report_speed(build_site(Path(temporary_directory)))
