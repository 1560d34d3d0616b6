// The One Euro filter (Casiez, Roussel and Vogel, 2012): low jitter at rest, and low lag in motion.

const MIN_CUTOFF_HZ = 0.4;
const CUTOFF_HZ_PER_SPEED = 30; // the cutoff's increase per body size per second
const VELOCITY_CUTOFF_HZ = 1;

export class OneEuroFilter {
  #states = null;
  #timeS;

  // Takes [x, y, score] for each joint, or null to reset, and the size of the body in the same units.
  update(joints, timeS, bodySize) {
    const elapsedS = timeS - this.#timeS;
    this.#timeS = timeS;
    if (!joints || !this.#states || !(elapsedS > 0)) {
      this.#states = joints?.map(([x, y]) => ({ x, y, velocityX: 0, velocityY: 0 }));
      return joints;
    }
    const getWeight = (cutoffHz) => 1 - 1 / (1 + 2 * Math.PI * cutoffHz * elapsedS);
    return joints.map(([x, y, score], index) => {
      const state = this.#states[index];
      state.velocityX += getWeight(VELOCITY_CUTOFF_HZ) * ((x - state.x) / elapsedS - state.velocityX);
      state.velocityY += getWeight(VELOCITY_CUTOFF_HZ) * ((y - state.y) / elapsedS - state.velocityY);
      const weight = getWeight(MIN_CUTOFF_HZ + (CUTOFF_HZ_PER_SPEED * Math.hypot(state.velocityX, state.velocityY)) / bodySize);
      state.x += weight * (x - state.x);
      state.y += weight * (y - state.y);
      return [state.x, state.y, score];
    });
  }
}
