// The operator's console: sign in, then keep the banner and the open view up to date.

import { ApiError, call } from "../shared/api.js";
import { byId, setText } from "../shared/dom.js";
import { instant } from "../shared/format.js";
import { showAccount, signIn } from "../shared/sign-in.js";
import { concernsIn, showAttention, withNoConcern } from "./attention.js";
import { followDecision } from "./decisions/details.js";
import { DecisionList } from "./decisions/list.js";
import { showExperts } from "./experts.js";
import { causeOf, noteRecovery } from "./failures.js";
import { followShadow } from "./models/shadow.js";
import { showModels } from "./models/view.js";
import { followNavigation, markLoaded, periodQuery, view } from "./navigation.js";
import { STEPS } from "./overview/timeline.js";
import { showOverview } from "./overview/view.js";
import { PolicyEditor } from "./policy/editor.js";
import { PolicyHistory } from "./policy/history.js";
import { showProxy } from "./proxy.js";

const REFRESH_MS = 3000;
// A service that hangs is as much away as one that refuses, and the page shouldn't say "Live" meanwhile.
const OVERDUE_MS = 10_000;

const person = await signIn(byId("sign-in"), { roles: ["monitor", "admin"] });
const admin = person.role === "admin";
if (person.name !== null) showAccount(byId("account"), person);
byId("review-link").hidden = !admin;
document.body.classList.toggle("monitor", !admin);
byId("dashboard").hidden = byId("views").hidden = false;

const editor = new PolicyEditor({ mayApply: admin, applied: tookEffect });
const history = new PolicyHistory({ mayRollBack: admin, rolledBack: tookEffect });
const decisions = admin ? new DecisionList() : null;
followShadow({ mayChange: admin, changed: refresh });

// Each view shows the state, which has a reply for each of the common paths and for each that it `reads`.
const VIEWS = {
  overview: { show: showOverview },
  policy: {
    show(state) {
      editor.follow(state);
      history.show(state.policies);
    },
  },
  decisions: { show: ({ stats }) => decisions?.update(stats) },
  experts: { show: showExperts },
  models: { reads: { shadow: "/stats/shadow" }, show: showModels },
  proxy: { show: showProxy },
};

let latest = 0;
let concerns = [];
let timer, updatedAt;

/** Reads and shows the open view's figures. A newer call takes over from one that is under way. */
async function refresh() {
  const [turn, name] = [++latest, view()];
  clearTimeout(timer);
  timer = setTimeout(() => showConnection("the service is slow to reply"), OVERDUE_MS);
  const paths = {
    stats: `/stats?${periodQuery()}`,
    series: `/stats/series?${periodQuery({ steps: STEPS })}`,
    lastHour: "/stats?last=3600",
    now: "/stats/now",
    policies: "/policy/history",
    model: "/model",
    ...VIEWS[name].reads,
  };
  try {
    const replies = await Promise.all(Object.entries(paths).map(async ([key, path]) => [key, await call("GET", path)]));
    if (turn !== latest) return;
    const state = Object.fromEntries(replies);
    show(name, { ...state, policy: state.policies[0] });
    updatedAt = Date.now();
    noteRecovery();
    showConnection("");
  } catch (error) {
    if (turn !== latest) return;
    if (error.status === 401) return location.reload();
    showConnection(error instanceof ApiError ? causeOf(error) : `the page failed (${error.message})`);
  }
  clearTimeout(timer);
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

/** Lists the operator's own change at once, or a quick rollback would start from the version before it. */
function tookEffect(policy) {
  history.add(policy);
  refresh();
}

function show(name, state) {
  const { model, now } = state;
  document.body.classList.toggle("proxied", now.proxy !== null);
  byId("model-name").hidden = false;
  setText(byId("model-name"), now.proxy?.task === null ? model.name : `${model.name}@${model.version}`);
  concerns = concernsIn(state);
  showAttention(concerns.length || name !== "overview" ? concerns : [withNoConcern(state)]);
  VIEWS[name].show(state);
  markLoaded();
}

function showConnection(cause) {
  const age = updatedAt ? ` These figures are from ${instant(updatedAt)}.` : "";
  if (cause) showAttention([{ tone: "error", title: "Not live", cause: `Trying again, since ${cause}.${age}` }, ...concerns]);
  setText(byId("pulse"), cause ? "Not live" : "Live");
  document.body.classList.toggle("away", Boolean(cause));
}

document.addEventListener("visibilitychange", () => document.hidden || refresh());
followNavigation(refresh);
followDecision();
