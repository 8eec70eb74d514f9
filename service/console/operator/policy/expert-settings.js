// Each expert's own part of the policy form: a line that sums it up, and opens to its fields.

import { byId, element, setChildren, setText } from "../../shared/dom.js";
import { derived, exact } from "../../shared/format.js";
import { asFieldText } from "../number-input.js";
import { tag } from "../table.js";
import { c0Of, describeCap, expertSettings, hasOwnSettings } from "./changes.js";
import { capField, numberField, switchField } from "./fields.js";

/**
 * Returns the experts that get a section.
 * One expert alone goes by the policy's c0, price and budget, unless it has been given its own.
 */
export function expertsToShow(model, policy) {
  const names = Object.keys(model.experts);
  return names.length > 1 ? names : names.filter((name) => hasOwnSettings(policy, name));
}

export class ExpertSettings {
  #sections = new Map();

  /** Adds a section for each expert that has none, and returns the new fields. */
  add(names) {
    const added = names.filter((name) => !this.#sections.has(name));
    return added.flatMap((name) => {
      const { node, fields, ...rest } = section(name);
      this.#sections.set(name, rest);
      byId("expert-settings").append(node);
      byId("expert-settings").hidden = false;
      return fields.map((field) => ({ ...field, expert: name }));
    });
  }

  /** Sums up each expert's settings. `policy` has the edits in it. */
  show(policy) {
    for (const [name, { summary, c0, price }] of this.#sections) {
      const its = expertSettings(policy, name);
      [c0.placeholder, price.placeholder] = [asFieldText(policy.c0), asFieldText(policy.price)];
      setText(c0.nextElementSibling, derived(c0Of(policy, name)));
      const parts = [`c0 ${(policy.mistake_value ? derived : exact)(c0Of(policy, name))}`, `price ${exact(its.price ?? policy.price)}`];
      if (its.max_consultations) parts.push(describeCap(its.max_consultations));
      if (its.max_spend) parts.push(`money ${describeCap(its.max_spend)}`);
      setChildren(summary, its.paused && tag("Paused", "caution"), element("span", {}, parts.join(" · ")));
    }
  }
}

function section(name) {
  const node = byId("expert-template").content.firstElementChild.cloneNode(true);
  const controls = {};
  for (const control of node.querySelectorAll("[data-part]")) {
    control.setAttribute("aria-label", `${name}, ${control.dataset.part}`);
    controls[control.dataset.part] = control;
  }
  node.querySelector("bdi").append(name);
  const { c0, price, cap, period, paced, paused } = controls;
  const moneyCap = capField(controls["money cap"], controls["money period"], controls["money paced"], "max_spend", "amount");
  const fields = [numberField("c0", c0), numberField("price", price), capField(cap, period, paced), moneyCap, switchField("paused", paused)];
  return { node, fields, summary: node.querySelector(".state"), c0, price };
}
