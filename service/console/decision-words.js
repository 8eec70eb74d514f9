// How the list and a decision's own view both put its parts.

import { ApiError } from "./api.js";
import { element } from "./dom.js";
import { NONE, percent } from "./format.js";
import { detailed, tag } from "./table.js";

const TONES = { expert: "accent", combined: "accent", fallback: "caution", pending: "caution" };
const OUTCOMES = { model: "Model", expert: "Expert", combined: "Combined", fallback: "Fallback", pending: "Pending", unanswered: "Left to caller" };
const NO_ANSWER = { unanswered: "left to caller", withheld: "not sent" };

/** No expert answered, the caller's own wasn't asked, and the model had no label to fall back on. */
export const endedWithNoLabel = ({ status, consultations }) => status === "unanswered" && !consultations.some((each) => each.status === "unanswered");

export const name = (text) => (text === null ? NONE : element("bdi", {}, text));
export const modelsLabel = ({ model }) =>
  model.label === null ? detailed("None", "it has learnt nothing yet") : detailed(name(model.label), `${percent(model.confidence)} sure`);

export function outcome(decision) {
  const kind = decision.answered_by ?? decision.status;
  return endedWithNoLabel(decision) ? tag("No answer", "caution") : tag(OUTCOMES[kind], TONES[kind]);
}

export const truth = (decision) => element("span", {}, name(decision.truth), " ", decision.wrong ? tag("Wrong", "error") : "");

/** An expert's answer, or why there is none. */
export const said = ({ label, status }) => (label === null ? tag(NO_ANSWER[status] ?? status, TONES[status] ?? "") : name(label));

/** Why a call failed, to follow "since". */
export function trouble(error) {
  if (!(error instanceof ApiError)) throw error;
  if (error.status === 0) return error.message; // These words are the page's own.
  if (error.status === 401) return "your key is no longer accepted";
  if (error.status === 403) return "that takes an admin key";
  return error.status === 503 ? "the service is busy, or its database is unreachable" : "the service had a fault";
}
