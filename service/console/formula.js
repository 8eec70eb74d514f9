// Price ÷ the value of a mistake = c0. Whenever all three are on the form, the equation is true.

import { numberIn, written } from "./policy-numbers.js";
import { same, tidy } from "./policy-words.js";

export class Formula {
  #controls;
  // What c0 returns to when the other two no longer give one: as it was typed, or else the policy's.
  #typed = null;
  #inForce = null;

  constructor(controls) {
    this.#controls = controls;
  }

  edited(control) {
    const { c0, slider, price, mistake } = this.#controls;
    if (control === slider) c0.value = written(slider.valueAsNumber);
    if (control === slider || control === c0) [mistake.value, this.#typed] = ["", c0.value];
    else if (control === mistake || (control === price && mistake.value)) this.#derive();
  }

  /** Once the fields have taken a new policy. A c0 that is being tried follows its price; any other is the policy's. */
  follow(inForce, beingTried) {
    const { c0, mistake } = this.#controls;
    this.#inForce = inForce;
    if (beingTried && mistake.value) this.#derive();
    if (beingTried) return;
    this.#typed = null;
    if (!same(this.#quotient(), numberIn(c0))) mistake.value = "";
  }

  #derive() {
    const quotient = this.#quotient();
    this.#controls.c0.value = quotient === null ? (this.#typed ?? written(tidy(this.#inForce))) : written(quotient);
  }

  #quotient() {
    const [price, mistake] = [this.#controls.price, this.#controls.mistake].map(numberIn);
    return price > 0 && mistake > 0 ? Number((price / mistake).toPrecision(4)) : null;
  }
}
