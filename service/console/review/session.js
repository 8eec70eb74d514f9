// A reviewer's session: which case is theirs, what they decided, and the loop that keeps the service in step with both.

import { ApiError, adviseOn, call, describeFailure, longestWait } from "../shared/api.js";
import { LeasedCases, fetchInput } from "./leased-cases.js";
import { Outbox, describeEntry, describeRefusal } from "./outbox.js";

const POLL_MS = 2000;
const IDLE_MS = 10 * 60_000;
const SLOW_MS = 3000;
const WATCH_MS = 500;
const MOST_SKIPS = 20;

export class ReviewSession {
  /** The service's latest counts and classes. */
  queue = null;
  /** Whether `queue` was read after the last decision, and so can explain why there is no case. */
  settled = false;
  /** Why the service can't be used just now, as {cause, advice}. */
  trouble = null;
  /** The latest decision, as {verb, held, label}. */
  latest = null;
  correcting = false;
  paused = false;
  answered = 0;

  #who;
  #leases;
  #outbox;
  #undo;
  /** The id of a skipped case that the reviewer has asked to have back. */
  #wanted = null;
  #changed;
  #notify;
  #withSkipped = false;
  #activeAt = Date.now();
  #due = false;
  #endSleep = () => {};

  /** Starts a reviewer's session. With a null `team`, cases come from any queue. */
  constructor(reviewer, team, { changed, notify }) {
    this.#who = team === null ? { reviewer } : { reviewer, expert: team };
    this.#leases = new LeasedCases(this.#who);
    this.#outbox = new Outbox(reviewer);
    this.#undo = new UndoHistory(reviewer, team);
    this.#changed = changed;
    this.#notify = notify;
  }

  get shown() {
    if (this.paused) return null;
    return this.correcting ? this.last.held : this.#leases.first;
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
    return this.#undo.answer;
  }

  get canCorrect() {
    // Straight after Unanswerable, which is final, the button would seem to undo that.
    return Boolean(this.last?.held.input) && this.latest?.verb !== "unanswerable" && !this.paused;
  }

  get canUndoSkip() {
    return this.#undo.skipped !== undefined && this.#wanted === null && !this.paused;
  }

  /** Records a decision on the shown case. `verb` is answer, skip or unanswerable. */
  decide(verb, label) {
    const held = this.shown;
    this.#outbox.add(this.correcting ? "correct" : verb, held, label);
    if (!this.correcting) this.#leases.remove(held);
    if (!this.correcting && verb === "answer") this.answered += 1;
    // Otherwise the case just skipped would come straight back.
    if (verb === "skip") this.#withSkipped = false;
    this.latest = { verb, held, label };
    this.#undo.record(this.latest);
    this.correcting = false;
    this.#wake();
  }

  toggleCorrecting() {
    this.correcting = !this.correcting && this.canCorrect;
    this.#changed();
  }

  undoSkip() {
    if (!this.canUndoSkip) return;
    this.#wanted = this.#undo.skipped;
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
    return this.#leases.release();
  }

  resume() {
    this.paused = false;
    this.noteActivity();
    this.#wake();
  }

  /**
   * Keeps in step with the service until the key is no longer accepted.
   * One loop makes every call, so none overtakes another.
   */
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
        this.trouble = { cause: describeFailure(error), advice: adviseOn(error) };
      }
      this.#changed();
      if (!this.#due) await this.#sleep();
    }
  }

  async #synchronize() {
    // Waiting for a case to arrive isn't idling.
    if (!this.#leases.first) this.noteActivity();
    if (Date.now() - this.#activeAt > IDLE_MS) this.pause();
    await this.#outbox.send((entry, error) => this.#refused(entry, error));
    this.queue ??= await this.#readQueue();
    // After a reload, the last answer's input has to be fetched again.
    if (this.last) this.last.held.input ??= await fetchInput(this.last.held);
    await this.#takeBackWanted();
    await this.#claimUntilFull();
    if (this.paused) await this.#leases.release();
    this.queue = await this.#readQueue();
    await this.#leases.renew(this.queue, (held, error) => {
      this.#notify(`Case ${held.id} was taken off your screen, since ${describeRefusal(error)}.`, "news");
      this.#due = true;
    });
    this.settled = !this.#due;
  }

  async #takeBackWanted() {
    const id = this.#wanted;
    // The skip itself has to arrive first.
    if (id === null || this.#outbox.sending) return;
    const free = await this.#leases.takeBack(id);
    if (!free) this.#notify(`Case ${id} can't be taken back: someone else has it, or it has ended.`, "news");
    if (this.latest?.held.id === id) this.latest = null;
    this.#undo.forgetSkip(id);
    this.#wanted = null;
  }

  async #claimUntilFull() {
    for (;;) {
      await this.#leases.load();
      this.#changed();
      // A claim made ahead of an unsent answer could bring that same case back, if its lease has run out.
      if (this.#leases.full || this.paused || this.#outbox.sending) return;
      const withSkipped = this.#withSkipped;
      if (await this.#leases.claim(withSkipped)) continue;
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

  /** Undoes the page's record of a decision that the service will never take. */
  #forget({ verb, id, lease }) {
    if (this.latest?.held.lease === lease) this.latest = null;
    if (this.last?.held.lease === lease) {
      this.#undo.forgetAnswer();
      this.correcting = false;
    }
    if (verb === "skip") this.#undo.forgetSkip(id);
    if (verb === "answer") this.answered = Math.max(0, this.answered - 1);
  }

  #wake() {
    this.#due = true;
    this.settled = false;
    this.#endSleep();
    this.#changed();
  }

  #sleep() {
    return new Promise((resolve) => {
      this.#endSleep = resolve;
      setTimeout(resolve, Math.min(POLL_MS, ((this.queue?.lease_seconds ?? Infinity) * 1000) / 3));
    });
  }
}

/** What a reviewer can still take back: their last answer, and their skips. It outlives a reload of the tab. */
class UndoHistory {
  /** The last answer, as {held, label}. After a reload, `held` has no input. */
  answer;
  #skips;
  #slot;

  constructor(reviewer, team) {
    this.#slot = `deferral.recent/${JSON.stringify([reviewer, team])}`;
    const { answer = null, skips = [] } = JSON.parse(sessionStorage.getItem(this.#slot)) ?? {};
    this.answer = answer;
    this.#skips = skips;
  }

  /** The id of the case that was skipped last, if any. */
  get skipped() {
    return this.#skips.at(-1);
  }

  record({ verb, held, label }) {
    this.#skips = this.#skips.filter((id) => id !== held.id);
    if (verb === "skip") this.#skips = [...this.#skips, held.id].slice(-MOST_SKIPS);
    if (verb === "answer") this.answer = { held, label };
    this.#store();
  }

  forgetAnswer() {
    this.answer = null;
    this.#store();
  }

  forgetSkip(id) {
    this.#skips = this.#skips.filter((each) => each !== id);
    this.#store();
  }

  #store() {
    const answer = this.answer && { ...this.answer, held: { ...this.answer.held, input: undefined } };
    sessionStorage.setItem(this.#slot, JSON.stringify({ answer, skips: this.#skips }));
  }
}
