// The reviewer's page: sign in, then work until the key or the team is withdrawn.

import { sleep } from "../shared/api.js";
import { byId } from "../shared/dom.js";
import { showAccount, signIn } from "../shared/sign-in.js";
import { countAnswers, unsentByReviewer } from "./outbox.js";
import { ReviewSession } from "./session.js";
import { notify, showUnsent } from "./status.js";
import { checkTeam, chooseTeam, showTeam } from "./team-choice.js";
import { ReviewView } from "./view.js";

// For a service that is well to take the last answer, or the cases. One that is frozen mustn't keep anyone from leaving.
const LEAVE_WAIT_MS = 1000;

const unsentNotice = showUnsent(unsentByReviewer());
const person = await signIn(byId("sign-in"), { roles: ["reviewer", "admin"], needsName: true, check: checkTeam });
const choice = await chooseTeam(byId("sign-in"), person);
unsentNotice.remove();

const session = new ReviewSession(person.name, choice.team, { changed: () => view.draw(), notify });
const view = new ReviewView(session);
let leaving = false;
showAccount(byId("account"), person, leave);
showTeam(byId("team"), choice, leave);

/**
 * Hands the cases back, and resolves to whether to leave.
 * It asks before anything is undone, so that a reviewer who stays has a page that works.
 */
async function leave() {
  if (session.unsent && !session.trouble) await sleep(LEAVE_WAIT_MS);
  const question = `${countAnswers(session.unsent)} unsent, and will stay so until you are back in this browser. Leave anyway?`;
  if (session.unsent && !confirm(question)) return false;
  leaving = true;
  await Promise.race([session.pause(), sleep(LEAVE_WAIT_MS)]);
  return true;
}

for (const type of ["keydown", "input", "pointerdown", "wheel"]) addEventListener(type, () => session.noteActivity(), { passive: true });
addEventListener("pagehide", () => session.pause());
addEventListener("pageshow", (event) => event.persisted && session.resume());
// Unsent answers outlive the tab, but nothing sends them until the page is opened again.
addEventListener("beforeunload", (event) => !leaving && session.unsent && event.preventDefault());
addEventListener("error", () => notify("Something went wrong on this page, so your last step may not have counted. Reload it to carry on."));

view.draw();
await session.run();
leaving = true;
location.reload();
