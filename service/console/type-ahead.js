// Choosing among many classes: type a few letters, then Enter.

import { element, setText } from "./dom.js";

const LISTED = 50;

const words = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().split(/[\s_-]+/).filter(Boolean);

/** The classes that hold every typed word: the exact name first, then by where the match starts, then the shortest. */
function search(index, typed) {
  const parts = words(typed);
  if (!parts.length) return index.map(({ label }) => label);
  const phrase = parts.join(" ");
  const rank = ({ label, plain }) =>
    [label === typed.trim(), plain.startsWith(phrase), plain.includes(` ${parts[0]}`), true].indexOf(true);
  return index
    .filter(({ plain }) => parts.every((part) => plain.includes(part)))
    .sort((a, b) => rank(a) - rank(b) || a.plain.length - b.plain.length)
    .map(({ label }) => label);
}

/** Returns a picker: {node, reset, press}. */
export function typeAhead(classes, choose) {
  const index = classes.map((label) => ({ label, plain: words(label).join(" ") }));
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

  function refresh() {
    const found = search(index, input.value);
    const option = (label, at) => element("li", { id: `match-${at}`, role: "option", click: () => choose(label) }, label);
    list.replaceChildren(...found.slice(0, LISTED).map(option));
    list.scrollTop = 0;
    setText(summary, describe(found.length));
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
    reset() {
      clear();
      input.focus();
    },
    press: () => input.focus(),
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

function describe(count) {
  if (count === 0) return "No class matches.";
  if (count > LISTED) return `${LISTED} of ${count.toLocaleString()} classes. Type to narrow them.`;
  return count === 1 ? "1 class" : `${count} classes`;
}
