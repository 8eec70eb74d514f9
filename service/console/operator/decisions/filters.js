// The form above the list of decisions, kept in step with the page's address.

import { byId, element, setChildren } from "../../shared/dom.js";
import { address, followAddress, navigate } from "../address.js";
import { numberIn, validateNumber } from "../number-input.js";

const TYPING_MS = 300;
const KINDS = {
  wrong: { wrong: true },
  audits: { audited: true },
  disputed_audits: { audited: true, disagreed: true },
  disagreements: { disagreed: true },
};

const form = byId("filters");
const fields = [...form.elements].filter((field) => field.name);
const version = form.elements.model_version;
const isTime = (field) => field.type === "datetime-local";

/** Calls `changed` now, and whenever the filters or the page of results change. */
export function followFilters(changed) {
  let timer, seen;
  const apply = () => {
    clearTimeout(timer);
    validateNumber(version);
    if (!version.reportValidity()) return;
    const values = Object.fromEntries(fields.map((field) => [field.name, valueOf(field)]));
    const different = fields.filter((field) => values[field.name] !== (address().get(field.name) ?? ""));
    // Back undoes a search as a whole, rather than letter by letter.
    const replace = different.every((field) => field.tagName === "INPUT" && address().has(field.name) && values[field.name]);
    if (different.length) navigate({ ...values, before: null }, { replace });
  };
  form.addEventListener("input", ({ target }) => {
    clearTimeout(timer);
    timer = setTimeout(apply, target.tagName === "INPUT" ? TYPING_MS : 0);
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    apply();
  });
  byId("clear-filters").addEventListener("click", () => {
    for (const field of fields) field.value = "";
    apply();
  });
  followAddress(() => {
    const now = JSON.stringify([...fields.map((field) => field.name), "before", "view"].map((name) => address().get(name)));
    if (now === seen) return;
    seen = now;
    fields.forEach(restore);
    byId("clear-filters").disabled = !isFiltered();
    byId("more-filters").open ||= fields.some((field) => field.value && field.closest("details"));
    changed();
  });
}

export const isFiltered = () => fields.some((field) => address().get(field.name));

/** Returns the filters, as GET /decisions takes them. */
export function filters() {
  const given = fields.map((field) => [field.name, valueOf(field)]).filter(([, value]) => value);
  const { find, only, ...plain } = Object.fromEntries(given);
  return { ...plain, ...KINDS[only], ...(find && { reference: find }) };
}

/** Sets the experts and reviewers to filter by. One that has since been removed stays on offer while it is chosen. */
export function setFilterChoices(experts, reviewers) {
  for (const [select, names] of [[form.elements.expert, experts], [form.elements.reviewer, reviewers]]) {
    const chosen = select.value;
    setChildren(select, select.options[0], ...[...new Set([...names, chosen])].filter(Boolean).map(option));
    if (select.value !== chosen) select.value = chosen;
  }
}

const option = (name) => element("option", { value: name }, name);

/**
 * Returns a filter's value.
 * Times are typed in the reader's zone and kept in UTC, so that a link means the same everywhere.
 */
function valueOf(field) {
  if (isTime(field)) return new Date(field.value).toJSON() ?? "";
  return field === version && numberIn(field) ? String(numberIn(field)) : field.value.trim();
}

function restore(field) {
  const value = address().get(field.name) ?? "";
  if (valueOf(field) === value) return;
  if (field.tagName === "SELECT" && ![...field.options].some((each) => each.value === value)) field.append(option(value));
  field.value = isTime(field) ? localTime(new Date(value)) : value;
  field.setCustomValidity("");
}

const localTime = (time) => new Date(time - time.getTimezoneOffset() * 60_000).toJSON()?.slice(0, -1) ?? "";
