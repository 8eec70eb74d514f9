// The status around the case: the counts, whether the reviewer's work is saved, and what went wrong.

import { byId, element, setChildren, setText } from "../shared/dom.js";
import { countAnswers, describeEntry } from "./outbox.js";

const DECIDED = { skip: "skipped", unanswerable: "unanswerable" };

const progress = element("span", { class: "clipped" });
const undo = element("button", { type: "button", id: "undo-skip" }, "Undo skip");
const setAside = element("div");

export function showStatus(session) {
  const { queue, answered, trouble, unsent } = session;
  if (queue) {
    byId("counts").hidden = false;
    setText(byId("model"), queue.model);
    setText(byId("open"), queue.open.toLocaleString());
    setText(byId("answered"), answered.toLocaleString());
    document.title = `${queue.open ? `(${queue.open}) ` : ""}Review · Deferral`;
  }
  const kept = unsent ? `${countAnswers(unsent)} kept in this browser until then.` : "";
  const said = trouble ? [`Trying again, since ${trouble.cause}.`, kept, trouble.advice] : [];
  setText(byId("connection"), said.filter(Boolean).join(" "));
  showProgress(session);
  showSetAside(session);
}

/** Shows a notice. It stays until dismissed: someone who is working fast would miss one that fades. */
export function notify(text, kind = "error") {
  const dismiss = element("button", { type: "button", class: "quiet", click: () => notice.remove() }, "Dismiss");
  const notice = element("p", { class: `banner ${kind}` }, element("span", {}, text), dismiss);
  byId("notices").prepend(notice);
  byId("case").scrollTop = byId("notices").scrollTop = 0;
}

/** Shows each reviewer's count of unsent answers above the sign-in form, and returns the element. */
export function showUnsent(counts) {
  const line = ([name, count]) => `${countAnswers(count)} unsent in this browser, and will be sent when ${name} signs in.`;
  const lines = element("div", { role: "status" }, ...[...counts].map((each) => element("p", { class: "banner" }, line(each))));
  byId("sign-in").before(lines);
  return lines;
}

function showProgress(session) {
  const { unsent, latest, canUndoSkip, setAside: aside } = session;
  undo.onclick = () => session.undoSkip();
  const saved = latest?.saved ? `Saved: ${latest.label ?? DECIDED[latest.verb]}` : "";
  setText(progress, unsent ? `${unsent > aside.length ? "Saving… " : ""}${unsent} unsent` : saved);
  byId("progress").classList.toggle("saved", !unsent);
  if (!progress.isConnected) byId("progress").append(progress);
  if (!canUndoSkip) undo.remove();
  else if (!undo.isConnected) byId("progress").append(undo);
}

function showSetAside(session) {
  const notices = session.setAside.map(({ slot, entry, stopped }) => {
    const why = stopped ? "the service keeps failing on it" : "something between you and the service rejects it";
    const text = `${describeEntry(entry)} isn't recorded yet, since ${why}. It is kept in this browser. Tell whoever runs the service.`;
    const button = (name, click) => element("button", { type: "button", class: "quiet", click }, name);
    const discard = () => confirm(`${describeEntry(entry)} will be lost. Discard it?`) && session.discard(slot);
    const buttons = [button("Try again", () => session.retry(slot)), button("Discard", discard)];
    return element("p", { class: "banner error set-aside", "data-slot": slot }, element("span", {}, text), ...buttons);
  });
  setChildren(setAside, ...notices);
  if (!notices.length) setAside.remove();
  else if (!setAside.isConnected) byId("notices").prepend(setAside);
}
