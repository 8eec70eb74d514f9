// The policy's versions, and going back to one.

import { call } from "../../shared/api.js";
import { byId, element, setChildren, setText } from "../../shared/dom.js";
import { moment } from "../../shared/format.js";
import { showFailedChange } from "../failures.js";
import { showTable, tag, withDetail } from "../table.js";
import { differences, settingsOf } from "./changes.js";

const describeNewer = ({ changed_by, version }) =>
  `Not rolled back. ${changed_by} has since put version ${version} in force, and the list now starts from that. Check it, then press Roll back again.`;

export class PolicyHistory {
  #versions = [];
  #asked = null;
  #mayRollBack;
  #rolledBack;

  constructor({ mayRollBack, rolledBack }) {
    this.#mayRollBack = mayRollBack;
    this.#rolledBack = rolledBack;
    // The second half of a double click would confirm a list that the first half had only just changed.
    byId("rollback-confirm").addEventListener("click", ({ detail }) => detail < 2 && this.#rollBack());
    byId("rollback-cancel").addEventListener("click", () => byId("rollback").close());
  }

  /** Shows the policy's versions, which come newest first. */
  show(versions) {
    this.#versions = versions;
    function changed(policy) {
      const earlier = versions[versions.indexOf(policy) + 1];
      const lines = earlier ? differences(earlier, policy) : settingsOf(policy);
      return element("ul", { class: "lines" }, ...(lines.length ? lines : ["No change"]).map((text) => element("li", {}, text)));
    }
    showTable(byId("history"), versions, [
      ["Version", (policy) => withDetail(`Version ${policy.version}`, element("span", {}, `${moment(policy.changed_at)} · `, element("bdi", {}, policy.changed_by)))],
      ["Changes", changed, "words"],
      [element("span", { class: "spoken" }, "State"), (policy) => this.#action(policy), "number"],
    ]);
  }

  add(policy) {
    this.show([policy, ...this.#versions.filter(({ version }) => version < policy.version)]);
  }

  #action(policy) {
    if (policy === this.#versions[0]) return tag("In force", "good");
    if (!this.#mayRollBack) return "";
    const name = `Roll back to version ${policy.version}`;
    return element("button", { type: "button", class: "link", "aria-label": name, click: () => this.#confirm(policy) }, "Roll back");
  }

  #confirm(target) {
    setText(byId("rollback-title"), `Roll back to version ${target.version}?`);
    this.#describe(target, this.#versions[0], "");
    byId("rollback").showModal();
  }

  /**
   * Lists what a rollback would change.
   * No refresh changes the list, since it might do so just as the operator confirms what they have read.
   */
  #describe(target, current, problem) {
    this.#asked = { target, current };
    const changes = differences(current, target);
    setChildren(byId("rollback-changes"), ...(changes.length ? changes : ["Nothing would change."]).map((text) => element("li", {}, text)));
    setText(byId("rollback-problem"), problem);
  }

  async #rollBack() {
    const { target, current } = this.#asked;
    byId("rollback-confirm").disabled = true;
    try {
      const policy = await call("POST", `/policy/rollback?if_version=${current.version}`, { version: target.version });
      byId("rollback").close();
      this.#rolledBack(policy);
    } catch (error) {
      const newer = error.status === 409 && (await call("GET", "/policy").catch(() => null));
      if (newer) this.#describe(target, newer, describeNewer(newer));
      else showFailedChange(byId("rollback-problem"), "Not rolled back", error);
    } finally {
      byId("rollback-confirm").disabled = false;
    }
  }
}
