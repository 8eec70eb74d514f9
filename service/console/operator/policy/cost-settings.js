// The policy form's field for mistake costs: a grid for a few classes, and a list of exceptions for many.

import { byId, element, setText } from "../../shared/dom.js";
import { count, counted, foldName } from "../../shared/format.js";
import { asFieldText, numberIn } from "../number-input.js";
import { exceptions, pairOf, sameCosts } from "./changes.js";

const MOST_IN_A_GRID = 5;
// Each is three controls, and all are checked at every key.
const MOST_IN_A_LIST = 300;
const LOST_NAMED = 5;

const namesIn = (costs) => [...new Set([...exceptions(costs).values()].flatMap(({ truth, answer }) => [truth, answer]))];
const tableOf = (cells) => {
  const row = ([truth, its]) => [truth, Object.fromEntries(its.map(({ answer, cost }) => [answer, cost]))];
  return cells.length ? Object.fromEntries([...Map.groupBy(cells, ({ truth }) => truth)].map(row)) : null;
};
const costInput = (label, value) =>
  element("input", { type: "text", inputmode: "decimal", "data-most": 1_000_000, placeholder: "1", "aria-label": label, value: Number.isFinite(value) ? asFieldText(value) : "" });

export class CostSettings {
  name = "costs";
  control = byId("cost-kind");
  same = sameCosts;
  #classes = [];
  #inForce = new Set();
  #table = null;
  #lost = element("p", { id: "lost-classes", class: "hint caution" });

  /**
   * Sets the classes, and returns whether they differ from those before, in which case the field has to be written
   * again.
   */
  takeClasses(classes) {
    if (JSON.stringify(classes) === JSON.stringify(this.#classes)) return false;
    this.#classes = classes;
    byId("class-names").replaceChildren(...classes.map((value) => element("option", { value })));
    return true;
  }

  /** Notes the classes in the costs in force. One that the model has lost, as in a rollback, is no fault of an edit. */
  takeInForce(costs) {
    this.#inForce.clear();
    for (const name of namesIn(costs)) this.#inForce.add(foldName(name));
  }

  read() {
    if (this.control.value !== "table") return this.control.value || null;
    return tableOf(this.#table.cells().filter(({ cost }) => cost !== null && cost !== 1));
  }

  merge(before, edited, now) {
    // To choose another kind of costs is to replace them all.
    if (this.control.value !== "table" || sameCosts(before, now)) return;
    const [old, ours, merged] = [before, edited, now].map(exceptions);
    for (const pair of old.keys()) if (!ours.has(pair)) merged.delete(pair);
    for (const [pair, cell] of ours) if (cell.cost !== old.get(pair)?.cost) merged.set(pair, cell);
    this.write(tableOf([...merged.values()]));
  }

  write(costs) {
    const given = exceptions(costs);
    const known = new Map(this.#classes.map((name) => [foldName(name), name]));
    // A grid has no place for a class that the model has lost.
    const fits = known.size <= MOST_IN_A_GRID && [...given.values()].every(({ truth, answer }) => known.has(foldName(truth)) && known.has(foldName(answer)));
    this.#table = fits ? grid(this.#classes, given) : given.size > MOST_IN_A_LIST ? tooLong(given) : list(known, this.#inForce, given);
    this.control.value = costs === "distance" ? costs : given.size ? "table" : "";
    byId("cost-table").replaceChildren(this.#table.node, this.#lost);
  }

  /** Shows the chosen kind, and makes the class fields valid or invalid. */
  update() {
    const kind = this.control.value;
    byId("cost-table").hidden = byId("cost-table").disabled = kind !== "table";
    byId("distance-hint").hidden = kind !== "distance";
    this.#table.check?.();
    const served = new Set(this.#classes.map(foldName));
    const lost = namesIn(this.read()).filter((name) => !served.has(foldName(name)) && this.#inForce.has(foldName(name)));
    const named = lost.slice(0, LOST_NAMED).map((name) => `“${name}”`).join(", ") + (lost.length > LOST_NAMED ? " and more" : "");
    setText(this.#lost, named && `The served model has no class ${named}. Those costs are kept for a version that has.`);
    const { size } = exceptions(this.read());
    const costs = kind === "distance" ? "By distance" : size ? counted(size, "exception") : "Equal";
    setText(byId("costs-state"), byId("combine").checked ? `${costs} · combining` : costs);
  }
}

function grid(classes, given) {
  const cells = [];
  const cell = (truth, answer) => {
    if (truth === answer) return element("td", { class: "muted" }, "0");
    const input = costInput(`Cost of taking “${truth}” for “${answer}”`, given.get(pairOf(truth, answer))?.cost ?? "");
    cells.push({ truth, answer, input });
    return element("td", {}, input);
  };
  const heading = (name, scope) => element("th", { scope, title: name }, element("bdi", {}, name));
  const top = element("tr", {}, element("td", { class: "corner" }, "Answer →", element("br"), "Truth ↓"), ...classes.map((name) => heading(name, "col")));
  const rows = classes.map((truth) => element("tr", {}, heading(truth, "row"), ...classes.map((answer) => cell(truth, answer))));
  return {
    node: element("table", { class: "cost-grid" }, element("thead", {}, top), element("tbody", {}, ...rows)),
    cells: () => cells.map(({ truth, answer, input }) => ({ truth, answer, cost: numberIn(input) })),
  };
}

function list(known, inForce, given) {
  const rows = element("div", { class: "exceptions" });
  const inputsOf = (row) => [...row.querySelectorAll("input")];
  const begun = (row) => inputsOf(row).some((input) => input.value.trim());
  const named = (input) => known.get(foldName(input.value)) ?? input.value;
  const labelled = (text, input) => element("label", {}, element("span", {}, text), input);
  const classInput = (label, value) =>
    labelled(label, element("input", { type: "text", list: "class-names", placeholder: "Search classes", autocapitalize: "off", spellcheck: "false", "aria-label": label, value }));

  function add({ truth = "", answer = "", cost = "" }) {
    const remove = () => {
      row.remove();
      more.focus();
      rows.dispatchEvent(new Event("input", { bubbles: true }));
    };
    const button = element("button", { type: "button", class: "quiet", "aria-label": "Remove this exception", click: remove }, "✕");
    const row = element("div", {}, classInput("Truth", truth), classInput("Answer", answer), labelled("Cost", costInput("Cost", cost)), button);
    rows.append(row);
    return row;
  }

  function check() {
    const seen = new Set();
    const unknown = ({ value }) => (known.has(foldName(value)) || inForce.has(foldName(value)) ? "" : value.trim() ? `no class is named “${value}”.` : "choose a class.");
    for (const row of rows.children) {
      const [truth, answer, cost] = inputsOf(row);
      const pair = pairOf(truth.value, answer.value);
      const clash = foldName(truth.value) === foldName(answer.value) ? "a right answer always costs 0." : seen.has(pair) ? "this mistake is listed twice." : "";
      seen.add(pair);
      cost.required = begun(row);
      truth.setCustomValidity(begun(row) ? unknown(truth) : "");
      answer.setCustomValidity(begun(row) ? unknown(answer) || clash : "");
    }
  }

  const more = element("button", { type: "button", click: () => inputsOf(add({}))[0].focus() }, "Add an exception");
  (given.size ? [...given.values()] : [{}]).forEach(add);
  const foot = element("p", { class: "hint" }, more, "Any other mistake costs 1.");
  return {
    node: element("div", { class: "cost-list" }, rows, foot),
    check,
    cells: () => [...rows.children].filter(begun).map(inputsOf).map(([truth, answer, cost]) => ({ truth: named(truth), answer: named(answer), cost: numberIn(cost) ?? NaN })),
  };
}

function tooLong(given) {
  const text = `The table has ${count(given.size)} exceptions, and this page edits up to ${MOST_IN_A_LIST}. Change it with PATCH /policy.`;
  return { node: element("p", { class: "hint" }, text), cells: () => [...given.values()] };
}
