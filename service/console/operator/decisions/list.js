// The decisions that match the filters, a page at a time.

import { call } from "../../shared/api.js";
import { byId, element, setText } from "../../shared/dom.js";
import { NONE, fine, instant, money } from "../../shared/format.js";
import { address, addressWith, navigate } from "../address.js";
import { causeOf } from "../failures.js";
import { view } from "../navigation.js";
import { showTable, withDetail } from "../table.js";
import { expertsAnswer, failureOf, modelsLabel, openDecision, outcomeTag, truthWithTag, userText } from "./details.js";
import { filters, followFilters, isFiltered, setFilterChoices } from "./filters.js";

const PAGE = 10;
// The service searches a bounded stretch for each call. After this many, the operator says whether to go on.
const MOST_CALLS = 10;
const ID = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i;

const COLUMNS = [
  ["When", link],
  ["Answered by", answeredBy],
  ["Answer", (each) => userText(each.label)],
  ["Truth", truthWithTag],
  ["Model's label", modelsLabel],
  ["Gain", (each) => withDetail(fine(each.gain), `threshold ${fine(each.threshold)}`), "number"],
  ["Reason", (each) => withDetail(each.reason.replaceAll("_", " "), `model ${each.model.version}, policy ${each.policy_version}`)],
];

const WITH_CONSULTATIONS = COLUMNS.toSpliced(3, 0, ["Consultations", consultations, "words"]);

function link({ id, created_at: made, reference }) {
  const anchor = element("a", { href: addressWith({ id }), "data-id": id }, withDetail(instant(made), element("code", {}, id)));
  return reference === null ? anchor : withDetail(anchor, userText(reference));
}

function consultations({ consultations: asked }) {
  const step = (each) => {
    const notes = [each.purpose === "audit" && "audit", each.money > 0 && money(each.money)].filter(Boolean).join(", ");
    return element("li", {}, userText(each.expert), ": ", expertsAnswer(each), element("span", { class: "muted" }, notes && ` (${notes})`), failureOf(each));
  };
  return asked.length ? element("ol", { class: "lines" }, ...asked.map(step)) : NONE;
}

function answeredBy(decision) {
  const { audit, reviewer } = decision;
  return audit || reviewer ? withDetail(outcomeTag(decision), audit ? `audit ${audit}` : userText(reviewer)) : outcomeTag(decision);
}

/** Returns when a decision was made, which is how its id starts. */
const timeOf = (id) => parseInt(id.replace("-", "").slice(0, 12), 16);

/**
 * Resolves to a list of the decision with this id, if any.
 * A reference may look like an id too, so such a text is tried as both.
 */
async function withThisId(text = "") {
  if (!ID.test(text)) return [];
  try {
    return [await call("GET", `/decisions/${text.toLowerCase()}/details`)];
  } catch (error) {
    if (error.status === 404) return [];
    throw error;
  }
}

/**
 * Searches for a page of decisions, and resolves to {decisions, next, calls}.
 * It gives up early once `wanted()` is false.
 */
async function search(given, before, wanted) {
  const decisions = before ? [] : await withThisId(given.reference);
  let [next, calls] = [before, 0];
  do {
    const query = new URLSearchParams({ ...given, limit: PAGE - decisions.length, ...(next && { before: next }) });
    const page = await call("GET", `/decisions?${query}`);
    decisions.push(...page.decisions);
    next = page.next;
  } while (++calls < MOST_CALLS && next && decisions.length < PAGE && wanted());
  return { decisions, next, calls };
}

function refusal(error, { since, until }) {
  if (error.status !== 422) return `Decisions can't be shown, since ${causeOf(error)}. Trying again.`;
  return since > until ? "“From” is later than “Until”." : "One of the filters has a value that no decision could have.";
}

export class DecisionList {
  #next = null;
  #turn = 0;
  #live = true;
  #team = false;

  constructor() {
    [byId("admins-only").hidden, byId("decisions-card").hidden] = [true, false];
    // The `before` of each page on the way to this one, kept with the address.
    const trail = () => history.state?.trail ?? [];
    const turnTo = (before, earlier) => navigate({ before }, { state: { trail: earlier } });
    byId("older").addEventListener("click", () => this.#next && turnTo(this.#next, [...trail(), address().get("before")]));
    byId("newer").addEventListener("click", () => turnTo(trail().at(-1), trail().slice(0, -1)));
    byId("decisions").addEventListener("click", (event) => {
      const id = event.target.closest("a")?.dataset.id;
      if (!id || event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      openDecision(id);
    });
    followFilters(() => {
      if (view() !== "decisions") return;
      this.#next = null;
      byId("decisions").ariaBusy = true;
      setText(byId("search-state"), "Searching…");
      this.#refresh();
    });
  }

  update(stats) {
    const experts = Object.keys(stats.experts);
    setFilterChoices(experts, stats.reviewers.map((each) => each.name));
    this.#team = experts.length > 1;
    if (this.#live) this.#refresh();
  }

  async #refresh() {
    const [turn, given, before] = [++this.#turn, filters(), address().get("before")];
    this.#live = false;
    let page = { decisions: [], next: null, calls: 0 };
    let whenEmpty;
    try {
      page = await search(given, before, () => turn === this.#turn);
      const none = before ? "No older decision matches." : isFiltered() ? "No decision matches." : "No decisions yet.";
      whenEmpty = page.next ? "None found so far." : none;
    } catch (error) {
      whenEmpty = refusal(error, given);
    }
    if (turn !== this.#turn) return;
    // A long search isn't repeated every few seconds.
    [this.#next, this.#live] = [page.next, page.calls <= 1];
    this.#show(page, whenEmpty, given);
    byId("newer").disabled = !before;
  }

  #show({ decisions, next }, whenEmpty, given) {
    const place = byId("decisions");
    const focused = place.contains(document.activeElement) && document.activeElement.dataset.id;
    // With one expert whose answer stands, they would only repeat the answer.
    const informative = this.#team || given.audited || decisions.some((each) => each.answered_by === "combined" || each.consultations.some((step) => step.failure));
    showTable(place, decisions, informative ? WITH_CONSULTATIONS : COLUMNS, whenEmpty);
    if (focused) place.querySelector(`[data-id="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
    place.ariaBusy = false;

    const stoppedShort = next && decisions.length < PAGE;
    const state = stoppedShort ? `Searched back to ${instant(timeOf(next))}. Older decisions may match.` : "";
    setText(byId("search-state"), state || (this.#live ? "" : "This was a long search, so it doesn't update by itself."));
    setText(byId("older"), stoppedShort ? "Keep looking" : "Older");
    byId("older").disabled = !next;
  }
}
