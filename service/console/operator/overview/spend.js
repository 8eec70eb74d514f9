// The overview's card for what was spent, against the budget.

import { element, svgElement } from "../../shared/dom.js";
import { PERIODS, briefMoney, count, counted, money } from "../../shared/format.js";
import { worstHold } from "../holds.js";
import { linkTo } from "../navigation.js";
import { figure, line } from "../table.js";
import { runningTotal } from "./timeline.js";

const NEARLY_SPENT = 0.9;
// The kinds of expert that are paid by the token, and how each is given its prices.
const PRICING = { upstream: ["start the proxy with", "--price-per-million input=…,output=…"], llm: ["put this in the experts file:", "price_per_million = { input = …, output = … }"] };

export const isPaidByToken = (kind) => kind in PRICING;

export function spend({ stats, now }, timeline) {
  const { spent, committed, consultations } = stats.money;
  const { experts, unpriced } = now;
  const byToken = Object.keys(experts).filter((name) => isPaidByToken(experts[name].kind));
  const hasPrice = Object.values(experts).some((each) => each.price > 0);
  const inMoney = spent > 0 || committed > 0 || hasPrice || byToken.length > unpriced.length;
  const noun = now.proxy ? "call" : "consultation";
  const budgets = [
    now.spend_budget && { ...now.spend_budget, most: now.spend_budget.amount, format: briefMoney, unit: "" },
    now.budget && { ...now.budget, most: now.budget.count, format: count, unit: ` ${noun}s` },
  ].filter(Boolean);
  const lines = [
    ...budgets.flatMap((each) => [meter(each), line(`${each.format(each.used)} of ${each.format(each.most)}${each.unit} ${PERIODS[each.per]}`)]),
    inMoney && line(`On ${counted(consultations, noun)}`),
    committed > 0 && line(`${money(committed)} more for open cases`),
    ...tokenLines(byToken.map((name) => stats.experts[name]), now.proxy),
    ...unpriced.map((name) => pricingLine(experts[name].kind, Object.keys(experts).length > 1 && name)),
    inMoney || byToken.length ? !budgets.length && element("p", {}, linkTo("policy", "Set a budget")) : element("p", {}, linkTo("policy", "Set a price to see money")),
  ];
  return {
    title: "Spent",
    ...(worstHold(now.holds, null) ?? (budgets.some(({ used, most }) => used >= NEARLY_SPENT * most) && { state: "Nearly spent", tone: "caution" })),
    figure: inMoney ? figure(briefMoney(spent), "in money") : figure(count(consultations), `${noun}${consultations === 1 ? "" : "s"}`),
    lines,
    trend: runningTotal(timeline, (step) => (inMoney ? step.money.spent : step.money.consultations)),
  };
}

/** Returns a budget's meter, with a mark at what pacing allows so far. The text beside it says the same. */
function meter({ used, most, allowed_so_far: allowed }) {
  const across = (amount) => `${100 * Math.min(1, amount / most || 0)}%`;
  return svgElement(
    "svg",
    { class: "meter", "aria-hidden": true },
    svgElement("rect", { class: "track", y: 2, width: "100%", height: 6, rx: 3 }),
    svgElement("rect", { class: "level", y: 2, width: across(used), height: 6, rx: 3 }),
    allowed < most ? svgElement("line", { x1: across(allowed), x2: across(allowed), y2: 10 }) : "",
  );
}

/** Returns how to give an expert its prices. `name` is given in a team, whose sums of money leave this one out. */
function pricingLine(kind, name) {
  const [step, setting] = PRICING[kind];
  const aim = name ? `The calls to “${name}” have no price. To count them` : "To see money";
  return element("p", { class: name ? "caution" : "muted" }, `${aim}, ${step} `, element("code", {}, setting));
}

function tokenLines(experts, proxy) {
  const [input, output, uncounted] = ["input_tokens", "output_tokens", "unconfirmed_calls"].map((name) => experts.reduce((sum, each) => sum + each[name], 0));
  const remedy = proxy ? ". A stream reports them only with stream_options.include_usage" : "";
  return [
    input > 0 && line(`${uncounted ? "At least " : ""}${count(input)} input and ${count(output)} output tokens`),
    uncounted > 0 && line(`${counted(uncounted, "call")} reported no tokens${remedy}`, "caution"),
  ];
}
