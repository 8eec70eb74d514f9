// Why a cap is holding deferrals back: what it allows so far, when that eases, and how to lift it.

import { PERIODS, count, counted, exact, instant, moment, money } from "../shared/format.js";
import { linkToPolicy } from "./navigation.js";

// As the policy form labels them.
const PACE = {
  max_consultations: ["“Spread them evenly over the period”", "“Paced evenly over its period”"],
  max_spend: ["“Spend it at an even pace”", "“Money paced evenly”"],
};
const STATES = { spent: "Cap spent", stopped: "Held by pacing", slowed: "Slowed by pacing" };

const toneOf = ({ state, expert }) => (state === "spent" && expert === null ? "error" : "caution");

/** Returns the worst hold on an expert's caps, or with null on the budget, as {state, tone}. */
export function worstHold(holds, expert) {
  const [worst] = Object.keys(STATES).flatMap((state) => holds.filter((hold) => hold.state === state && hold.expert === expert));
  return worst && { state: STATES[worst.state], tone: toneOf(worst) };
}

export const holdConcern = (hold) => ({
  tone: toneOf(hold),
  title: headline(hold),
  cause: `${reason(hold)} ${remedy(hold)}`,
  link: linkToPolicy(),
});

/** Describes a hold under a policy that isn't in force yet. */
export const describeProposedHold = (hold) => `${headline(hold, "would be")}. ${reason(hold)}`;

function headline({ cap, expert, state, amount, per, dearest }, is = "is") {
  const size = cap === "max_spend" ? `${exact(amount)} in money` : counted(amount, "consultation");
  const name = `${expert === null ? "budget" : "cap"} of ${size} per ${per}${expert === null ? "" : ` on “${expert}”`}`;
  const whom = expert !== null ? " to that expert" : dearest !== null ? ` to “${dearest}”` : "";
  if (state === "spent") return `The ${name} ${is} ${dearest === null ? "used up" : `too far spent for deferrals${whom}`}`;
  return `Even pacing of the ${name} ${is} ${state === "stopped" ? "stopping" : "slowing"} deferrals${whom}`;
}

function reason({ cap, state, per, used, allowed_so_far: allowed, next_needs: next, dearest, admitted, eases_at: eases, ends_at: ends }) {
  const amount = cap === "max_spend" ? money : count;
  const when = per === "hour" ? instant : moment;
  const sentences = [
    state !== "spent" && `Allowed so far: ${amount(allowed)}.`,
    `Used ${PERIODS[per]}: ${amount(used)}, counting any from before the limit was set.`,
    cap === "max_spend" && `One more consultation costs ${money(next)}${dearest === null ? "" : ` with “${dearest}”; a cheaper expert is held back less`}.`,
    state === "spent" && (eases ? `It resets at ${moment(eases)}.` : "It is too small for one consultation."),
    state === "stopped" && `It allows one more at ${when(eases)}.`,
    state === "slowed" && `With so little left, about ${count(Math.floor(100 * admitted))}% of the inputs worth deferring pass, largest gains first.`,
    state !== "spent" && `If no more is used, it holds nothing back from ${when(ends)}.`,
  ];
  return sentences.filter(Boolean).join(" ");
}

function remedy({ cap, expert, state }) {
  const where = `under “${expert ?? "Limits and audits"}”`;
  if (state === "spent") return `To defer more, raise or empty it ${where}.`;
  return `To use the rest freely, untick ${PACE[cap][Number(expert !== null)]} ${where}. It may then run out early.`;
}
