// The preview of what the current and the proposed policy would do if recent traffic came again.

import { call, sleep } from "../../shared/api.js";
import { byId, element, setChildren, setText } from "../../shared/dom.js";
import { count, counted, fixed, interval, moment, money, percent } from "../../shared/format.js";
import { chart } from "../chart.js";
import { explainFailure } from "../failures.js";
import { describeProposedHold } from "../holds.js";
import { showTable } from "../table.js";
import { hasUnequalCosts, ownValue, withChange } from "./changes.js";
import { drawCurve } from "./curve.js";

// The service replays thousands of decisions for each preview, so they are asked for sparingly.
const BETWEEN_EDITS_MS = 150;
const BETWEEN_REFRESHES_MS = 20_000;

const perHundred = (cost) => fixed(100 * cost);

/** Returns the name for the error. With no truth to learn from, a model knows only where it differs from the expert. */
const errorName = (unequal, basis) => (unequal ? "Mistake cost" : basis === "agreement" ? "Disagreements" : "Wrong answers");

const measures = (unequal, basis, asSpend) => [
  ["Deferral rate", "deferral_rate", percent],
  ["Consultations", "consultations", count],
  ["Spend, in money", "spend", asSpend],
  [unequal ? "Mistake cost, per 100" : errorName(unequal, basis), "expected_error", unequal ? perHundred : percent],
  ["Cost, mistakes per 100", "system_cost", fixed],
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

  show(policy, change) {
    this.#wanted = { policy, change, after: withChange(policy, change) };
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
        this.#showReply(reply, asked);
        showParagraphs("preview-basis", caveats(reply, asked));
        byId("effects").setAttribute("aria-busy", String(asked !== this.#wanted));
        this.#tried = asked.change;
        this.#replied();
        await sleep(BETWEEN_EDITS_MS);
      }
    } catch (error) {
      showTable(byId("effects"), [], [], `No preview. ${explainFailure(error)}`);
      for (const id of ["preview-basis", "preview-holds", "preview-truth"]) showParagraphs(id, []);
      byId("expert-effects").hidden = true;
      this.#tried = this.#wanted.change;
      this.#replied();
    } finally {
      this.#asking = false;
    }
  }

  #showReply({ requests, current, proposed, curve, holds, basis, realized_error: realized }, { policy, change, after }) {
    const edited = Object.keys(change).length > 0;
    const rows = requests ? [["Current", current], ["Proposed", proposed]].slice(0, edited ? 2 : 1) : [];
    const unequal = hasUnequalCosts(policy) || hasUnequalCosts(after);
    const asSpend = (spend) => money(this.lacksPrices ? spend || null : spend);
    // A goal decides by a rule of its own, which no c0 on the curve stands for.
    byId("curve").hidden = after.goal !== null;
    this.#plot({ curve, policies: rows, mistakes: errorName(hasUnequalCosts(after), basis) });
    const columns = measures(unequal, basis, asSpend).map(([title, name, format]) => [title, ([, effect]) => format(effect[name]), "number"]);
    showTable(byId("effects"), rows, [["Policy", ([name]) => name], ...columns], "There is no traffic to try a policy on yet.");
    showByExpert(current?.experts ?? {}, edited ? proposed?.experts : null, asSpend);
    setText(byId("preview-rows"), requests ? `Expected, if the last ${counted(requests, "request")} came again` : "");
    showParagraphs("preview-truth", [realized && describeRealized(realized, hasUnequalCosts(policy))]);
    // Any other is in force already, and the banner says so.
    const touched = ({ cap, expert }) => cap in ((expert === null ? change : ownValue(change.experts, expert)) ?? {});
    const repriced = "price" in change || Object.values(change.experts ?? {}).some((its) => "price" in its || "paused" in its);
    showParagraphs("preview-holds", holds.filter((hold) => touched(hold) || (repriced && hold.cap === "max_spend")).map(describeProposedHold));
  }
}

const showParagraphs = (id, texts) => setChildren(byId(id), ...texts.filter(Boolean).map((text) => element("p", {}, text)));

function caveats({ requests, since, proposed, basis }, { change, after }) {
  if (!requests) return [];
  const used = proposed.already_used;
  return [
    `These are the model's own estimates, on the requests since ${moment(since)}.`,
    basis === "agreement" && "The expert's own mistakes aren't counted.",
    !after.goal && "The dots are the table's rows. The line is where the slider leads, so a dot leaves it under a limit or a chain of experts.",
    used !== null && `The budget starts with ${counted(used, "consultation")} already used in its period.`,
    "costs" in change && "Each policy's mistakes count at its own costs, so the two aren't on one scale.",
    `The cost counts each policy's consultations at its own c0, so judge a change by spend and ${errorName(hasUnequalCosts(after), basis).toLowerCase()}.`,
  ];
}

function describeRealized(found, unequal) {
  const format = unequal ? perHundred : percent;
  const amount = `${format(found.value)} (${interval(found, format)})`;
  return `By the truth, ${unequal ? `these requests' mistakes cost ${amount} per 100` : `${amount} of these requests got a wrong answer`}.`;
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
    ["Spend, in money", both("spend", asSpend), "number"],
  ], "");
}
