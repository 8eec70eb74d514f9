// A reviewer's stretch of work: which case is theirs, what they decided, and keeping the service in step with both.

import { ApiError, call, longestWait } from "./api.js";
import { fetchInput, Hand } from "./hand.js";
import { Outbox } from "./outbox.js";
import { adviseOn, describeEntry, describeRefusal, describeTrouble } from "./plain-words.js";
import { Recent } from "./recent.js";

const POLL_MS = 2000;
const IDLE_MS = 10 * 60_000;
const SLOW_MS = 3000;
const WATCH_MS = 500;

export class Shift {
  /** The service's latest counts and classes. */
  queue = null;
  /** Whether `queue` was read after the last decision, and so can explain an empty hand. */
  settled = false;
  /** Why the service can't be used just now, as {cause, advice}. */
  trouble = null;
  /** The latest decision, as {verb, held, label}. */
  latest = null;
  correcting = false;
  paused = false;
  answered = 0;

  #who;
  #hand;
  #outbox;
  #recent;
  /** The id of a skipped case that the reviewer has asked to have back. */
  #wanted = null;
  #changed;
  #notify;
  #withSkipped = false;
  #activeAt = Date.now();
  #due = false;
  #endNap = () => {};

  /** With a null `team`, cases come from any queue. */
  constructor(reviewer, team, { changed, notify }) {
    this.#who = team === null ? { reviewer } : { reviewer, expert: team };
    this.#hand = new Hand(this.#who);
    this.#outbox = new Outbox(reviewer);
    this.#recent = new Recent(reviewer, team);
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

  /** The unsent decisions that keep failing while others get through, as {slot, entry, stopped}. */
  get setAside() {
    return this.#outbox.setAside;
  }

  /** The last answer, as {held, label}, whatever has been skipped since. */
  get last() {
    return this.#recent.answer;
  }

  get canCorrect() {
    // Straight after Unanswerable, which is final, the button would seem to undo that.
    return Boolean(this.last?.held.input) && this.latest?.verb !== "unanswerable" && !this.paused;
  }

  get canUndoSkip() {
    return this.#recent.skipped !== undefined && this.#wanted === null && !this.paused;
  }

  /** `verb` is answer, skip or unanswerable. */
  decide(verb, label) {
    const held = this.shown;
    this.#outbox.add(this.correcting ? "correct" : verb, held, label);
    if (!this.correcting) this.#hand.remove(held);
    if (!this.correcting && verb === "answer") this.answered += 1;
    // Otherwise the case just skipped would come straight back.
    if (verb === "skip") this.#withSkipped = false;
    this.latest = { verb, held, label };
    this.#recent.note(this.latest);
    this.correcting = false;
    this.#wake();
  }

  toggleCorrecting() {
    this.correcting = !this.correcting && this.canCorrect;
    this.#changed();
  }

  undoSkip() {
    if (!this.canUndoSkip) return;
    this.#wanted = this.#recent.skipped;
    this.correcting = false;
    this.#wake();
  }

  retry(slot) {
    this.#outbox.retry(slot);
    this.#wake();
  }

  discard(slot) {
    for (const entry of this.#outbox.discard(slot)) this.#forget(entry);
    this.#wake();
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
    // A frozen service refuses nothing, so only the wait shows it.
    const watch = setInterval(() => {
      if (this.trouble || longestWait() < SLOW_MS) return;
      this.trouble = { cause: "the service isn't answering", advice: "" };
      this.#changed();
    }, WATCH_MS);
    for (;;) {
      this.#due = false;
      try {
        await this.#synchronize();
        this.trouble = null;
      } catch (error) {
        if (!(error instanceof ApiError)) throw error;
        if (error.status === 401) return clearInterval(watch);
        this.trouble = { cause: describeTrouble(error), advice: adviseOn(error) };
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
    // After a reload, the last answer's input has to be fetched again.
    if (this.last) this.last.held.input ??= await fetchInput(this.last.held);
    await this.#takeBackWanted();
    await this.#fill();
    if (this.paused) await this.#hand.release();
    this.queue = await this.#readQueue();
    await this.#hand.renew(this.queue, (held, error) => {
      this.#notify(`Case ${held.id} was taken off your screen, since ${describeRefusal(error)}.`, "news");
      this.#due = true;
    });
    this.settled = !this.#due;
  }

  async #takeBackWanted() {
    const id = this.#wanted;
    // The skip itself has to arrive first.
    if (id === null || this.#outbox.sending) return;
    const free = await this.#hand.takeBack(id);
    if (!free) this.#notify(`Case ${id} can't be taken back: someone else has it, or it has ended.`, "news");
    if (this.latest?.held.id === id) this.latest = null;
    this.#recent.forgetSkip(id);
    this.#wanted = null;
  }

  async #fill() {
    for (;;) {
      await this.#hand.load();
      this.#changed();
      // A claim made ahead of an unsent answer could bring that same case back, if its lease has run out.
      if (this.#hand.full || this.paused || this.#outbox.sending) return;
      const withSkipped = this.#withSkipped;
      if (await this.#hand.claim(withSkipped)) continue;
      if (withSkipped) this.#withSkipped = false;
      return;
    }
  }

  #readQueue() {
    return call("GET", `/reviews/queue?${new URLSearchParams(this.#who)}`, undefined, { expect: (reply) => reply?.held });
  }

  #refused(entry, error) {
    this.#forget(entry);
    // A case that has gone elsewhere is what a skip asked for.
    if (entry.verb !== "skip") this.#notify(`${describeEntry(entry)} was not recorded, since ${describeRefusal(error)}.`);
  }

  /** Of a decision that will never be recorded. */
  #forget({ verb, id, lease }) {
    if (this.latest?.held.lease === lease) this.latest = null;
    if (this.last?.held.lease === lease) {
      this.#recent.forgetAnswer();
      this.correcting = false;
    }
    if (verb === "skip") this.#recent.forgetSkip(id);
    if (verb === "answer") this.answered = Math.max(0, this.answered - 1);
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
