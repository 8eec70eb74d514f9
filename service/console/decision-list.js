// Recent decisions, a page at a time.

import { call } from "./api.js";
import { byId, element } from "./dom.js";
import { NONE, fixed, instant, percent } from "./format.js";
import { detailed, showTable, tag } from "./table.js";

const PAGE = 10;
const TONES = { expert: "accent", fallback: "caution", pending: "caution" };
const OUTCOMES = { model: "Model", expert: "Expert", fallback: "Fallback", pending: "Pending", unanswered: "Left to caller" };

const name = (text) => (text === null ? NONE : element("bdi", {}, text));

const COLUMNS = [
  ["When", (each) => detailed(instant(each.created_at), element("code", {}, each.id))],
  ["Answered by", outcome],
  ["Answer", (each) => name(each.label)],
  ["Truth", truth],
  ["Model's label", (each) => detailed(name(each.model.label), `${percent(each.model.confidence)} sure`)],
  ["Gain", (each) => detailed(fixed(each.gain), `threshold ${fixed(each.threshold)}`), "number"],
  ["Reason", (each) => detailed(each.reason.replaceAll("_", " "), `model ${each.model.version}, policy ${each.policy_version}`)],
];

function outcome({ answered_by: by, status, reviewer, audit }) {
  const badge = tag(OUTCOMES[by ?? status], TONES[by ?? status]);
  return audit || reviewer ? detailed(badge, audit ? `audit ${audit}` : name(reviewer)) : badge;
}

function truth({ truth, label }) {
  const wrong = truth !== null && label !== null && truth !== label;
  return element("span", {}, name(truth), " ", wrong ? tag("Wrong", "error") : "");
}

export class DecisionList {
  #filters = byId("filters");
  // The `before` of each page on the way to this one.
  #trail = [];
  #next = null;
  #turn = 0;
  #loading = false;

  constructor() {
    byId("decisions-card").hidden = false;
    this.#filters.addEventListener("submit", (event) => event.preventDefault());
    this.#filters.addEventListener("input", () => this.#go([]));
    byId("older").addEventListener("click", () => this.#next && this.#go([...this.#trail, this.#next]));
    byId("newer").addEventListener("click", () => this.#go(this.#trail.slice(0, -1)));
  }

  #go(trail) {
    [this.#trail, this.#next] = [trail, null];
    this.#refresh();
  }

  /** Rows hold still while some of their text is selected, so that an id can be copied. */
  keepUp() {
    const selection = getSelection();
    const copying = !selection.isCollapsed && byId("decisions").contains(selection.anchorNode);
    if (!copying && !this.#loading) this.#refresh();
  }

  async #refresh() {
    const turn = ++this.#turn;
    this.#loading = true;
    const filters = [...new FormData(this.#filters)].filter(([, value]) => value);
    const query = new URLSearchParams([...filters, ["limit", PAGE], ...this.#trail.slice(-1).map((id) => ["before", id])]);
    let page, whenEmpty;
    try {
      page = await call("GET", `/decisions?${query}`);
      whenEmpty = page.next ? "None in this stretch of the ledger. Older ones may match." : filters.length ? "No decision matches." : "No decisions yet.";
    } catch (error) {
      [page, whenEmpty] = [{ decisions: [], next: null }, `Decisions can't be shown: ${error.message}.`];
    }
    if (turn !== this.#turn) return;
    [this.#next, this.#loading] = [page.next, false];
    showTable(byId("decisions"), page.decisions, COLUMNS, whenEmpty);
    byId("older").disabled = !page.next;
    byId("newer").disabled = !this.#trail.length;
  }
}
