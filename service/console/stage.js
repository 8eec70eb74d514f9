// The left of the page: the case, or why there is none.

import { byId, element, setText } from "./dom.js";
import { contextTable, featureTable, filterFeatures, hasMany } from "./features.js";
import { picture } from "./picture.js";

const cases = (count) => (count === 1 ? "1 case" : `${count.toLocaleString()} cases`);

/** Returns the image's zoomBy, if the case is an image. */
export function showCase(held, correctedLabel, featureOrder) {
  const correcting = correctedLabel !== undefined;
  const context = held.context && contextTable(held.context);
  // Scores with a context leave the reviewer nothing else to see.
  const alone = context && held.input.features && !Object.keys(held.input.features).length;
  const view = held.input.image ? picture(held.input.image) : { node: alone ? context : written(held.input, featureOrder) };
  const opened = new Date(held.opened_at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const note = correcting ? `You answered “${correctedLabel}”` : `Opened ${opened} · ${held.id}`;
  show(view.node, correcting ? "Correcting" : "Case", note, alone ? null : context);
  byId("filter").hidden = !hasMany(held.input.features ?? {});
  applyFilter();
  setText(byId("announcement"), correcting ? `Correcting. ${note}` : `New case, ending in ${held.id.slice(-4)}`);
  return view.zoomBy;
}

/** The filter outlasts the case, since the next is judged by the same features. */
export function applyFilter() {
  const table = byId("stage").querySelector(".features");
  if (table && !byId("filter").hidden) filterFeatures(table, byId("filter").value);
}

/** Why the reviewer has no case, as {title, text, button, act}. */
export function explain(shift) {
  const { open, taken, skipped, for_others: forOthers } = shift.queue ?? {};
  if (shift.paused) {
    const text = "You were away for a while, so your cases went back to the queue.";
    return { title: "Paused", text, button: "Resume", act: () => shift.resume() };
  }
  if (shift.trouble) return { title: "Waiting for the service", text: "This page carries on as soon as it is back." };
  if (shift.settled && open === 0 && forOthers > 0) {
    const text = `All that remains is a second person's view of ${cases(forOthers)} that you answered. New cases appear here as they arrive.`;
    return { title: "Nothing left for you", text };
  }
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
}

function written({ features, text, problem }, featureOrder) {
  if (features) return featureTable(features, featureOrder);
  return text ? passage(text) : unreadable(problem);
}

/** The stylesheet gives each paragraph its own direction. */
function passage(text) {
  return element("div", { class: "passage", tabindex: 0, role: "group", "aria-label": "Text" }, element("p", {}, text));
}

function unreadable(problem) {
  return message("This case can't be shown", `Skip it, or mark it unanswerable. The cause: ${problem}`);
}

function message(title, text) {
  const heading = title && element("h3", {}, title);
  return element("div", { class: "message" }, heading, element("p", { class: "muted" }, text));
}

function show(node, title, note, context) {
  byId("context").replaceChildren(context || "");
  byId("context").hidden = !context;
  byId("stage").replaceChildren(node);
  setText(byId("case-title"), title);
  setText(byId("case-note"), note);
}
