// A reviewer's stretch of work: which case is theirs, what they decided, and keeping the service in step with both.

import { ApiError, call } from "./api.js";
import { Hand } from "./hand.js";
import { Outbox } from "./outbox.js";

const POLL_MS = 2000;
const IDLE_MS = 10 * 60_000;
const NOUNS = { answer: "answer", correct: "correction" };

export class Shift {
  /** The service's latest counts and classes. */
  queue = null;
  /** Whether `queue` was read after the last decision, and so can explain an empty hand. */
  settled = false;
  /** Why the service can't be used just now. */
  trouble = null;
  /** The latest decision, as {verb, held, label}. */
  last = null;
  correcting = false;
  paused = false;
  answered = 0;

  #reviewer;
  #hand;
  #outbox;
  #changed;
  #notify;
  #withSkipped = false;
  #activeAt = Date.now();
  #due = false;
  #endNap = () => {};

  constructor(reviewer, { changed, notify }) {
    this.#reviewer = reviewer;
    this.#hand = new Hand(reviewer);
    this.#outbox = new Outbox(reviewer);
    this.#changed = changed;
    this.#notify = notify;
  }

  get shown() {
    if (this.paused) return null;
    return this.correcting ? this.last.held : this.#hand.first;
  }

  get unsent() {
    return this.#outbox.size;
  }

  get canCorrect() {
    return this.last?.label !== undefined && !this.paused;
  }

  /** `verb` is answer, skip or unanswerable. */
  decide(verb, label) {
    const held = this.shown;
    this.#outbox.add(this.correcting ? "correct" : verb, held, label);
    if (!this.correcting) this.#hand.remove(held);
    if (!this.correcting && verb === "answer") this.answered += 1;
    // Otherwise the case just skipped would come straight back.
    if (verb === "skip") this.#withSkipped = false;
    this.last = { verb, held, label };
    this.correcting = false;
    this.#wake();
  }

  toggleCorrecting() {
    this.correcting = !this.correcting && this.canCorrect;
    this.#changed();
  }

  takeSkipped() {
    this.#withSkipped = true;
    this.#wake();
  }

  noteActivity() {
    this.#activeAt = Date.now();
  }

  /** Hands the cases back, and takes no more until `resume`. */
  pause() {
    this.paused = true;
    this.correcting = false;
    return this.#hand.release();
  }

  resume() {
    this.paused = false;
    this.noteActivity();
    this.#wake();
  }

  /** Returns only when the key is no longer accepted. One loop makes every call, so none overtakes another. */
  async run() {
    for (;;) {
      this.#due = false;
      try {
        await this.#synchronize();
        this.trouble = null;
      } catch (error) {
        if (!(error instanceof ApiError)) throw error;
        if (error.status === 401) return;
        this.trouble = error.message;
      }
      this.#changed();
      if (!this.#due) await this.#nap();
    }
  }

  async #synchronize() {
    // Waiting for a case to arrive isn't idling.
    if (!this.#hand.first) this.noteActivity();
    if (Date.now() - this.#activeAt > IDLE_MS) this.pause();
    await this.#outbox.send((entry, error) => this.#refused(entry, error));
    this.queue ??= await this.#readQueue();
    await this.#hand.renew(this.queue.lease_seconds, (held, error) => {
      this.#notify(`Case ${held.id} is no longer yours: ${error.message}`);
    });
    await this.#fill();
    if (this.paused) await this.#hand.release();
    this.queue = await this.#readQueue();
    this.settled = !this.#due;
  }

  async #fill() {
    for (;;) {
      await this.#hand.load();
      this.#changed();
      // A claim made ahead of an unsent answer could replace that answer's own lease, if it has run out.
      if (this.#hand.full || this.paused || this.unsent) return;
      const withSkipped = this.#withSkipped;
      if (await this.#hand.claim(withSkipped)) continue;
      if (withSkipped) this.#withSkipped = false;
      return;
    }
  }

  #readQueue() {
    return call("GET", `/reviews/queue?${new URLSearchParams({ reviewer: this.#reviewer })}`);
  }

  #refused({ verb, id, label }, error) {
    if (this.last?.held.id === id) {
      this.last = null;
      this.correcting = false;
    }
    if (verb === "answer") this.answered = Math.max(0, this.answered - 1);
    const what = verb in NOUNS ? `${NOUNS[verb]} “${label}”` : `“${verb}”`;
    this.#notify(`Your ${what} for case ${id} was not recorded: ${error.message}`);
  }

  #wake() {
    this.#due = true;
    this.settled = false;
    this.#endNap();
    this.#changed();
  }

  #nap() {
    return new Promise((resolve) => {
      this.#endNap = resolve;
      setTimeout(resolve, Math.min(POLL_MS, ((this.queue?.lease_seconds ?? Infinity) * 1000) / 3));
    });
  }
}
