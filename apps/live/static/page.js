// Renders the event stream. Text from the stream is only ever assigned to textContent.

import { Connection, parseTokenFragment } from "./connection.js";
import { drawSideView, drawView } from "./draw.js";

const MAX_EVENT_ROWS = 30;
const MIN_HEADLINE_SCALE = 0.08;

const $ = (id) => document.getElementById(id);
const query = new URLSearchParams(location.search);
let isSkeletonOnly = query.has("privacy") || localStorage.getItem("privacy") === "1";
let isPainting = false;
let isTokenRequired = false;
// Everything that belongs to one run of the app: id, settings, pendingFrame, lastFrame, lastEvent and hasEnded.
let run = {};

function setText(id, text) {
  const isChanged = $(id).textContent !== text;
  if (isChanged) $(id).textContent = text;
  return isChanged;
}

function createElement(tag, text = "") {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function setStatus(text, isLive = false) {
  setText("status", text);
  document.body.classList.toggle("live", isLive);
  if (!isLive) setText("fps", "");
}

// Shrinks the headline until it fits its panel without breaking a word.
function fitHeadline() {
  const score = $("score");
  for (let scale = 1; scale > MIN_HEADLINE_SCALE; scale *= 0.93) {
    $("headline").style.setProperty("--scale", scale);
    if (score.scrollWidth <= score.clientWidth && score.scrollHeight <= score.clientHeight) return;
  }
}

function showScore(headline, caption) {
  if ([setText("headline", headline), setText("caption", caption)].includes(true)) fitHeadline();
}

function showCues(cues) {
  if ($("cues").textContent !== cues.join("")) $("cues").replaceChildren(...cues.map((cue) => createElement("li", cue)));
}

function showFrameText({ headline, caption, cues, people, hands, fps }) {
  const [count, singular, plural] = hands.length && !people.length ? [hands.length, "hand", "hands"] : [people.length, "person", "people"];
  if (headline || caption) showScore(headline, caption);
  else showScore(String(count), `${count === 1 ? singular : plural} in view`);
  showCues(cues);
  setText("fps", fps ? `${Math.round(fps)} fps` : "");
}

// Decoding a JPEG is asynchronous. Of the frames that arrive meanwhile, only the newest is drawn.
async function paintFrames() {
  if (isPainting) return;
  isPainting = true;
  while (run.pendingFrame) {
    const { id, pendingFrame: frame } = run;
    Object.assign(run, { pendingFrame: null, lastFrame: frame });
    let image = null;
    if (frame.jpeg && !isSkeletonOnly) {
      const element = Object.assign(new Image(), { src: `data:image/jpeg;base64,${frame.jpeg}` });
      image = await element.decode().then(() => element, () => null);
    }
    if (id !== run.id) continue;
    drawView($("view"), frame, isSkeletonOnly ? null : image, run.settings);
    const joints = frame.people.find((person) => person.keypoints_3d)?.keypoints_3d;
    if (joints) $("side").hidden = false;
    drawSideView($("side"), joints, run.settings);
  }
  isPainting = false;
}

const formatName = (name) => name.replaceAll("_", " ");

function formatTotals(workout) {
  const counts = Object.entries(workout.totals).map(([name, count]) => `${formatName(name)} ${count}`);
  const holds = Object.entries(workout.held_s).map(([name, seconds]) => `${formatName(name)} ${Math.round(seconds)} s`);
  return [...counts, ...holds].join(", ");
}

function formatEvent(event) {
  const name = formatName(event.gesture ?? event.exercise ?? "");
  if (event.event === "gesture") return event.side ? `${name} (${event.side})` : name;
  if (event.event === "repetition") return `${name} ${event.count ?? ""}`;
  return event.event === "set" ? `${name}: set finished` : `workout finished: ${formatTotals(event)}`;
}

function showEvent(event) {
  run.lastEvent = event;
  const seconds = Math.floor(event.time_s);
  const row = createElement("li");
  row.append(createElement("time", `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`));
  row.append(createElement("span", formatEvent(event)));
  $("events").prepend(row);
  $("events").children[MAX_EVENT_ROWS]?.remove();
}

function showPrivacy() {
  const isLocked = Boolean(run.settings?.privacy);
  $("privacy").setAttribute("aria-pressed", isSkeletonOnly || isLocked);
  $("privacy").disabled = isLocked;
  $("privacy-note").hidden = !isLocked;
}

function startRun(id) {
  run = { id };
  setStatus("Waiting for the camera");
  showScore("", "");
  showCues([]);
  showPrivacy();
  $("events").replaceChildren();
  $("side").hidden = true;
  $("view").getContext("2d").clearRect(0, 0, $("view").width, $("view").height);
}

const handlers = {
  run: ({ id }) => id === run.id || startRun(id),
  hello(settings) {
    run.settings = settings;
    showPrivacy();
  },
  frame(frame) {
    setStatus("Live", true);
    showFrameText(frame);
    run.pendingFrame = frame;
    paintFrames();
  },
  waiting: () => setStatus("Waiting for the camera"),
  end() {
    run.hasEnded = true;
    setStatus("Ended");
    showCues([]);
    // The end of a clip can complete a repetition that no frame has shown.
    const event = run.lastEvent;
    if (event?.event === "workout") showScore(event.count ? String(event.count) : "Done", `In all: ${formatTotals(event)}`);
  },
  gesture: showEvent,
  repetition: showEvent,
  set: showEvent,
  workout: showEvent,
};

const connection = new Connection(handlers, {
  onDisconnect: () => setStatus(run.hasEnded ? "Ended" : "Reconnecting"),
  onAuthorized() {
    isTokenRequired = false;
    $("login").close();
  },
  onRefused(hadToken) {
    isTokenRequired = true;
    setStatus("Token required");
    $("refused").hidden = !hadToken;
    $("login").showModal();
  },
});

// Removes the token from the address bar and the history.
function connectWithFragment() {
  const tokens = parseTokenFragment(location.hash);
  history.replaceState(null, "", location.pathname + location.search);
  connection.connect(tokens);
}

$("privacy").onclick = () => {
  isSkeletonOnly = !isSkeletonOnly;
  localStorage.setItem("privacy", isSkeletonOnly ? "1" : "0");
  showPrivacy();
  run.pendingFrame ??= run.lastFrame;
  paintFrames();
  connection.wantsVideo = !isSkeletonOnly;
  connection.connect();
};
$("fullscreen").hidden = !document.fullscreenEnabled;
$("fullscreen").onclick = () => (document.fullscreenElement ? document.exitFullscreen() : document.body.requestFullscreen());
$("login").onsubmit = (event) => {
  event.preventDefault();
  connection.connect([$("token").value.trim()]);
  event.target.reset();
  $("token").focus();
};
$("login").onclose = () => isTokenRequired && $("login").showModal();
addEventListener("hashchange", connectWithFragment);
new ResizeObserver(fitHeadline).observe(document.querySelector("aside"));
document.body.classList.toggle("kiosk", query.has("kiosk"));
connection.wantsVideo = !isSkeletonOnly;
showPrivacy();
connectWithFragment();
