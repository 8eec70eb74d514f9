// Figures: alone, in tables and in lists.

import { element, setChildren } from "../shared/dom.js";
import { NONE, count, counted, interval, percent } from "../shared/format.js";

export const tag = (text, tone = "") => element("span", { class: `tag ${tone}` }, text);

export const line = (text, tone = "muted") => element("p", { class: tone }, text);
export const figure = (value, unit) => element("p", { class: "figure" }, element("b", {}, value), " ", element("span", {}, unit));

/** Returns a value with a lesser line beneath it. */
export const withDetail = (value, detail) => element("span", {}, value, element("small", {}, detail));

/** Returns an estimated share, with its interval and rows beneath it. */
export const estimatedShare = (found) =>
  found ? withDetail(percent(found.value), `${interval(found, percent)} · ${counted(found.rows, "row")}`) : NONE;

/** Returns a share, with its counts and interval beneath it. */
export function countedShare(found) {
  if (!found) return NONE;
  const parts = [`${count(found.value * found.rows)} of ${count(found.rows)}`, interval(found, percent)];
  return withDetail(percent(found.value), element("span", { class: "parts" }, ...parts.map((part) => element("span", {}, part))));
}

/** Shows a table. Each column is [heading, item => text or node, class]. The first column heads its row. */
export function showTable(place, items, columns, whenEmpty) {
  if (!items.length) return setChildren(place, element("p", { class: "empty" }, whenEmpty));
  if (!place.querySelector("table")) place.replaceChildren(element("table", {}, element("thead"), element("tbody")));
  const headings = columns.map(([heading, , kind = ""]) => element("th", { scope: "col", class: kind }, heading));
  const cells = (item) =>
    columns.map(([heading, content, kind = ""], index) => {
      const shown = content(item);
      const attributes = { class: shown === NONE ? `${kind} none` : kind, "data-heading": heading.textContent ?? heading };
      return index ? element("td", attributes, shown) : element("th", { scope: "row", ...attributes }, shown);
    });
  setChildren(place.querySelector("thead"), element("tr", {}, ...headings));
  setChildren(place.querySelector("tbody"), ...items.map((item) => element("tr", {}, ...cells(item))));
}

/** Shows a list of facts. Each fact is [name, text or node]. */
export function showFacts(place, facts) {
  const rows = facts.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value)));
  setChildren(place, ...rows);
}
