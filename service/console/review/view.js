// The reviewer's page as it is drawn from a session. It turns their keys and clicks into decisions.

import { byId, setText } from "../shared/dom.js";
import { applyFilter, showCase, showMessage, whyNoCase } from "./case-panel.js";
import { ClassOrder, fitsKeypad, keypad, offeredClasses, typeAhead } from "./class-picker.js";
import { Guide } from "./guide.js";
import { InputGuard } from "./input-guard.js";
import { NoteField } from "./note-field.js";
import { notify, showStatus } from "./status.js";
import { followViewport } from "./viewport.js";

const SHORTCUTS = { s: "skip", x: "unanswerable", u: "correct" };
const ZOOM_KEYS = { "+": 2, "=": 2, "-": 0.5 };
const ALT_KEYS = { KeyS: "s", KeyX: "x", KeyU: "u", KeyZ: "z", KeyN: "n", Slash: "/", Equal: "+", Minus: "-" };
const CONTROLS = "button, summary, [role=option]";

export class ReviewView {
  #session;
  #picker;
  #offered;
  #classOrder = new ClassOrder();
  #guide = new Guide(() => this.draw());
  #guard = new InputGuard(byId("answers"), () => this.#drawBusy());
  #note;
  #typing = false;
  #showing;
  #order;
  #zoomBy;

  constructor(session) {
    this.#session = session;
    this.#note = new NoteField(session);
    byId("skip").onclick = () => this.#decide("skip");
    byId("unanswerable").onclick = () => this.#decide("unanswerable");
    byId("correct").onclick = () => session.toggleCorrecting();
    byId("filter").oninput = applyFilter;
    addEventListener("keydown", (event) => this.#press(event));
    addEventListener("mousedown", (event) => this.#keepFocus(event));
    addEventListener("click", (event) => this.#leaveField(event));
    // The second half of a double click would dismiss the notice that moved up, unread.
    byId("notices").addEventListener("click", (event) => event.detail > 1 && event.stopPropagation(), true);
    followViewport();
    byId("workspace").hidden = false;
  }

  draw() {
    const { shown, correcting, canCorrect, queue } = this.#session;
    showStatus(this.#session);
    byId("case").classList.toggle("correcting", correcting);
    byId("picker").disabled = !shown || "problem" in shown.input;
    byId("skip").disabled = !shown || correcting;
    // It can't be undone, so not for an input that may yet load.
    byId("unanswerable").disabled = !shown || correcting || shown.input.final === false;
    byId("correct").disabled = !canCorrect;
    setText(byId("correct").firstChild, correcting ? "Keep answer" : "Correct last");
    const guess = shown?.model_label ?? null;
    // Its line stays between cases, so that the buttons under it do.
    if (guess !== null) byId("guess").hidden = false;
    setText(byId("guess"), guess === null ? "" : `The model's guess: ${guess}`);
    const classes = offeredClasses(queue?.classes ?? [], shown?.classes ?? []);
    this.#guide.draw(shown?.expert, classes);
    if (queue) this.#drawPicker(classes);
    this.#note.draw();
    this.#drawCase();
  }

  #drawPicker(classes) {
    const { describe } = this.#guide;
    const offered = JSON.stringify([classes, classes.map(describe)]);
    if (offered === this.#offered) return;
    this.#offered = offered;
    const added = this.#classOrder.add(classes);
    if (added.length) notify(`${added.length === 1 ? "A new class" : "New classes"} to choose: ${added.join(", ")}`, "news");
    const { places } = this.#classOrder;
    const typed = this.#picker?.field?.value;
    const moved = () => this.#guard.moved();
    this.#typing = !fitsKeypad(places);
    this.#picker = (this.#typing ? typeAhead : keypad)(classes, (label) => this.#decide("answer", label), { places, describe, moved });
    byId("picker").replaceChildren(this.#picker.node);
    this.#picker.reset(typed);
    moved();
    if (document.activeElement === document.body) this.#focus();
    for (const [key, id] of Object.entries(SHORTCUTS)) {
      const keys = `${this.#typing ? "Alt+" : ""}${key.toUpperCase()}`;
      byId(id).setAttribute("aria-keyshortcuts", keys);
      setText(byId(id).lastChild, keys);
    }
  }

  #drawCase() {
    const { shown, correcting, last } = this.#session;
    const message = shown ? null : whyNoCase(this.#session);
    // Each failed fetch makes a new input, but gives nothing new to show.
    const showing = shown?.input.problem ? `${shown.id} ${shown.input.problem}` : (shown?.input ?? message.text);
    const order = shown?.input.features && JSON.stringify(this.#guide.features);
    const changed = showing !== this.#showing;
    if (!changed && order === this.#order) return;
    this.#showing = showing;
    this.#order = order;
    this.#zoomBy = shown ? showCase(shown, correcting ? last.label : undefined, this.#guide.features) : showMessage(message);
    // Digits that were meant for the filter or a note would otherwise answer a case that arrived by itself.
    if (!document.activeElement.matches("#case input, select")) this.#focus();
    if (!changed) return;
    byId("case").scrollTop = 0;
    this.#picker?.reset();
    this.#guard.caseChanged(Boolean(shown));
  }

  #drawBusy() {
    byId("case-body").setAttribute("aria-busy", !this.#guard.seen && Boolean(this.#session.shown));
  }

  /** Puts the focus where the next key is wanted. Left on a button, Space or Enter would press that again. */
  #focus() {
    const field = !byId("picker").disabled && this.#picker?.field;
    const scroller = byId("case-body").querySelector("[tabindex]");
    if (field) field.focus();
    else if (scroller) scroller.focus({ focusVisible: false, preventScroll: true });
    else if (byId("case-body").querySelector("button")) byId("case-body").querySelector("button").focus();
    else document.activeElement.blur();
  }

  /** Stops a click on a control from taking the focus, and a drag of the image from taking it out of the search. */
  #keepFocus(event) {
    if (event.target.closest(CONTROLS) || (this.#typing && event.target.closest(".frame"))) event.preventDefault();
  }

  /** Takes the focus out of the note or the filter after a click on another control, which `#keepFocus` left there. */
  #leaveField({ target }) {
    if (target.closest(CONTROLS) && target !== byId("add-note") && document.activeElement.matches("#case input")) this.#focus();
  }

  #decide(verb, label) {
    if (!this.#guard.seen || !this.#session.shown || (verb === "answer" && byId("picker").disabled)) return;
    this.#focus();
    this.#session.decide(verb, label);
  }

  #press(event) {
    // A held Enter would click the focused button again and again.
    if (event.repeat && event.key === "Enter") event.preventDefault();
    if (event.ctrlKey || event.metaKey || event.isComposing) return;
    if (event.target.matches("#filter, #note")) return this.#pressInField(event);
    if (event.target === this.#picker?.field && this.#scrollCase(event)) return event.preventDefault();
    if (event.repeat) return;
    if (event.key === "Escape" && this.#session.correcting) return this.#session.toggleCorrecting();
    const key = keyOf(event);
    if ((event.altKey || !this.#typing) && this.#runCommand(key)) return event.preventDefault();
    const edits = ["Enter", "Backspace"].includes(key) && !event.target.closest(`${CONTROLS}, input, select, a`);
    if (!edits && (key?.length !== 1 || key === " ")) return;
    // Or Enter would go on to press whatever the answer leaves the focus on.
    if (key === "Enter") event.preventDefault();
    this.#picker?.press(key);
  }

  /** Runs the command on `key`, and returns whether there is one. */
  #runCommand(key) {
    if (key in SHORTCUTS) byId(SHORTCUTS[key]).click();
    else if (key in ZOOM_KEYS) this.#zoomBy?.(ZOOM_KEYS[key]);
    else if (key === "z") this.#session.undoSkip();
    else if (key === "n" && this.#session.shown) byId("add-note").click();
    else if (key === "/") byId("filter").focus();
    else return false;
    return true;
  }

  /** Leaves the filter or the note on Enter or Escape. Escape also clears the filter. */
  #pressInField(event) {
    if (!["Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    if (event.key === "Escape" && event.target === byId("filter")) event.target.value = "";
    applyFilter();
    this.#focus();
  }

  /** Scrolls the case from the search field, which would keep these keys to itself. Returns whether it did. */
  #scrollCase({ key, shiftKey, target }) {
    const pages = key === " " && !target.value ? (shiftKey ? -1 : 1) : { PageDown: 1, PageUp: -1 }[key];
    const scroller = byId("case-body").querySelector("[tabindex]");
    if (pages) scroller?.scrollBy(0, pages * 0.875 * scroller.clientHeight);
    return Boolean(pages);
  }
}

/**
 * Returns the key that was meant.
 * With Alt, a Mac reports another character, so the position is used unless it gives a plain letter.
 */
function keyOf({ key, code, altKey }) {
  if (!altKey) return key.length === 1 ? key.toLowerCase() : key;
  return /^[a-z]$/i.test(key) ? key.toLowerCase() : ALT_KEYS[code];
}
