// The form that tries out a change to the policy, and applies it. Only the fields that were edited are ever sent.

import { call } from "../../shared/api.js";
import { byId, setText } from "../../shared/dom.js";
import { derived, exactPercent } from "../../shared/format.js";
import { showFailedChange } from "../failures.js";
import { numberIn, validateNumber } from "../number-input.js";
import { c0Of, differences, expertSettings, hasUnequalCosts, isSame, withChange } from "./changes.js";
import { CostSettings } from "./cost-settings.js";
import { ExpertSettings, expertsToShow } from "./expert-settings.js";
import { changeOf, fixedFields, valueIn } from "./fields.js";
import { Preview } from "./preview.js";
import { Slider } from "./slider.js";

const describeNewer = ({ changed_by, version }) => `${changed_by} has since put version ${version} in force. Your edits are kept.`;

function describeLimits({ max_spend: spend, max_consultations: calls, max_deferral_rate: rate, audit_rate: audits }) {
  const parts = [(spend || calls) && "Budget", rate !== null && `${exactPercent(rate)} deferred`, audits && `${exactPercent(audits)} audited`];
  return parts.filter(Boolean).join(" · ") || "None";
}

export class PolicyEditor {
  #form = byId("policy-form");
  #controls = this.#form.elements;
  #preview = new Preview(() => {
    this.#showC0s();
    this.#offerApply();
  });
  #slider = new Slider(() => this.#edited());
  #costs = new CostSettings();
  #experts = new ExpertSettings();
  #fields = [...fixedFields(), this.#costs];
  #names = [];
  #policy = null;
  #proposed = null; // As it was when the form was last valid.
  #applying = false;

  /** Sets the form up. `applied` is called with a new policy once it is in force. */
  constructor({ mayApply, applied }) {
    byId("apply").hidden = !mayApply;
    byId("read-only").hidden = mayApply;
    this.#form.addEventListener("input", () => {
      this.#slider.centre();
      this.#edited();
    });
    byId("discard").addEventListener("click", () => this.#startFrom(this.#policy, ""));
    // Enter ends a number, out of habit. It must never change what live traffic gets.
    this.#form.addEventListener("keydown", ({ key, target }) => {
      const ready = mayApply && this.#form.checkValidity() && this.#edits().size > 0;
      if (key === "Enter" && target.matches("input") && ready) this.#say("Not applied yet. Check the preview, then press Apply.");
    });
    addEventListener("beforeunload", (event) => mayApply && this.#policy && this.#edits().size > 0 && event.preventDefault());
    byId("apply").addEventListener("click", async () => {
      if (mayApply && (await this.#apply())) applied(this.#policy);
    });
  }

  /** Takes the policy in force, and the model that is served. Fields that are being edited keep what was typed. */
  follow({ policy, model, stats, now }) {
    this.#preview.lacksPrices = now.unpriced.length > 0;
    const reshaped = this.#adaptControls(model, policy);
    if (!this.#policy) this.#startFrom(policy, "");
    else if (policy.version !== this.#policy.version && !this.#applying) this.#catchUp(policy);
    else if (reshaped) {
      // What was wrong with a field may have gone with the old classes.
      if (byId("policy-message").className === "error") this.#say("");
      this.#update();
    } else this.#preview.refreshIfDue(stats.requests);
  }

  /** Gives the form the controls that this model and its experts call for. Returns whether it has new ones. */
  #adaptControls(model, policy) {
    this.#names = Object.keys(model.experts);
    byId("no-channels").hidden = model.channels.length > 0;
    byId("channel-fields").disabled = byId("chain").disabled = !model.channels.length;
    byId("chain").hidden = this.#names.length < 2 && policy.max_experts === 1;
    const added = this.#experts.add(expertsToShow(model, policy));
    for (const field of added) field.write(valueIn(this.#policy ?? policy, field));
    this.#fields.push(...added);
    const costs = this.#policy ? this.#costs.read() : policy.costs;
    const newClasses = this.#costs.takeClasses(model.classes);
    if (newClasses) this.#costs.write(costs);
    return newClasses || added.length > 0;
  }

  #catchUp(policy) {
    const edits = this.#edits();
    for (const [field, value] of edits) field.merge?.(valueIn(this.#policy, field), value, valueIn(policy, field));
    this.#startFrom(policy, edits.size ? describeNewer(policy) : "", edits);
  }

  #startFrom(policy, message, kept = new Map()) {
    this.#policy = policy;
    this.#costs.takeInForce(policy.costs);
    for (const field of this.#fields) if (!kept.has(field)) field.write(valueIn(policy, field));
    setText(byId("policy-version"), `Version ${policy.version} is in force`);
    this.#slider.centre();
    this.#say(message);
    this.#update();
  }

  #edited() {
    this.#say("");
    this.#update();
  }

  /** Returns a Map from each field that differs from `policy` to its value. */
  #edits(policy = this.#policy) {
    const fields = this.#fields.filter(({ name }) => name !== "c0" || !this.#followsPrices);
    const values = fields.map((field) => [field, field.read()]);
    // Text that is no number reads as NaN, which equals nothing, so it counts as an edit.
    return new Map(values.filter(([field, value]) => !(field.same ?? isSame)(value, valueIn(policy, field))));
  }

  get #followsPrices() {
    return numberIn(this.#controls.mistake_value) !== null;
  }

  #update() {
    for (const { name, control } of this.#fields) if (name === "c0") control.disabled = this.#followsPrices;
    const edits = this.#edits();
    this.#costs.update();
    this.#form.querySelectorAll("input[inputmode]").forEach(validateNumber);
    const invalid = this.#form.querySelector("input:invalid");
    const change = invalid ? {} : changeOf(edits);
    const proposed = withChange(this.#policy, change);
    if (!invalid) this.#proposed = proposed;
    this.#showC0s();
    for (const field of this.#fields) field.control.classList.toggle("edited", edits.has(field));
    setText(byId("limits-state"), describeLimits(proposed));
    byId("discard").disabled = !invalid && !edits.size;
    setText(byId("changes"), differences(this.#policy, proposed).join("\n"));
    if (invalid) this.#say(`${invalid.getAttribute("aria-label") ?? invalid.labels[0].textContent}: ${invalid.validationMessage}`, "error");
    this.#preview.show(this.#policy, change);
    this.#offerApply();
  }

  /** Shows each expert's c0, and what it does. */
  #showC0s() {
    const proposed = { ...(this.#proposed ?? this.#policy), call_costs: this.#preview.callCosts };
    const [first, ...others] = new Set(this.#names.map((name) => c0Of(proposed, name)));
    this.#experts.show(proposed);
    setText(byId("derived-c0"), others.length ? "by expert" : derived(first));
    const tokens = Object.entries(proposed.call_costs).map(([name, cost]) => `The tokens of “${name}” add ${derived(cost)} to its price.`);
    const unit = hasUnequalCosts(proposed) ? "mistakes that cost 1" : "mistakes";
    const effect = proposed.goal ? "Under a goal, it only counts the cost." : "An input is deferred when its gain is larger.";
    setText(byId("c0-effect"), [`c0 is the price of one consultation, counted in ${unit}.`, effect, ...tokens].join(" "));
    const movesNobody = !proposed.mistake_value && this.#names.every((name) => expertSettings(proposed, name).c0 !== null);
    this.#slider.hidden = proposed.goal !== null || movesNobody;
  }

  #offerApply() {
    byId("apply").disabled = !this.#edits().size || !this.#form.checkValidity() || this.#applying || this.#preview.awaited;
  }

  async #apply() {
    const edits = this.#edits();
    if (this.#applying || !edits.size) return false;
    const change = changeOf(edits);
    this.#applying = byId("apply").disabled = true;
    try {
      // With no version, it would undo what someone has done to the same fields since the last refresh.
      const policy = await call("PATCH", `/policy?if_version=${this.#policy.version}`, change);
      this.#applying = false;
      const typedSince = this.#edits(withChange(this.#policy, change));
      this.#startFrom(policy, "", typedSince);
      this.#say(`Applied as version ${policy.version}.`, "good");
      return true;
    } catch (error) {
      const newer = error.status === 409 && (await call("GET", "/policy").catch(() => null));
      this.#applying = false;
      if (newer) this.#catchUp(newer);
      else this.#update();
      if (newer) this.#say(`Not applied. ${describeNewer(newer)} Check the preview, then press Apply again.`);
      else showFailedChange(Object.assign(byId("policy-message"), { className: "error" }), "Not applied", error);
      return false;
    }
  }

  #say(text, tone = "caution") {
    setText(byId("policy-message"), text);
    byId("policy-message").className = tone;
  }
}
