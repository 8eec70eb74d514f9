// What a tab remembers of a reviewer's work through a reload or a pause: what they can undo, their cases, and their notes.

const MOST_SKIPS = 20;

export class TabMemory {
  #slot;
  #kept;

  constructor(reviewer, team) {
    this.#slot = `deferral.recent/${JSON.stringify([reviewer, team])}`;
    this.#kept = { answer: null, skips: [], wanted: [], notes: {}, ...JSON.parse(sessionStorage.getItem(this.#slot)) };
  }

  /** The last answer, as {held, label, note}. After a reload, `held` has no input. */
  get answer() {
    return this.#kept.answer;
  }

  /** The id of the case that was skipped last, if any. */
  get skipped() {
    return this.#kept.skips.at(-1);
  }

  /** The ids of the cases to take back, in the order in which to show them. */
  get wanted() {
    return this.#kept.wanted;
  }

  /** Returns the note that was typed for a case and not yet sent, if any. */
  noteOn(id) {
    return this.#kept.notes[id];
  }

  setNote(id, text) {
    this.#change({ notes: { ...this.#kept.notes, [id]: text } });
  }

  record({ verb, held, label, note }) {
    this.setNote(held.id, undefined);
    this.forgetSkip(held.id);
    if (verb === "skip") this.#change({ skips: [...this.#kept.skips, held.id].slice(-MOST_SKIPS) });
    if (verb === "answer") this.#change({ answer: { held, label, note } });
  }

  want(ids) {
    this.#change({ wanted: [...new Set([...this.wanted, ...ids])] });
  }

  forgetWanted(id) {
    this.#change({ wanted: this.wanted.filter((each) => each !== id) });
  }

  forgetAnswer() {
    this.#change({ answer: null });
  }

  forgetSkip(id) {
    this.#change({ skips: this.#kept.skips.filter((each) => each !== id) });
  }

  #change(fields) {
    const { answer } = Object.assign(this.#kept, fields);
    const withoutInput = answer && { ...answer, held: { ...answer.held, input: undefined } };
    sessionStorage.setItem(this.#slot, JSON.stringify({ ...this.#kept, answer: withoutInput }));
  }
}
