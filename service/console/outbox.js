// What a reviewer has decided and the service hasn't acknowledged. It outlives the page, and is sent in order.

import { call } from "./api.js";

export class Outbox {
  #prefix;

  constructor(reviewer) {
    this.#prefix = `deferral.outbox/${encodeURIComponent(reviewer)}/`;
  }

  get size() {
    return this.#slots().length;
  }

  /** `verb` is answer, correct, skip or unanswerable. */
  add(verb, { id, lease }, label) {
    // One slot an entry, so that two tabs can't overwrite each other. Counting on from the last ignores the clock.
    const last = this.#slots().at(-1)?.slice(this.#prefix.length) ?? "0";
    const position = String(parseInt(last, 10) + 1).padStart(9, "0");
    localStorage.setItem(`${this.#prefix}${position}/${verb}/${id}`, JSON.stringify({ verb, id, lease, label }));
  }

  /** Sends until it is empty. An entry stays, and the error is thrown, unless the service took or refused it for good. */
  async send(onRefused) {
    for (let slot; (slot = this.#slots()[0]); ) {
      const stored = localStorage.getItem(slot);
      if (stored === null) continue; // Another tab has just sent it.
      const entry = JSON.parse(stored);
      try {
        await call("POST", `/reviews/${entry.id}/${entry.verb}`, { lease: entry.lease, label: entry.label });
      } catch (error) {
        if (error.passing || error.status === 401) throw error;
        onRefused(entry, error);
      }
      if (localStorage.getItem(slot) === stored) localStorage.removeItem(slot);
    }
  }

  #slots() {
    return Object.keys(localStorage)
      .filter((slot) => slot.startsWith(this.#prefix))
      .sort();
  }
}
