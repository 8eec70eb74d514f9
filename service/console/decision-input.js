// A decision's input, or why there is none to show.

import { call } from "./api.js";
import { name } from "./decision-words.js";
import { element } from "./dom.js";
import { asText } from "./format.js";
import { showFacts } from "./table.js";

const ABSENT = {
  not_kept: "The input wasn't kept. By default, only those that go to a reviewer are. To keep more, start the service with --keep-inputs consulted, or all.",
  gone: "The input is no longer stored. Either --keep-inputs-days has deleted it, or --keep-inputs left it out at the time.",
};
const TINY_SIDE = 64;

const note = (text) => element("p", { class: "muted" }, text);
const scrolling = (label, content) => element("div", { class: "long", tabindex: 0, role: "group", "aria-label": label }, content);

/** Resolves to nodes. */
export async function inputOf(decision) {
  return [...(await stored(decision)), ...values("Context", Object.entries(decision.context ?? {}))];
}

async function stored({ id, input, truncated }) {
  if (input !== "kept") return [note(ABSENT[input])];
  let sent;
  try {
    sent = await call("GET", `/decisions/${id}/input`);
  } catch (error) {
    if (error.status === 404) return [note(ABSENT.gone)];
    if (error.passing) throw error;
    return [note("The input is stored, but can't be shown.")];
  }
  if (sent instanceof Blob) return [await image(sent)];
  if (sent.text !== undefined) {
    const passage = scrolling("Text", element("p", { class: "sent-text" }, sent.text));
    return truncated ? [passage, note("The model read only part of this text.")] : [passage];
  }
  const scores = Object.entries(sent.scores ?? {}).sort(([, one], [, other]) => other - one);
  return [...values("Scores", scores), ...values("Features", Object.entries(sent.features ?? {}))];
}

async function image(blob) {
  const node = element("img", { src: URL.createObjectURL(blob), alt: "The image that was sent" });
  try {
    await node.decode();
  } catch {
    return note("This browser can't show the image.");
  } finally {
    URL.revokeObjectURL(node.src);
  }
  node.classList.toggle("enlarged", Math.max(node.naturalWidth, node.naturalHeight) <= TINY_SIDE);
  return node;
}

function values(title, entries) {
  if (!entries.length) return [];
  const list = element("dl");
  const shown = (value) => (value === null || value === "" ? element("span", { class: "muted" }, "missing") : name(asText(value)));
  showFacts(list, entries.map(([key, value]) => [name(key), shown(value)]));
  return [element("h4", {}, title), scrolling(title, list)];
}
