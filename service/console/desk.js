// Draws a shift, and turns the reviewer's keys and clicks into decisions.

import { byId, setText } from "./dom.js";
import { fitsKeypad, keypad } from "./keypad.js";
import { explain, showCase, showMessage } from "./stage.js";
import { showStatus } from "./status.js";
import { typeAhead } from "./type-ahead.js";

// Longer than a double press, and shorter than it takes to see a case and react.
const GLANCE_MS = 300;
const SHORTCUTS = { s: "skip", x: "unanswerable", u: "correct" };
const ZOOM_KEYS = { "+": 2, "=": 2, "-": 0.5 };
const ALT_KEYS = { KeyS: "s", KeyX: "x", KeyU: "u", Equal: "+", Minus: "-" };

export class Desk {
  #shift;
  #picker;
  #classes;
  #typing = false;
  #showing;
  #zoomBy;
  #seen = false;
  #glance;

  constructor(shift) {
    this.#shift = shift;
    byId("skip").onclick = () => this.#decide("skip");
    byId("unanswerable").onclick = () => this.#decide("unanswerable");
    byId("correct").onclick = () => shift.toggleCorrecting();
    addEventListener("keydown", (event) => this.#press(event));
    byId("desk").hidden = false;
  }

  draw() {
    const { shown, correcting, canCorrect, queue } = this.#shift;
    showStatus(this.#shift);
    byId("case").classList.toggle("correcting", correcting);
    byId("picker").disabled = !shown || "problem" in shown.input;
    byId("skip").disabled = byId("unanswerable").disabled = !shown || correcting;
    byId("correct").disabled = !canCorrect;
    setText(byId("correct").firstChild, correcting ? "Keep answer" : "Correct last");
    const guess = shown?.model_label ?? null;
    byId("guess").hidden = guess === null;
    setText(byId("guess"), guess === null ? "" : `The model's guess: ${guess}`);
    if (queue) this.#drawPicker(queue.classes);
    this.#drawStage();
  }

  #drawPicker(classes) {
    if (JSON.stringify(classes) === this.#classes) return;
    this.#classes = JSON.stringify(classes);
    this.#typing = !fitsKeypad(classes);
    this.#picker = (this.#typing ? typeAhead : keypad)(classes, (label) => this.#decide("answer", label));
    byId("picker").replaceChildren(this.#picker.node);
    this.#picker.reset();
    for (const [key, id] of Object.entries(SHORTCUTS)) {
      const keys = `${this.#typing ? "Alt+" : ""}${key.toUpperCase()}`;
      byId(id).setAttribute("aria-keyshortcuts", keys);
      setText(byId(id).lastChild, keys);
    }
  }

  #drawStage() {
    const { shown, correcting, last } = this.#shift;
    const message = shown ? null : explain(this.#shift);
    const showing = shown ?? message.text;
    if (showing === this.#showing) return;
    this.#showing = showing;
    this.#zoomBy = shown ? showCase(shown, correcting ? last.label : undefined) : showMessage(message);
    // The old case took the focus with it, and the arrow keys scroll whatever has it.
    if (document.activeElement === document.body) byId("stage").querySelector("[tabindex]")?.focus({ focusVisible: false });
    this.#picker?.reset();
    this.#setSeen(false);
    clearTimeout(this.#glance);
    if (shown) this.#glance = setTimeout(() => this.#setSeen(true), GLANCE_MS);
  }

  #setSeen(seen) {
    this.#seen = seen;
    byId("stage").setAttribute("aria-busy", !seen && this.#shift.shown !== null);
  }

  #decide(verb, label) {
    if (!this.#seen || (verb === "answer" && byId("picker").disabled)) return;
    this.#shift.decide(verb, label);
  }

  #press(event) {
    // A held Enter would click the focused button again and again.
    if (event.repeat && event.key === "Enter") event.preventDefault();
    if (event.repeat || event.ctrlKey || event.metaKey) return;
    if (event.key === "Escape" && this.#shift.correcting) return this.#shift.toggleCorrecting();
    // With Alt, a Mac reports another character, so the key's position is used.
    const key = event.altKey ? ALT_KEYS[event.code] : event.key.toLowerCase();
    if (key?.length !== 1 || key === " ") return;
    const command = event.altKey || !this.#typing;
    if (command && key in SHORTCUTS) byId(SHORTCUTS[key]).click();
    else if (command && key in ZOOM_KEYS) this.#zoomBy?.(ZOOM_KEYS[key]);
    else return this.#picker?.press(key);
    event.preventDefault();
  }
}
