// The preview of what the current and the proposed policy would do if recent traffic came again.

import { call, sleep } from "../../shared/api.js";
import { byId, element, setChildren, setText } from "../../shared/dom.js";
import { NONE, count, counted, fixed, interval, moment, money, percent } from "../../shared/format.js";
import { chart, drawCurve } from "../charts.js";
import { explainFailure } from "../failures.js";
import { describeProposedHold } from "../holds.js";
import { showTable } from "../table.js";
import { c0Of, expertSettings, hasUnequalCosts, ownValue, withChange } from "./changes.js";

// The service replays thousands of decisions for each preview, so they are asked for sparingly.
const BETWEEN_EDITS_MS = 150;
const BETWEEN_REFRESHES_MS = 20_000;

const perHundred = (cost) => fixed(100 * cost);

/** Returns the name for the error. With no truth to learn from, a model knows only where it differs from the expert. */
const errorName = (unequal, basis) => (unequal ? "Mistake cost" : basis === "agreement" ? "Disagreements" : "Wrong answers");

const measures = (unequal, basis, asSpend) => [
  ["Deferral rate", "deferral_rate", percent],
  ["Consultations", "consultations", count],
  ["Spend", "spend", asSpend],
  [errorName(unequal, basis), "expected_error", unequal ? perHundred : percent],
  ["System cost", "system_cost", fixed],
];

export class Preview {
  /** Whether an expert's price is unknown, so that a spend of 0 doesn't mean free. */
  lacksPrices = false;
  #plot = chart(byId("curve"), drawCurve);
  #wanted = null;
  #shown = null;
  #reply = null;
  #asking = false;
  #askedAt = 0;
  #requests = null;
  #tried = null;
  #replied;

  /** Creates an empty preview. `replied` is called whenever a preview has come, or has failed. */
  constructor(replied) {
    this.#replied = replied;
  }

  /**
   * Whether the latest edit has no preview yet.
   * One that failed isn't waited for, so that a limit can always be set.
   */
  get awaited() {
    return this.#tried !== this.#wanted.change;
  }

  /** What each language model's tokens add to its price, under a value for a mistake. */
  get callCosts() {
    return this.#reply?.call_costs ?? {};
  }

  /** The largest c0 on the curve. */
  get reach() {
    return this.#reply?.curve.at(-1)?.c0 ?? 1;
  }

  /** Previews a change. The marker moves at once, and the table follows when the service has replied. */
  show(policy, change, names) {
    this.#wanted = { policy, change, after: withChange(policy, change), names };
    this.#draw();
    byId("effects").setAttribute("aria-busy", "true");
    this.#ask();
  }

  /** Previews again if that is due. `requests` is any count that changes with traffic. */
  refreshIfDue(requests) {
    const due = !this.#reply?.curve.length || performance.now() - this.#askedAt > BETWEEN_REFRESHES_MS;
    const failed = this.#shown !== this.#wanted;
    if (this.#asking || !(failed || (due && requests !== this.#requests))) return;
    this.#requests = requests;
    this.#wanted = { ...this.#wanted };
    this.#ask();
  }

  async #ask() {
    if (this.#asking) return;
    this.#asking = true;
    try {
      while (this.#shown !== this.#wanted) {
        const asked = this.#wanted;
        const reply = await call("POST", "/policy/preview", asked.change);
        [this.#shown, this.#reply, this.#askedAt] = [asked, reply, performance.now()];
        this.#draw();
        showEffects(reply, asked, (spend) => money(this.lacksPrices ? spend || null : spend));
        byId("effects").setAttribute("aria-busy", String(asked !== this.#wanted));
        this.#tried = asked.change;
        this.#replied();
        await sleep(BETWEEN_EDITS_MS);
      }
    } catch (error) {
      showTable(byId("effects"), [], [], `No preview. ${explainFailure(error)}`);
      setText(byId("preview-basis"), "");
      setChildren(byId("preview-holds"));
      byId("expert-effects").hidden = true;
      this.#tried = this.#wanted.change;
      this.#replied();
    } finally {
      this.#asking = false;
    }
  }

  #draw() {
    if (!this.#reply) return;
    const { policy, after, names } = this.#wanted;
    // The curve is the last reply's, so its labels must be too.
    const { change, after: drawn } = this.#shown;
    const reshaped = "costs" in change || "combine" in change || Object.values(change.experts ?? {}).some((its) => "paused" in its);
    const [current, proposed] = [policy, { ...after, call_costs: this.callCosts }].map((each) => sharedC0(each, names));
    byId("curve-legend").hidden = current === null && proposed === null;
    const { curve, basis } = this.#reply;
    this.#plot({ curve, current, proposed, target: after.max_deferral_rate, mistakes: errorName(hasUnequalCosts(drawn), basis), reshaped });
  }
}

/**
 * Returns the c0 of the experts that can be asked.
 * It is null if they differ or a goal decides, since no point on the curve then stands for the policy.
 */
function sharedC0(policy, names) {
  const active = names.filter((name) => !expertSettings(policy, name).paused);
  const [first = policy.c0, ...others] = new Set(active.map((name) => c0Of(policy, name)));
  return others.length || policy.goal ? null : first;
}

function showEffects({ requests, since, current, proposed, holds, basis, realized_error: realized }, { policy, change, after, names }, asSpend) {
  const edited = Object.keys(change).length > 0;
  const rows = [["Current", current], ["Proposed", edited ? proposed : null]];
  const unequal = hasUnequalCosts(policy) || hasUnequalCosts(after);
  const columns = measures(unequal, basis, asSpend).map(([title, name, format]) => [title, ([, effect]) => (effect ? format(effect[name]) : NONE), "number"]);
  showTable(byId("effects"), requests ? rows : [], [["Policy", ([name]) => name], ...columns], "There is no traffic to try a policy on yet.");
  showByExpert(current?.experts ?? {}, edited ? proposed?.experts : null, asSpend);
  // Any other is in force already, and the page says so above.
  const touched = ({ cap, expert }) => cap in ((expert === null ? change : ownValue(change.experts, expert)) ?? {});
  const repriced = "price" in change || Object.values(change.experts ?? {}).some((its) => "price" in its || "paused" in its);
  setChildren(byId("preview-holds"), ...holds.filter((hold) => touched(hold) || (repriced && hold.cap === "max_spend")).map((hold) => element("p", {}, describeProposedHold(hold))));
  const replayed = `Expected if the last ${counted(requests, "request")}, since ${moment(since)}, came again from now. The table counts limits and audits; the curves don't.`;
  const budgets = rows.filter(([, effect]) => effect?.already_used != null);
  const used = budgets.map(([name, effect]) => `The ${name.toLowerCase()} budget starts with ${counted(effect.already_used, "consultation")} already used in its period.`);
  const apart = names.filter((name) => !after.mistake_value && expertSettings(after, name).c0 !== null);
  const unmoved = apart.length === names.length ? "Each has its own, so the slider changes nothing." : `The slider doesn't move those with their own: ${apart.join(", ")}.`;
  const newC0 = "mistake_value" in change || names.some((name) => c0Of(policy, name) !== c0Of(after, name)) || "c0" in change;
  const notes = [
    replayed,
    basis === "agreement" && "The expert's own mistakes aren't counted.",
    realized && describeRealized(realized, hasUnequalCosts(policy)),
    ...used,
    after.max_experts > 1 && "The curves ask one expert at most.",
    apart.length > 0 && `The curves give every expert one c0. ${unmoved}`,
    unequal && "Mistake cost and system cost are per 100 requests.",
    "costs" in change && "Each policy's mistakes count at its own costs, so the two aren't on one scale.",
    newC0 && `Each system cost is at its own c0, so judge a new c0 by spend and ${errorName(unequal, basis).toLowerCase()}.`,
  ];
  setText(byId("preview-basis"), requests ? notes.filter(Boolean).join(" ") : "");
}

function describeRealized(found, unequal) {
  const format = unequal ? perHundred : percent;
  const amount = `${format(found.value)} (${interval(found, format)})`;
  return `By the truth, ${unequal ? `their mistakes cost ${amount} per 100` : `${amount} of them were wrong`}.`;
}

function showByExpert(current, proposed, asSpend) {
  const names = Object.keys(current);
  const both = (measure, format) => (name) => {
    const [before, after] = [current, proposed ?? current].map((experts) => format(experts[name][measure]));
    return before === after ? before : element("span", {}, `${before} → `, element("b", {}, after));
  };
  byId("expert-effects").hidden = names.length < 2;
  showTable(byId("expert-effects"), names, [
    ["Expert", (name) => element("bdi", {}, name)],
    ["Consultations", both("consultations", count), "number"],
    ["Spend", both("spend", asSpend), "number"],
  ], "");
}
