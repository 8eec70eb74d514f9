// Numbers as people type them, read as the page shows them in the reader's locale.
// A browser's own number field drops what it doesn't expect, so "0,25" would be 25.

import { count, exact } from "../shared/format.js";

const { format } = new Intl.NumberFormat();
const mark = (type) => new Intl.NumberFormat().formatToParts(1234567.5).find((part) => part.type === type)?.value;
const DIGITS = [...Array(10).keys()].map((digit) => format(digit));
const POINT = mark("decimal");

/**
 * Rewrites a number in a plain keyboard's characters.
 * French groups with a narrow space, Swiss with ’, and Arabic has its own digits.
 */
const plain = (text) =>
  [...text.trim()].map((each) => (DIGITS.includes(each) ? DIGITS.indexOf(each) : each)).join("").replace(/\s/g, " ").replaceAll("’", "'");

const GROUP = plain(`0${mark("group")}0`).slice(1, -1);
const UNGROUPED = new RegExp(`^(\\d+[.,${POINT}]?\\d*|[.,${POINT}]\\d+)(e[+-]?\\d+)?$`, "i");
const THOUSANDS_OR_DECIMALS = /^([1-9]\d{0,2})[.,](\d{3})$/;

/** Returns the text for a field that reads back as exactly this value. */
export const asFieldText = (value) => String(value).replace(".", POINT).replace(/\d/g, (digit) => DIGITS[digit]);

/** Returns a field's number: null if it is empty, and NaN if it is invalid. */
export function numberIn(control) {
  const { value = NaN } = parseField(control);
  return value;
}

/** Makes the field valid or invalid, with the reason. */
export function validateNumber(control) {
  control.setCustomValidity(parseField(control).problem ?? "");
}

function parseField({ value: typed, required, dataset: { above, least = 0, most = Number.MAX_VALUE, unit } }) {
  const trimmed = unit === "percent" ? plain(typed).replace(/(?<=\d) *[%٪]$|^% *(?=\d)/, "") : plain(typed);
  if (trimmed === "") return required ? { problem: "give a number." } : { value: null };
  const text = withoutGroups(trimmed);
  if (unit === "count" && !/^\d+$/.test(text)) return { problem: `write a whole number, such as ${asFieldText(10_000)} or ${count(10_000)}.` };
  if (!UNGROUPED.test(text)) return { problem: `write a number of 0 or more in digits, such as ${asFieldText(0.25)} or ${count(10_000)}.` };
  const value = Number(text.replace(POINT, ".").replace(",", "."));
  // Elsewhere this is a number of thousands. It has decimals only if the page would write them just so.
  const [, whole, rest] = trimmed === text ? (text.match(THOUSANDS_OR_DECIMALS) ?? []) : [];
  if (whole && text !== plain(asFieldText(value))) {
    return { problem: `${typed.trim()} can be read in two ways. Write ${asFieldText(Number(whole + rest))} or ${asFieldText(value)}.` };
  }
  if (value <= Number(above)) return { problem: `it must be above ${exact(Number(above))}.` };
  if (value < Number(least)) return { problem: `the least is ${exact(Number(least))}.` };
  return value <= Number(most) ? { value } : { problem: `the most is ${exact(Number(most))}.` };
}

/**
 * Drops the marks between thousands, but only where they belong: in threes, or where the page puts them, as in India.
 */
function withoutGroups(text) {
  const [whole, ...decimals] = text.split(POINT);
  const groups = whole.split(GROUP);
  const digits = groups.join("");
  if (!/^[1-9]\d*$/.test(digits)) return text;
  const inThrees = groups.every((group, at) => (at ? /^\d{3}$/ : /^\d{1,3}$/).test(group));
  return inThrees || whole === plain(format(BigInt(digits))) ? [digits, ...decimals].join(POINT) : text;
}
