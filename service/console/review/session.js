// A reviewer's session: which case is theirs, what they decided, and the loop that keeps the service in step with both.

import { ApiError, adviseOn, describeFailure, longestWait } from "../shared/api.js";
import { LeasedCases, MOST_HELD, loadInput, readQueue } from "./leased-cases.js";
import { Outbox, describeEntry, describeRefusal } from "./outbox.js";
import { TabMemory } from "./tab-memory.js";

const POLL_MS = 2000;
const IDLE_MS = 10 * 60_000;
const SLOW_MS = 3000;
const WATCH_MS = 500;

export class ReviewSession {
  /** The service's latest counts and classes. */
  queue = null;
  /** Whether `queue` was read after the last decision, and so can explain why there is no case. */
  settled = false;
  /** Why the service can't be used just now, as {cause, advice}. */
  trouble = null;
  /** The latest decision, as {verb, held, label, note, token}. It gains `saved` once the service has taken it. */
  latest = null;
  correcting = false;
  paused = false;

  #who;
  #leases;
  #outbox;
  #memory;
  /** The outbox's tokens of the answers that were given on this visit, less any that were refused. */
  #answers = new Set();
  #changed;
  #notify;
  #withSkipped = false;
  #takingOver = true;
  #activeAt = Date.now();
  #due = false;
  #endSleep = () => {};

  /** Starts a reviewer's session. With a null `team`, cases come from any queue. */
  constructor(reviewer, team, { changed, notify }) {
    this.#who = team === null ? { reviewer } : { reviewer, expert: team };
    this.#leases = new LeasedCases(this.#who);
    this.#outbox = new Outbox(reviewer, (entry, ending) => this.#ended(entry, ending));
    this.#memory = new TabMemory(reviewer, team);
    this.#changed = changed;
    this.#notify = notify;
  }

  get shown() {
    if (this.paused) return null;
    return this.correcting ? this.last.held : this.#leases.first;
  }

  /** The note on the shown case. It is kept until it goes with a decision. */
  get note() {
    if (!this.shown) return "";
    return this.#memory.noteOn(this.shown.id) ?? (this.correcting ? this.last.note : null) ?? "";
  }

  set note(text) {
    if (this.shown) this.#memory.setNote(this.shown.id, text);
  }

  get answered() {
    return this.#answers.size;
  }

  /** The ids of the reviewer's cases that wait in another tab or device, or that a page left behind. */
  get heldElsewhere() {
    return this.queue.held.filter((id) => !this.#leases.ids.includes(id) && !this.#outbox.has(id));
  }

  get unsent() {
    return this.#outbox.size;
  }

  /** The unsent decisions that keep failing while others get through, as {slot, entry, stopped}. */
  get setAside() {
    return this.#outbox.setAside;
  }

  /** The last answer, as {held, label, note}, whatever has been skipped since. */
  get last() {
    return this.#memory.answer;
  }

  get canCorrect() {
    // Straight after Unanswerable, which is final, the button would seem to undo that.
    return Boolean(this.last?.held.input) && this.latest?.verb !== "unanswerable" && !this.paused;
  }

  get canUndoSkip() {
    return this.#memory.skipped !== undefined && !this.#memory.wanted.length && !this.paused;
  }

  /** Records a decision on the shown case. `verb` is answer, skip or unanswerable. */
  decide(verb, label) {
    const { shown: held, note } = this;
    const token = this.#outbox.add(this.correcting ? "correct" : verb, held, label, note);
    if (!this.correcting) this.#leases.remove(held);
    if (!this.correcting && verb === "answer") this.#answers.add(token);
    // Otherwise the case just skipped would come straight back.
    if (verb === "skip") this.#withSkipped = false;
    this.latest = { verb, held, label, note, token };
    this.#memory.record(this.latest);
    this.correcting = false;
    this.#wake();
  }

  toggleCorrecting() {
    if (this.correcting) this.#keepAnswer();
    else this.correcting = this.canCorrect;
    this.#changed();
  }

  undoSkip() {
    if (!this.canUndoSkip) return;
    this.#keepAnswer();
    this.#memory.want([this.#memory.skipped]);
    this.#wake();
  }

  retry(slot) {
    this.#outbox.retry(slot);
    this.#wake();
  }

  discard(slot) {
    this.#outbox.discard(slot);
    this.#wake();
  }

  takeSkipped() {
    this.#withSkipped = true;
    this.#wake();
  }

  takeOver() {
    this.#takingOver = true;
    this.#wake();
  }

  noteActivity() {
    this.#activeAt = Date.now();
  }

  /** Hands the cases back, and takes none until `resume` or a reload, which asks for the same ones first. */
  pause() {
    this.#keepAnswer();
    this.paused = true;
    this.#memory.want(this.#leases.ids);
    return this.#leases.release();
  }

  resume() {
    this.paused = false;
    this.noteActivity();
    this.#wake();
  }

  /**
   * Keeps in step with the service until the key or the team is no longer accepted.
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
        if (error.status === 401 || error.problem.reason === "unknown_team") return clearInterval(watch);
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
    await this.#outbox.send();
    this.queue ??= await readQueue(this.#who);
    // After a reload, the last answer's input has to be fetched again.
    if (this.last) await loadInput(this.last.held);
    await this.#takeBackWanted();
    await this.#claimUntilFull();
    if (this.paused) await this.#leases.release();
    this.queue = await readQueue(this.#who);
    await this.#leases.renew(this.queue, (held, error) => {
      this.#notifyOfLoss(held.id, `was taken off your screen, since ${describeRefusal(error)}`);
      this.#due = true;
    });
    this.#takeOverIfIdle();
    this.settled = !this.#due;
  }

  async #takeBackWanted() {
    // Each goes to the front, so the last goes first.
    for (const id of [...this.#memory.wanted].reverse()) {
      // A skip has to arrive before it can be undone.
      if (this.paused || this.#outbox.sending) return;
      const taken = await this.#leases.takeBack(id);
      if (this.paused) return;
      const missed = id === this.#memory.skipped || this.#memory.noteOn(id);
      if (!taken && missed) this.#notifyOfLoss(id, "can't be taken back: someone else has it, or it has ended");
      if (this.latest?.held.id === id) this.latest = null;
      this.#memory.forgetSkip(id);
      this.#memory.forgetWanted(id);
    }
  }

  /**
   * Takes the reviewer's cases from elsewhere, the first time that this page has no other.
   * After that they have to ask, or two open pages would take the same cases from each other for ever.
   */
  #takeOverIfIdle() {
    if (!this.#takingOver || this.paused || this.#leases.ids.length) return;
    this.#takingOver = false;
    this.#memory.want(this.heldElsewhere.slice(0, MOST_HELD));
    this.#due ||= this.heldElsewhere.length > 0;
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

  /** Ends a correction with the answer as it was. A note that was written meanwhile is sent with that answer. */
  #keepAnswer() {
    if (this.correcting && this.note !== (this.last.note ?? "")) this.decide("answer", this.last.label);
    this.correcting = false;
  }

  #notifyOfLoss(id, what) {
    this.#notify(`Case ${id} ${what}.${quoteNote(this.#memory.noteOn(id))}`, "news");
  }

  /** Takes the news that an entry has left the outbox. It may have been made, or sent, by another tab. */
  #ended(entry, { saved, refusal }) {
    if (!saved) this.#forget(entry);
    else if (this.latest && this.latest.token === entry.token) this.latest.saved = true;
    // A case that has gone elsewhere is what a skip asked for, so only its note is lost.
    if (refusal && (entry.verb !== "skip" || entry.note)) {
      this.#notify(`${describeEntry(entry)} was not recorded, since ${refusal}.${quoteNote(entry.note)}`);
    }
    this.#changed();
  }

  /** Undoes the page's record of a decision that the service will never take. */
  #forget({ verb, id, lease, token }) {
    if (this.latest?.held.lease === lease) this.latest = null;
    if (this.last?.held.lease === lease) {
      this.#memory.forgetAnswer();
      this.correcting = false;
    }
    if (verb === "skip") this.#memory.forgetSkip(id);
    this.#answers.delete(token);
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

/** Returns the sentence that gives a reviewer back a note that couldn't be sent. */
const quoteNote = (note) => (note ? ` Your note was: “${note}”` : "");
