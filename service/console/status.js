// What the reviewer is told around the case: the counts, whether their work is saved, and what went wrong.

import { byId, element, setText } from "./dom.js";

const DECIDED = { skip: "skipped", unanswerable: "unanswerable" };

export function showStatus({ queue, answered, trouble, unsent, last }) {
  if (queue) {
    byId("counts").hidden = false;
    setText(byId("model"), queue.model);
    setText(byId("open"), queue.open.toLocaleString());
    setText(byId("answered"), answered.toLocaleString());
    document.title = `${queue.open ? `(${queue.open}) ` : ""}Review · Deferral`;
  }
  const kept = unsent ? ` ${unsent === 1 ? "1 answer is" : `${unsent} answers are`} kept in this browser until then.` : "";
  setText(byId("connection"), trouble ? `Trying again, since ${trouble}.${kept}` : "");
  const saved = last ? `Saved: ${last.label ?? DECIDED[last.verb]}` : "";
  setText(byId("progress"), unsent ? "Saving…" : saved);
  byId("progress").classList.toggle("saved", !unsent);
}

/** It stays until dismissed: someone who is working fast would miss one that fades. */
export function notify(text) {
  const dismiss = element("button", { type: "button", class: "quiet", click: () => notice.remove() }, "Dismiss");
  const notice = element("p", { class: "banner error" }, element("span", {}, text), dismiss);
  byId("notices").prepend(notice);
}
