// A case's row, as a table with a line for each feature.

import { element } from "./dom.js";

export function featureTable(features) {
  const lines = Object.entries(features).map(([name, value]) =>
    element(
      "tr",
      {},
      element("th", { scope: "row" }, name),
      value === null || value === "" ? element("td", { class: "muted" }, "missing") : element("td", {}, String(value)),
    ),
  );
  const table = element("table", {}, element("tbody", {}, ...lines));
  return element("div", { class: "features", tabindex: 0, role: "group", "aria-label": "Features" }, table);
}
