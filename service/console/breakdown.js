// The window's figures in detail: who was right, each model version, and each reviewer.

import { byId, element, setText } from "./dom.js";
import { NONE, count, counted, fixed, interval, money, percent } from "./format.js";
import { detailed, showFacts, showTable } from "./table.js";

const BASIS = {
  audits: "Against ground truth, with 95% intervals. The model's own answers are judged on audits, a random sample.",
  truth: "Against ground truth, with 95% intervals. They hold only if the truth that you send is a fair sample.",
  null: "Accuracy needs ground truth: send it with PUT /decisions/{id}/truth.",
};

const estimate = (found, format = percent) => (found ? detailed(format(found.value), interval(found, format)) : NONE);
const withRows = (found) =>
  found ? detailed(percent(found.value), `${interval(found, percent)} · ${counted(found.rows, "row")}`) : NONE;

export function showBreakdown({ accuracy, agreement, versions, reviewers }) {
  showFacts(byId("accuracy"), [
    ["Model, on all requests", withRows(accuracy.model)],
    ["Model, on those it answered", withRows(accuracy.model_on_answered)],
    ["Expert, on all requests", withRows(accuracy.expert)],
    ["Expert, on those deferred", withRows(accuracy.expert_on_deferred)],
  ]);
  setText(byId("accuracy-basis"), BASIS[accuracy.basis]);
  showFacts(byId("agreement"), [
    ["On all requests", withRows(agreement.overall)],
    ["On those the model answered", withRows(agreement.on_answered)],
  ]);
  showTable(byId("versions"), versions.toSorted((one, other) => other.version - one.version), VERSION_COLUMNS, "No requests in this window.");
  showTable(byId("reviewers"), reviewers, REVIEWER_COLUMNS, "Nobody has reviewed a case in this window.");
}

const VERSION_COLUMNS = [
  ["Version", (each) => String(each.version)],
  ["Requests", (each) => count(each.requests), "number"],
  ["Deferred", (each) => percent(each.deferral_rate), "number"],
  ["Expected cost", (each) => fixed(each.system_cost.expected), "number"],
  ["Realised cost", (each) => estimate(each.system_cost.realized, fixed), "number"],
  ["Model accuracy", (each) => estimate(each.accuracy.model), "number"],
  ["Spent", (each) => money(each.money.spent), "number"],
];

const REVIEWER_COLUMNS = [
  ["Name", (each) => element("bdi", {}, each.name)],
  ["Answered", (each) => count(each.answered), "number"],
  ["Per hour", (each) => count(each.per_hour), "number"],
  ["Corrected", (each) => count(each.corrected), "number"],
  ["Skipped", (each) => count(each.skipped), "number"],
  ["Unanswerable", (each) => count(each.unanswerable), "number"],
];
