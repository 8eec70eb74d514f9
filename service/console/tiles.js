// The five figures at the top of the console, each beside what it is held to.

import { byId, element, fill, shape } from "./dom.js";
import { count, counted, duration, exactPercent, fixed, interval, moment, money, percent } from "./format.js";

const PERIODS = { hour: "this hour", day: "today", month: "this month" };

export function showTiles(stats, now, policy) {
  show("rate", ...rate(stats, now, policy));
  show("cost", ...cost(stats));
  show("spend", ...spend(stats.money, now.budget, policy));
  show("queue", ...queue(now.queue));
  show("latency", ...latency(now.latency));
}

const show = (name, ...parts) => fill(byId(`tile-${name}`), ...parts);
const line = (text, tone = "muted") => element("p", { class: tone }, text);
const figure = (value, beside) => element("p", { class: "figure" }, element("b", {}, value), " ", beside);

/** The text around it says the same, so it is hidden from screen readers. */
function meter(share, mark, strained) {
  const across = (value) => `${100 * Math.min(1, value || 0)}%`;
  return shape(
    "svg",
    { class: `meter ${strained ? "strained" : ""}`, "aria-hidden": true },
    shape("rect", { class: "track", y: 3, width: "100%", height: 6, rx: 3 }),
    shape("rect", { class: "level", y: 3, width: across(share), height: 6, rx: 3 }),
    mark === null ? "" : shape("line", { x1: across(mark), x2: across(mark), y2: 12 }),
  );
}

function rate({ deferral_rate: rate, deferred, requests, fallbacks }, { threshold }, { c0, max_deferral_rate: target }) {
  const full = 1.25 * Math.max(rate, target);
  return [
    figure(percent(rate), target === null ? "no target" : `target ${exactPercent(target)}`),
    target !== null && meter(rate / full, target / full, rate > target),
    line(requests ? `${count(deferred)} of ${counted(requests, "request")}` : "No requests in this window"),
    fallbacks > 0 && line(`${count(fallbacks)} fell back to the model`, "caution"),
    threshold > c0 && line(`Threshold raised to ${fixed(threshold)}`, "caution"),
  ];
}

function cost({ system_cost: { expected, realized }, pending }) {
  return [
    figure(fixed(expected), "expected"),
    realized && element("p", {}, element("b", {}, fixed(realized.value)), " realised"),
    line(realized ? `95% interval ${interval(realized, fixed)}` : "The realised cost needs ground truth"),
    pending > 0 && line(`Provisional for ${count(pending)} pending`),
  ];
}

function spend({ spent, committed, consultations }, budget, { price }) {
  const parts = [figure(money(spent), `on ${counted(consultations, "consultation")}`)];
  if (budget) {
    const { used, count: cap, allowed_so_far: allowed } = budget;
    const worth = price ? `, worth ${money(used * price)} of ${money(cap * price)}` : "";
    const held = used >= cap ? `Used up until ${moment(budget.resets_at)}` : "Held back by even pacing";
    parts.push(
      meter(used / cap, allowed < cap ? allowed / cap : null, used >= allowed),
      line(`${count(used)} of ${count(cap)} ${PERIODS[budget.per]}${worth}`),
      used >= allowed && line(held, "caution"),
    );
  } else parts.push(line("No budget is set"));
  return [...parts, committed > 0 && line(`${money(committed)} more for open cases`), !price && line("No price is set")];
}

function queue({ open, taken, oldest_seconds: age }) {
  if (!open) return [figure("0", "open"), line("Nothing is waiting")];
  return [figure(count(open), "open"), line(`Oldest ${duration(age)}`), line(`${count(taken)} with reviewers`)];
}

function latency({ p50_seconds: median, p99_seconds: slow }) {
  if (median === null) return [figure(duration(null), "median"), line("No requests since it started")];
  return [figure(duration(median), "median"), line(`99% within ${duration(slow)}`), line("This replica, since it started")];
}
