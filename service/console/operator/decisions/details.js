// The dialog with one decision's details, open while the address names it. The list shares its wording.

import { call } from "../../shared/api.js";
import { byId, element, loadImage, setChildren, setText } from "../../shared/dom.js";
import { NONE, asText, counted, duration, derived, fine, instant, money, percent } from "../../shared/format.js";
import { address, followAddress, navigate } from "../address.js";
import { causeOf } from "../failures.js";
import { showFacts, tag, withDetail } from "../table.js";

const REFRESH_MS = 3000;
const MISSING = "No decision has this id. It may be mistyped, be from a dry run, or have been deleted for its age.";
const REASONS = {
  gain_below_threshold: "Asking an expert wasn't worth the price.",
  gain_above_threshold: "Asking an expert was worth the price.",
  unfamiliar: "It was unlike the inputs that the model learnt from, so the goal sent it to an expert.",
  audit: "The model would have answered, but it was drawn for one of the goal's audits.",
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
const UPSTREAMS_FAILURE = "The caller got the upstream's own error or reply, as it would have with no proxy, and no label from the model.";
const ACTIONS = {
  skipped: " skipped it",
  answered: " answered ",
  corrected: " corrected the answer to ",
  unanswerable: " marked it unanswerable",
  expired: " didn't answer in time",
  cancelled: " cancelled the case",
  withheld: " wasn't called, since the budget in money had no room",
};
const TONES = { expert: "accent", combined: "accent", fallback: "caution", pending: "caution", failed: "error" };
const OUTCOME_TAGS = { model: "Model", expert: "Expert", combined: "Combined", fallback: "Fallback", pending: "Pending", unanswered: "Left to caller" };
const NO_ANSWER = { unanswered: "left to caller", withheld: "not sent" };
const ABSENT = {
  not_kept: "The input wasn't kept. By default, only those that go to a reviewer are. To keep more, start the service with --keep-inputs consulted, or all.",
  gone: "The input is no longer stored. Either --keep-inputs-days has deleted it, or --keep-inputs left it out at the time.",
};
const TINY_SIDE = 64;

const view = byId("decision");
let showing = null;
let timer;

export const openDecision = (id) => navigate({ id }, { state: { fromList: true } });

export function followDecision() {
  // Someone who came by a link has no list to go back to.
  const leave = () => (history.state?.fromList ? history.back() : navigate({ id: null }, { replace: true }));
  byId("decision-close").addEventListener("click", () => view.close());
  view.addEventListener("close", () => showing && !view.open && leave());
  followAddress(() => {
    const id = address().get("id");
    clearTimeout(timer);
    showing = id ? { id, hasInput: false } : null;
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
    setText(byId("decision-state"), missing ? MISSING : `This decision can't be read, since ${causeOf(error)}.`);
    if (!error.temporary) return;
  }
  timer = setTimeout(refresh, REFRESH_MS, wanted);
}

function show(decision) {
  byId("decision-parts").hidden = false;
  const reason = REASONS[decision.reason] ?? `${decision.reason.replaceAll("_", " ")}.`;
  const result = gotUpstreamsFailure(decision) ? UPSTREAMS_FAILURE : endedWithNoLabel(decision) ? NO_LABEL : OUTCOMES[decision.answered_by];
  setText(byId("decision-reason"), [reason, result].filter(Boolean).join(" "));
  showFacts(byId("decision-facts"), facts(decision).filter(Boolean));
  const asked = decision.consultations.map(consultation);
  setChildren(byId("decision-consultations"), ...(asked.length ? asked : [element("li", { class: "muted" }, "No expert was asked.")]));
  setChildren(byId("decision-history"), ...events(decision).map(([at, ...words]) => element("li", {}, ...words, element("small", {}, instant(at)))));
}

function facts(decision) {
  const { model, cost, gains } = decision;
  const byExpert = Object.entries(gains).map(([expert, gain]) => element("div", {}, userText(expert), ` ${fine(gain)}`));
  return [
    ["Answer", element("span", {}, userText(decision.label), " ", outcomeTag(decision))],
    ["Truth", decision.truth === null ? "Not reported" : truthWithTag(decision)],
    ["Model's label", modelsLabel(decision)],
    ["Gain", withDetail(fine(decision.gain), `threshold ${fine(decision.threshold)}, c0 ${derived(decision.c0)}`)],
    byExpert.length > 1 && ["Gain by expert", element("div", {}, ...byExpert)],
    ["Cost, in mistakes", withDetail(`${money(cost.expected)} expected`, cost.realized === null ? "" : `${money(cost.realized)} realised`)],
    decision.reference !== null && ["Reference", userText(decision.reference)],
    decision.client && ["Sent by", userText(decision.client)],
    ["Versions", `model ${model.version}, policy ${decision.policy_version}`],
  ];
}

function consultation(each) {
  const notes = [
    each.purpose === "audit" && "audit",
    each.ended_at && `took ${duration((new Date(each.ended_at) - new Date(each.opened_at)) / 1000)}`,
    each.input_tokens !== null && counted(each.input_tokens + each.output_tokens, "token"),
    each.money > 0 && `${money(each.money)} in money ${each.status === "pending" ? "if answered" : "charged"}`,
  ];
  const by = each.reviewer === null ? [] : [", by ", userText(each.reviewer)];
  return element("li", {}, userText(each.expert), ": ", expertsAnswer(each), ...by, failureOf(each), element("small", {}, notes.filter(Boolean).join(" · ")));
}

const reviewersNote = ({ note }) => (note === null ? "" : element("p", { class: "sent-text" }, note));

/** Returns a decision's events, oldest first, each as [time, ...words]. */
function events({ created_at: made, model, gain, consultations, history: actions }) {
  const steps = consultations.flatMap(({ expert, purpose, status, label, opened_at: opened, ended_at: ended }) => {
    const asking = [opened, purpose === "audit" ? "Sent for an audit to " : "Deferred to ", userText(expert)];
    const done = actions
      .filter((each) => each.expert === expert)
      .map((each) => [each.at, userText(each.reviewer ?? expert), ACTIONS[each.action] ?? ` ${each.action}`, each.label === null ? "" : userText(each.label), reviewersNote(each)]);
    // An expert that isn't a team of people leaves no actions.
    const ending = label === null ? [ACTIONS[status] ?? " gave no usable answer"] : [ACTIONS.answered, userText(label)];
    return [asking, ...(done.length || !ended ? done : [[ended, userText(expert), ...ending]])];
  });
  const first = model.label === null ? ["The model had no label to give"] : [isGuess(model, gain) ? "The model guessed " : "The model said ", userText(model.label)];
  return [[made, ...first], ...steps].sort(([one], [other]) => new Date(one) - new Date(other));
}

/** Returns whether the label is a blank bundle's guess, which alone has no confidence and the whole gain. */
const isGuess = (model, gain) => model.confidence === 0 && gain === 1;

/** Returns whether no expert answered, the caller's own wasn't asked, and the model had no label to fall back on. */
const endedWithNoLabel = ({ status, consultations }) => status === "unanswered" && !consultations.some((each) => each.status === "unanswered");

const gotUpstreamsFailure = ({ status, expert, consultations }) =>
  status === "unanswered" && expert?.kind === "upstream" && consultations.some((each) => each.status === "failed");

export const userText = (text) => (text === null ? NONE : element("bdi", {}, text));
export const modelsLabel = ({ model, gain }) =>
  model.label === null ? withDetail("None", "it has learnt nothing yet") : withDetail(userText(model.label), isGuess(model, gain) ? "a guess from the class's name" : `${percent(model.confidence)} sure`);

export function outcomeTag(decision) {
  const kind = decision.answered_by ?? decision.status;
  return endedWithNoLabel(decision) ? tag("No answer", "caution") : tag(OUTCOME_TAGS[kind], TONES[kind]);
}

export const truthWithTag = (decision) => element("span", {}, userText(decision.truth), " ", decision.wrong ? tag("Wrong", "error") : "");

/** Returns an expert's answer, or why there is none. */
export const expertsAnswer = ({ label, status }) => (label === null ? tag(NO_ANSWER[status] ?? status, TONES[status] ?? "") : userText(label));

export const failureOf = ({ failure }) => (failure === null ? "" : element("small", { class: "error failure" }, `Cause: ${failure}.`));

const mutedText = (text) => element("p", { class: "muted" }, text);
const scrolling = (label, content) => element("div", { class: "long", tabindex: 0, role: "group", "aria-label": label }, content);

/** Resolves to the nodes that show a decision's input, or say why there is none. */
async function inputOf(decision) {
  return [...(await storedInput(decision)), ...valueList("Context", Object.entries(decision.context ?? {}))];
}

async function storedInput({ id, input, truncated }) {
  if (input !== "kept") return [mutedText(ABSENT[input])];
  let sent;
  try {
    sent = await call("GET", `/decisions/${id}/input`);
  } catch (error) {
    if (error.status === 404) return [mutedText(ABSENT.gone)];
    if (error.temporary) throw error;
    return [mutedText("The input is stored, but can't be shown.")];
  }
  if (sent instanceof Blob) return [await image(sent)];
  const cut = truncated ? [mutedText("The model read only part of this text.")] : [];
  if (sent.text !== undefined) return [scrolling("Text", element("p", { class: "sent-text" }, sent.text)), ...cut];
  const scores = Object.entries(sent.scores ?? {}).sort(([, one], [, other]) => other - one);
  return [...valueList("Scores", scores), ...valueList("Features", Object.entries(sent.features ?? {})), ...cut];
}

async function image(blob) {
  const node = await loadImage(blob).catch(() => null);
  if (!node) return mutedText("This browser can't show the image.");
  node.alt = "The image that was sent";
  node.classList.toggle("enlarged", Math.max(node.naturalWidth, node.naturalHeight) <= TINY_SIDE);
  return node;
}

function valueList(title, entries) {
  if (!entries.length) return [];
  const list = element("dl");
  const shown = (value) => (value === null || value === "" ? element("span", { class: "muted" }, "missing") : userText(asText(value)));
  showFacts(list, entries.map(([key, value]) => [userText(key), shown(value)]));
  return [element("h4", {}, title), scrolling(title, list)];
}
