// Trying out a change to the policy, and applying it. Only the fields that were edited are ever sent.

import { call } from "./api.js";
import { byId, setText } from "./dom.js";
import { FIELDS, differences, same } from "./policy-fields.js";
import { Preview } from "./preview.js";

export class PolicyEditor {
  #form = byId("policy-form");
  #controls = this.#form.elements;
  #preview = new Preview();
  #policy = null;
  #applying = false;

  /** `applied` is called once a change is in force. */
  constructor({ mayApply, applied }) {
    byId("apply").hidden = !mayApply;
    byId("read-only").hidden = mayApply;
    this.#form.addEventListener("input", ({ target }) => this.#edited(target));
    byId("discard").addEventListener("click", () => this.#startFrom(this.#policy, ""));
    this.#form.addEventListener("submit", async (event) => {
      event.preventDefault();
      if (mayApply && (await this.#apply())) applied();
    });
  }

  /** Takes the policy in force. Fields that are being edited keep what was typed. */
  follow(policy, requests) {
    if (!this.#policy) this.#startFrom(policy, "");
    else if (policy.version !== this.#policy.version && !this.#applying) {
      const edits = this.#change();
      const news = `${policy.changed_by} has since put version ${policy.version} in force. Your edits are kept.`;
      this.#startFrom(policy, Object.keys(edits).length ? news : "", edits);
    } else this.#preview.keepUpWith(requests);
  }

  #startFrom(policy, message, kept = {}) {
    this.#policy = policy;
    if (!("c0" in kept) && !same(this.#controls.c0.valueAsNumber, policy.c0)) this.#controls.mistake.value = "";
    for (const [name, field] of Object.entries(FIELDS)) if (!(name in kept)) field.write(this.#controls, name, policy[name]);
    setText(byId("policy-version"), `Version ${policy.version} is in force`);
    this.#say(message);
    this.#update();
  }

  #edited(control) {
    const { c0, slider, price, mistake } = this.#controls;
    if (control === slider) c0.value = slider.value;
    if (control === slider || control === c0) mistake.value = "";
    if ((control === price || control === mistake) && mistake.valueAsNumber > 0 && price.valueAsNumber > 0) {
      c0.value = Number((price.valueAsNumber / mistake.valueAsNumber).toPrecision(4));
    }
    this.#say("");
    this.#update();
  }

  #change() {
    const values = Object.entries(FIELDS).map(([name, field]) => [name, field.read(this.#controls, name)]);
    // Half-typed text reads as blank, and is an edit all the same.
    return Object.fromEntries(values.filter(([name, value]) => this.#controls[name].validity.badInput || !same(value, this.#policy[name])));
  }

  #update() {
    const { c0, slider, per, pace, max_consultations: cap, mistake, price } = this.#controls;
    const change = this.#change();
    const edited = Object.keys(change).length > 0;
    const invalid = this.#form.querySelector("input:invalid");
    if (c0.validity.valid) slider.value = c0.value;
    per.disabled = pace.disabled = cap.value === "";
    for (const name of Object.keys(FIELDS)) this.#controls[name].classList.toggle("edited", name in change);
    byId("discard").disabled = !edited;
    byId("apply").disabled = !edited || Boolean(invalid) || this.#applying;
    setText(byId("changes"), invalid ? "" : differences(this.#policy, change).join("\n"));
    if (invalid) this.#say(`${invalid.labels[0].textContent}: ${invalid.validationMessage}`, "error");
    else if (mistake.value && !price.valueAsNumber) this.#say("Give a price too, and c0 follows from the two.");
    this.#preview.show(this.#policy, invalid ? {} : change);
  }

  async #apply() {
    const change = this.#change();
    if (this.#applying || !Object.keys(change).length) return false;
    this.#applying = byId("apply").disabled = true;
    try {
      const policy = await call("PATCH", "/policy", change);
      this.#applying = false;
      const typedSince = Object.entries(FIELDS).filter(
        ([name, field]) => !same(field.read(this.#controls, name), name in change ? change[name] : this.#policy[name]),
      );
      this.#startFrom(policy, "", Object.fromEntries(typedSince));
      this.#say(`Applied as version ${policy.version}.`, "good");
      return true;
    } catch (error) {
      this.#applying = false;
      this.#update();
      // With no reply, the change may have arrived all the same.
      this.#say(`${error.status ? "Not applied" : "Not confirmed"}: ${error.message}.`, "error");
      return false;
    }
  }

  #say(text, tone = "caution") {
    setText(byId("policy-message"), text);
    byId("policy-message").className = tone;
  }
}
