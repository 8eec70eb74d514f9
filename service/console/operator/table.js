// Tables of figures.

import { element, setChildren } from "../shared/dom.js";
import { NONE, counted, interval, percent } from "../shared/format.js";

export const tag = (text, tone = "") => element("span", { class: `tag ${tone}` }, text);

export const line = (text, tone = "muted") => element("p", { class: tone }, text);
export const figure = (value, beside) => element("p", { class: "figure" }, element("b", {}, value), " ", beside);

/** Returns a value with a lesser line beneath it. */
export const withDetail = (value, detail) => element("span", {}, value, element("small", {}, detail));

/** Returns an estimated share, with its interval and rows beneath it. */
export const estimatedShare = (found) =>
  found ? withDetail(percent(found.value), `${interval(found, percent)} · ${counted(found.rows, "row")}`) : NONE;

/** Shows a table. Each column is [heading, item => text or node, class]. The first column heads its row. */
export function showTable(place, items, columns, whenEmpty) {
  if (!items.length) return setChildren(place, element("p", { class: "empty" }, whenEmpty));
  if (!place.querySelector("table")) place.replaceChildren(element("table", {}, element("thead"), element("tbody")));
  const headings = columns.map(([heading, , kind = ""]) => element("th", { scope: "col", class: kind }, heading));
  const cells = (item) =>
    columns.map(([heading, content, kind = ""], index) =>
      index
        ? element("td", { class: kind, "data-heading": heading.textContent ?? heading }, content(item))
        : element("th", { scope: "row", class: kind }, content(item)),
    );
  setChildren(place.querySelector("thead"), element("tr", {}, ...headings));
  setChildren(place.querySelector("tbody"), ...items.map((item) => element("tr", {}, ...cells(item))));
}

/** Shows a list of facts. Each fact is [name, text or node]. */
export function showFacts(place, facts) {
  const rows = facts.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value)));
  setChildren(place, ...rows);
}
