// A guard against keys and clicks that were meant for what was on screen a moment before.

// Longer than a double press, and shorter than it takes to see a case and react.
const REACTION_MS = 300;
// A double click may take half a second.
const AFTER_CLICK_MS = 600;

export class InputGuard {
  /** Whether the case has been on screen for long enough to be decided. */
  seen = false;

  #changed;
  #timer;
  #movedAt = -Infinity;
  #clickedAt = -Infinity;
  #pressed = false;
  #aimed = false;

  /** Stops stray clicks within `panel`. `changed` is called when `seen` changes. */
  constructor(panel, changed) {
    this.#changed = changed;
    new ResizeObserver(() => this.moved()).observe(panel);
    addEventListener("resize", () => this.moved());
    panel.addEventListener("pointerdown", () => this.#aim(), true);
    panel.addEventListener("click", (event) => this.#stopStrayClick(event), true);
  }

  /** Notes that the buttons have changed places or meanings. */
  moved() {
    this.#movedAt = performance.now();
    this.#aimed = false;
  }

  /** Starts the wait before a new case can be decided. `shown` is false when a message takes the case's place. */
  caseChanged(shown) {
    this.#aimed = false;
    this.#setSeen(false);
    clearTimeout(this.#timer);
    const wait = Math.max(REACTION_MS, this.#clickedAt + AFTER_CLICK_MS - performance.now());
    this.#timer = setTimeout(() => this.#setSeen(true), shown ? wait : wait - REACTION_MS);
  }

  /** Judges a click when the mouse button goes down, however late it comes up. */
  #aim() {
    this.#pressed = true;
    this.#aimed = this.seen && performance.now() - this.#movedAt >= REACTION_MS;
  }

  #stopStrayClick(event) {
    // A key or a screen reader makes a click with no pointer, which can't miss.
    if (!this.#pressed || event.detail === 0) return;
    this.#pressed = false;
    // Taking a step back can't be too soon.
    if (this.#aimed || event.target.closest("#progress")) this.#clickedAt = performance.now();
    else event.stopPropagation();
  }

  #setSeen(seen) {
    this.seen = seen;
    this.#changed();
  }
}
