// Numbers, times and names as the pages write them, in the reader's locale.

export const NONE = "–";
export const PERIODS = { hour: "this hour", day: "today", week: "this week", month: "this month" };

function formatter(options) {
  const { format } = new Intl.NumberFormat(undefined, options);
  return (value) => (value == null ? NONE : format(value));
}
const decimals = (digits) => ({ minimumFractionDigits: digits, maximumFractionDigits: digits });

export const count = formatter({ maximumFractionDigits: 0 });
export const fixed = formatter({ signDisplay: "negative", ...decimals(2) });
export const percent = formatter({ style: "percent", ...decimals(1) });
/** Formats a setting with all the digits that it was given. */
export const exact = formatter({ maximumSignificantDigits: 12 });
/** Formats a setting that was worked out from others. */
export const derived = formatter({ maximumSignificantDigits: 4 });
/** Formats a gain or a threshold. At a c0 of 0.002, two decimals would show both as 0. */
export const fine = formatter({ signDisplay: "negative", maximumSignificantDigits: 3, maximumFractionDigits: 6, roundingPriority: "lessPrecision" });
export const exactPercent = formatter({ style: "percent", maximumSignificantDigits: 12 });

const small = formatter({ maximumSignificantDigits: 2 });
/** Formats an amount of money. A model's price may be a fraction of a cent, which must not read as free. */
export const money = (value) => (value && Math.abs(value) < 0.1 ? small : fixed)(value);

const signed = formatter({ signDisplay: "exceptZero", ...decimals(1) });
/** Formats the difference between two shares. */
export const points = (difference) => signed(100 * difference);

const compact = formatter({ notation: "compact", maximumSignificantDigits: 4 });
/** Formats an amount of money for a headline, which has no room for millions in full. */
export const briefMoney = (value) => (Math.abs(value) < 100_000 ? money : compact)(value);

export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const interval = ({ low, high }, format) => `${format(low)} to ${format(high)}`;

export function duration(seconds) {
  if (seconds == null) return NONE;
  const units = [[172_800, 86_400, "days"], [7200, 3600, "h"], [120, 60, "min"], [1, 1, "s"], [0, 0.001, "ms"]];
  const [, size, unit] = units.find(([from]) => Math.max(seconds, 0) >= from);
  return `${(seconds / size < 10 ? small : count)(seconds / size)} ${unit}`;
}

const dated = (options) => (time) => new Date(time).toLocaleString(undefined, options);
export const moment = dated({ month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
export const instant = dated({ month: "short", day: "numeric", hour: "numeric", minute: "2-digit", second: "2-digit" });

/** Returns a caller's value as text, though it may be a list or an object. */
export const asText = (value) => (typeof value === "object" ? JSON.stringify(value) : String(value));

/** Returns the form in which two spellings of a class or an expert are equal, as in the service. */
export const foldName = (text) => text.trim().normalize("NFC").replace(/^(-?\d+)\.0+$/, "$1").toUpperCase().toLowerCase();
