// The cases that this page holds under lease: the one on screen, and the next, already loaded.

import { ApiError, call, describeFailure, hasFields, throwIfGeneral } from "../shared/api.js";
import { loadImage } from "../shared/dom.js";

export const MOST_HELD = 2;
const LONGEST_RETRY_MS = 30_000;
const isClaim = hasFields("id", "lease", "input_url", "classes");

export class LeasedCases {
  #cases = [];
  #who;

  /** Starts with no cases. `who` is the reviewer and their team, as a claim gives them. */
  constructor(who) {
    this.#who = who;
  }

  /** The case to show, once its input has arrived. */
  get first() {
    return this.#cases[0]?.input ? this.#cases[0] : null;
  }

  get full() {
    return this.#cases.length >= MOST_HELD;
  }

  get ids() {
    return this.#cases.map(({ id }) => id);
  }

  remove(held) {
    this.#cases = this.#cases.filter((each) => each !== held);
  }

  /** Claims another case, and resolves to whether one was free. */
  async claim(skipped) {
    const claimed = await this.#claim({ skipped, preload: this.#cases.length > 0 });
    if (!claimed) return false;
    // While this browser was cut off, a lease of our own may have run out and come back to us.
    // The same id for another team is the decision's next step, which is a new case.
    const held = this.#cases.find((each) => each.id === claimed.id && each.expert === claimed.expert);
    if (held) held.lease = claimed.lease;
    else this.#cases.push({ ...claimed, renewedAt: Date.now() });
    return true;
  }

  /** Puts the case with this id ahead of the others. Resolves to whether it was free, or the reviewer's own. */
  async takeBack(id) {
    const held = this.#cases.find((each) => each.id === id) ?? (await this.#claim({ id }));
    if (!held) return false;
    held.renewedAt ??= Date.now();
    this.#cases = [held, ...this.#cases.filter((each) => each !== held)];
    return true;
  }

  async load() {
    for (const held of this.#cases) await loadInput(held);
  }

  /** Renews each lease that is a third spent or that `queue` doesn't list, and drops those that are no longer ours. */
  async renew(queue, onLost) {
    for (const held of this.#cases) {
      const fresh = Math.abs(Date.now() - held.renewedAt) < (queue.lease_seconds * 1000) / 3;
      if ((fresh && queue.held.includes(held.id)) || !this.#cases.includes(held)) continue;
      try {
        await call("POST", `/reviews/${held.id}/renew`, { lease: held.lease }, { expect: hasFields("expires_at") });
        held.renewedAt = Date.now();
      } catch (error) {
        if (error.problem?.case !== held.id) throw error;
        if (held === this.first) onLost(held, error);
        this.remove(held);
      }
    }
  }

  /** Hands every case back. A release that fails costs only time, since the lease runs out. */
  release() {
    const release = ({ id, lease }) => call("POST", `/reviews/${id}/release`, { lease }, { keepalive: true });
    return Promise.allSettled(this.#cases.splice(0).map(release));
  }

  #claim(which) {
    return call("POST", "/reviews/claim", { ...this.#who, ...which }, { expect: (reply) => reply === null || isClaim(reply) });
  }
}

/** Resolves to the service's classes, teams and counts. `who` is a reviewer and their team, as a claim gives them. */
export function readQueue(who = {}) {
  const expect = hasFields("model", "classes", "experts", "open", "held", "lease_seconds");
  return call("GET", `/reviews/queue?${new URLSearchParams(who)}`, undefined, { expect });
}

/**
 * Gives a case its `input`: {image}, {features}, {text}, or {problem, final} if it couldn't be fetched.
 * Unless that is final, a later call fetches it again.
 */
export async function loadInput(held) {
  const retrying = held.input?.final === false && Date.now() >= held.retryAt;
  if (held.input && !retrying) return;
  held.input = await fetchInput(held);
  if (!held.input.problem) return;
  // An input that makes the service fail may do so every time, so the tries grow rarer.
  held.retryAt = Date.now() + Math.min(LONGEST_RETRY_MS, 1000 * (held.failures ?? 0) ** 2);
  held.failures = (held.failures ?? 0) + 1;
}

async function fetchInput({ input_url, input_kind }) {
  const isImage = input_kind === "image";
  try {
    const content = await call("GET", input_url, undefined, { expect: isImage ? (reply) => reply instanceof Blob : isRowOrText });
    return isImage ? { image: await loadImage(content) } : content;
  } catch (error) {
    if (!(error instanceof ApiError)) return { problem: error.message, final: false };
    // A failure that is this input's own mustn't block the cases behind it.
    await throwIfGeneral(error);
    return { problem: error.status === 404 ? "it is no longer stored" : describeFailure(error), final: !error.temporary };
  }
}

// The service sends no other field, where a gateway's own message may well have a `text`.
const isRowOrText = (reply) => ["features", "text"].includes(Object.keys(reply ?? {}).join());
