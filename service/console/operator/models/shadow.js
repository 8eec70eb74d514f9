// The shadow: setting and clearing it, and how it compares with the served model.

import { call } from "../../shared/api.js";
import { byId, element, setChildren, setText } from "../../shared/dom.js";
import { NONE, count, counted, fixed, interval, moment, percent, points } from "../../shared/format.js";
import { showFailedChange } from "../failures.js";
import { estimatedShare, showFacts, showTable, tag, withDetail } from "../table.js";

const STATES = { on: ["Scoring", "good"], promoted: ["Promoted", "accent"], cleared: ["Cleared", ""] };

const identify = (shadow) => JSON.stringify([shadow?.model, shadow?.set_at]);
let shown = null;

export function followShadow({ mayChange, changed }) {
  byId("shadow-form").hidden = !mayChange;
  const send = async (method, body) => {
    try {
      // Someone may have set another since the last refresh, and these routes take no version to check.
      const seen = identify(shown);
      const { shadow } = await call("GET", "/stats/shadow");
      if (shadow?.state === "on" && identify(shadow) !== seen) {
        setText(byId("shadow-refusal"), `Not changed. ${shadow.set_by} has since made ${shadow.model} the shadow. Check that, then try again.`);
        return changed();
      }
      await call(method, "/shadow", body);
      byId("shadow-model").value = "";
      setText(byId("shadow-refusal"), "");
      changed();
    } catch (error) {
      showFailedChange(byId("shadow-refusal"), "Not changed", error);
    }
  };
  byId("shadow-form").addEventListener("submit", (event) => {
    event.preventDefault();
    send("PUT", { model: byId("shadow-model").value });
  });
  byId("shadow-clear").addEventListener("click", () => send("DELETE"));
}

export function showShadow({ shadow, comparisons: [latest] }, model) {
  shown = shadow;
  byId("shadow-clear").hidden = !shadow || shadow.state === "cleared";
  byId("shadow-figures").hidden = !latest;
  setText(byId("shadow-problem"), shadow?.last_problem ? `Last problem, ${moment(shadow.last_problem_at)}: ${shadow.last_problem}.` : "");
  const bases = new Set([latest?.served.expected_basis, latest?.shadow.expected_basis].filter(Boolean));
  const cautions = [
    latest?.paired?.uneven && `The truth is no fair sample: ${latest.paired.uneven}. Accuracy here may not hold for the rest.`,
    bases.size > 1 && "The expected costs can't be compared, since only one counts the expert's own mistakes.",
  ];
  setText(byId("shadow-uneven"), cautions.filter(Boolean).join(" "));
  if (!shadow) return setChildren(byId("shadow-state"), element("span", {}, "None. A shadow is a candidate that also scores your traffic, and changes no reply."));
  const about = [`${shadow.model}, set ${moment(shadow.set_at)} by `, element("bdi", {}, shadow.set_by), latest ? "." : ". It has scored nothing yet."];
  setChildren(byId("shadow-state"), tag(...STATES[shadow.state]), element("span", {}, ...about));
  if (!latest) return;

  const sides = [
    { role: "Served", name: `${model.name}@${latest.served_version}`, ...latest.served },
    { role: "Shadow", name: shadow.model, ...latest.shadow },
  ];
  showTable(byId("shadow-sides"), sides, [
    ["Model", ({ role, name }) => withDetail(role, name)],
    ["Would defer", (side) => percent(side.deferral_rate), "number"],
    ["Expected cost", expectedCost, "number"],
    ["Accuracy", (side) => estimatedShare(side.accuracy), "number"],
  ]);
  const { scored, dropped, failed, paired } = latest;
  const share = (number) => (scored ? `${count(number)} (${percent(number / scored)})` : NONE);
  const changes = latest.common_changes.slice(0, 3).map((each) => `${each.served || "no label"} → ${each.shadow || "no label"}`);
  showFacts(byId("shadow-facts"), [
    ["Scored", withDetail(counted(scored, "request"), `${count(dropped)} dropped, ${count(failed)} failed`)],
    ["Labels differ", withDetail(share(latest.labels_differ), changes.length ? `most often ${changes.join(", ")}` : "")],
    ["Only one would defer", share(latest.decisions_differ)],
    ["Shadow's lead in accuracy", paired ? lead(paired, scored) : "Needs ground truth"],
  ]);
}

function expectedCost({ expected_cost: cost, expected_basis: basis }) {
  const perHundred = fixed(cost == null ? null : 100 * cost);
  return basis === "agreement" ? withDetail(perHundred, "without the expert's mistakes") : perHundred;
}

function lead({ difference, at_worst: low, at_best: high }, scored) {
  const found = withDetail(`${points(difference.value)} points`, `${interval(difference, points)} · truth for ${count(difference.rows)} of ${count(scored)}`);
  if (low < high) found.append(element("small", {}, `${interval({ low, high }, points)}, whatever the missing truth is`));
  return found;
}
