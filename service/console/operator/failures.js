// Failed calls in an operator's words, with what to do. The API's own messages are written for programs.

import { ApiError } from "../shared/api.js";
import { setText } from "../shared/dom.js";

const FIELDS = {
  c0: "c0",
  price: "Price",
  mistake_value: "Value of a mistake",
  goal: "Goal",
  max_deferral_rate: "Target rate",
  max_consultations: "Budget (consultations)",
  max_spend: "Budget (money)",
  audit_rate: "Audit rate",
  costs: "Mistake costs",
  combine: "Combine answers",
  max_experts: "Experts for one input",
  experts: "The experts' settings",
  model: "Candidate",
};

// The API quotes a name as Python does.
const NAME = `['"](.*?)['"]`;
const KNOWN = [
  ["^audit_rate: .*no expert", () => "Audit rate must be 0, since this service has no expert to send an audit to. Leave it empty."],
  [`^mistake_value: the expert ${NAME} has no price`, (name) => `The value of a mistake needs a price for every expert, and “${name}” has none. Give one, or leave the value empty.`],
  ["need channels, which (\\S+) doesn't have", (model) => `${model} can't follow Mistake costs, Combine answers or Experts for one input. Refit it with this version of Deferral, or leave those unset.`],
  [`^costs: ${NAME} is not one of the model's classes`, (name) => `Mistake costs name “${name}”, which the model doesn't have. Set the costs without that class.`],
  [`^experts: there is none named ${NAME};`, (name) => `The service no longer has the expert “${name}”. Reload the page.`],
  ["^there is no version (\\d+) of the policy", (version) => `The service has no version ${version}. Reload the page.`],
  [`^there is no model ${NAME} in .*?(?:; it holds (.*))?$`, (name, others) => `No model is named “${name}”. ${others ? `Choose among ${others}` : "Fit one first"}.`],
  ["^there is no bundle (\\S+)@(\\d+); its versions are (.*)", (name, version, others) => `${name} has no version ${version}. Choose among ${others}.`],
  ["has no valid version|can't name a model|^model: ", () => "Write the candidate as its name, @ and its version, such as default@2."],
  ["^(\\S+) is the served model", (model) => `${model} is being served already. Name another version.`],
  ["^(\\S+) takes the input kind (\\w+), and \\S+ (\\w+)", (model, theirs, ours) => `${model} takes ${theirs} inputs, and this service gets ${ours} inputs. Name another model.`],
  [`^(\\S+) wasn't fitted on an expert named ${NAME},`, (model, name) => `${model} wasn't fitted on the expert “${name}”. Refit it with that expert's answers.`],
  ["^(\\S+) has no channels", (model) => `${model} can't choose among experts. Refit it with this version of Deferral.`],
];

/** Explains a failure in whole sentences, to follow something like "Not applied." */
export function explainFailure({ status, message, gateway, outage }) {
  if (status === undefined) return "The page failed. Reload it.";
  if (gateway && !outage) return "Something else replied in the service's place, such as a sign-in page. Reload the page.";
  if (status === 401) return "Your key is no longer accepted. Reload the page and sign in again.";
  if (status === 403) return "You aren't allowed to do this from here. Reload the page, and sign in with an admin key.";
  if (status === 500) return "The service failed, and its log says why. Try again.";
  if (status === 429 || status > 500) return "The service is busy, or its database is unreachable. Try again shortly.";
  for (const [pattern, words] of KNOWN) {
    const found = message.match(pattern);
    if (found) return words(...found.slice(1));
  }
  if (status === 409) return "Someone has changed the policy since this page read it. Try again.";
  if (status === 413) return "The change is too large for the service. Make the table of costs shorter.";
  if (status !== 422) return "The service can't be reached. Try again shortly.";
  const [, field, rest] = message.match(/^(\w+)[^:]*: (.*)/) ?? [];
  // A cause that the page doesn't foresee is still worth more than none.
  const cause = Object.hasOwn(FIELDS, field) ? `${FIELDS[field]}: ${rest.replace(/^Input should/, "it should")}` : `The service says: ${message}`;
  return `${cause}. Correct that and try again.`;
}

// Each node that tells of an outage, with its text and the text that is to follow it.
const toldOfOutage = new Map();

/** Explains a change that failed. Without the service's own refusal, the change may have arrived all the same. */
export function showFailedChange(node, outcome, error) {
  const refused = error.status >= 400 && ![502, 504].includes(error.status);
  setText(node, `${refused ? outcome : "Not confirmed"}. ${explainFailure(error)}`);
  const later = refused ? `${outcome}. The service is back, so try again.` : "Not confirmed. The service is back: try again if the change isn't there.";
  if (error.outage) toldOfOutage.set(node, [node.textContent, later]);
}

/** Takes back every word of an outage, now that the service has replied. */
export function noteRecovery() {
  for (const [node, [text, later]] of toldOfOutage) if (node.textContent === text) setText(node, later);
  toldOfOutage.clear();
}

/** Returns why a call failed, in words that follow "since". */
export function causeOf(error) {
  if (!(error instanceof ApiError)) throw error;
  if (error.status === 0) return error.message; // These words are the page's own.
  if (error.status === 401) return "your key is no longer accepted";
  if (error.status === 403) return "that takes an admin key";
  return error.status === 503 ? "the service is busy, or its database is unreachable" : "the service had a fault";
}
