// The outbox: what a reviewer has decided and the service hasn't acknowledged. It outlives the page, and is sent in order.
// A reviewer's tabs share it, so any of them may be the one to send an entry. That tab tells the others how it ended.

import { call, throwIfGeneral } from "../shared/api.js";

const PREFIX = "deferral.outbox/";
const TRIES = 3;
const REFUSALS = {
  replaced: "it had gone back to the queue and was taken again",
  handed_back: "it had gone back to the queue",
  ended: "it had already been closed, by its deadline, an operator or a reviewer",
  answered: "you had already given it another answer",
  answered_by_another: "another reviewer answered it first",
  needs_another: "you have answered it before, and it now needs a second person's view",
  not_answered: "your first answer to it wasn't recorded",
  not_yours: "it belongs to another reviewer",
  unknown_case: "it has been deleted",
  unknown_class: "that class is no longer offered",
};
const NOUNS = { answer: "answer", correct: "correction" };

/** Returns how many entries this browser holds for each reviewer. */
export function unsentByReviewer() {
  const counts = new Map();
  for (const slot of Object.keys(localStorage).filter((each) => each.startsWith(PREFIX))) {
    const reviewer = decodeURIComponent(slot.split("/")[1]);
    counts.set(reviewer, (counts.get(reviewer) ?? 0) + 1);
  }
  return counts;
}

export class Outbox {
  #prefix;
  /** The failures that were a case's own while other calls got through, by lease, as {count, final}. */
  #failures = new Map();
  /** The entries whose ending is known, as JSON. Two tabs may send the same one. */
  #ended = new Set();
  #otherTabs;
  #onEnded;

  /**
   * Opens a reviewer's outbox.
   * `onEnded` is called once for each entry that leaves it, with the entry and {saved}, {refusal} or {discarded}.
   */
  constructor(reviewer, onEnded) {
    this.#prefix = `${PREFIX}${encodeURIComponent(reviewer)}/`;
    this.#onEnded = onEnded;
    this.#otherTabs = new BroadcastChannel(this.#prefix);
    this.#otherTabs.onmessage = ({ data }) => this.#noteEnding(data.entry, data.ending);
  }

  get size() {
    return this.#slots().length;
  }

  /** Whether any entry is on its way, rather than set aside. */
  get sending() {
    return this.#entries().some(({ entry }) => !this.#isAside(entry));
  }

  /** The entries that have used up their tries, and no longer hold anything up. `stopped` ones aren't sent again. */
  get setAside() {
    const aside = this.#entries().filter(({ entry }) => this.#isAside(entry));
    return aside.map(({ slot, entry }) => ({ slot, entry, stopped: this.#isStopped(entry) }));
  }

  has(id) {
    return this.#entries().some(({ entry }) => entry.id === id);
  }

  /** Stores a decision to send, and returns its entry's `token`. `verb` is answer, correct, skip or unanswerable. */
  add(verb, { id, lease }, label, note) {
    const token = crypto.getRandomValues(new Uint32Array(2)).join();
    // One slot an entry, so that two tabs can't overwrite each other. Counting on from the last ignores the clock.
    const last = this.#slots().at(-1)?.slice(this.#prefix.length) ?? "0";
    const position = String(parseInt(last, 10) + 1).padStart(9, "0");
    localStorage.setItem(`${this.#prefix}${position}/${verb}/${id}`, JSON.stringify({ verb, id, lease, label, note: cleanNote(note), token }));
    // The case has come round again, and this answer takes the place of the one that was stuck.
    const replaced = this.setAside.filter(({ entry }) => label !== undefined && entry.id === id && entry.lease !== lease);
    for (const { slot } of replaced) localStorage.removeItem(slot);
    return token;
  }

  retry(slot) {
    this.#failures.delete(readSlot(slot)?.lease);
  }

  /** Drops an entry and any correction that waits behind it. */
  discard(slot) {
    const lease = readSlot(slot)?.lease;
    const dropped = this.#entries().filter((each) => each.entry.lease === lease && each.slot >= slot);
    for (const each of dropped) this.#end(each, { discarded: true });
  }

  /**
   * Tries each entry once. It leaves only on the service's own word about its case: taken, or refused for good.
   * A failure that every entry would meet is thrown. Any other holds up only the later entries of the same case.
   */
  async send() {
    const failed = new Set();
    const isDue = ({ entry }) => !failed.has(entry.lease) && !this.#isStopped(entry);
    for (let next; (next = this.#entries().find(isDue)); ) {
      const { entry } = next;
      let ending = { saved: true };
      try {
        await post(entry);
      } catch (error) {
        if (error.problem.case !== entry.id) {
          await throwIfGeneral(error);
          this.#noteFailure(entry, error);
          failed.add(entry.lease);
          continue;
        }
        ending = { refusal: describeRefusal(error) };
      }
      this.#end(next, ending);
    }
  }

  #end({ slot, entry }, ending) {
    // Another tab may have sent it too, and used the slot again.
    if (JSON.stringify(readSlot(slot)) === JSON.stringify(entry)) localStorage.removeItem(slot);
    this.#otherTabs.postMessage({ entry, ending });
    this.#noteEnding(entry, ending);
  }

  #noteEnding(entry, ending) {
    if (this.#ended.has(JSON.stringify(entry))) return;
    this.#ended.add(JSON.stringify(entry));
    this.#failures.delete(entry.lease);
    this.#onEnded(entry, ending);
  }

  #noteFailure({ lease }, { gateway }) {
    // What a gateway turns away may pass at any moment, and costs the service nothing.
    const final = gateway === null || gateway === 500;
    this.#failures.set(lease, { count: (this.#failures.get(lease)?.count ?? 0) + 1, final });
  }

  #isAside({ lease }) {
    return this.#failures.get(lease)?.count >= TRIES;
  }

  #isStopped(entry) {
    return this.#isAside(entry) && this.#failures.get(entry.lease).final;
  }

  #entries() {
    return this.#slots()
      .map((slot) => ({ slot, entry: readSlot(slot) }))
      .filter(({ entry }) => entry);
  }

  #slots() {
    return Object.keys(localStorage)
      .filter((slot) => slot.startsWith(this.#prefix))
      .sort();
  }
}

/** Returns a note without the characters that the service refuses, which would keep its answer from being recorded. */
const cleanNote = (note) => note?.replace(/\p{Cc}|\p{Cs}/gu, " ").trim() || undefined;

/** Returns a slot's entry, or null if another tab has just sent it. */
const readSlot = (slot) => JSON.parse(localStorage.getItem(slot));

function post({ verb, id, lease, label, note }) {
  const expect = (reply) => (verb === "skip" ? reply === null : reply?.id === id && "answered_at" in reply);
  return call("POST", `/reviews/${id}/${verb}`, { lease, label, note }, { expect });
}

export const countAnswers = (count) => (count === 1 ? "1 answer is" : `${count.toLocaleString()} answers are`);

export function describeEntry({ verb, id, label }) {
  return `Your ${verb in NOUNS ? `${NOUNS[verb]} “${label}”` : `“${verb}”`} for case ${id}`;
}

/** Returns why the service has finally refused a step on a case, in words that follow "since". */
export const describeRefusal = ({ problem }) => REFUSALS[problem.reason] ?? "the service turned it down";
