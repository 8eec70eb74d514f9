// The pickers that a reviewer chooses a class with: a keypad for a few classes, and a search for many.

import { element, setText } from "../shared/dom.js";
import { foldName } from "../shared/format.js";
import { searcher } from "./search.js";

const DIGITS = [..."1234567890"];
// The longest names that fit two or more to a line.
const WIDTHS = { short: 5, medium: 10 };
const LISTED = 50;

/** Returns the served version's classes, and any others that a case was made with. */
export function offeredClasses(served, own) {
  const known = new Set(served.map(foldName));
  return [...served, ...own.filter((label) => !known.has(foldName(label)))];
}

/** The order of the classes, which a promotion or a rollback may add to while the page is open. */
export class ClassOrder {
  #seen = new Map();

  /** Every class since the page opened. A new one goes last, so that no key comes to mean another class. */
  get places() {
    return [...this.#seen.values()];
  }

  /** Adds classes, and returns those that are new to a page that already had some. */
  add(classes) {
    const added = this.#seen.size ? classes.filter((label) => !this.#seen.has(foldName(label))) : [];
    for (const label of classes) this.#seen.set(foldName(label), label);
    return added;
  }
}

export const fitsKeypad = (classes) => classes.length <= DIGITS.length;

/**
 * Returns a picker for a few classes, with a button and a number key for each, as {node, reset, press}.
 * Keys go by `places`, which may also hold classes that aren't offered.
 */
export function keypad(classes, choose, { places, describe }) {
  // A class that is called "3" must be on key 3, wherever it stands in the list.
  const spare = DIGITS.filter((digit) => !places.includes(digit));
  const keyed = places.map((label) => [DIGITS.includes(label) ? label : spare.shift(), label]);
  const labels = new Map(keyed.filter(([, label]) => classes.includes(label)));
  const buttons = [...labels].map(([key, label]) =>
    element(
      "button",
      { type: "button", "aria-keyshortcuts": key, click: () => choose(label) },
      element("kbd", { "aria-hidden": "true" }, key),
      element("span", {}, label, describe(label) && element("small", {}, describe(label))),
    ),
  );
  const fits = (width) => classes.every((label) => label.length <= WIDTHS[width] && !describe(label));
  return {
    node: element("div", { class: `keypad ${Object.keys(WIDTHS).find(fits) ?? ""}` }, ...buttons),
    reset() {},
    press: (key) => labels.has(key) && choose(labels.get(key)),
  };
}

/**
 * Returns a picker that searches many classes as letters are typed, as {node, field, reset, press}.
 * `moved` is called when the matches change places.
 */
export function typeAhead(classes, choose, { describe, moved }) {
  const search = searcher(classes);
  const list = element("ul", { id: "matches", role: "listbox", "aria-label": "Matching classes", tabindex: -1 });
  const summary = element("p", { class: "muted", role: "status" });
  const input = searchField(list);
  let selected = -1;

  function select(position) {
    list.children[selected]?.setAttribute("aria-selected", "false");
    selected = Math.min(position, list.children.length - 1);
    const option = list.children[selected];
    option?.setAttribute("aria-selected", "true");
    option?.scrollIntoView({ block: "nearest" });
    input.setAttribute("aria-activedescendant", option?.id ?? "");
  }

  function option(label, at) {
    const description = describe(label) && element("small", {}, describe(label));
    return element("li", { id: `match-${at}`, role: "option", click: () => choose(label) }, label, description);
  }

  function refresh() {
    const found = search(input.value);
    // The first few of many classes are of no use, and a stray click would answer with one.
    const listed = input.value.trim() || found.length <= LISTED ? found.slice(0, LISTED) : [];
    list.replaceChildren(...listed.map(option));
    moved();
    list.scrollTop = 0;
    setText(summary, describeMatches(found.length, listed.length));
    // Nothing is selected until something is typed, so a stray Enter answers nothing.
    select(input.value.trim() ? 0 : -1);
  }

  function clear() {
    input.value = "";
    refresh();
  }

  const keys = {
    ArrowDown: () => select(selected + 1),
    ArrowUp: () => select(Math.max(0, selected - 1)),
    Enter: () => list.children[selected]?.click(),
    Escape: clear,
  };
  input.addEventListener("input", refresh);
  input.addEventListener("keydown", (event) => {
    if (event.isComposing || !(event.key in keys)) return;
    event.preventDefault();
    keys[event.key]();
  });
  return {
    node: element("div", { class: "type-ahead" }, input, list, summary),
    field: input,
    reset(typed = "") {
      input.value = typed;
      refresh();
    },
    /** Takes a key that was pressed while the case had the focus. A character lands in the field by itself. */
    press(key) {
      input.focus();
      if (key === "Enter") keys.Enter();
    },
  };
}

function searchField(list) {
  return element("input", {
    role: "combobox",
    placeholder: "Type a class, then Enter",
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    "aria-label": "Class",
    "aria-autocomplete": "list",
    "aria-controls": list.id,
    "aria-expanded": "true",
  });
}

function describeMatches(found, listed) {
  if (found === 0) return "No class matches.";
  if (listed === 0) return `Type to search ${found.toLocaleString()} classes.`;
  if (listed < found) return `${listed} of ${found.toLocaleString()} classes. Type to narrow them.`;
  return found === 1 ? "1 class" : `${found} classes`;
}
