// The slider that asks less or more. It moves the value of a mistake, or else c0, by up to ten times either way.

import { byId } from "../../shared/dom.js";
import { asFieldText, numberIn } from "../number-input.js";

// No multiple of 0 is anything else.
const FROM_ZERO = 0.01;

export class Slider {
  #input = byId("slider");
  #centre;

  /** `moved` is called once the slider has written to its field. */
  constructor(moved) {
    this.#input.addEventListener("input", () => {
      const [field, direction] = this.#moves;
      const position = this.#input.valueAsNumber;
      const value = position ? Number(((this.#centre || FROM_ZERO) * 10 ** (direction * position)).toPrecision(2)) : this.#centre;
      field.value = asFieldText(value);
      moved();
    });
  }

  /** The field, and whether asking more raises it or lowers it. */
  get #moves() {
    return numberIn(byId("mistake_value")) === null ? [byId("c0"), -1] : [byId("mistake_value"), 1];
  }

  /** Puts the slider in the middle, where it stands for what its field holds now. */
  centre() {
    this.#centre = numberIn(this.#moves[0]) || 0;
    this.#input.value = 0;
  }

  set hidden(hidden) {
    this.#input.parentElement.hidden = hidden;
  }
}
