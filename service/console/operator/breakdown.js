// The window's figures in detail: who was right, each class, each model version, and each reviewer.

import { call } from "../shared/api.js";
import { byId, element, setText } from "../shared/dom.js";
import { NONE, count, counted, fixed, interval, money, percent } from "../shared/format.js";
import { ByClass, countedShare } from "./by-class.js";
import { explainFailure } from "./failures.js";
import { estimatedShare, showFacts, showTable, withDetail } from "./table.js";

const BASIS = {
  audits: "Against ground truth, with 95% intervals. The model's own answers are judged on audits, a random sample.",
  truth: "Against ground truth, with 95% intervals. They hold only if the truth that you send is a fair sample.",
  null: "Accuracy needs ground truth: send it with PUT /decisions/{id}/truth.",
};

// The service reads thousands of decisions for the figures by class and by reviewer, so they are asked for sparingly.
const BETWEEN_READS_MS = 30_000;
// They are read again sooner while there are few, when a change is all the more visible.
const FEW_ROWS = 2000;

const byClass = new ByClass();
let detail = { span: null, dueAt: 0, reviewers: new Map() };
let activity = [];

const estimate = (found, format = percent) => (found ? withDetail(format(found.value), interval(found, format)) : NONE);

export function showBreakdown({ accuracy, agreement, versions, reviewers, held_back: held }, { unpriced }) {
  showFacts(byId("accuracy"), [
    ["Model, on all requests", estimatedShare(accuracy.model)],
    ["Model, on those it answered", estimatedShare(accuracy.model_on_answered)],
    ["Expert, on all requests", estimatedShare(accuracy.expert)],
    ["Expert, on those deferred", estimatedShare(accuracy.expert_on_deferred)],
  ]);
  const unknown = held > 0 && !accuracy.model ? ` The model's also needs truth for some of the ${counted(held, "hard input")} that a limit held back.` : "";
  setText(byId("accuracy-basis"), BASIS[accuracy.basis] + unknown);
  showFacts(byId("agreement"), [
    ["On all requests", estimatedShare(agreement.overall)],
    ["On those the model answered", estimatedShare(agreement.on_answered)],
  ]);
  const columns = [...VERSION_COLUMNS, unpriced.length ? CONSULTATIONS : SPENT];
  showTable(byId("versions"), versions.toSorted((one, other) => other.version - one.version), columns, "No requests in this window.");
  activity = reviewers;
  refreshDetail();
  showReviewers();
}

async function refreshDetail() {
  const span = byId("window").value;
  if (span !== detail.span) {
    detail = { span, dueAt: 0, reviewers: new Map() };
    byClass.say("Counting…");
  }
  if (performance.now() < detail.dueAt) return;
  const asked = Object.assign(detail, { dueAt: Infinity });
  try {
    const figures = await call("GET", `/stats/breakdown${span && `?last=${span}`}`);
    if (asked !== detail) return;
    const few = figures.accuracy.rows + figures.agreement.rows < FEW_ROWS && !figures.agreement.cut_at;
    detail.dueAt = few ? 0 : performance.now() + BETWEEN_READS_MS;
    detail.reviewers = new Map(figures.reviewers.map((each) => [each.name, each]));
    byClass.show(figures);
    showReviewers();
  } catch (error) {
    asked.dueAt = 0;
    if (asked === detail) byClass.say(`No figures. ${explainFailure(error)}`);
  }
}

function showReviewers() {
  const reviewers = activity.map((each) => ({ ...detail.reviewers.get(each.name), ...each }));
  showTable(byId("reviewers"), reviewers, REVIEWER_COLUMNS, "Nobody has reviewed a case in this window.");
}

const VERSION_COLUMNS = [
  ["Version", (each) => String(each.version)],
  ["Requests", (each) => count(each.requests), "number"],
  ["Deferred", (each) => percent(each.deferral_rate), "number"],
  ["Expected cost", (each) => fixed(each.system_cost.expected), "number"],
  ["Realised cost", (each) => estimate(each.system_cost.realized, fixed), "number"],
  ["Model accuracy", (each) => estimate(each.accuracy.model), "number"],
];
const SPENT = ["Spent", (each) => money(each.money.spent), "number"];
const CONSULTATIONS = ["Consultations", (each) => count(each.money.consultations), "number"];

const REVIEWER_COLUMNS = [
  ["Name", (each) => element("bdi", {}, each.name)],
  ["Answered", (each) => count(each.answered), "number"],
  ["Per hour", (each) => count(each.per_hour), "number"],
  ["Corrected", (each) => count(each.corrected), "number"],
  ["Skipped", (each) => count(each.skipped), "number"],
  ["Unanswerable", (each) => count(each.unanswerable), "number"],
  ["Accuracy", (each) => countedShare(each.accuracy), "number"],
  ["Model, same cases", (each) => countedShare(each.model_accuracy), "number"],
  ["Agreed with model", (each) => countedShare(each.agreement), "number"],
];
