// One decision, over the console, for as long as the address names it.

import { address, followAddress, go } from "./address.js";
import { call } from "./api.js";
import { inputOf } from "./decision-input.js";
import { endedWithNoLabel, modelsLabel, name, outcome, said, trouble, truth } from "./decision-words.js";
import { byId, element, fill, setText } from "./dom.js";
import { counted, duration, exact, fixed, instant, money } from "./format.js";
import { detailed, showFacts } from "./table.js";

const REFRESH_MS = 3000;
const MISSING = "No decision has this id. It may be mistyped, be from a dry run, or have been deleted for its age.";
const REASONS = {
  gain_below_threshold: "Asking an expert wasn't worth the price.",
  gain_above_threshold: "Asking an expert was worth the price.",
  rate_limited: "Asking an expert was worth the price, but the target rate held it back.",
  budget_spent: "Asking an expert was worth the price, but a budget held it back.",
  expert_paused: "Asking an expert was worth the price, but the expert was paused.",
  key_budget_spent: "Asking an expert was worth the price, but the caller's key had used all its consultations.",
  key_storage_full: "Asking an expert was worth the price, but the caller's key had no room left to store the input.",
  queue_full: "The queue was full.",
  expert_failed: "The expert gave no usable answer.",
  expired: "Nobody answered in time.",
  cancelled: "Its case was cancelled.",
  unanswerable: "It was marked unanswerable.",
};
const OUTCOMES = { model: "The model answered.", fallback: "The model's label stands." };
const NO_LABEL = "The model has no label to give, so there is no answer.";
const ACTIONS = {
  skipped: " skipped it",
  answered: " answered ",
  corrected: " corrected the answer to ",
  unanswerable: " marked it unanswerable",
  expired: " didn't answer in time",
  cancelled: " cancelled the case",
  withheld: " wasn't called, since the budget in money had no room",
};

const view = byId("decision");
let showing = null;
let timer;

export const openDecision = (id) => go({ id }, { state: { fromList: true } });

export function followDecision() {
  // Someone who came by a link has no list to go back to.
  const leave = () => (history.state?.fromList ? history.back() : go({ id: null }, { replace: true }));
  byId("decision-close").addEventListener("click", () => view.close());
  view.addEventListener("close", () => showing && !view.open && leave());
  const title = document.title;
  followAddress(() => {
    const id = address().get("id");
    clearTimeout(timer);
    showing = id ? { id, hasInput: false } : null;
    document.title = id ? `Decision ${id} · Deferral` : title;
    if (!id) return view.close();
    setText(byId("decision-id"), id);
    setText(byId("decision-state"), "Loading…");
    byId("decision-parts").hidden = true;
    byId("decision-input").replaceChildren();
    if (!view.open) view.showModal();
    refresh(showing);
  });
}

async function refresh(wanted) {
  try {
    const decision = await call("GET", `/decisions/${encodeURIComponent(wanted.id)}/details`);
    if (wanted !== showing) return;
    show(decision);
    if (!wanted.hasInput) {
      const nodes = await inputOf(decision);
      if (wanted !== showing) return;
      byId("decision-input").replaceChildren(...nodes);
      wanted.hasInput = true;
    }
    setText(byId("decision-state"), "");
  } catch (error) {
    if (wanted !== showing) return;
    const missing = [404, 422].includes(error.status);
    setText(byId("decision-state"), missing ? MISSING : `This decision can't be read, since ${trouble(error)}.`);
    if (!error.passing) return;
  }
  timer = setTimeout(refresh, REFRESH_MS, wanted);
}

function show(decision) {
  byId("decision-parts").hidden = false;
  const reason = REASONS[decision.reason] ?? `${decision.reason.replaceAll("_", " ")}.`;
  const result = endedWithNoLabel(decision) ? NO_LABEL : OUTCOMES[decision.answered_by];
  setText(byId("decision-reason"), [reason, result].filter(Boolean).join(" "));
  showFacts(byId("decision-facts"), facts(decision).filter(Boolean));
  const asked = decision.consultations.map(consultation);
  fill(byId("decision-consultations"), ...(asked.length ? asked : [element("li", { class: "muted" }, "No expert was asked.")]));
  fill(byId("decision-history"), ...events(decision).map(([at, ...words]) => element("li", {}, ...words, element("small", {}, instant(at)))));
}

function facts(decision) {
  const { model, cost, gains } = decision;
  const byExpert = Object.entries(gains).map(([expert, gain]) => element("div", {}, name(expert), ` ${fixed(gain)}`));
  return [
    ["Answer", element("span", {}, name(decision.label), " ", outcome(decision))],
    ["Truth", decision.truth === null ? "Not reported" : truth(decision)],
    ["Model's label", modelsLabel(decision)],
    ["Gain", detailed(fixed(decision.gain), `threshold ${fixed(decision.threshold)}, c0 ${exact(decision.c0)}`)],
    byExpert.length > 1 && ["Gain by expert", element("div", {}, ...byExpert)],
    ["Cost", detailed(`${money(cost.expected)} expected`, cost.realized === null ? "" : `${money(cost.realized)} realised`)],
    decision.reference !== null && ["Reference", name(decision.reference)],
    decision.client && ["Sent by", name(decision.client)],
    ["Versions", `model ${model.version}, policy ${decision.policy_version}`],
  ];
}

function consultation(each) {
  const notes = [
    each.purpose === "audit" && "audit",
    each.ended_at && `took ${duration((new Date(each.ended_at) - new Date(each.opened_at)) / 1000)}`,
    each.input_tokens !== null && counted(each.input_tokens + each.output_tokens, "token"),
    each.money > 0 && `${money(each.money)} ${each.status === "pending" ? "if answered" : "charged"}`,
  ];
  const by = each.reviewer === null ? [] : [", by ", name(each.reviewer)];
  return element("li", {}, name(each.expert), ": ", said(each), ...by, element("small", {}, notes.filter(Boolean).join(" · ")));
}

const noted = ({ note }) => (note === null ? "" : element("p", { class: "sent-text" }, note));

/** Each is [time, ...words], oldest first. */
function events({ created_at: made, model, consultations, history: actions }) {
  const steps = consultations.flatMap(({ expert, purpose, status, label, opened_at: opened, ended_at: ended }) => {
    const asking = [opened, purpose === "audit" ? "Sent for an audit to " : "Deferred to ", name(expert)];
    const done = actions
      .filter((each) => each.expert === expert)
      .map((each) => [each.at, name(each.reviewer ?? expert), ACTIONS[each.action] ?? ` ${each.action}`, each.label === null ? "" : name(each.label), noted(each)]);
    // An expert that isn't a team of people leaves no actions.
    const ending = label === null ? [ACTIONS[status] ?? " gave no usable answer"] : [ACTIONS.answered, name(label)];
    return [asking, ...(done.length || !ended ? done : [[ended, name(expert), ...ending]])];
  });
  const first = model.label === null ? ["The model had no label to give"] : ["The model said ", name(model.label)];
  return [[made, ...first], ...steps].sort(([one], [other]) => new Date(one) - new Date(other));
}
