// A search that finds a name from a few typed letters, whatever its case, accents and punctuation.

// These have no plain letter within them for Unicode to split off.
const LETTERS = { ø: "o", ł: "l", đ: "d", ı: "i", ß: "ss", æ: "ae", œ: "oe" };

/**
 * Splits a text into plain words.
 * An apostrophe joins what it stands between, as in "potter's". Other punctuation parts words.
 */
export function words(text) {
  const bare = text.replace(/['’‘ʼ`´]/g, "").normalize("NFKD").toLowerCase().replace(/\p{M}/gu, "");
  return bare.replace(/[øłđıßæœ]/g, (letter) => LETTERS[letter]).match(/[\p{L}\p{N}]+/gu) ?? [];
}

/** Returns a function from typed text to the labels that match it, best first. */
export function searcher(labels) {
  const index = labels.map((label) => ({
    label,
    lower: label.toLowerCase(),
    own: words(label),
    joined: words(label).join(""),
    // As in "tabby, tabby cat".
    synonyms: label.split(",").map((each) => words(each).join(" ")),
  }));
  return (text) => {
    const typed = text.trim();
    if (!typed) return labels;
    const tests = ranks(typed);
    return index
      .map((entry) => ({ label: entry.label, rank: tests.findIndex((test) => test(entry)) }))
      .filter(({ rank }) => rank >= 0)
      .sort((a, b) => a.rank - b.rank || a.label.length - b.label.length)
      .map(({ label }) => label);
  };
}

/** Returns the ways in which a label can match, best first. */
function ranks(typed) {
  const parts = words(typed);
  const phrase = parts.join(" ");
  // Punctuation is all that tells "C++" from "C#", or "-1" from "1".
  const exact = ({ lower }) => lower === typed.toLowerCase();
  if (!parts.length) return [exact, ({ label }) => label.includes(typed)];
  return [
    exact,
    ({ synonyms }) => synonyms[0] === phrase,
    ({ synonyms }) => synonyms.includes(phrase),
    // A "tiger cat" is a cat, and a "cat bear" isn't.
    ({ synonyms }) => synonyms[0].endsWith(` ${phrase}`),
    ({ own }) => parts.every((part) => own.includes(part)),
    // As "tshirt" for "T-shirt".
    ({ own }) => own.some((word, at) => own.slice(at, at + 2).join("") === phrase),
    ({ own }) => own.join(" ").startsWith(phrase),
    ({ own }) => parts.every((part) => own.some((word) => word.startsWith(part))),
    ({ own }) => parts.every((part) => own.some((word) => word.includes(part))),
    ({ joined }) => joined.includes(parts.join("")),
  ];
}
