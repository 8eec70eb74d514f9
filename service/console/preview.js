// What the current and the proposed policy would have done to recent traffic.

import { call, pause } from "./api.js";
import { drawCurve } from "./curve.js";
import { byId, setText } from "./dom.js";
import { NONE, count, counted, fixed, moment, money, percent } from "./format.js";
import { chart } from "./plot.js";
import { showTable } from "./table.js";

// The service replays thousands of decisions for each preview, so they are asked for sparingly.
const BETWEEN_EDITS_MS = 150;
const BETWEEN_REFRESHES_MS = 20_000;

const MEASURES = [
  ["Deferral rate", "deferral_rate", percent],
  ["Consultations", "consultations", count],
  ["Spend", "spend", money],
  ["Wrong answers", "expected_error", percent],
  ["System cost", "system_cost", fixed],
];

export class Preview {
  #plot = chart(byId("curve"), drawCurve);
  #wanted = null;
  #shown = null;
  #curve = null;
  #asking = false;
  #askedAt = 0;
  #requests = null;

  /** The marker moves at once, and the table follows when the service has replied. */
  show(policy, change) {
    this.#wanted = { policy, change };
    this.#draw();
    byId("effects").setAttribute("aria-busy", "true");
    this.#ask();
  }

  /** `requests` is any count that changes with traffic. */
  keepUpWith(requests) {
    const due = !this.#curve?.length || performance.now() - this.#askedAt > BETWEEN_REFRESHES_MS;
    const failed = this.#shown !== this.#wanted;
    if (this.#asking || !(failed || (due && requests !== this.#requests))) return;
    this.#requests = requests;
    this.#wanted = { ...this.#wanted };
    this.#ask();
  }

  async #ask() {
    if (this.#asking) return;
    this.#asking = true;
    try {
      while (this.#shown !== this.#wanted) {
        const asked = this.#wanted;
        const reply = await call("POST", "/policy/preview", asked.change);
        [this.#shown, this.#curve, this.#askedAt] = [asked, reply.curve, performance.now()];
        this.#draw();
        showEffects(reply, asked);
        byId("effects").setAttribute("aria-busy", String(asked !== this.#wanted));
        await pause(BETWEEN_EDITS_MS);
      }
    } catch (error) {
      showTable(byId("effects"), [], [], `No preview, since ${error.message}.`);
    } finally {
      this.#asking = false;
    }
  }

  #draw() {
    const { policy, change } = this.#wanted;
    const { c0, max_deferral_rate: target } = { ...policy, ...change };
    if (this.#curve) this.#plot({ curve: this.#curve, current: policy.c0, proposed: c0, target });
  }
}

function showEffects({ requests, since, current, proposed }, { change }) {
  const rows = [["Current", current], ["Proposed", Object.keys(change).length ? proposed : null]];
  const columns = MEASURES.map(([title, name, format]) => [title, ([, effect]) => (effect ? format(effect[name]) : NONE), "number"]);
  showTable(byId("effects"), requests ? rows : [], [["Policy", ([name]) => name], ...columns], "There is no traffic to try a policy on yet.");
  const basis = `Expected on the last ${counted(requests, "request")}, since ${moment(since)}. The table counts limits and audits; the curves don't.`;
  const caveat = "c0" in change ? " Each system cost is at its own c0, so judge a new c0 by spend and wrong answers." : "";
  setText(byId("preview-basis"), requests ? basis + caveat : "");
}
