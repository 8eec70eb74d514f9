// The console's overview: the tiles of figures, the table of experts, and the served model.

import { byId, element, setChildren, setText, svgElement } from "../shared/dom.js";
import { NONE, PERIODS, count, counted, derived, duration, exact, exactPercent, fixed, interval, moment, money, percent } from "../shared/format.js";
import { HOLD_STATES, showHolds } from "./holds.js";
import { ownValue } from "./policy/changes.js";
import { relayedTile } from "./proxy.js";
import { estimatedShare, figure, line, showFacts, showTable, tag, withDetail } from "./table.js";

const describeDrifted = ({ reference }) =>
  `Recent gains differ from ${reference === "first_requests" ? "those of this version's first requests" : "the model's held-out ones"}, so its expected figures may be off. Audits and ground truth will tell.`;
const EXPERT_KINDS = { queue: "The review queue", none: "Left to the caller" };
// The kinds of expert that are paid by the token, and how each is given its prices.
const PRICING = { upstream: ["start the proxy with", "--price-per-million input=…,output=…"], llm: ["put this in the experts file:", "price_per_million = { input = …, output = … }"] };

/** Shows the five figures at the top of the console, each beside what it is held to. */
export function showTiles(stats, now, policy) {
  showTile("rate", ...rateTile(stats, now, policy));
  showTile("cost", ...costTile(stats));
  setText(byId("spend-title"), knowsNoMoney(stats, now) ? "Calls and tokens spent" : "Money spent");
  showTile("spend", ...spendTile(stats, now));
  setText(byId("queue-title"), now.proxy ? "Relayed, all time" : "Queue, now");
  showTile("queue", ...(now.proxy ? relayedTile(now.proxy) : queueTile(now.queue)));
  showTile("latency", ...latencyTile(now.latency));
  showHolds(now.holds);
}

const showTile = (name, ...parts) => setChildren(byId(`tile-${name}`), ...parts);

/** Returns a meter. The text around it says the same, so it is hidden from screen readers. */
function meter(share, mark, strained) {
  const across = (value) => `${100 * Math.min(1, value || 0)}%`;
  return svgElement(
    "svg",
    { class: `meter ${strained ? "strained" : ""}`, "aria-hidden": true },
    svgElement("rect", { class: "track", y: 3, width: "100%", height: 6, rx: 3 }),
    svgElement("rect", { class: "level", y: 3, width: across(share), height: 6, rx: 3 }),
    mark === null ? "" : svgElement("line", { x1: across(mark), x2: across(mark), y2: 12 }),
  );
}

function rateTile({ deferral_rate: rate, deferred, requests, fallbacks, held_back: held }, { threshold, experts }, { c0, mistake_value: worth, goal, max_deferral_rate: target }) {
  const c0s = Object.values(experts).map((each) => each.c0);
  const raised = !goal && !c0s.includes(threshold) && threshold > (worth || c0s.length === 1 ? Math.min(...c0s) : c0);
  const full = 1.25 * Math.max(rate, target);
  return [
    figure(percent(rate), target === null ? "no target" : `target ${exactPercent(target)}`),
    target !== null && meter(rate / full, target / full, rate > target),
    line(requests ? `${count(deferred)} of ${counted(requests, "request")}` : "No requests in this window"),
    fallbacks > 0 && line(`${count(fallbacks)} got no expert's answer`, "caution"),
    held > 0 && line(`${count(held)} held back by a limit`, "caution"),
    raised && line(`Threshold raised to ${fixed(threshold)}`, "caution"),
  ];
}

function costTile({ system_cost: { expected, expected_basis: basis, realized }, pending, held_back: held }) {
  const needs = `The realised cost needs ground truth${held > 0 ? `, also for some of the ${count(held)} held back` : ""}`;
  return [
    figure(fixed(expected), "expected"),
    basis === "agreement" && line("The expert's own mistakes aren't counted"),
    realized && element("p", {}, element("b", {}, fixed(realized.value)), " realised"),
    line(realized ? `95% interval ${interval(realized, fixed)}` : needs),
    pending > 0 && line(`Provisional for ${count(pending)} pending`),
  ];
}

const knowsNoMoney = (stats, { unpriced }) => unpriced.length > 0 && !stats.money.spent;

function spendTile(stats, now) {
  const { spent, committed, consultations } = stats.money;
  const { budget, spend_budget: moneyCap, holds, experts, unpriced } = now;
  const byToken = Object.keys(experts).filter((name) => experts[name].kind in PRICING);
  const prices = Object.values(experts).map((each) => each.price);
  // At several prices, what a budget is worth depends on who gets asked.
  const price = new Set(prices).size === 1 ? prices[0] : null;
  const bar = (cap, most, { used, allowed_so_far: allowed }) =>
    meter(used / most, allowed < most ? allowed / most : null, holds.some((hold) => hold.expert === null && hold.cap === cap));
  const worth = budget && price ? `, worth ${money(budget.used * price)} of ${money(budget.count * price)}` : "";
  return [
    knowsNoMoney(stats, now) ? figure(count(consultations), consultations === 1 ? "call" : "calls") : figure(money(spent), `on ${counted(consultations, "consultation")}`),
    ...tokenLines(byToken.map((name) => stats.experts[name]), now.proxy),
    budget && bar("max_consultations", budget.count, budget),
    budget && line(`${count(budget.used)} of ${count(budget.count)} ${PERIODS[budget.per]}${worth}`),
    moneyCap && bar("max_spend", moneyCap.amount, moneyCap),
    moneyCap && line(`${money(moneyCap.used)} of ${money(moneyCap.amount)} in money ${PERIODS[moneyCap.per]}`),
    !budget && !moneyCap && line("No budget is set"),
    committed > 0 && line(`${money(committed)} more for open cases`),
    price === 0 && !spent && !byToken.length && line("No price is set"),
    ...unpriced.map((name) => pricingLine(experts[name].kind, prices.length > 1 && name)),
  ];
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

function queueTile({ open, taken, oldest_seconds: age }) {
  if (!open) return [figure("0", "open"), line("Nothing is waiting")];
  return [figure(count(open), "open"), line(`Oldest ${duration(age)}`), line(`${count(taken)} with reviewers`)];
}

function latencyTile({ p50_seconds: median, p99_seconds: slow }) {
  if (median === null) return [figure(duration(null), "median"), line("No requests since it started")];
  return [figure(duration(median), "median"), line(`99% within ${duration(slow)}`), line("This replica, since it started")];
}

/** Shows each expert's work, bill and state, including any that was asked in the window and has since left. */
export function showExperts(stats, now) {
  const experts = Object.entries(stats.experts).map(([name, figures]) => ({ name, ...figures, now: ownValue(now.experts, name) }));
  byId("experts-card").hidden = experts.length < 2;
  const all = stats.money.consultations;
  const hasPrice = (name) => !now.unpriced.includes(name);
  showTable(byId("experts"), experts, [
    ["Expert", ({ name, now }) => withDetail(element("bdi", {}, name), now ? `${now.kind} · c0 ${derived(now.c0)} · ${hasPrice(name) ? `price ${exact(now.price)}` : "no price"}` : "")],
    ["State", (each) => expertState(each.now, now.holds.filter(({ expert }) => expert === each.name))],
    ["Share", ({ consultations }) => withDetail(all ? percent(consultations / all) : NONE, `${count(consultations)} of ${count(all)}`), "number"],
    ["Bill", ({ name, spent, committed }) => withDetail(spent || hasPrice(name) ? money(spent) : NONE, committed > 0 ? `${money(committed)} more is open` : ""), "number"],
    ["Pending", ({ pending }) => count(pending), "number"],
    ["Failed", ({ failed }) => count(failed), "number"],
    ["Accuracy when asked", ({ accuracy }) => estimatedShare(accuracy), "number"],
    ["Cap used", ({ now }) => capsUsed(now), "number"],
  ]);
}

function expertState(now, holds) {
  if (!now) return tag("Removed");
  if (now.paused) return tag("Paused", "caution");
  const worst = Object.keys(HOLD_STATES).find((state) => holds.some((hold) => hold.state === state));
  return worst ? tag(HOLD_STATES[worst], "caution") : tag("Active", "good");
}

function capsUsed({ budget, spend_budget: moneyCap } = {}) {
  const lines = [
    budget && withDetail(`${count(budget.used)} of ${count(budget.count)}`, PERIODS[budget.per]),
    moneyCap && withDetail(`${money(moneyCap.used)} of ${money(moneyCap.amount)}`, `in money ${PERIODS[moneyCap.per]}`),
  ].filter(Boolean);
  return lines.length ? element("span", {}, ...lines) : NONE;
}

/** Shows the model that is served, and whatever about it needs attention. */
export function showModel(model, { drift, proxy }) {
  setText(byId("model-name"), proxy?.task === null ? model.name : `${model.name}@${model.version}`);
  const warnings = [...model.warnings, ...(drift?.drifted ? [describeDrifted(drift)] : [])];
  setChildren(byId("warnings"), ...warnings.map((text) => element("p", { class: "banner" }, text)));
  const { expert, fitted_expert: fitted } = model;
  const source = { none: "no expert", column: `the column ${fitted.name}` }[fitted.kind] ?? fitted.name;
  const fittedTo = fitted.simulated ? `${source}, simulated` : source;
  showFacts(byId("model"), [
    ["Bundle", withDetail(`${model.name}@${model.version}`, `fitted ${moment(model.created_at)}`)],
    ["Device", withDetail(`${model.device}, ${model.precision}`, model.device_reason)],
    ["Input", withDetail(`${model.input.kind}s, ${model.classes.length} classes`, model.calibrated ? "calibrated" : "not calibrated")],
    model.channels.length > 1
      ? ["Experts", withDetail(`${Object.keys(model.experts).length} serving`, `fitted to ${model.channels.join(", ")}${fitted.simulated ? ", simulated" : ""}`)]
      : ["Expert", withDetail(EXPERT_KINDS[expert.kind] ?? `${expert.kind} ${expert.name ?? ""}`, proxy ? "" : `fitted to ${fittedTo}`)],
    ["Drift", describeDrift(drift, model.held_out)],
    ...heldOutFacts(model),
  ]);
}

function describeDrift(drift, heldOut) {
  if (!drift) return heldOut ? "Too few requests to tell" : "No held-out rows to compare with";
  const verdict = drift.drifted ? tag("Drifted", "caution") : tag("Steady", "good");
  return withDetail(verdict, `distance ${fixed(drift.distance)}, limit ${fixed(drift.limit)}`);
}

function heldOutFacts({ held_out: heldOut, c0 }) {
  if (!heldOut) return [];
  if (heldOut.measure === "agreement") {
    return [["Held-out agreement", withDetail(percent(heldOut.model_accuracy), `with the expert, on ${counted(heldOut.rows, "row")} with no truth`)]];
  }
  const { deferral, confidence_threshold: threshold } = heldOut.system_cost;
  const rival = threshold < deferral ? withDetail(fixed(threshold), "lower than this model's") : fixed(threshold);
  return [
    ["Held-out cost", withDetail(fixed(deferral), `${counted(heldOut.rows, "row")}, at c0 ${exact(c0)}`)],
    ["With a plain confidence threshold", rival],
  ];
}
