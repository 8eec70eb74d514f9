// The console's views and its period, as the address names them.

import { byId, element, setText } from "../shared/dom.js";
import { address, followAddress, navigate } from "./address.js";

const SECONDS = { hour: 3600, day: 86_400, week: 604_800, month: 2_592_000, all: null };
const USUAL_PERIOD = "day";
// These have no use for a period.
const TIMELESS = ["policy", "decisions", "proxy"];

const tabs = new Map([...byId("views").children].map((tab) => [new URLSearchParams(tab.search).get("view"), tab]));

export const view = () => (tabs.has(address().get("view")) ? address().get("view") : "overview");
export const period = () => (Object.hasOwn(SECONDS, address().get("period")) ? address().get("period") : USUAL_PERIOD);
/** Returns the period in words that can end a sentence. */
export const inPeriod = () => (period() === "all" ? "so far" : `in the ${byId("period").selectedOptions[0].text.toLowerCase()}`);
/** Returns the query that asks the service for the period's figures. */
export const periodQuery = (more = {}) => new URLSearchParams({ ...(SECONDS[period()] && { last: SECONDS[period()] }), ...more });

const addressOf = (name, filters = {}) => `?${new URLSearchParams({ view: name, ...(period() !== USUAL_PERIOD && { period: period() }), ...filters })}`;
/** Returns a link to a view, with this period and any filters. */
export const linkTo = (name, text, filters) => element("a", { href: addressOf(name, filters) }, text);
export const linkToPolicy = () => linkTo("policy", "Open the policy");

const panelOf = (name) => document.querySelector(`[data-view=${name}]`);
const shownPeriod = () => (TIMELESS.includes(view()) ? null : period());
const loadedFor = new Map();

/** Lets the open view be seen, now that it has the period's figures. */
export function markLoaded() {
  loadedFor.set(view(), shownPeriod());
  panelOf(view()).classList.add("loaded");
}

/** Shows the view that the address names. Calls `changed` now, and whenever the view or the period changes. */
export function followNavigation(changed) {
  // A link from another tool names only a decision or a filter.
  if (!address().has("view") && [...address().keys()].some((name) => name === "id" || byId("filters").elements.namedItem(name))) navigate({ view: "decisions" }, { replace: true });
  byId("period").addEventListener("change", ({ target }) => navigate({ period: target.value }));
  document.addEventListener("click", followLink);
  let seen;
  followAddress(() => {
    const now = `${view()} ${period()}`;
    if (now === seen) return;
    seen = now;
    for (const [name, tab] of tabs) {
      tab.ariaCurrent = name === view() ? "page" : null;
      tab.setAttribute("href", addressOf(name));
      panelOf(name).hidden = name !== view();
    }
    // Another period's figures mustn't stand under this one's name.
    panelOf(view()).classList.toggle("loaded", loadedFor.get(view()) === shownPeriod());
    setText(byId("view-title"), tabs.get(view()).text);
    document.title = `${tabs.get(view()).text} · Deferral`;
    Object.assign(byId("period"), { value: period(), hidden: TIMELESS.includes(view()) });
    changed();
  });
}

/** Follows a link to a view without a reload, which would lose edits of the policy. */
function followLink(event) {
  const link = event.target.closest('a[href^="?"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const dropped = [...address().keys()].map((name) => [name, null]);
  navigate(Object.fromEntries([...dropped, ...new URLSearchParams(link.search)]), { replace: link.search === location.search });
  scrollTo(0, 0);
}
