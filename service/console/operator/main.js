// The operator's console: sign in, then keep every part of the page up to date.

import { ApiError, call } from "../shared/api.js";
import { byId, setText } from "../shared/dom.js";
import { instant } from "../shared/format.js";
import { showAccount, signIn } from "../shared/sign-in.js";
import { showBreakdown } from "./breakdown.js";
import { chart, drawTraffic } from "./charts.js";
import { followDecision } from "./decisions/details.js";
import { DecisionList } from "./decisions/list.js";
import { causeOf } from "./failures.js";
import { showOutcomes } from "./outcomes.js";
import { showExperts, showModel, showTiles } from "./overview.js";
import { PolicyEditor } from "./policy/editor.js";
import { PolicyHistory } from "./policy/history.js";
import { showProxy } from "./proxy.js";
import { followShadow, showShadow } from "./shadow.js";

const REFRESH_MS = 3000;
// A service that hangs is as much away as one that refuses, and the page shouldn't say "Live" meanwhile.
const OVERDUE_MS = 10_000;

const person = await signIn(byId("sign-in"), { roles: ["monitor", "admin"] });
const admin = person.role === "admin";
if (person.name !== null) showAccount(byId("account"), person);
byId("review-link").hidden = !admin;

const editor = new PolicyEditor({ mayApply: admin, applied: refresh });
const history = new PolicyHistory({ mayRollBack: admin, rolledBack: refresh });
const decisions = admin ? new DecisionList() : null;
followDecision();
followShadow({ mayChange: admin, changed: refresh });
const showTraffic = chart(byId("traffic"), drawTraffic);
let latest = 0;
let timer, updatedAt;

/** Reads and shows every figure. A newer call takes over from one that is under way. */
async function refresh() {
  const turn = ++latest;
  clearTimeout(timer);
  timer = setTimeout(() => showConnection("the service is slow to reply"), OVERDUE_MS);
  const span = byId("window").value && `?last=${byId("window").value}`;
  const paths = [`/stats${span}`, `/stats/series${span}`, "/stats/now", "/policy/history", "/model", "/stats/shadow"];
  try {
    const replies = await Promise.all(paths.map((path) => call("GET", path)));
    if (turn !== latest) return;
    show(...replies);
    updatedAt = Date.now();
    showConnection("");
  } catch (error) {
    if (turn !== latest) return;
    if (error.status === 401) return location.reload();
    showConnection(error instanceof ApiError ? causeOf(error) : `the page failed (${error.message})`);
  }
  clearTimeout(timer);
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

function show(stats, series, now, policies, model, shadow) {
  byId("dashboard").hidden = byId("model-name").hidden = false;
  byId("welcome").hidden = now.recent_requests > 0 || now.proxy !== null;
  setText(byId("first-request"), `deferral replay --url ${new URL(".", location).href.slice(0, -1)}`);
  showProxy(now.proxy, model, stats.since);
  showOutcomes(stats, now);
  showTiles(stats, now, policies[0]);
  showExperts(stats, now);
  showTraffic(series);
  showBreakdown(stats, now);
  showModel(model, now);
  showShadow(shadow, model);
  editor.follow(policies[0], model, stats.requests, now.unpriced);
  history.show(policies);
  decisions?.update(stats);
}

function showConnection(cause) {
  const age = updatedAt ? ` These figures are from ${instant(updatedAt)}.` : "";
  setText(byId("connection"), cause && `Trying again, since ${cause}.${age}`);
  setText(byId("pulse"), cause ? "Not live" : "Live");
  document.body.classList.toggle("away", Boolean(cause));
}

byId("window").addEventListener("change", refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
