// The left of the page: the case, or why there is none.

import { byId, element, setText } from "./dom.js";
import { featureTable } from "./features.js";
import { picture } from "./picture.js";

const cases = (count) => (count === 1 ? "1 case" : `${count.toLocaleString()} cases`);

/** Returns the image's zoomBy, if the case is an image. */
export function showCase(held, correctedLabel) {
  const correcting = correctedLabel !== undefined;
  const { image, features, problem } = held.input;
  const view = image ? picture(image) : { node: features ? featureTable(features) : unreadable(problem) };
  const opened = new Date(held.opened_at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const note = correcting ? `You answered “${correctedLabel}”` : `Opened ${opened} · ${held.id}`;
  show(view.node, correcting ? "Correcting" : "Case", note);
  setText(byId("announcement"), correcting ? `Correcting. ${note}` : `New case, ending in ${held.id.slice(-4)}`);
  return view.zoomBy;
}

/** Why the reviewer has no case, as {title, text, button, act}. */
export function explain(shift) {
  const { open, taken, skipped } = shift.queue ?? {};
  if (shift.paused) {
    const text = "You were away for a while, so your cases went back to the queue.";
    return { title: "Paused", text, button: "Resume", act: () => shift.resume() };
  }
  if (shift.trouble) return { title: "Waiting for the service", text: "This page carries on as soon as it is back." };
  if (shift.settled && open === 0) {
    return { title: "Nothing to review", text: "The queue is empty. New cases appear here as they arrive." };
  }
  if (shift.settled && skipped > 0 && taken < open) {
    const text = `You left ${cases(skipped)} for someone else.`;
    return { title: "Only skipped cases are left", text, button: "Review skipped cases", act: () => shift.takeSkipped() };
  }
  if (shift.settled && taken >= open) {
    const text = `Other reviewers hold ${cases(taken)}. Any that they leave will appear here.`;
    return { title: "All taken", text };
  }
  return { title: "", text: "Looking for the next case…" };
}

export function showMessage({ title, text, button, act }) {
  const node = message(title, text);
  if (button) node.append(element("button", { type: "button", class: "primary", click: act }, button));
  show(node, "Queue", "");
  if (title) setText(byId("announcement"), `${title}. ${text}`);
  node.querySelector("button")?.focus();
}

function unreadable(problem) {
  return message("This case can't be shown", `Skip it, or mark it unanswerable. The cause: ${problem}`);
}

function message(title, text) {
  const heading = title && element("h3", {}, title);
  return element("div", { class: "message" }, heading, element("p", { class: "muted" }, text));
}

function show(node, title, note) {
  byId("stage").replaceChildren(node);
  setText(byId("case-title"), title);
  setText(byId("case-note"), note);
}
