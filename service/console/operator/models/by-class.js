// Accuracy by class and the commonest confusions, with what they rest on.

import { byId, element, setChildren, setText } from "../../shared/dom.js";
import { NONE, count, foldName, moment, percent } from "../../shared/format.js";
import { explainFailure } from "../failures.js";
import { countedShare, showTable, withDetail } from "../table.js";

const CLASSES_SHOWN = 50;
const WORDS = {
  accuracy: { title: "Accuracy by class", label: "Truth", model: "Model right", has: "truth", none: "No decision in this period has ground truth." },
  agreement: { title: "Agreement by class", label: "Expert said", model: "Model agreed", has: "an expert's answer", none: "No expert has answered in this period." },
};
const LIMITS = {
  accuracy: "They hold for the rest only if your truth is a fair sample: truth that comes with complaints makes a class look worse.",
  agreement: "This is not accuracy: either may be wrong.",
};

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

  /** Shows the figures, or why there are none. */
  show({ figures, error }) {
    this.#figures = figures;
    if (!figures) {
      setChildren(byId("classes-state"), element("p", {}, error ? `No figures. ${explainFailure(error)}` : "Counting…"));
      byId("class-figures").hidden = true;
      return;
    }
    if (!this.#chosen) this.#against.value = figures.accuracy.rows || !figures.agreement.rows ? "accuracy" : "agreement";
    this.#draw();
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
    setChildren(byId("classes-state"), figures.rows ? figures.uneven && unevenness(figures) : element("p", {}, words.none));
    setText(byId("classes-basis"), basis(figures, kind));
    byId("class-figures").hidden = !figures.rows;
    showTable(byId("classes"), classes.slice(0, CLASSES_SHOWN), [
      [words.label, ({ label }) => name(label)],
      [words.model, ({ model }) => countedShare(model), "number"],
      ...(isTruth ? [["Final label right", ({ final }) => countedShare(final), "number"]] : []),
      ["Mostly taken for", (each) => (each.taken_for === null ? NONE : withDetail(name(each.taken_for), `${count(each.taken_for_count)} of ${count(each.model.rows)}`))],
    ], `No class with ${words.has} matches.`);
    const more = classes.length > CLASSES_SHOWN ? `The first ${CLASSES_SHOWN} of ${count(classes.length)}: search for the others. ` : "";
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

function basis({ rows, requests, cut_at: cut }, kind) {
  const span = cut ? `since ${moment(cut)}; earlier ones weren't read` : "in this period";
  return `Counts with 95% intervals, on the requests that have ${WORDS[kind].has}: ${count(rows)} of ${count(requests)} ${span}. ${LIMITS[kind]}`;
}

function unevenness({ hard_share: hard, hard_share_of_requests: usual }) {
  const lean = hard > usual ? "worse" : "better";
  return element("p", { class: "caution" }, `No fair sample: hard inputs, deferred or held back, are ${percent(hard)} of these rows but ${percent(usual)} of requests. The model probably looks ${lean} here than it is.`);
}
