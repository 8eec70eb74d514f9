// The cases that this page holds under lease: the one on screen, and the next, already loaded.

import { call } from "./api.js";

const SIZE = 2;

export class Hand {
  #cases = [];
  #reviewer;

  constructor(reviewer) {
    this.#reviewer = reviewer;
  }

  /** The case to show, once its input has arrived. */
  get first() {
    return this.#cases[0]?.input ? this.#cases[0] : null;
  }

  get full() {
    return this.#cases.length >= SIZE;
  }

  remove(held) {
    this.#cases = this.#cases.filter((each) => each !== held);
  }

  /** Resolves to whether a case was free. */
  async claim(skipped) {
    const claimed = await call("POST", "/reviews/claim", { reviewer: this.#reviewer, skipped });
    if (!claimed) return false;
    // After an outage, a lease of our own may have run out and come back to us.
    const held = this.#cases.find((each) => each.id === claimed.id);
    if (held) held.lease = claimed.lease;
    else this.#cases.push({ ...claimed, renewedAt: Date.now() });
    return true;
  }

  /** Gives each case its `input`: {image}, {features} or {problem}. */
  async load() {
    for (const held of this.#cases) held.input ??= await fetchInput(held);
  }

  /** Renews the leases that are a third spent, and drops those that are no longer ours. */
  async renew(leaseSeconds, onLost) {
    for (const held of this.#cases) {
      if (Math.abs(Date.now() - held.renewedAt) < (leaseSeconds * 1000) / 3) continue;
      try {
        await call("POST", `/reviews/${held.id}/renew`, { lease: held.lease });
        held.renewedAt = Date.now();
      } catch (error) {
        if (![404, 409].includes(error.status)) throw error;
        if (held === this.first) onLost(held, error);
        this.remove(held);
      }
    }
  }

  /** A release that fails costs only time, since the lease runs out. */
  release() {
    const release = ({ id, lease }) => call("POST", `/reviews/${id}/release`, { lease }, { keepalive: true });
    return Promise.allSettled(this.#cases.splice(0).map(release));
  }
}

async function fetchInput({ input_url, input_kind }) {
  try {
    const content = await call("GET", input_url);
    return input_kind === "image" ? { image: await decode(content) } : { features: content.features };
  } catch (error) {
    // An input that makes the service fail would fail again, and block every case behind it.
    if (error.status === 401 || (error.passing && error.status !== 500)) throw error;
    return { problem: error.message };
  }
}

function decode(blob) {
  const image = new Image();
  image.src = URL.createObjectURL(blob);
  return new Promise((resolve, reject) => {
    image.onload = () => resolve(image);
    image.onerror = () => reject(new Error("the browser can't read the image"));
  }).finally(() => URL.revokeObjectURL(image.src));
}
