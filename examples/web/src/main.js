// Feeds a camera or a video file to the tracker, and draws the result.

import { loadLiteRt } from "@litertjs/core";
import { OneEuroFilter } from "./smoothing.js";
import { CropModel, PoseTracker } from "./tracker.js";

const MIN_VISIBLE_SCORE = 0.3;
const MAX_FRAME_SIDE_PX = 1280;
const FPS_WINDOW_FRAMES = 30;
// Chains of COCO joint indices: the left side, the right side, and the shoulders and hips.
const LIMB_CHAINS = {
  "#4bc3ff": [[3, 1, 0], [9, 7, 5, 11, 13, 15]],
  "#ffa53c": [[4, 2, 0], [10, 8, 6, 12, 14, 16]],
  "#82f096": [[5, 6], [11, 12]],
};

const [video, view, status, file] = ["video", "view", "status", "file"].map((id) => document.getElementById(id));
const context = view.getContext("2d");
const filter = new OneEuroFilter();
let tracker;
let frameTimesMs = [];

function showError(error) {
  status.value = `Error: ${error.message}`;
}

function drawSkeleton(joints, lineWidth) {
  Object.assign(context, { lineWidth, lineCap: "round" });
  for (const [color, chains] of Object.entries(LIMB_CHAINS)) {
    context.strokeStyle = color;
    context.beginPath();
    for (const chain of chains) {
      for (let index = 1; index < chain.length; index++) {
        const [[x0, y0, score0], [x1, y1, score1]] = [joints[chain[index - 1]], joints[chain[index]]];
        if (Math.min(score0, score1) < MIN_VISIBLE_SCORE) continue;
        context.moveTo(x0, y0);
        context.lineTo(x1, y1);
      }
    }
    context.stroke();
  }
}

async function processFrame(timeS) {
  const startMs = performance.now();
  const scale = Math.min(1, MAX_FRAME_SIDE_PX / Math.max(video.videoWidth, video.videoHeight));
  const [width, height] = [Math.round(video.videoWidth * scale), Math.round(video.videoHeight * scale)];
  if (view.width !== width || view.height !== height) {
    Object.assign(view, { width, height });
    tracker.crop = null;
  }
  context.drawImage(video, 0, 0, width, height);
  const rawJoints = await tracker.update(view);
  const bodySize = tracker.crop ? tracker.crop[3] - tracker.crop[1] : 0;
  const joints = filter.update(rawJoints, timeS, bodySize);
  if (joints) drawSkeleton(joints, Math.max(2, bodySize / 120));

  frameTimesMs = [...frameTimesMs.slice(-FPS_WINDOW_FRAMES), startMs];
  const fps = (1000 * (frameTimesMs.length - 1)) / (startMs - frameTimesMs[0]) || 0;
  status.value = `${fps.toFixed(0)} fps, ${(performance.now() - startMs).toFixed(0)} ms per frame${joints ? "" : ", nobody in view"}`;
}

function requestFrame() {
  video.requestVideoFrameCallback((_, { mediaTime }) => processFrame(mediaTime).catch(showError).finally(requestFrame));
}

// Takes "user" or "environment" for a camera, or a File.
async function openSource(source) {
  video.srcObject?.getTracks().forEach((track) => track.stop());
  URL.revokeObjectURL(video.src);
  video.srcObject = tracker.crop = null;
  video.removeAttribute("src");
  frameTimesMs = [];
  if (source instanceof File) video.src = URL.createObjectURL(source);
  else if (!isSecureContext) throw new Error("the camera needs HTTPS or localhost");
  else video.srcObject = await navigator.mediaDevices.getUserMedia({ video: { facingMode: source } });
  view.classList.toggle("mirrored", source === "user");
  await video.play();
}

document.getElementById("front").onclick = () => openSource("user").catch(showError);
document.getElementById("rear").onclick = () => openSource("environment").catch(showError);
document.getElementById("choose").onclick = () => file.click();
file.onchange = () => {
  openSource(file.files[0]).catch(showError);
  file.value = ""; // so that the same file can be chosen again
};

try {
  await loadLiteRt("litert/");
  tracker = new PoseTracker(...(await Promise.all(["pose.tflite", "detector.tflite"].map(CropModel.load))));
  for (const button of document.querySelectorAll("button")) button.disabled = false;
  status.value = "Choose a source. Nothing leaves this device.";
  requestFrame();
} catch (error) {
  showError(error);
}
