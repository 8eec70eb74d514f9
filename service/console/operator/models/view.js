// The view of the model that is served, how right it has been, its versions, and its shadow.

import { byId, setText } from "../../shared/dom.js";
import { NONE, count, counted, exact, fixed, interval, moment, money, percent } from "../../shared/format.js";
import { withBreakdown } from "../breakdown.js";
import { estimatedShare, showFacts, showTable, tag, withDetail } from "../table.js";
import { ByClass } from "./by-class.js";
import { showShadow } from "./shadow.js";

const EXPERT_KINDS = { queue: "The review queue", none: "Left to the caller" };
const BASIS = {
  audits: "Accuracy is against ground truth, with 95% intervals. The model's own answers are judged on audits, a random sample.",
  truth: "Accuracy is against ground truth, with 95% intervals. They hold only if the truth that you send is a fair sample.",
  null: "Accuracy needs ground truth: send it with PUT /decisions/{id}/truth.",
};

const estimate = (found, format = percent) => (found ? withDetail(format(found.value), interval(found, format)) : NONE);

const VERSION_COLUMNS = [
  ["Version", (each) => String(each.version)],
  ["Requests", (each) => count(each.requests), "number"],
  ["Deferred", (each) => percent(each.deferral_rate), "number"],
  ["Realised cost", (each) => estimate(each.system_cost.realized, fixed), "number"],
  ["Expected cost", (each) => fixed(each.system_cost.expected), "number"],
  ["Model accuracy", (each) => estimate(each.accuracy.model), "number"],
];
const SPENT = ["Spent, in money", (each) => money(each.money.spent), "number"];
const CONSULTATIONS = ["Consultations", (each) => count(each.money.consultations), "number"];

const byClass = new ByClass();

export function showModels({ stats, now, model, shadow }) {
  showServed(model, now);
  showAccuracy(stats);
  const columns = [...VERSION_COLUMNS, now.unpriced.length ? CONSULTATIONS : SPENT];
  showTable(byId("versions"), stats.versions.toReversed(), columns, "No requests in this period.");
  showShadow(shadow, model);
  withBreakdown((known) => byClass.show(known));
}

function showAccuracy({ accuracy, agreement, held_back: held }) {
  showFacts(byId("accuracy"), [
    ["Model right, on all requests", estimatedShare(accuracy.model)],
    ["Model right, on those it answered", estimatedShare(accuracy.model_on_answered)],
    ["Expert right, on all requests", estimatedShare(accuracy.expert)],
    ["Expert right, on those deferred", estimatedShare(accuracy.expert_on_deferred)],
    ["They agree, on all requests", estimatedShare(agreement.overall)],
    ["They agree, on those the model answered", estimatedShare(agreement.on_answered)],
  ]);
  const unknown = held > 0 && !accuracy.model ? ` The model's also needs truth for some of the ${counted(held, "hard input")} that were held back.` : "";
  setText(byId("accuracy-basis"), BASIS[accuracy.basis] + unknown);
}

function showServed(model, { drift, proxy }) {
  const { expert, fitted_expert: fitted } = model;
  const source = { none: "no expert", column: `the column ${fitted.name}` }[fitted.kind] ?? fitted.name;
  const fittedTo = fitted.simulated ? `${source}, simulated` : source;
  showFacts(byId("model"), [
    ["Bundle", withDetail(`${model.name}@${model.version}`, `fitted ${moment(model.created_at)}`)],
    ["Device", withDetail(`${model.device}, ${model.precision}`, model.device_reason)],
    ["Input", withDetail(`${model.input.kind}s, ${model.classes.length} classes`, model.calibrated ? "calibrated" : "not calibrated")],
    model.channels.length > 1
      ? ["Experts", withDetail(`${Object.keys(model.experts).length} serving`, `fitted to ${model.channels.join(", ")}${fitted.simulated ? ", simulated" : ""}`)]
      : ["Expert", withDetail(EXPERT_KINDS[expert.kind] ?? `${expert.kind} ${expert.name ?? ""}`, proxy ? "" : `fitted to ${fittedTo}`)],
    ["Drift in the inputs", describeDrift(drift, model.held_out)],
    ...heldOutFacts(model),
  ]);
}

function describeDrift(drift, heldOut) {
  if (!drift) return heldOut ? "Too few requests to tell" : "No held-out rows to compare with";
  // Not in green: inputs that look as before say nothing of whether the labels are still right.
  return withDetail(drift.drifted ? tag("Drifted", "caution") : "None seen", `distance ${fixed(drift.distance)}, limit ${fixed(drift.limit)}`);
}

function heldOutFacts({ held_out: heldOut, c0 }) {
  if (!heldOut) return [];
  if (heldOut.measure === "agreement") {
    return [["Held-out agreement", withDetail(percent(heldOut.model_accuracy), `with the expert, on ${counted(heldOut.rows, "row")} with no truth`)]];
  }
  const { deferral, confidence_threshold: threshold } = heldOut.system_cost;
  const rival = threshold < deferral ? withDetail(fixed(threshold), "lower than this model's") : fixed(threshold);
  return [
    ["Held-out cost", withDetail(fixed(deferral), `mistakes per 100 of ${counted(heldOut.rows, "row")}, at c0 ${exact(c0)}`)],
    ["With a plain confidence threshold", rival],
  ];
}
