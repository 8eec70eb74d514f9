// Accuracy by class and the commonest confusions, with what they rest on.

import { byId, element, setChildren, setText } from "../shared/dom.js";
import { NONE, count, foldName, interval, moment, percent } from "../shared/format.js";
import { showTable, withDetail } from "./table.js";

const CLASSES_SHOWN = 50;
const WORDS = {
  accuracy: { title: "Accuracy by class", label: "Truth", model: "Model right", has: "truth", none: "No decision in this window has ground truth." },
  agreement: { title: "Agreement by class", label: "Expert said", model: "Model agreed", has: "an expert's answer", none: "No expert has answered in this window." },
};
const LIMITS = {
  accuracy: "They hold for the rest only if your truth is a fair sample: truth that comes with complaints makes a class look worse.",
  agreement: "This is not accuracy: either may be wrong.",
};

/** Returns a share, with its counts and interval beneath it. */
export const countedShare = (found) =>
  found ? withDetail(percent(found.value), element("span", { class: "parts" }, ...[`${count(found.value * found.rows)} of ${count(found.rows)}`, interval(found, percent)].map((part) => element("span", {}, part)))) : NONE;

// A model that has learnt nothing gives no label.
const name = (label) => (label ? element("bdi", {}, label) : "No label");

export class ByClass {
  #search = byId("class-search");
  #against = byId("against");
  #chosen = false;
  #figures = null;

  constructor() {
    this.#search.oninput = () => this.#draw();
    this.#against.onchange = () => {
      this.#chosen = true;
      this.#draw();
    };
  }

  show(figures) {
    this.#figures = figures;
    if (!this.#chosen) this.#against.value = figures.accuracy.rows || !figures.agreement.rows ? "accuracy" : "agreement";
    this.#draw();
  }

  /** Shows a message in place of the figures, which may be another window's. */
  say(text) {
    this.#figures = null;
    setChildren(byId("classes-basis"), element("p", {}, text));
    byId("class-figures").hidden = true;
  }

  #draw() {
    if (!this.#figures) return;
    const kind = this.#against.value;
    const [words, figures, isTruth] = [WORDS[kind], this.#figures[kind], kind === "accuracy"];
    const sought = foldName(this.#search.value);
    const matches = (...labels) => labels.some((label) => foldName(label ?? "").includes(sought));
    // Or class 7 would be lost among 17, 27 and 700.
    const exactFirst = (one, other) => (foldName(other.label) === sought) - (foldName(one.label) === sought);
    const classes = figures.classes.filter(({ label }) => matches(label)).sort(exactFirst);
    setText(byId("classes-title"), words.title);
    setChildren(byId("classes-basis"), ...(figures.rows ? basis(figures, kind) : [element("p", {}, words.none)]));
    byId("class-figures").hidden = !figures.rows;
    showTable(byId("classes"), classes.slice(0, CLASSES_SHOWN), [
      [words.label, ({ label }) => name(label)],
      [words.model, ({ model }) => countedShare(model), "number"],
      ...(isTruth ? [["Final label right", ({ final }) => countedShare(final), "number"]] : []),
      ["Mostly taken for", (each) => (each.taken_for === null ? NONE : withDetail(name(each.taken_for), `${count(each.taken_for_count)} of ${count(each.model.rows)}`))],
    ], `No class with ${words.has} matches.`);
    const more = classes.length > CLASSES_SHOWN ? `The first ${CLASSES_SHOWN} of ${count(classes.length)}: search for the others. ` : `Classes listed: ${count(classes.length)}. `;
    const unseen = figures.unseen_classes ? `With no rows, and so not listed: ${count(figures.unseen_classes)}.` : "";
    setText(byId("classes-listed"), more + unseen);
    showTable(byId("confusions"), figures.confusions.filter((each) => matches(each.label, each.model_label)), [
      [words.label, ({ label }) => name(label)],
      ["Model said", (each) => name(each.model_label)],
      ["Of that class", ({ share }) => countedShare(share), "number"],
      ...(isTruth ? [["Not put right", ({ uncaught }) => count(uncaught), "number"]] : []),
    ], figures.confusions.length ? "None of the commonest matches." : "None.");
  }
}

function basis({ rows, requests, cut_at: cut, uneven, hard_share: hard, hard_share_of_requests: usual }, kind) {
  const span = cut ? `since ${moment(cut)}; earlier ones weren't read` : "in this window";
  const lean = hard > usual ? "worse" : "better";
  return [
    element("p", {}, `Counts with 95% intervals, on the requests that have ${WORDS[kind].has}: ${count(rows)} of ${count(requests)} ${span}. ${LIMITS[kind]}`),
    uneven && element("p", { class: "caution" }, `No fair sample: hard inputs, deferred or held back, are ${percent(hard)} of these rows but ${percent(usual)} of requests. The model probably looks ${lean} here than it is.`),
  ];
}
