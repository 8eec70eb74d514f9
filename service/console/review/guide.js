// The team's instructions and class descriptions, and the order of a row's features.

import { ApiError, call, hasFields } from "../shared/api.js";
import { byId, element, setText } from "../shared/dom.js";
import { foldName } from "../shared/format.js";

const OPEN = "deferral.guide-open";
// In less room than this, open instructions would crowd out the case.
const ROOMY = "(min-width: 44.01rem) and (min-height: 36rem)";
const FRESH_MS = 60_000;
const RETRY_MS = 2000;

export class Guide {
  features = [];

  #teams = [];
  #team;
  #notes = new Map();
  #drawn;
  #dueAt = 0;
  #changed;

  constructor(changed) {
    this.#changed = changed;
    const details = byId("guide");
    details.open = JSON.parse(sessionStorage.getItem(OPEN)) ?? matchMedia(ROOMY).matches;
    details.firstChild.onclick = () => sessionStorage.setItem(OPEN, !details.open);
  }

  describe = (label) => this.#notes.get(foldName(label))?.description ?? "";

  /** Shows the guide of the case's team, for the classes on offer. Between cases, the last team's stays. */
  draw(expert, classes) {
    if (Date.now() >= this.#dueAt) this.#read();
    this.#team = expert ?? this.#team ?? (this.#teams.length === 1 ? this.#teams[0].expert : undefined);
    const team = this.#teams.find((each) => each.expert === this.#team);
    const drawn = JSON.stringify([team, classes]);
    if (drawn === this.#drawn) return;
    this.#drawn = drawn;
    this.#notes = new Map(Object.entries(team?.classes ?? {}).map(([label, note]) => [foldName(label), note]));
    const lines = classes.filter((label) => this.#notes.has(foldName(label))).map((label) => line(label, this.#notes.get(foldName(label))));
    if (team?.instructions) lines.unshift(element("p", {}, team.instructions));
    byId("guide-text").replaceChildren(...lines);
    setText(byId("guide-start"), lines[0]?.textContent ?? "");
    byId("guide").hidden = !lines.length;
  }

  /** Fetches the guide. It is read again now and then, since a restart or a promotion may change it. */
  async #read() {
    this.#dueAt = Date.now() + FRESH_MS;
    try {
      const guide = await call("GET", "/reviews/guide", undefined, { expect: hasFields("teams", "features") });
      ({ teams: this.#teams, features: this.features } = guide);
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      // The session tells the reviewer of an outage.
      this.#dueAt = Date.now() + RETRY_MS;
      return;
    }
    this.#changed();
  }
}

function line(label, { description, examples }) {
  const shown = examples.length ? `For example: ${examples.map((each) => `“${each}”`).join("; ")}` : "";
  return element("p", {}, element("b", {}, label), `: ${[description, shown].filter(Boolean).join(" ")}`);
}
