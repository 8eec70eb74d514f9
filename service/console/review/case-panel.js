// The panel that shows the case, as an image, a text or a table of features, or else says why there is none.

import { byId, element, setText } from "../shared/dom.js";
import { asText, counted, foldName } from "../shared/format.js";
import { words } from "./search.js";

const MAX_ZOOM = 16;
// A thumbnail blown up to fill a monitor is harder to read than one at about this many pixels.
const COMFORTABLE_SIDE = 420;
const TINY_SIDE = 64;
const FEW = 12;
const WIDEST_NAME = 32;
const LONG_VALUE = 40;

/** Shows a case. For an image, it returns the function that zooms it. */
export function showCase(held, correctedLabel, featureOrder) {
  const correcting = correctedLabel !== undefined;
  const context = held.context && contextTable(held.context);
  // Scores with a context leave the reviewer nothing else to see.
  const alone = context && held.input.features && !Object.keys(held.input.features).length;
  const view = held.input.image ? imageView(held.input.image) : { node: alone ? context : inputNode(held.input, featureOrder) };
  const opened = new Date(held.opened_at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const note = correcting ? `You answered “${correctedLabel}”` : `Opened ${opened} · ${held.id}`;
  showInPanel(view.node, correcting ? "Correcting" : "Case", note, alone ? null : context);
  byId("filter").hidden = !hasMany(held.input.features ?? {});
  applyFilter();
  setText(byId("announcement"), correcting ? `Correcting. ${note}` : `New case, ending in ${held.id.slice(-4)}`);
  return view.zoomBy;
}

/** Filters the shown features. The filter outlasts the case, since the next is judged by the same features. */
export function applyFilter() {
  const table = byId("case-body").querySelector(".features");
  if (table && !byId("filter").hidden) filterFeatures(table, byId("filter").value);
}

/** Returns why the reviewer has no case, as {title, text, button, act}. */
export function whyNoCase(session) {
  const { open, taken, held, skipped, for_others: forOthers } = session.queue ?? {};
  if (session.paused) {
    const text = "You were away for a while, so your cases went back to the queue.";
    return { title: "Paused", text, button: "Resume", act: () => session.resume() };
  }
  if (session.trouble) return { title: "Waiting for the service", text: "This page carries on as soon as it is back." };
  if (session.settled && open === 0 && forOthers > 0) {
    const text = `All that remains is a second person's view of ${counted(forOthers, "case")} that you answered. New cases appear here as they arrive.`;
    return { title: "Nothing left for you", text };
  }
  if (session.settled && open === 0) {
    return { title: "Nothing to review", text: "The queue is empty. New cases appear here as they arrive." };
  }
  if (session.settled && session.heldElsewhere.length) {
    const text = `You hold ${counted(session.heldElsewhere.length, "case")} in another tab or on another device.`;
    return { title: "Your cases are open elsewhere", text, button: "Continue here", act: () => session.takeOver() };
  }
  if (session.settled && skipped > 0 && taken < open) {
    const text = `You left ${counted(skipped, "case")} for someone else.`;
    return { title: "Only skipped cases are left", text, button: "Review skipped cases", act: () => session.takeSkipped() };
  }
  if (session.settled && held.length >= open) {
    return { title: "Nothing left for you", text: "All that remains is to send your answers. New cases appear here as they arrive." };
  }
  if (session.settled && taken >= open) {
    const text = `Other reviewers hold ${counted(taken - held.length, "case")}. Any that they leave will appear here.`;
    return { title: "All taken", text };
  }
  return { title: "", text: "Looking for the next case…" };
}

export function showMessage({ title, text, button, act }) {
  const node = message(title, text);
  if (button) node.append(element("button", { type: "button", class: "primary", click: act }, button));
  showInPanel(node, "Queue", "");
  if (title) setText(byId("announcement"), `${title}. ${text}`);
}

function inputNode({ features, text, problem, final }, featureOrder) {
  if (features) return featureTable(features, featureOrder);
  return problem ? unreadable(problem, final) : passage(text);
}

/** Returns a text's node. The stylesheet gives each paragraph its own direction. */
function passage(text) {
  return element("div", { class: "passage", tabindex: 0, role: "group", "aria-label": "Text" }, element("p", {}, text));
}

function unreadable(problem, final) {
  if (final) return message("This case can't be shown", `The service won't send it, since ${problem}.`);
  return message("This case hasn't loaded", `Trying again, since ${problem}. If it stays so, skip it, and tell whoever runs the service.`);
}

function message(title, text) {
  const heading = title && element("h3", {}, title);
  return element("div", { class: "message" }, heading, element("p", { class: "muted" }, text));
}

function showInPanel(node, title, note, context) {
  byId("context").replaceChildren(context || "");
  byId("context").hidden = !context;
  byId("case-body").replaceChildren(node);
  setText(byId("case-title"), title);
  setText(byId("case-note"), note);
}

/** Returns a view of an image that is fitted to its frame, with zoom and drag, as {node, zoomBy}. */
function imageView(image) {
  const side = Math.max(image.naturalWidth, image.naturalHeight);
  Object.assign(image, { alt: "The image to classify", draggable: false, className: side <= TINY_SIDE ? "tiny" : "" });
  image.style.setProperty("--ratio", image.naturalWidth / image.naturalHeight);
  image.style.setProperty("--widest", `${image.naturalWidth * Math.max(2, COMFORTABLE_SIDE / side)}px`);
  image.style.setProperty("--zoom", 1);

  let zoom = 1;
  const frame = element("div", { class: "frame", tabindex: 0, role: "group", "aria-label": "Image" }, image);
  const control = (label, text, factor) =>
    element("button", { type: "button", class: "quiet", title: label, "aria-label": label, click: () => zoomBy(factor) }, text);
  const level = control("Fit the image", "Fit", 0);

  /** Zooms about the middle of the frame. A factor of 0 fits the image again. */
  function zoomBy(factor) {
    const x = (frame.scrollLeft + frame.clientWidth / 2) / frame.scrollWidth;
    const y = (frame.scrollTop + frame.clientHeight / 2) / frame.scrollHeight;
    zoom = Math.min(MAX_ZOOM, Math.max(1, zoom * factor));
    image.style.setProperty("--zoom", zoom);
    frame.classList.toggle("zoomed", zoom > 1);
    level.textContent = zoom > 1 ? `${zoom}×` : "Fit";
    frame.scrollTo(x * frame.scrollWidth - frame.clientWidth / 2, y * frame.scrollHeight - frame.clientHeight / 2);
  }

  frame.addEventListener("dblclick", () => zoomBy(zoom > 1 ? 0 : 4));
  image.onpointermove = (event) => {
    if (event.pointerType === "mouse" && event.buttons === 1) frame.scrollBy(-event.movementX, -event.movementY);
  };
  const controls = element("div", { class: "zoom" }, control("Zoom in", "+", 2), level, control("Zoom out", "−", 0.5));
  return { node: element("div", { class: "picture" }, frame, controls), zoomBy };
}

const hasMany = (features) => Object.keys(features).length > FEW;

/**
 * Returns a table with a line for each feature, those in `order` first.
 * The stylesheet may set the lines side by side.
 */
function featureTable(features, order = []) {
  const places = new Map(order.map((name, place) => [foldName(name), place]));
  const place = ([name]) => places.get(foldName(name)) ?? order.length;
  const entries = Object.entries(features).sort((a, b) => place(a) - place(b));
  const table = element("table", {}, element("tbody", {}, ...entries.map(featureLine)));
  // By the names alone, so that the columns are the same in every case.
  const longest = entries.reduce((most, [name]) => Math.max(most, name.length), 0);
  table.style.setProperty("--name-width", `${Math.min(longest, WIDEST_NAME)}ch`);
  const attributes = { class: hasMany(features) ? "features" : "features few", tabindex: 0, role: "group", "aria-label": "Features" };
  return element("div", attributes, element("p", { class: "muted", role: "status", hidden: "" }), table);
}

/** Returns a table of what the caller sent beside the input. */
function contextTable(context) {
  const table = element("table", {}, element("tbody", {}, ...Object.entries(context).map(featureLine)));
  return element("div", { class: "features few context", tabindex: 0, role: "group", "aria-label": "Context" }, table);
}

/** Shows the lines of a `featureTable` whose names hold every typed word. Commas part alternatives. */
function filterFeatures(node, typed) {
  const wanted = typed.split(",").map(words).filter((parts) => parts.length);
  const lines = [...node.querySelectorAll("tr")];
  for (const each of lines) {
    const name = words(each.firstChild.textContent).join("");
    each.hidden = wanted.length > 0 && !wanted.some((parts) => parts.every((part) => name.includes(part)));
  }
  const count = node.querySelector("p");
  count.hidden = !wanted.length;
  setText(count, `${lines.filter((each) => !each.hidden).length} of ${lines.length} features match the filter.`);
}

function featureLine([name, value]) {
  const missing = value === null || value === "";
  const cell = missing ? element("td", { class: "muted" }, "missing") : element("td", {}, asText(value));
  return element("tr", cell.textContent.length > LONG_VALUE ? { class: "long" } : {}, element("th", { scope: "row" }, name), cell);
}
