// Tracks one person with the files of `edgepose convert --standalone`. A box is [left, top, right, bottom] in pixels.

import { Tensor, loadAndCompile } from "@litertjs/core";

const MIN_DETECTION_SCORE = 0.3;
const MIN_PERSON_SCORE = 0.5; // of the mean of the best joint scores
const BEST_JOINT_COUNT = 7;
const DETECTION_MARGIN = 1.1;

// A model whose one input is a uint8 RGB crop of shape (1, height, width, 3).
export class CropModel {
  static async load(url) {
    return new CropModel(await loadAndCompile(url, { accelerator: "wasm" }));
  }

  constructor(model) {
    this.model = model;
    [this.input] = model.getInputDetails();
    [, this.height, this.width] = this.input.shape;
    this.context = new OffscreenCanvas(this.width, this.height).getContext("2d", { alpha: false });
    this.rgb = new Uint8Array(this.width * this.height * 3);
  }

  // Returns the box with the input's aspect ratio that contains the given one, enlarged by `margin`.
  fitBox([left, top, right, bottom], margin = 1) {
    const scale = (Math.max((right - left) / this.width, (bottom - top) / this.height) * margin) / 2;
    const [x, y] = [(left + right) / 2, (top + bottom) / 2];
    return [x - scale * this.width, y - scale * this.height, x + scale * this.width, y + scale * this.height];
  }

  // Runs on one box of an image, with black outside the image. Returns a Float32Array for each output name.
  async run(image, [left, top, right]) {
    const { context, rgb, width, height, input } = this;
    const scale = width / (right - left);
    context.reset();
    context.setTransform(scale, 0, 0, scale, -left * scale, -top * scale);
    context.drawImage(image, 0, 0);
    const rgba = context.getImageData(0, 0, width, height).data;
    for (let source = 0, target = 0; source < rgba.length; source += 4, target += 3) {
      rgb[target] = rgba[source];
      rgb[target + 1] = rgba[source + 1];
      rgb[target + 2] = rgba[source + 2];
    }
    const tensor = new Tensor(rgb, [...input.shape]);
    const outputs = Object.entries(await this.model.run({ [input.name]: tensor }));
    const arrays = Object.fromEntries(outputs.map(([name, output]) => [name, output.toTypedArray()]));
    // Tensors live in WebAssembly memory, which is not garbage-collected.
    for (const used of [tensor, ...outputs.map(([, output]) => output)]) used.delete();
    return arrays;
  }
}

// Maps a point or a box from 0..1 of a crop to image pixels.
const mapToImage = (values, crop) =>
  Array.from(values, (value, index) => crop[index % 2] + value * (crop[(index % 2) + 2] - crop[index % 2]));

export class PoseTracker {
  crop = null; // where the person is expected in the next frame

  constructor(poseModel, detector) {
    this.poseModel = poseModel;
    this.detector = detector;
  }

  // Takes a canvas or an ImageBitmap. Returns [x, y, score] for each joint, in pixels, or null if nobody is there.
  async update(image) {
    const crop = this.crop ?? (await this.#detectPerson(image));
    this.crop = null;
    if (!crop) return null;
    const { keypoints, next_box: nextBox } = await this.poseModel.run(image, crop);
    const joints = [];
    for (let index = 0; index < keypoints.length; index += 3) {
      joints.push([...mapToImage(keypoints.subarray(index, index + 2), crop), keypoints[index + 2]]);
    }
    const bestScores = joints.map(([, , score]) => score).sort((a, b) => b - a).slice(0, BEST_JOINT_COUNT);
    if (bestScores.reduce((sum, score) => sum + score) / bestScores.length < MIN_PERSON_SCORE) return null;
    this.crop = this.poseModel.fitBox(mapToImage(nextBox, crop));
    return joints;
  }

  async #detectPerson(image) {
    const view = this.detector.fitBox([0, 0, image.width, image.height]);
    const { boxes, scores } = await this.detector.run(image, view);
    if (scores[0] < MIN_DETECTION_SCORE) return null;
    return this.poseModel.fitBox(mapToImage(boxes.subarray(0, 4), view), DETECTION_MARGIN);
  }
}
