// The policy's versions, and going back to one.

import { call } from "./api.js";
import { byId, element, fill, setText } from "./dom.js";
import { moment } from "./format.js";
import { FIELDS, differences, same } from "./policy-fields.js";
import { showTable, tag } from "./table.js";

export class PolicyHistory {
  #versions = [];
  #mayRollBack;
  #rolledBack;

  constructor({ mayRollBack, rolledBack }) {
    this.#mayRollBack = mayRollBack;
    this.#rolledBack = rolledBack;
    byId("rollback-cancel").addEventListener("click", () => byId("rollback").close());
  }

  /** Newest first. */
  show(versions) {
    this.#versions = versions;
    const value = (name, { describe }) => (policy) => {
      const earlier = versions[versions.indexOf(policy) + 1];
      return element(earlier && !same(earlier[name], policy[name]) ? "mark" : "span", {}, describe(policy[name]));
    };
    showTable(byId("history"), versions, [
      ["Version", (policy) => String(policy.version)],
      ["When", (policy) => moment(policy.changed_at)],
      ["Who", (policy) => element("bdi", {}, policy.changed_by)],
      ...Object.entries(FIELDS).map(([name, field]) => [field.title, value(name, field), "number"]),
      [element("span", { class: "spoken" }, "State"), (policy) => this.#action(policy), "number"],
    ]);
  }

  #action(policy) {
    if (policy === this.#versions[0]) return tag("In force", "good");
    if (!this.#mayRollBack) return "";
    const name = `Roll back to version ${policy.version}`;
    return element("button", { type: "button", class: "link", "aria-label": name, click: () => this.#confirm(policy) }, "Roll back");
  }

  #confirm(policy) {
    const changes = differences(this.#versions[0], policy);
    setText(byId("rollback-title"), `Roll back to version ${policy.version}?`);
    fill(byId("rollback-changes"), ...(changes.length ? changes : ["Nothing would change."]).map((text) => element("li", {}, text)));
    setText(byId("rollback-problem"), "");
    byId("rollback-confirm").onclick = () => this.#rollBack(policy.version);
    byId("rollback").showModal();
  }

  async #rollBack(version) {
    byId("rollback-confirm").disabled = true;
    try {
      await call("POST", "/policy/rollback", { version });
      byId("rollback").close();
      this.#rolledBack();
    } catch (error) {
      setText(byId("rollback-problem"), `${error.status ? "Not rolled back" : "Not confirmed"}: ${error.message}.`);
    } finally {
      byId("rollback-confirm").disabled = false;
    }
  }
}
