// Draws images and skeletons on canvases.

const VIEW_SIDE_PX = 1280;
const SIDE_VIEW_M = 2.3;
const SIDE_VIEW_YAW = Math.PI / 3;

// `points` holds [x, y] for each joint that is to be drawn, and null for the others.
function drawSkeleton(context, points, skeleton, lineWidth) {
  context.lineCap = "round";
  context.lineWidth = lineWidth;
  skeleton.limbs.forEach(([start, end], index) => {
    if (!points[start] || !points[end]) return;
    context.strokeStyle = skeleton.colors[index];
    context.beginPath();
    context.moveTo(...points[start]);
    context.lineTo(...points[end]);
    context.stroke();
  });
  context.fillStyle = "#fff";
  for (const point of points.filter(Boolean)) {
    context.beginPath();
    context.arc(...point, 0.8 * lineWidth, 0, 2 * Math.PI);
    context.fill();
  }
}

function drawId(context, id, x, y) {
  context.font = "600 26px system-ui, sans-serif";
  context.textAlign = "center";
  context.lineWidth = 5;
  context.strokeStyle = "#000";
  context.strokeText(id, x, Math.max(y, 28));
  context.fillText(id, x, Math.max(y, 28));
}

function drawPointer(context, [x, y, progress]) {
  for (const [color, fraction] of [["#ffffff88", 1], ["#82f096", progress]]) {
    context.strokeStyle = color;
    context.lineWidth = 9;
    context.beginPath();
    context.arc(x * context.canvas.width, y * context.canvas.height, 30, -Math.PI / 2, (2 * fraction - 0.5) * Math.PI);
    context.stroke();
  }
}

export function drawView(canvas, frame, image, settings) {
  const scale = VIEW_SIDE_PX / Math.max(...frame.image_size);
  const [width, height] = frame.image_size.map((side) => Math.max(1, Math.round(side * scale)));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  const project = (x, y) => [settings.mirror ? width - x * scale : x * scale, y * scale];
  context.fillStyle = "#10161f";
  context.fillRect(0, 0, width, height);
  if (image) {
    if (settings.mirror) context.setTransform(-1, 0, 0, 1, width, 0);
    context.drawImage(image, 0, 0, width, height);
    context.resetTransform();
  }
  for (const [bodies, skeleton] of [[frame.people, settings.skeleton], [frame.hands, settings.hand_skeleton]]) {
    for (const { keypoints, box: [left, top, right, bottom], id } of skeleton ? bodies : []) {
      const points = keypoints.map(([x, y, score]) => (score >= settings.visible ? project(x, y) : null));
      drawSkeleton(context, points, skeleton, Math.max(2.5, (Math.max(right - left, bottom - top) * scale) / 120));
      if (bodies === frame.people && bodies.length > 1) drawId(context, id, ...project((left + right) / 2, top));
    }
  }
  if (frame.pointer) drawPointer(context, frame.pointer);
}

// The 3D skeleton, rotated about the vertical axis to show its depth.
export function drawSideView(canvas, joints, settings) {
  const context = canvas.getContext("2d");
  const scale = canvas.height / SIDE_VIEW_M;
  const rotate = (x, z) => (x * Math.cos(SIDE_VIEW_YAW) + z * Math.sin(SIDE_VIEW_YAW)) * (settings.mirror ? -1 : 1);
  const project = ([x, y, z]) => [canvas.width / 2 + rotate(x, z) * scale, canvas.height / 2 + y * scale];
  context.clearRect(0, 0, canvas.width, canvas.height);
  if (!joints) return;
  drawSkeleton(context, joints.map((joint) => (joint && joint[0] !== null ? project(joint) : null)), settings.skeleton, 5);
}
